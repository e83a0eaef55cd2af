"""Run a method's hub half, wherever the sites are, and keep the last good model if the run goes bad."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tocsin.anonymization import Policy
from tocsin.errors import InputError, PoisonError
from tocsin.features import CLASSES, Examples
from tocsin.federation import Federation, Integers, Privacy
from tocsin.methods.base import Method, Predictor, Progress
from tocsin.methods.bins import MOST_FEATURES
from tocsin.methods.model import Card, Model
from tocsin.methods.triggers import find_triggers


def quiet(stage: str, done: int, total: int) -> None:
    """Report nothing."""


def fit(
    federation: Federation,
    method: Method,
    *,
    seed: int = 0,
    validation: Examples | None = None,
    anonymization: Policy | None = None,
    progress: Progress = quiet,
) -> Model:
    """With `validation`, labelled flows that the hub trusts, training stops if their loss gets clearly worse, and the
    model is tested for backdoors. The card says if it stopped, and what the tests found. It also records
    `anonymization`, the policy under which the sites must have read their flows."""
    if seed < 0:
        raise InputError("the seed must not be negative")
    if not federation.features:
        raise InputError("the flows have no column to learn from: addresses, ids and times are never used")
    if len(federation.features) > MOST_FEATURES:
        raise InputError(f"the sites have {len(federation.features):,} features; the limit is {MOST_FEATURES:,}")
    flows = by_class(federation.census)
    if "benign" not in flows or len(flows) == 1:
        raise InputError(_one_class(flows, federation.privacy))
    predictor, stopped = _last_good(method.fit(federation, seed=seed, progress=progress), validation)
    if validation and (error := _balanced_error(predictor, validation)) > 0.5:
        raise PoisonError(f"the model does worse than chance on the validation set: {error:.0%} wrong")
    card = Card(
        method=method.name,
        settings=method.model_dump(mode="json"),
        seed=seed,
        sites=federation.size,
        flows=flows,
        layouts=[list(layout) for layout in federation.layouts],
        privacy=federation.privacy,
        epsilon_spent=federation.epsilon_spent,
        defence=federation.defence,
        anonymization=anonymization,
        left_out=federation.left_out,
        stopped=stopped,
        triggers=find_triggers(predictor, validation) if validation else [],
        findings=dict(predictor.findings),
    )
    return Model(predictor, card)


def by_class(counts: Integers) -> dict[str, int]:
    return {name: int(count) for name, count in zip(CLASSES, counts, strict=False) if count}


def _one_class(flows: dict[str, int], privacy: Privacy | None) -> str:
    if privacy:
        return f"too few benign flows or too few attacks show through the noise; {privacy.remedy}"
    if "benign" in flows:
        return "every labelled flow is benign; training needs some attacks too"
    return "every labelled flow is an attack; add benign flows, or name the benign label with --benign"


def _last_good(predictors: Iterator[Predictor], validation: Examples | None) -> tuple[Predictor, str | None]:
    good, best, least = None, None, math.inf
    try:
        for predictor in predictors:
            loss = log_loss(predictor.probability(validation.codes, len(validation)), validation) if validation else 0.0
            if loss > 1.5 * least + 0.02:
                good = best
                raise PoisonError(f"the validation loss rose from {least:.3f} to {loss:.3f}")
            good = predictor
            if loss <= least:
                best, least = predictor, loss
    except PoisonError as error:
        if good is None:
            raise
        return good, str(error)
    if good is None:
        raise TypeError("a method must yield a predictor")
    return good, None


def _balanced_error(predictor: Predictor, examples: Examples) -> float:
    wrong = (predictor.probability(examples.codes, len(examples)) > 0.5) != examples.attack
    return float(np.mean([wrong[examples.attack == truth].mean() for truth in np.unique(examples.attack)]))


def log_loss(probability: NDArray[np.float32], examples: Examples) -> float:
    return float(-np.log(np.where(examples.attack, probability, 1 - probability).clip(1e-6)).mean())
