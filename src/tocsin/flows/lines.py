"""What the text formats share: one interface for reading a file and for following it as it grows."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

import numpy as np
import polars as pl

from tocsin.flows.files import OpenFile
from tocsin.flows.tally import Tally
from tocsin.flows.translate import Translator

BOM = b"\xef\xbb\xbf"
CHUNK_BYTES = 1 << 23
LONGEST_LINE = 1 << 20
_THREADS = min(pl.thread_pool_size(), 4)


class LineParser(Protocol):
    """Made from a file's head by `formats.line_parser`; turns chunks of whole lines into batches.

    Feed it the file's lines in order, from the start or from any later line: header, comment and blank lines are
    passed over wherever they come. It holds no line back, so the read position can be saved with each batch. It adds
    to the tally's `records`, `skipped` and `nulled`; `flows` is the caller's to count, after joining directions.
    """

    translator: Translator

    def parse(self, chunk: bytes, tally: Tally) -> pl.DataFrame:
        """A flow table, which may be empty."""

    def boundary(self, data: bytes) -> int:
        """Where the last whole record in `data` ends."""

    def is_independent(self, chunk: bytes) -> bool:
        """Whether this chunk may be parsed while others are: it needs nothing from them, nor they from it."""


def parse_file(file: OpenFile, parser: LineParser, tally: Tally) -> Iterator[pl.DataFrame]:
    """Parse several chunks at once where the parser allows it, while the next is read and unpacked."""
    working: deque[Future[tuple[pl.DataFrame, Tally]]] = deque()

    def parse(chunk: bytes) -> tuple[pl.DataFrame, Tally]:
        own = Tally()
        return parser.parse(chunk, own), own

    def finished(*, leaving: int) -> Iterator[pl.DataFrame]:
        while len(working) > leaving:
            batch, own = working.popleft().result()
            tally.add(own)
            yield batch

    with ThreadPoolExecutor(_THREADS) as pool:
        alone = False
        for chunk in _chunks(file, parser, tally):
            after_alone, alone = alone, not parser.is_independent(chunk)
            yield from finished(leaving=0 if alone or after_alone else _THREADS)
            working.append(pool.submit(parse, chunk))
        yield from finished(leaving=0)


def _chunks(file: OpenFile, parser: LineParser, tally: Tally) -> Iterator[bytes]:
    rest = b""
    overlong = False
    for block in file.blocks(CHUNK_BYTES, whole_lines=True):
        if overlong:
            _, ended, block = block.partition(b"\n")
            overlong = not ended
        data = rest + block
        end = parser.boundary(data)
        if end:
            yield data[:end]
        rest = data[end:]
        if len(rest) > LONGEST_LINE:
            tally.records += 1
            tally.damage("line too long", rest[:200].decode(errors="replace"))
            rest, overlong = b"", True
    if rest:
        yield rest + b"\n"


def count_byte(chunk: bytes, character: str) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord(character)))


def split_lines(chunk: bytes) -> pl.Series:
    return pl.Series(chunk.decode(errors="replace").removesuffix("\n").split("\n")).str.strip_suffix("\r")


def join_lines(lines: pl.Series) -> bytes:
    return f"{lines.str.join(chr(10)).item()}\n".encode() if len(lines) else b""


def keep_sound(lines: pl.Series, sound: pl.Series, cause: str, tally: Tally) -> pl.Series:
    """Drop and count the lines that are not sound."""
    if len(damaged := lines.filter(~sound)):
        tally.records += len(damaged)
        tally.damage(cause, damaged[0], len(damaged))
    return lines.filter(sound)
