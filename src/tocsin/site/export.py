"""Stored incidents as the text of a file, a batch at a time."""

from collections.abc import Iterator
from typing import Literal

import polars as pl

from tocsin.flows.spreadsheet import guard
from tocsin.response import outputs
from tocsin.site.incidents import Incidents, Order
from tocsin.site.query import Query

Format = Literal["csv", "eve", "ocsf"]


def export(incidents: Incidents, query: Query, form: Format, *, order: Order = "risk") -> Iterator[str]:
    if form == "csv":
        yield _flat(incidents.numbered([])).write_csv()
    for batch in incidents.batches(query, order=order):
        if form == "csv":
            yield _flat(batch).write_csv(include_header=False, datetime_format="%Y-%m-%dT%H:%M:%SZ")
        else:
            yield "".join(f"{line}\n" for line in getattr(outputs, form)(batch))


def _flat(incidents: pl.DataFrame) -> pl.DataFrame:
    """One cell for each value, and none that a spreadsheet would run."""
    flat = incidents.drop("samples").with_columns(
        pl.col("src_addrs", "dst_addrs", "dst_ports").cast(pl.List(pl.String)).list.join(" "),
        pl.col("drivers").list.eval(pl.element().struct.field("text")).list.join(" | "),
    )
    return guard(flat.select(name for name, dtype in flat.schema.items() if not dtype.is_nested()))
