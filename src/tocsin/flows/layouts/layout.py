"""A layout declares how one source names and counts things. It knows nothing of files."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl


@dataclass(frozen=True, kw_only=True)
class Layout:
    name: str
    marks: Sequence[str] = ()
    """A header belongs to this source if it has every name in one of these space-separated groups."""
    names: Mapping[str, str] = field(default_factory=dict)
    """For each column of ours, the source's spellings, space-separated. Case and punctuation never matter.

    A name that starts with `_` serves `finish` and is then dropped. `_end` is the time of the last packet.
    A name that starts with `_text` stays text even if it looks like a number.
    """
    labels: Sequence[str] = ()
    """Label columns beyond the usual ones."""
    unnamed: Callable[[Sequence[str]], Sequence[str] | None] | None = None
    """For a source without a header: its column names, if these cells are one of its records."""
    keeps: Sequence[str] | None = None
    """The only other columns that ride along, where most would say nothing of the traffic."""
    required: Sequence[str] = ()
    skips: Mapping[str, tuple[str, Callable[[str], bool]]] = field(default_factory=dict)
    """For each cause, the column and the test that find records which are sound but are not flows."""
    trailer: str | None = None
    """A pattern for the lines that follow the last record."""
    duration_unit: float = 1.0
    """How many of the source's units make a second."""
    date_order: str | None = None
    from_zero: bool = False
    """Whether times may count from 0, as they do for a capture whose clock was never set."""
    finish: Callable[[pl.DataFrame], pl.DataFrame] | None = None
    """The last step. It gets a typed table with every standard column."""


def key(name: str) -> str:
    """What is left of a column's name without case and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def snake_case(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def with_headers(side: str, transport_bytes: pl.Expr | None = None) -> pl.Expr:
    """Estimate a side's IP bytes from its payload, with the smallest headers unless the TCP ones are known."""
    packets, tcp = pl.col(f"{side}_packets"), pl.col("protocol").eq_missing("tcp")
    transport = packets * pl.when(pl.col("protocol").ne_missing("tcp")).then(8).otherwise(20)
    if transport_bytes is not None:
        plausible = tcp & transport_bytes.is_between(20 * packets, 60 * packets)
        transport = pl.when(plausible).then(transport_bytes).otherwise(transport)
    network = packets * pl.when(is_ipv6()).then(40).otherwise(20)
    return (pl.col(f"{side}_payload") + transport + network).cast(pl.Int64, strict=False)


def is_ipv6() -> pl.Expr:
    return pl.col("src_addr").str.contains(":", literal=True)


def without_link_headers(side: str, header_bytes: pl.Expr | int = 14) -> pl.Expr:
    """Estimate a side's IP bytes from its Ethernet frames. Padding in short frames cannot be told from data."""
    packets, framed = pl.col(f"{side}_packets"), pl.col(f"{side}_bytes")
    stripped = framed - packets * header_bytes
    return pl.when(stripped >= 20 * packets).then(stripped).otherwise(framed).alias(f"{side}_bytes")
