"""Follow a growing log, or a folder of logs, across rotation, truncation and restarts."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from tocsin.errors import InputError
from tocsin.flows.files import HEAD_BYTES
from tocsin.flows.lines import LONGEST_LINE
from tocsin.flows.live.logfile import LogFile, files_of
from tocsin.flows.live.positions import PASSED, Position, Positions, lines_in, opening_of
from tocsin.flows.live.source import Polled
from tocsin.flows.live.text import CHUNK_BYTES, parser_for
from tocsin.flows.options import ReadOptions
from tocsin.flows.table import SCHEMA
from tocsin.flows.tally import Tally

_HELD_OPEN = 32
_HOLD_MOVED_SECONDS = 60
_REMEMBER_GONE_SECONDS = 7 * 86_400
_GZIP_SETTLES_SECONDS = 2


@dataclass(eq=False)
class _File:
    path: Path
    stat: os.stat_result
    listed: float
    """When the file was last found under a name that is followed."""
    read_at: tuple[int, int] | None = None
    """Its size and time when it was last read to the end."""
    log: LogFile | None = None
    head: bytes = b""
    position: Position | None = None
    complaint: str | None = None

    @property
    def version(self) -> tuple[int, int]:
        return self.stat.st_size, self.stat.st_mtime_ns

    def close(self) -> None:
        if self.log:
            self.log.close()
        self.log, self.head = None, b""


class Follower:
    """Reads every log in a folder, oldest first; or one log, and any copy of it that is rotated from now on.

    With `once` it ends when it has read what is there.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: ReadOptions | None = None,
        *,
        once: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._path = Path(path).absolute()
        self.name = str(self._path)
        self._options = options or ReadOptions()
        self._once = once
        self._clock = clock
        self._files: dict[tuple[int, int], _File] = {}
        self._gone: dict[Position, float] = {}
        self._next_listing = 0.0

    def open(self, state: Mapping[str, bytes]) -> None:
        self._positions = Positions(state)
        self._first = {} if state else {"started": b""}
        if state:
            return  # between two logs of a rotation, the name may be missing for a moment
        if not self._path.exists():
            raise InputError(f"{self._path} does not exist")
        if not self._path.is_dir() and not self._path.is_file():
            raise InputError(f"{self._path} is not an ordinary file; give a pipe as standard input, named -")
        if self._path.is_file():
            self._pass_history()

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def poll(self, timeout: float, tally: Tally) -> Polled:
        self._look()
        flows = None
        changed = (file for file in self._files.values() if file.read_at != file.version)
        for file in sorted(changed, key=lambda file: (file.stat.st_mtime_ns, file.path)):
            if (flows := self._advance(file, tally)) is not None:
                break
        state, self._first = {**self._first, **self._positions.changes()}, {}
        if flows is None and not self._once:
            time.sleep(timeout)
        return Polled(SCHEMA.to_frame() if flows is None else flows, state, ended=self._once and flows is None)

    def _pass_history(self) -> None:
        """The first time that one log is followed, its earlier copies are not asked for."""
        with closing(LogFile(self._path)) as log:
            own = opening_of(log.read(0, HEAD_BYTES))
        for path in files_of(self._path):
            with suppress(OSError), closing(LogFile(path)) as log:
                head = log.read(0, HEAD_BYTES)
                opening = opening_of(head)
                same = own and (own.startswith(opening) or opening.startswith(own))
                # A header alone would pass for the start of every later log.
                if not same and lines_in(opening) > 1:
                    self._positions.move(Position(), head, PASSED)

    def _look(self) -> None:
        """Note which files have changed. Listing a large archive is slow, so it gets a twentieth of the time."""
        now = self._clock()
        held = [file for file in self._files.values() if file.log]
        paths = [self._path, *(file.path for file in held)]
        if listing := now >= self._next_listing or self._once:
            with suppress(FileNotFoundError):
                paths += files_of(self._path)
        for path in dict.fromkeys(paths):
            with suppress(FileNotFoundError):
                if path.is_file():
                    stat = path.stat()
                    file = self._files.setdefault((stat.st_dev, stat.st_ino), _File(path, stat, now))
                    file.path, file.stat, file.listed = path, stat, now
        for file in held:
            file.stat = file.log.stat() if file.log else file.stat
        if listing:
            self._tidy(now)
            self._next_listing = now + 20 * (self._clock() - now)

    def _tidy(self, now: float) -> None:
        for inode, file in list(self._files.items()):
            draining = file.log and (file.read_at != file.version or now - file.listed < _HOLD_MOVED_SECONDS)
            if file.listed != now and not draining:
                self._files.pop(inode).close()
        if self._files:  # an empty folder may be a disk that is not mounted
            present = {file.position for file in self._files.values()}
            self._gone = {gone: self._gone.get(gone, now) for gone in self._positions if gone not in present}
            for position, since in self._gone.items():
                if now - since > _REMEMBER_GONE_SECONDS:
                    self._positions.forget(position)

    def _advance(self, file: _File, tally: Tally) -> pl.DataFrame | None:
        """The file's next flows, or None if it has no more for now."""
        try:
            if not file.log:
                file.log = LogFile(file.path)
                if not os.path.samestat(file.log.stat(), file.stat):
                    raise FileNotFoundError
            packed = file.log.packed
            if packed and not self._once and abs(self._clock() - file.stat.st_mtime) < _GZIP_SETTLES_SECONDS:
                return None
            if (flows := self._read(file, file.log, tally)) is not None:
                return flows
        except FileNotFoundError:
            file.close()  # it has been moved since it was listed, and will be listed again
            return None
        except (InputError, OSError) as error:
            complaint = f"{file.path}: {error.strerror if isinstance(error, OSError) else error}"
            if file.path == self._path:
                raise InputError(complaint) from None
            if complaint != file.complaint:
                tally.passed_over.append(complaint)
            file.complaint = complaint
            file.close()
            if isinstance(error, OSError):
                return None  # changing a file's permissions changes neither its size nor its time
        file.read_at = file.version
        if file.log and file.log.packed:
            file.close()
        idle = [other for other in self._files.values() if other.log and other.read_at == other.version]
        for oldest in sorted(idle, key=lambda other: -other.stat.st_mtime_ns)[_HELD_OPEN:]:
            oldest.close()
        if file.position and not file.log:
            file.position.parser = None
        return None

    def _identify(self, file: _File, log: LogFile) -> None:
        """Find which log the file holds now. `file.head` is left empty if it can hold nothing new."""
        head, file.head = log.read(0, HEAD_BYTES), b""
        opening = opening_of(head)
        if not opening:
            if len(head) == HEAD_BYTES:
                raise InputError("is not a log of lines")
            parser_for(head, self._options)
            return
        position = file.position = self._positions.find(opening)
        if len(opening) < len(position.opening) or position.offset == PASSED:
            return
        if not (log.packed and log.ends_at(position.offset)):
            position.parser = position.parser or parser_for(head, self._options, whole=log.packed and not log.damage)
            file.head = head

    def _read(self, file: _File, log: LogFile, tally: Tally) -> pl.DataFrame | None:
        packed = log.packed
        if not (packed and file.head and file.position and file.position.parser):
            self._identify(file, log)
        position = file.position
        if not (file.head and position and position.parser):
            return None
        data = log.read(position.offset, CHUNK_BYTES)
        head = file.head if packed else log.read(0, HEAD_BYTES)
        if not head.startswith(file.head):
            return SCHEMA.to_frame()  # truncated meanwhile, so `data` may be of another log
        start = (data.find(b"\n") + 1 or len(data)) if position.overlong else 0
        overlong = position.overlong and b"\n" not in data
        last = packed and len(data) < CHUNK_BYTES and not log.damage
        end = len(data) if last else start + position.parser.boundary(data[start:])
        chunk = data[start:end]
        flows = position.parser.parse(chunk.removesuffix(b"\n") + b"\n", tally) if chunk else SCHEMA.to_frame()
        if len(data) - end > LONGEST_LINE:
            tally.records += 1
            tally.damage("line too long", data[end : end + 200].decode(errors="replace"))
            end, overlong = len(data), True
        if end:
            self._positions.move(position, head, position.offset + end, overlong=overlong)
            return flows
        if log.damage:
            raise InputError(log.damage)
        if self._once and data.strip():
            tally.passed_over.append(f"the last line of {file.path}: it is not finished")
        return None
