"""A signed, hash-chained log, one JSON object a line.

Each entry holds the hash of the one before and is signed, so none can be changed, removed or moved. A signed head
beside the log holds the last entry's number and hash, so entries cannot be cut from the end either.
"""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tocsin.deployment import keys

FORMAT_VERSION = 1
_LONGEST_ENTRY = 1 << 20
_HEAD_BYTES = 8 + 32 + 64
#: Every line ends alike, so the link to the line before is found without parsing it.
_FROM_PREVIOUS = 64 + len('","key":"') + 64 + len('","signature":"') + 128 + len('"}\n')
Entry = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    entries: int
    #: The last sound entry's hash. Noted elsewhere, it later shows whether the key's holder rewrote the log.
    head: str
    problem: str | None = None


@dataclass(frozen=True)
class _Place:
    number: int = 0
    digest: bytes = bytes(32)


class AuditLog:
    """Several processes may append at once."""

    def __init__(self, folder: Path, key: Ed25519PrivateKey) -> None:
        self.path = folder / "audit.jsonl"
        self._head_path = folder / "audit.head"
        self._key = key
        self._public = keys.public(key)

    def append(self, event: str, **details: Any) -> None:
        """The entry is on disk when this returns."""
        with self._locked(fcntl.LOCK_EX) as log:
            last, head = _last(log), self._head()
            # Going on from the head, or saying that it was lost, keeps a new entry from covering up a cut.
            place = head if head and head.number >= last.number else last
            entry = {
                "version": FORMAT_VERSION,
                "number": place.number + 1,
                "time": keys.now().isoformat(),
                "event": event,
                **details,
                **({"head_lost": True} if last.number and not head else {}),
                "previous": place.digest.hex(),
                "key": self._public.hex(),
            }
            entry["signature"] = keys.sign(self._key, "audit entry", _line(entry)).hex()
            line = _line(entry)
            log.write(line)
            log.flush()
            os.fsync(log.fileno())
            self._write_head(_Place(place.number + 1, hashlib.sha256(line).digest()))

    def hand_over(self, key: Ed25519PrivateKey) -> None:
        """Sign the head with the key that signs from here on."""
        with self._locked(fcntl.LOCK_EX):
            head = self._head()
            self._key, self._public = key, keys.public(key)
            if head:
                self._write_head(head)

    def entries(self) -> Iterator[Entry]:
        """Every entry that can be read. `verify` says whether to trust them."""
        with self.path.open("rb") as log:
            yield from filter(None, map(_parse, log))

    def verify(self, *, thorough: bool = True) -> Verdict:
        """The head's signature covers all that the chain links to it. `thorough` checks each entry's as well."""
        with self._locked(fcntl.LOCK_SH) as log:
            head, size = self._head(), log.seek(0, os.SEEK_END)
        place = _Place()
        if not head:
            return Verdict(0, place.digest.hex(), f"{self._head_path.name} is missing, or is not signed by this key")
        with self.path.open("rb") as log:
            while log.tell() < size and (line := log.readline()).endswith(b"\n"):
                following = _Place(place.number + 1, hashlib.sha256(line).digest())
                problem = self._problem(line, place, head, thorough)
                if not problem and following.number == head.number and following != head:
                    problem = "is not the one that was signed"
                if problem:
                    return Verdict(place.number, place.digest.hex(), f"entry {following.number} {problem}")
                place = following
        cut = f"it ends at entry {place.number}, but {head.number} were written" if place.number < head.number else None
        return Verdict(place.number, place.digest.hex(), cut)

    def _problem(self, line: bytes, before: _Place, head: _Place, thorough: bool) -> str | None:
        linked = line.startswith(before.digest.hex().encode(), len(line) - _FROM_PREVIOUS)
        if linked and not thorough and before.number < head.number and b'"head_lost":' not in line:
            return None
        entry = _parse(line)
        if not entry:
            return "cannot be read"
        if entry["version"] != FORMAT_VERSION:
            return f"has format version {entry['version']}; this Tocsin reads {FORMAT_VERSION}"
        if entry["number"] != before.number + 1:
            return "is missing or out of place"
        if entry["previous"] != before.digest.hex():
            return "does not follow from the one before"
        if entry.get("head_lost"):
            return "was written after the head was lost, so earlier entries may have been cut"
        past_head = entry["number"] > head.number
        if thorough or past_head:
            signature = entry.pop("signature")
            key = self._public if past_head else bytes.fromhex(entry["key"])
            if not keys.is_signed(key, "audit entry", _line(entry), bytes.fromhex(signature)):
                return "was changed after it was signed"
        return None

    @contextmanager
    def _locked(self, how: int) -> Iterator[BinaryIO]:
        with self.path.open("a+b") as log:
            fcntl.flock(log, how)
            yield log

    def _head(self) -> _Place | None:
        content = self._head_path.read_bytes() if self._head_path.exists() else b""
        if len(content) != _HEAD_BYTES or not keys.is_signed(self._public, "audit head", content[:40], content[40:]):
            return None
        return _Place(int.from_bytes(content[:8]), content[8:40])

    def _write_head(self, place: _Place) -> None:
        """One small write in place. After a power cut the head may be behind the log, which `verify` allows."""
        content = place.number.to_bytes(8) + place.digest
        with os.fdopen(os.open(self._head_path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as head:
            head.write(content + keys.sign(self._key, "audit head", content))


def _line(entry: Entry) -> bytes:
    return json.dumps(entry, separators=(",", ":")).encode() + b"\n"


def _parse(line: bytes) -> Entry | None:
    try:
        entry: Entry = json.loads(line)
        for name in ("previous", "key", "signature"):
            bytes.fromhex(entry[name])
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return entry if isinstance(entry.get("number"), int) and {"version", "time", "event"} <= entry.keys() else None


def _last(log: BinaryIO) -> _Place:
    """Where the log ends. A line that a crash left unfinished is removed: what it announced never happened."""
    size = log.seek(0, os.SEEK_END)
    for reach in (4096, 2 * _LONGEST_ENTRY):
        log.seek(max(0, size - reach))
        *lines, unfinished = log.read().split(b"\n")
        if len(lines) > 1:
            break
    if unfinished:
        log.truncate(size - len(unfinished))
    entry = _parse(lines[-1]) if lines else None
    return _Place(entry["number"], hashlib.sha256(lines[-1] + b"\n").digest()) if entry else _Place()
