"""Open files, gzipped or not, and find them in folders."""

import gzip
import os
import re
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Protocol

import polars as pl

from tocsin.errors import InputError

HEAD_BYTES = 1 << 18
_LINE_BYTES = 1 << 12


class NotFlowsError(InputError):
    """A file holds something other than flows. In a folder, it is passed over."""


class UnknownTableError(NotFlowsError):
    """A table whose columns do not show that it holds flows. It is passed over in a folder that has other flows."""


class Carried(Protocol):
    """What a format keeps from one file to the next, such as templates or open connections."""

    def finish(self) -> Iterator[pl.DataFrame]:
        """Called after the last input, for the flows that are still held."""


class OpenFile:
    """A file's content, after any gzip, to be read once from its start."""

    def __init__(
        self, path: Path, content: BufferedIOBase, *, in_folder: bool = False, carried: dict[str, Carried] | None = None
    ) -> None:
        self.path = path
        self.in_folder = in_folder
        self.carried = {} if carried is None else carried
        """Shared by all the files of one stream, under each format's name."""
        self.packed = isinstance(content, gzip.GzipFile)
        self._content = content
        self._unread = b""
        self.head = self._unread = self.read(HEAD_BYTES)
        """The first bytes, to recognise the format by. `read` returns them too."""

    def read(self, size: int, whole_lines: bool = False) -> bytes:
        """The next `size` bytes, or fewer at the end. `whole_lines` goes on to the end of any line of usual length."""
        given, self._unread = self._unread[:size], self._unread[size:]
        try:
            block = self._content.read(size - len(given))
            return b"".join(
                filter(None, [given, block, self._content.readline(_LINE_BYTES) if whole_lines and block else b""])
            )
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"is a cut or damaged gzip file ({error})") from None

    def blocks(self, size: int, *, whole_lines: bool = False) -> Iterator[bytes]:
        """What is left, in blocks. The next is read and unpacked while the caller works on this one."""
        if not self.path.is_file():
            yield from iter(lambda: self.read(size, whole_lines), b"")
            return
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self.read, size, whole_lines)
            while block := coming.result():
                coming = reader.submit(self.read, size, whole_lines)
                yield block


@contextmanager
def opened(path: Path, *, in_folder: bool = False, carried: dict[str, Carried] | None = None) -> Iterator[OpenFile]:
    with path.open("rb") as raw:
        content = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        yield OpenFile(path, content, in_folder=in_folder, carried=carried)


def files_under(folder: Path) -> list[Path]:
    """Every file but the hidden ones, once each however it is linked, by name with numbers in numeric order."""
    found: dict[Path, Path] = {}
    walked = set()

    def refuse(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(parent).resolve()) in walked:
            folders.clear()
            continue
        walked.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path.is_file():
                found.setdefault(path.resolve(), path)
    return sorted(found.values(), key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))
