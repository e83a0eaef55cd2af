"""Tables that are already typed: data frames and Parquet files."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from tocsin.errors import InputError
from tocsin.flows.files import OpenFile, UnknownTableError
from tocsin.flows.labels import FAMILIES
from tocsin.flows.layouts import LAYOUTS
from tocsin.flows.layouts.layout import key, snake_case
from tocsin.flows.layouts.tables import LABELS
from tocsin.flows.options import ReadOptions
from tocsin.flows.table import COLUMNS, conform, is_flow_table
from tocsin.flows.tally import Tally
from tocsin.flows.translate import Translator

BATCH_CELLS = 1 << 22


def read_frame(frame: pl.DataFrame, options: ReadOptions, tally: Tally) -> Iterator[pl.DataFrame]:
    """Rows that look like no flow are kept too: the caller lines the results up with the frame."""
    translator = None if frame.is_empty() or _is_ready(frame, options) else Translator(_header(frame), options)
    for batch in frame.iter_slices(_batch_rows(frame.width)):
        tally.records += batch.height
        yield translator(batch, tally, all_rows=True) if translator else conform(batch)


def read_parquet(file: OpenFile, options: ReadOptions, tally: Tally) -> Iterator[pl.DataFrame]:
    if file.packed or not file.path.is_file():
        raise InputError("is Parquet, which cannot be read from a pipe or through gzip; give the file itself")
    try:
        table = pl.scan_parquet(file.path.absolute(), glob=False, hive_partitioning=False)
        names = table.collect_schema().names()
        if file.in_folder and not Translator(names, options).looks_like_flows:
            raise UnknownTableError("has no columns of flows")
        rows = _batch_rows(len(names))
        for start in range(0, table.select(pl.len()).collect().item(), rows):
            yield from read_frame(table.slice(start, rows).collect(), options, tally)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"is a cut or damaged Parquet file ({str(error).splitlines()[0]})") from None


def from_pandas(frame: Any) -> pl.DataFrame:
    """Polars' own conversion needs pyarrow for any column of text."""
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    columns: dict[str, pl.Series] = {}
    for name, column in frame.items():
        if column.dtype.kind == "M":
            values = (column.dt.tz_convert(None) if column.dt.tz else column).to_numpy("datetime64[us]")
        elif column.dtype.kind == "m":
            values = column.dt.total_seconds().to_numpy()
        elif column.dtype.kind in "iuf":
            values = column.to_numpy("float64", na_value=float("nan")) if column.hasnans else column.to_numpy()
        else:
            values = pl.Series(column.astype("string").to_numpy(object, na_value=None).tolist(), dtype=pl.String)
        columns.setdefault(str(name), pl.Series(values, nan_to_null=True))
    return pl.DataFrame(columns)


def _is_ready(frame: pl.DataFrame, options: ReadOptions) -> bool:
    """Whether it is a flow table still: its holder may have changed the labels, or added columns."""
    if not is_flow_table(frame) or key(options.label or "label") != "label":
        return False
    if any(name in LABELS or name != snake_case(name) for name in frame.columns if name not in COLUMNS):
        return False
    return frame["label"].is_in(["attack", "benign"]).all() and frame["family"].is_in(FAMILIES).all()


def _header(frame: pl.DataFrame) -> list[str]:
    """A frame read from a file without a header has numbers for names."""
    if all(name.removeprefix("column_").isdecimal() for name in frame.columns):
        first = [str(cell) for cell in frame.row(0)]
        for layout in LAYOUTS.values():
            if layout.unnamed and (names := layout.unnamed(first)):
                return list(names)
    return frame.columns


def _batch_rows(columns: int) -> int:
    return max(1, BATCH_CELLS // max(columns, 16))
