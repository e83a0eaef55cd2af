"""Keep batches on disk until they are needed again."""

import os
from collections.abc import Iterator
from typing import IO

import polars as pl


class Spool:
    """Batches that wait in a scratch file, which other spools may share."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._places = file, list[tuple[int, int]]()

    def add(self, flows: pl.DataFrame) -> None:
        start = self._file.seek(0, os.SEEK_END)
        self._places.append((start, self._file.write(flows.write_ipc_stream(None, compression="lz4").getbuffer())))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        for start, size in self._places:
            self._file.seek(start)
            yield pl.read_ipc_stream(self._file.read(size))
