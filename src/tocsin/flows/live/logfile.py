"""One open log, plain or gzipped, that may be growing."""

import gzip
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

from tocsin.flows.files import files_under


class LogFile:
    """It stays readable after the file is moved or deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._raw = path.open("rb", buffering=0)
        self._gzip: gzip.GzipFile | None = None
        self._last = 0, b""
        self.damage: str | None = None
        """Why the last `read` of a gzip file stopped short. One that is still being written does that too."""

    def close(self) -> None:
        self._raw.close()

    def stat(self) -> os.stat_result:
        return os.fstat(self._raw.fileno())

    @property
    def packed(self) -> bool:
        return os.pread(self._raw.fileno(), 2, 0) == b"\x1f\x8b"

    def ends_at(self, offset: int) -> bool:
        """Whether a gzip file's trailer gives this as its length, which saves unpacking a log that has been read."""
        trailer = os.pread(self._raw.fileno(), 4, max(self.stat().st_size - 4, 0))
        return offset > 0 and int.from_bytes(trailer, "little") == offset % (1 << 32)

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes of the content. Reading on from within the last read never unpacks anything twice."""
        if not self.packed:
            return os.pread(self._raw.fileno(), size, offset)
        start, last = self._last
        if not self._gzip or not start <= offset <= start + len(last):
            self._raw.seek(0)
            self._gzip, start, last = gzip.GzipFile(fileobj=self._raw), offset, b""
        data = bytearray(last[offset - start :])
        self.damage = None
        try:
            self._gzip.seek(offset + len(data))
            while len(data) < size and (block := self._gzip.read1(size - len(data))):
                data += block
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            self._gzip, self.damage = None, f"is a cut or damaged gzip file ({error})"
        self._last = offset, bytes(data)
        return self._last[1][:size]


def files_of(path: Path) -> list[Path]:
    """A folder's files; or a log and its rotated copies, as logrotate, Zeek, zeekctl and Suricata name them."""
    if path.is_dir():
        return files_under(path)
    stem, suffix = re.escape(path.stem), re.escape(path.suffix)
    rotated = re.compile(rf"({stem}{suffix}([._-][\d._:-]+)?|{stem}[._-]+\d[\d._:T-]{{5,}}{suffix})(\.gz)?")
    folders = [path.parent]
    if path.absolute().parent.name == "current":
        folders += path.absolute().parent.parent.glob("[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]")
    found = []
    for folder in folders:
        with suppress(FileNotFoundError), os.scandir(folder) as entries:
            found += [folder / entry.name for entry in entries if rotated.fullmatch(entry.name) and entry.is_file()]
    return found
