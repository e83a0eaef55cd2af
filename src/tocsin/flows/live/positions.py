"""How far each log has been read.

A log is known by its first lines, not by a name or an inode. So it is the same log after it is moved, copied or
gzipped, and a file that is truncated and written again is a new one. Only digests of the lines are kept, so
no address reaches the store this way.
"""

import hashlib
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tocsin.flows.lines import LineParser

PASSED = (1 << 63) - 1
"""The offset of a log that is not to be read."""

_LINES, _DIGEST_BYTES = 24, 16
_LONGEST_OPENING = 1 << 16
_SAVED = struct.Struct("<q?")


def opening_of(head: bytes) -> bytes:
    """A digest of each of the whole lines that tell a log from every other: more than any header has."""
    *lines, _ = head[:_LONGEST_OPENING].split(b"\n", _LINES)
    return b"".join(hashlib.sha256(line).digest()[:_DIGEST_BYTES] for line in lines)


def lines_in(opening: bytes) -> int:
    return len(opening) // _DIGEST_BYTES


@dataclass(eq=False)
class Position:
    opening: bytes = b""
    """Of the log's first lines, as far as they have been read."""
    offset: int = 0
    """Bytes read, counted after any gzip."""
    overlong: bool = False
    """The offset is inside a line that is being skipped."""
    parser: LineParser | None = None


class Positions:
    def __init__(self, saved: Mapping[str, bytes]) -> None:
        self._known: dict[bytes, Position] = {}
        self._changes: dict[str, bytes | None] = {}
        for key, value in saved.items():
            if key.startswith("log:"):
                opening = value[_SAVED.size :]
                self._known[opening] = Position(opening, *_SAVED.unpack_from(value))

    def __iter__(self) -> Iterator[Position]:
        return iter(list(self._known.values()))

    def find(self, opening: bytes) -> Position:
        """The position of the log that starts with these lines. A log that is not known starts at 0."""
        if opening in self._known:
            return self._known[opening]
        if lines_in(opening) < _LINES:
            # A copy that is still being made is shorter than the log that it copies.
            for known, position in self._known.items():
                if known.startswith(opening):
                    return position
        while opening := opening[:-_DIGEST_BYTES]:
            if opening in self._known:
                return self._known[opening]
        return Position()

    def move(self, position: Position, head: bytes, offset: int, *, overlong: bool = False) -> None:
        opening = opening_of(head[:offset])
        if len(opening) > len(position.opening):
            self.forget(position)
            position.opening = opening
        position.offset, position.overlong = offset, overlong
        self._known[position.opening] = position
        self._changes[_key(position)] = _SAVED.pack(offset, overlong) + position.opening

    def forget(self, position: Position) -> None:
        if self._known.pop(position.opening, None):
            self._changes[_key(position)] = None

    def changes(self) -> dict[str, bytes | None]:
        """What to save, since the last call."""
        changes, self._changes = self._changes, {}
        return changes


def _key(position: Position) -> str:
    return f"log:{hashlib.sha256(position.opening).hexdigest()[:32]}"
