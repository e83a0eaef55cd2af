"""Make a score mean what it says, and measure whether it does."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Truth = NDArray[np.bool_]

#: Calibration needs this many labelled flows of each class.
LEAST_LABELS = 20
#: Log-odds are kept within this, beyond which a float32 probability is 0 or 1.
WIDEST = 16.0
_FOLDS = 5
_LARGEST_SHIFT = 2.0


def log_odds(probability: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(probability / (1 - probability)).clip(-WIDEST, WIDEST))


def probability_of(margins: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-margins)))


def brier(probability: ArrayLike, truth: ArrayLike) -> float:
    """The mean squared error of the probabilities."""
    return float(np.mean((np.asarray(probability, float) - np.asarray(truth, float)) ** 2))


def reliability(probability: ArrayLike, truth: ArrayLike, bins: int = 15) -> pl.DataFrame:
    """For each bin of equal width that has flows: their number, mean `predicted` probability and `observed` share."""
    frame = pl.DataFrame({"predicted": np.asarray(probability, float), "observed": np.asarray(truth, float)})
    place = (pl.col("predicted") * bins).floor().clip(0, bins - 1).alias("bin")
    return frame.group_by(place).agg(pl.all().mean(), flows=pl.len()).sort("bin").drop("bin")


def ece(probability: ArrayLike, truth: ArrayLike, bins: int = 15) -> float:
    """Expected calibration error: the mean gap between predicted and observed, weighted by flows."""
    curve = reliability(probability, truth, bins)
    return float(np.average((curve["predicted"] - curve["observed"]).abs(), weights=curve["flows"]))


@dataclass(frozen=True)
class Calibration:
    """A rising map from log-odds to log-odds, straight between its points."""

    method: str = "none"
    given: tuple[float, ...] = (-WIDEST, WIDEST)
    meant: tuple[float, ...] = (-WIDEST, WIDEST)
    #: From `fit`: each labelled flow's probability under cross-validation, and its truth.
    validation: tuple[Floats, Truth] | None = field(default=None, compare=False, repr=False)

    def __call__(self, margins: Floats) -> Floats:
        return margins if self.method == "none" else np.interp(margins, self.given, self.meant).astype(margins.dtype)

    @classmethod
    def fit(cls, margins: Floats, truth: Truth) -> Self:
        """Platt's, isotonic or none: whichever has the best Brier score under cross-validation."""
        if min(truth.sum(), (~truth).sum()) < LEAST_LABELS:
            return cls()
        folds = np.empty(len(truth), int)
        folds[np.argsort(truth, kind="stable")] = np.arange(len(truth)) % _FOLDS

        def held_out(method: Callable[[Floats, Truth], Self]) -> Floats:
            probability = np.empty(len(truth))
            for out in (folds == fold for fold in range(_FOLDS)):
                probability[out] = probability_of(method(margins[~out], truth[~out])(margins[out]))
            return probability

        methods: list[Callable[[Floats, Truth], Self]] = [lambda margins, truth: cls(), cls.platt, cls.isotonic]
        trials = {method: held_out(method) for method in methods}
        best = min(trials, key=lambda method: brier(trials[method], truth))
        return replace(best(margins, truth), validation=(trials[best], truth))

    @classmethod
    def platt(cls, margins: Floats, truth: Truth) -> Self:
        from sklearn.linear_model import LogisticRegression

        line = LogisticRegression().fit(margins[:, None].astype(float), truth)
        slope, level = max(float(line.coef_[0, 0]), 1e-3), float(line.intercept_[0])
        return cls("platt", meant=(level - slope * WIDEST, level + slope * WIDEST))

    @classmethod
    def isotonic(cls, margins: Floats, truth: Truth) -> Self:
        from sklearn.isotonic import IsotonicRegression

        least = 1 / (len(truth) + 2)
        steps = IsotonicRegression(y_min=least, y_max=1 - least).fit(margins.astype(float), truth)
        given = np.concatenate([[-WIDEST - 1], steps.X_thresholds_, [WIDEST + 1]])
        # A slight slope keeps the order of the flows on each step.
        meant = log_odds(np.pad(steps.y_thresholds_, 1, "edge")) + given / 200
        return cls("isotonic", tuple(given), tuple(meant))

    @classmethod
    def leaning(cls, lean: float) -> Self:
        """Even odds at log-odds of minus `lean`. Scores that are far from there stay as they are."""
        if not lean:
            return cls()
        return cls("lean", (-WIDEST, -1.5 * lean, -lean, lean, WIDEST), (-WIDEST, -1.5 * lean, 0, lean, WIDEST))

    @classmethod
    def for_base_rate(cls, margins: Floats, trained_rate: float, known: float = 0) -> Self:
        """With no labels: estimate the share of attacks by expectation-maximisation (Saerens and others, 2002).

        `known` more flows are taken for attacks. The shift is limited, as the method trusts the model's calibration.
        """
        shift, trained = 0.0, float(log_odds(np.array(trained_rate)))
        for _ in range(50):
            rate = (probability_of(margins + shift).sum() + known + 1) / (len(margins) + known + 2)
            shift = float(np.clip(log_odds(np.array(rate)) - trained, -_LARGEST_SHIFT, _LARGEST_SHIFT))
        return cls("base rate", meant=(shift - WIDEST, shift + WIDEST))
