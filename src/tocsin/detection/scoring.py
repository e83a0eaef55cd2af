"""Scores and incidents for files and frames."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars as pl

from tocsin.detection.detector import Detector
from tocsin.detection.settings import DetectionSettings
from tocsin.errors import InputError
from tocsin.features import Codes, encode
from tocsin.features.context import Seen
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
    tally: Tally | None = None,
) -> Detector:
    """A detector that takes `baseline` for the site's usual flows, and is calibrated on the `labelled` ones."""
    if settings and settings.recall_floor and labelled is None:
        raise InputError("a recall floor needs labelled flows to calibrate on")
    model = model if model is None or isinstance(model, Model) else Model.load(model)
    detector = Detector(model, settings, baseline=None if baseline is None else stream(baseline, reading, tally))
    if labelled is not None and detector.recalibrate(stream(labelled, reading, tally)).recall is None:
        raise InputError("calibration needs at least 20 flows labelled as attacks and 20 labelled benign")
    return detector


def scored_batches(
    inputs: Inputs, detector: Detector, *, reading: ReadOptions | None = None, tally: Tally | None = None
) -> Iterator[pl.DataFrame]:
    """Each batch's scores, in input order and in bounded memory. Reading, context and scoring overlap."""

    def see(flows: pl.DataFrame) -> tuple[Seen, dict[str, Codes]]:
        detector.check(flows)
        seen = detector.context.see(flows)
        return seen, encode(seen.flows)

    for seen, codes in _ahead(map(see, _ahead(stream(inputs, reading, tally)))):
        yield detector.feed(seen, codes)


def score(
    inputs: Inputs,
    model: ModelSource = None,
    *,
    baseline: Inputs | None = None,
    labelled: Inputs | None = None,
    settings: DetectionSettings | None = None,
    reading: ReadOptions | None = None,
) -> pl.DataFrame:
    """`probability`, `family`, `novelty` and `risk` for each flow, in input order."""
    detector = prepare(model, baseline=baseline, labelled=labelled, settings=settings, reading=reading)
    return pl.concat(scored_batches(inputs, detector, reading=reading))


def detect(
    inputs: Inputs,
    model: ModelSource | Detector = None,
    *,
    baseline: Inputs | None = None,
    labelled: Inputs | None = None,
    settings: DetectionSettings | None = None,
    reading: ReadOptions | None = None,
    tally: Tally | None = None,
) -> pl.DataFrame:
    """The incidents in some flows, the most pressing first. In place of a model, give a detector from `prepare`."""
    if not isinstance(model, Detector):
        model = prepare(model, baseline=baseline, labelled=labelled, settings=settings, reading=reading)
    for _ in scored_batches(inputs, model, reading=reading, tally=tally):
        pass
    return model.incidents()


def _ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Make the next item in another thread while this one is used."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
