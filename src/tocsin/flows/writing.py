"""Write a stream of frames as one file, whole or not at all."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from tocsin.atomic import replacing
from tocsin.errors import TocsinError
from tocsin.flows.spool import Spool
from tocsin.flows.spreadsheet import guard

_ROW_GROUP = 1 << 16


def write(batches: pl.DataFrame | Iterable[pl.DataFrame], path: str | os.PathLike[str], *, alike: bool = False) -> int:
    """Write .csv or .parquet in flat memory, with the union of the batches' columns. Returns the number of rows.

    `alike` promises that all the batches have the same columns, so that each can be written as it comes.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise TocsinError(f"cannot tell what to write from the name {path.name}; end it in .csv or .parquet")
    rows = 0

    def counted() -> Iterator[pl.DataFrame]:
        nonlocal rows
        for batch in [batches] if isinstance(batches, pl.DataFrame) else batches:
            rows += batch.height
            yield batch

    with replacing(path) as scratch, scratch.open("wb") as output:
        rest = counted() if alike else _unified(counted(), scratch.parent)
        first = next(rest, pl.DataFrame())
        if suffix == ".parquet":
            source = register_io_source(lambda *_: chain([first], rest), schema=first.schema)
            source.sink_parquet(output, row_group_size=_ROW_GROUP, compression_level=1)
        else:
            for place, batch in enumerate(chain([first], rest)):
                guard(batch).write_csv(output, include_header=not place, datetime_format="%Y-%m-%dT%H:%M:%S%.6fZ")
    return rows


def _unified(batches: Iterable[pl.DataFrame], folder: Path) -> Iterator[pl.DataFrame]:
    """The columns are known only after the last batch, so batches wait in a nameless file beside the output."""
    with tempfile.TemporaryFile(dir=folder) as file:
        union, spool = pl.DataFrame(), Spool(file)
        for batch in batches:
            union = pl.concat([union, batch.clear()], how="diagonal_relaxed")
            spool.add(batch)
        for batch in spool:
            yield pl.concat([union, batch], how="diagonal_relaxed")
