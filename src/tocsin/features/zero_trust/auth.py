"""A log of authentication events that may grow and be rotated, and who it says was at an address when."""

import gzip
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.errors import InputError
from tocsin.features.zero_trust.events import EVENT_SCHEMA, EventParser
from tocsin.flows import Tally

MOST_EVENTS = 5_000_000
_TOO_MANY = f"older than the last {MOST_EVENTS:,} events"
_CHUNK_BYTES, _HEAD_BYTES, _MOST_CHUNKS = 1 << 23, 256, 256
#: What a login is worth by itself, and what each further proof adds.
_WORTH, _PROOFS = 0.4, {"mfa": 0.3, "certificate": 0.15, "similarity": 0.15}
#: Each failure from its address in the seconds before a login multiplies the login's worth by this.
_DOUBT, _DOUBT_SECONDS = 0.85, 900


@dataclass
class _Progress:
    parser: EventParser
    #: The file's first bytes, which tell it from another that has taken its place.
    head: bytes = b""
    offset: int = 0
    stamp: tuple[int, int] = (0, 0)


class AuthLog:
    def __init__(self, events: pl.DataFrame | None = None) -> None:
        """`events` has the columns of `EVENT_SCHEMA`."""
        self.tally = Tally()
        self.events = EVENT_SCHEMA.to_frame()
        self._files: dict[tuple[int, int], _Progress] = {}
        if events is not None:
            self._add([events.select(*EVENT_SCHEMA).cast(EVENT_SCHEMA)])

    @classmethod
    def read(cls, path: Path, date_order: str | None = None) -> Self:
        log = cls()
        log.catch_up(path, date_order, growing=False)
        if log.events.is_empty():
            why = f"; the first line has {log.tally.first_damaged}" if log.tally.first_damaged else ""
            raise InputError(f"{path} holds no authentication events{why}")
        if log.tally.skipped[_TOO_MANY]:
            raise InputError(f"{path} holds over {MOST_EVENTS:,} events; give those of the flows' own days")
        return log

    def catch_up(self, path: Path, date_order: str | None = None, *, growing: bool = True) -> None:
        """Read what is new in a file, or in a folder's files. A `growing` file's unfinished last line waits.

        Raises InputError for a file that cannot be read, once the others have been.
        """
        parts: list[pl.DataFrame] = []
        problems = []
        for file in sorted(path.glob("[!.]*")) if path.is_dir() else [path]:
            try:
                if not file.is_dir():
                    self._read_new(file, date_order, growing, parts)
            except (OSError, EOFError, zlib.error) as error:
                problems.append(f"cannot read the authentication log {file}: {getattr(error, 'strerror', 0) or error}")
            except InputError as error:
                problems.append(f"{file}: {error}")
        self._add(parts)
        if problems:
            raise InputError(problems[0])

    def sessions(
        self, hosts: pl.Series, places: NDArray[np.int32], start: NDArray[np.float64], seconds: float
    ) -> tuple[pl.Series, NDArray[np.float64]]:
        """Who was logged in at `hosts[place]` at each `start`, and the confidence in that; null and 0 for nobody."""
        known = start[np.isfinite(start)]
        bounds = np.array([known.min() - seconds - _DOUBT_SECONDS - 1, known.max() + 1] if len(known) else [0, 0])
        first, last = self.events["time"].to_physical().search_sorted((bounds * 1e6).astype(np.int64))
        events = self.events[first:last].join(
            hosts.to_frame("address").with_row_index("host"), on="address", maintain_order="left"
        )
        events = events.sort("host", maintain_order=True)
        failures = _moments(events.filter(result="failure"))
        events = events.filter(pl.col("result") != "failure")
        # Somebody else's logout does not end the session.
        holder = pl.when(result="success").then("user").forward_fill().over("host")
        events = events.filter(pl.col("user") == holder)
        if events.is_empty():
            return pl.Series(dtype=pl.String).clear(len(start)), np.zeros(len(start))

        moments = _moments(events)
        failed = np.searchsorted(failures, moments, "right") - np.searchsorted(failures, moments - 1j * _DOUBT_SECONDS)
        proofs = pl.sum_horizontal(pl.col(name).cast(pl.Float64) * worth for name, worth in _PROOFS.items())
        worth = events.select(_WORTH + proofs).to_series().to_numpy() * _DOUBT**failed
        latest = np.searchsorted(moments, places + 1j * np.nan_to_num(start, nan=-1), "right") - 1
        holds = (latest >= 0) & (moments.real[latest] == places) & (start - moments.imag[latest] <= seconds)
        holds &= (events["result"] == "success").to_numpy()[latest]
        return events["user"].extend_constant(None, 1).gather(np.where(holds, latest, -1)), worth[latest] * holds

    def _read_new(self, path: Path, date_order: str | None, growing: bool, parts: list[pl.DataFrame]) -> None:
        with path.open("rb") as raw:
            status = os.fstat(raw.fileno())
            key, stamp = (status.st_dev, status.st_ino), (status.st_size, status.st_mtime_ns)
            progress = self._files.get(key)
            if progress and progress.stamp == stamp:
                return
            head = raw.read(_HEAD_BYTES)
            if not progress or status.st_size < progress.stamp[0] or not head.startswith(progress.head):
                progress = self._files[key] = _Progress(EventParser(date_order))
            progress.head, progress.stamp = head, stamp
            raw.seek(0)
            file = gzip.GzipFile(fileobj=raw) if path.suffix == ".gz" else raw
            file.seek(progress.offset)
            while chunk := file.read(_CHUNK_BYTES) + file.readline(_CHUNK_BYTES):
                unfinished = growing and len(chunk) < _CHUNK_BYTES and not chunk.endswith(b"\n")
                chunk = chunk[: chunk.rfind(b"\n") + 1] if unfinished else chunk
                parts.append(progress.parser.parse(chunk.decode("utf-8-sig", "replace"), self.tally))
                progress.offset += len(chunk)
                if unfinished:
                    break

    def _add(self, parts: list[pl.DataFrame]) -> None:
        """A rotated file may be read again under another name, so an event that is already here is not added."""
        if not any(map(len, parts)):
            return
        new = pl.concat(parts)
        settled = self.events["time"].search_sorted(new["time"].sort()[:1], side="left")[0]
        merged = pl.concat([self.events[settled:], new]).unique(maintain_order=True).sort("time", maintain_order=True)
        events = pl.concat([self.events[:settled], merged])
        events = events.rechunk() if events.n_chunks() > _MOST_CHUNKS else events
        self.tally.skip(_TOO_MANY, max(len(events) - MOST_EVENTS, 0))
        self.events = events.tail(MOST_EVENTS)


def _moments(events: pl.DataFrame) -> NDArray[np.complex128]:
    """Host and time as one number. NumPy orders complex numbers by their real parts, and then by the imaginary."""
    return np.asarray(events["host"].to_numpy() + 1j * (events["time"].to_physical().to_numpy() / 1e6))
