"""Scores and incidents for files and frames."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import polars as pl

from tocsin.detection.detector import Detector
from tocsin.detection.order import in_time_order
from tocsin.detection.settings import DetectionSettings
from tocsin.errors import InputError
from tocsin.features.zero_trust import ZeroTrust, with_zero_trust
from tocsin.flows import Inputs, ReadOptions, Tally, stream
from tocsin.methods import Model

ModelSource = Model | str | os.PathLike[str] | None
Item = TypeVar("Item")


def prepare(
    model: ModelSource = None,
    *,
    baseline: Inputs | None = None,
    labelled: Inputs | None = None,
    settings: DetectionSettings | None = None,
    reading: ReadOptions | None = None,
    zero_trust: ZeroTrust | None = None,
    tally: Tally | None = None,
) -> Detector:
    """A detector that takes `baseline` for the site's usual flows, and is calibrated on the `labelled` ones."""
    if settings and settings.recall_floor and labelled is None:
        raise InputError("a recall floor needs labelled flows to calibrate on")
    model = model if model is None or isinstance(model, Model) else Model.load(model)

    usual = None if baseline is None else _read(baseline, reading, zero_trust, tally)
    detector = Detector(model, settings, baseline=usual)
    if (
        labelled is not None
        and detector.recalibrate(_read(labelled, reading, zero_trust, tally, labelled=True)).recall is None
    ):
        raise InputError("calibration needs at least 20 flows labelled as attacks and 20 labelled benign")
    return detector


def scored_batches(
    inputs: Inputs,
    detector: Detector,
    *,
    reading: ReadOptions | None = None,
    zero_trust: ZeroTrust | None = None,
    tally: Tally | None = None,
) -> Iterator[pl.DataFrame]:
    """Each batch's scores, in input order and in bounded memory. Reading, context and scoring overlap."""

    return map(detector.feed, _ahead(map(detector.see, _read(inputs, reading, zero_trust, tally))))


def score(
    inputs: Inputs,
    model: ModelSource = None,
    *,
    baseline: Inputs | None = None,
    labelled: Inputs | None = None,
    settings: DetectionSettings | None = None,
    reading: ReadOptions | None = None,
    zero_trust: ZeroTrust | None = None,
    tally: Tally | None = None,
) -> pl.DataFrame:
    """`probability`, `family`, `novelty` and `risk` for each flow, in input order. `tally` counts skipped records."""
    detector = prepare(
        model, baseline=baseline, labelled=labelled, settings=settings, reading=reading, zero_trust=zero_trust
    )
    return pl.concat(scored_batches(inputs, detector, reading=reading, zero_trust=zero_trust, tally=tally))


def detect(
    inputs: Inputs,
    model: ModelSource | Detector = None,
    *,
    baseline: Inputs | None = None,
    labelled: Inputs | None = None,
    settings: DetectionSettings | None = None,
    reading: ReadOptions | None = None,
    zero_trust: ZeroTrust | None = None,
    tally: Tally | None = None,
) -> pl.DataFrame:
    """The incidents in some flows, the most pressing first. In place of a model, give a detector from `prepare`."""
    if not isinstance(model, Detector):
        model = prepare(
            model, baseline=baseline, labelled=labelled, settings=settings, reading=reading, zero_trust=zero_trust
        )
    for batch in _ahead(map(model.see, in_time_order(_read(inputs, reading, zero_trust, tally)))):
        model.feed(batch)
    return model.incidents()


def _read(
    inputs: Inputs, reading: ReadOptions | None, trust: ZeroTrust | None, tally: Tally | None, *, labelled: bool = False
) -> Iterator[pl.DataFrame]:
    """Only `labelled` flows must have the label column that `reading` names."""
    options = replace(reading or ReadOptions(), label_required=labelled)
    return _ahead(with_zero_trust(stream(inputs, options, tally), trust))


def _ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Make the next item in another thread while this one is used."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
