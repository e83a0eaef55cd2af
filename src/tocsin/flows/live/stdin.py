"""A log that arrives through a pipe."""

import os
import select
import time
from collections.abc import Mapping

from tocsin.errors import InputError
from tocsin.flows.lines import LONGEST_LINE, LineParser
from tocsin.flows.live.source import Polled
from tocsin.flows.live.text import CHUNK_BYTES, parser_for
from tocsin.flows.options import ReadOptions
from tocsin.flows.table import SCHEMA
from tocsin.flows.tally import Tally

# A pipe holds little, so a fast writer gets a moment to fill it again.
_REFILL_SECONDS = 0.02
_GATHER_SECONDS = 0.2


class Pipe:
    """A pipe cannot be read twice, so it has no position to save."""

    name = "standard input"

    def __init__(self, descriptor: int = 0, options: ReadOptions | None = None) -> None:
        self._descriptor = descriptor
        self._options = options or ReadOptions()
        self._parser: LineParser | None = None
        self._unread = bytearray()
        self._overlong = False

    def open(self, state: Mapping[str, bytes]) -> None:
        pass

    def close(self) -> None:
        pass

    def poll(self, timeout: float, tally: Tally) -> Polled:
        ended = self._receive(timeout)
        data = bytes(self._unread) + b"\n" * ended
        try:
            self._parser = self._parser or parser_for(data, self._options, whole=ended)
            if not self._parser:
                return Polled(SCHEMA.to_frame())
            end = len(data) if ended else self._parser.boundary(data)
            flows = self._parser.parse(data[:end], tally) if data[:end].strip() else SCHEMA.to_frame()
        except InputError as error:
            raise InputError(f"{self.name} {error}") from None
        del self._unread[:end]
        if len(self._unread) > LONGEST_LINE:
            tally.records += 1
            tally.damage("line too long", self._unread[:200].decode(errors="replace"))
            self._unread, self._overlong = bytearray(), True
        return Polled(flows, ended=ended)

    def _receive(self, timeout: float) -> bool:
        """Take what has come. Returns whether the writer has closed the pipe."""
        deadline = time.monotonic() + timeout + _GATHER_SECONDS
        while len(self._unread) < CHUNK_BYTES and select.select([self._descriptor], [], [], timeout)[0]:
            if not (block := os.read(self._descriptor, CHUNK_BYTES)):
                return True
            if self._overlong:
                _, line_end, block = block.partition(b"\n")
                self._overlong = not line_end
            self._unread += block
            if time.monotonic() > deadline:
                break
            timeout = _REFILL_SECONDS if len(block) >= select.PIPE_BUF else 0
        return False
