"""Flagged flows, grouped into incidents."""

import polars as pl

from tocsin.detection.scoring import THRESHOLD, ModelSource, scored_batches
from tocsin.flows import Inputs, ReadOptions, Tally


def detect(
    inputs: Inputs, model: ModelSource, *, reading: ReadOptions | None = None, tally: Tally | None = None
) -> pl.DataFrame:
    """One incident for each family and source, or for a flood each target, the riskiest first."""
    flood = pl.col("family") == "flood"
    host = pl.when(flood).then("dst_addr").otherwise("src_addr").alias("host")
    parts = [
        flows.select("start", "src_addr", "dst_addr", "dst_port")
        .hstack(scores.select("family", "risk"))
        .filter(pl.col("risk") > THRESHOLD)
        for flows, scores in scored_batches(inputs, model, reading=reading, tally=tally)
    ]
    return (
        pl.concat(parts)
        .group_by("family", host)
        .agg(
            pl.col("risk").max(),
            pl.col("src_addr", "dst_addr", "dst_port").mode().sort().first(),
            flows=pl.len(),
            sources=pl.col("src_addr").drop_nulls().n_unique(),
            targets=pl.col("dst_addr").drop_nulls().n_unique(),
            ports=pl.col("dst_port").drop_nulls().n_unique(),
            first=pl.col("start").min(),
            last=pl.col("start").max(),
        )
        .sort(pl.col("risk").round(2), "flows", "family", "host", descending=[True, True, False, False])
        .drop("host")
    )
