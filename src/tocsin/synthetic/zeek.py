"""Zeek's conn log, as a frame and as the tab-separated file that Zeek writes."""

import os
import string
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from tocsin.atomic import replacing

_TYPES = {
    "ts": "time",
    "uid": "string",
    "id.orig_h": "addr",
    "id.orig_p": "port",
    "id.resp_h": "addr",
    "id.resp_p": "port",
    "proto": "enum",
    "service": "string",
    "duration": "interval",
    "orig_bytes": "count",
    "resp_bytes": "count",
    "conn_state": "string",
    "local_orig": "bool",
    "local_resp": "bool",
    "missed_bytes": "count",
    "history": "string",
    "orig_pkts": "count",
    "orig_ip_bytes": "count",
    "resp_pkts": "count",
    "resp_ip_bytes": "count",
    "tunnel_parents": "set[string]",
}
_LABEL_TYPES = {"label": "string", "detailedlabel": "string"}
_UID_LETTERS = np.frombuffer((string.digits + string.ascii_letters).encode(), np.uint8)
_UID_LENGTH = 18
_END = pl.col("ts") + pl.col("duration").fill_null(0)


def conn_log(observed: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Give observed connections Zeek's names and order: it logs a connection when that ends."""
    letters = _UID_LETTERS[rng.integers(0, len(_UID_LETTERS), (len(observed), _UID_LENGTH), np.uint8)]
    letters[:, 0] = ord("C")
    return (
        observed.lazy()
        .with_columns(ts=pl.col("start").round(6))
        .sort(_END, maintain_order=True)
        .with_columns(
            _dotted("src").alias("id.orig_h"),
            pl.col("src_port").alias("id.orig_p"),
            _dotted("dst").alias("id.resp_h"),
            pl.col("port").alias("id.resp_p"),
            uid=pl.Series(letters.view(f"S{_UID_LENGTH}").ravel()).cast(pl.String),
            proto=pl.col("proto").cast(pl.String),
            missed_bytes=pl.lit(0, pl.Int64),
            tunnel_parents=pl.lit(None, pl.String),
            label=pl.when(pl.col("attack").is_null()).then(pl.lit("Benign")).otherwise(pl.lit("Malicious")),
            detailedlabel="attack",
        )
        .select(*_TYPES, *_LABEL_TYPES)
        .collect()
    )


def write_zeek(frame: pl.DataFrame, path: str | os.PathLike[str], *, labelled: bool = True) -> None:
    """Write rows made by `traffic` as a Zeek log. Unless `labelled`, it has only the columns that a sensor writes."""
    types = _TYPES | _LABEL_TYPES if labelled else _TYPES
    opened, closed = (
        f"{datetime.fromtimestamp(moment or 0, UTC):%Y-%m-%d-%H-%M-%S}"
        for moment in frame.select(first=pl.col("ts").min(), last=_END.max()).row(0)
    )
    header = [
        "#separator \\x09",
        "#set_separator\t,",
        "#empty_field\t(empty)",
        "#unset_field\t-",
        "#path\tconn",
        f"#open\t{opened}",
        "\t".join(["#fields", *types]),
        "\t".join(["#types", *types.values()]),
    ]
    rows = frame.select(*types).with_columns(pl.col(pl.Boolean).replace_strict({True: "T", False: "F"}))
    with replacing(Path(path)) as scratch, scratch.open("wb", buffering=0) as log:
        log.write("".join(f"{line}\n" for line in header).encode())
        rows.write_csv(
            log, include_header=False, separator="\t", null_value="-", float_precision=6, quote_style="never"
        )
        log.write(f"#close\t{closed}\n".encode())


def _dotted(column: str) -> pl.Expr:
    return pl.concat_str([pl.col(column) // 256**place % 256 for place in (3, 2, 1, 0)], separator=".")
