"""One row of scores for each flow."""

import os
from collections.abc import Iterator

import numpy as np
import polars as pl

from tocsin.features import CLASSES, encode
from tocsin.flows import Inputs, ReadOptions, Tally, stream
from tocsin.methods import Model

ModelSource = Model | str | os.PathLike[str]
#: A flow is flagged, and given a family, above this probability.
THRESHOLD = 0.5


def scored_batches(
    inputs: Inputs, model: ModelSource, *, reading: ReadOptions | None = None, tally: Tally | None = None
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Each batch of flows with its scores, in input order and in bounded memory."""
    model = model if isinstance(model, Model) else Model.load(model)
    for flows in stream(inputs, reading, tally):
        model.check_columns(flows)
        codes = encode(flows, model.predictor.reads)
        probability = model.predictor.probability(codes, len(flows))
        flagged = np.flatnonzero(probability > THRESHOLD)
        classes = np.zeros(len(flows), np.uint8)
        classes[flagged] = model.predictor.family(codes, flagged)
        family = pl.Series([None, *CLASSES[1:]]).gather(classes)
        novelty = pl.repeat(None, len(flows), dtype=pl.Float32, eager=True)
        yield (
            flows,
            pl.DataFrame({"probability": probability, "family": family, "novelty": novelty, "risk": probability}),
        )


def score(inputs: Inputs, model: ModelSource, *, reading: ReadOptions | None = None) -> pl.DataFrame:
    """`probability`, `family`, `novelty` and `risk` for each flow, in input order."""
    return pl.concat(scores for _, scores in scored_batches(inputs, model, reading=reading))
