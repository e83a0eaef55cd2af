"""Write a stream of frames as one file, whole or not at all."""

import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from tocsin.atomic import replacing
from tocsin.errors import TocsinError
from tocsin.flows.spreadsheet import guard

_ROW_GROUP = 1 << 16


def write(batches: pl.DataFrame | Iterable[pl.DataFrame], path: str | os.PathLike[str]) -> int:
    """Write .csv or .parquet in flat memory, with the union of the batches' columns. Returns the number of rows."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".parquet"):
        raise TocsinError(f"cannot tell what to write from the name {path.name}; end it in .csv or .parquet")
    # The columns are known only after the last batch, so batches wait in a nameless file beside the output.
    with replacing(path) as scratch, tempfile.TemporaryFile(dir=scratch.parent) as spool:
        union, sizes, rows = pl.DataFrame(), [], 0
        for batch in [batches] if isinstance(batches, pl.DataFrame) else batches:
            union = pl.concat([union, batch.clear()], how="diagonal_relaxed")
            packed = io.BytesIO()
            batch.write_ipc_stream(packed, compression="lz4")
            sizes.append(spool.write(packed.getbuffer()))
            rows += batch.height

        def unified(*_: object) -> Iterator[pl.DataFrame]:
            spool.seek(0)
            for size in sizes:
                yield pl.concat([union, pl.read_ipc_stream(spool.read(size))], how="diagonal_relaxed")

        with scratch.open("wb") as output:
            if suffix == ".parquet":
                register_io_source(unified, schema=union.schema).sink_parquet(output, row_group_size=_ROW_GROUP)
            else:
                for place, batch in enumerate(unified()):
                    guard(batch).write_csv(output, include_header=not place, datetime_format="%Y-%m-%dT%H:%M:%S%.6fZ")
    return rows
