"""How good a set of predictions is. A measure that the flows leave undefined is None, never zero."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tocsin.features import CLASSES

Flags = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Measures = dict[str, float | None]

METRICS = {
    "f1": "F1",
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "macro_f1": "Macro F1",
    "mcc": "MCC",
    "roc_auc": "ROC-AUC",
    "site_roc_auc": "ROC-AUC within sites",
    "pr_auc": "PR-AUC",
    "false_alarm_rate": "False alarms",
    "recall_at_rate": "Recall at fixed rate",
    "brier": "Brier",
    "ece": "ECE",
    "family_f1": "Family F1",
}
LOWER_IS_BETTER = frozenset({"false_alarm_rate", "brier", "ece"})
THRESHOLD = 0.5


class Ranking(NamedTuple):
    """Attacks and benign flows at or above each distinct score, from the highest down, after a first pair of zeros."""

    caught: NDArray[np.int64]
    false: NDArray[np.int64]

    @classmethod
    def of(cls, attack: Flags, probability: Floats) -> "Ranking":
        order = np.argsort(-probability)
        ends = np.append(np.flatnonzero(np.diff(probability[order])), len(order) - 1)
        caught = np.cumsum(attack[order])[ends]
        return cls(np.append(0, caught), np.append(0, ends + 1 - caught))

    @property
    def recall(self) -> Floats:
        return np.asarray(self.caught / self.caught[-1])

    @property
    def false_alarm_rate(self) -> Floats:
        return np.asarray(self.false / self.false[-1])

    @property
    def precision(self) -> Floats:
        precision = self.caught[1:] / (self.caught[1:] + self.false[1:])
        return np.append(precision[0], precision)


def measure(attack: Flags, probability: Floats, false_alarm_rate: float) -> Measures:
    if not len(attack):
        return dict.fromkeys(METRICS)
    counts = confusion(attack, probability > THRESHOLD, 2)
    (passed, false), (missed, caught) = counts.tolist()
    both = 0 < missed + caught < len(attack)
    f1, benign_f1 = (_ratio(2 * right, 2 * right + false + missed) for right in (caught, passed))
    measures: Measures = dict.fromkeys(METRICS) | {
        "f1": f1 if missed + caught else None,
        "accuracy": (passed + caught) / len(attack),
        "precision": _ratio(caught, caught + false),
        "recall": _ratio(caught, caught + missed),
        "false_alarm_rate": _ratio(false, false + passed),
        "brier": float(np.mean((probability - attack) ** 2)),
        "ece": calibration_error(attack, probability),
    }
    if both:
        ranking = Ranking.of(attack, probability)
        measures |= {
            "macro_f1": ((f1 or 0) + (benign_f1 or 0)) / 2,
            "mcc": matthews(counts),
            "roc_auc": float(np.trapezoid(ranking.recall, ranking.false_alarm_rate)),
            "pr_auc": float(np.diff(ranking.recall) @ ranking.precision[1:]),
            "recall_at_rate": float(ranking.recall[ranking.false_alarm_rate <= false_alarm_rate].max()),
        }
    return measures


def confusion(truth: NDArray[Any], said: NDArray[Any], classes: int = len(CLASSES)) -> NDArray[np.int64]:
    """A row for each true class, and a column for each class given."""
    return np.bincount(truth.astype(np.int64) * classes + said, minlength=classes**2).reshape(classes, classes)


def matthews(counts: NDArray[np.int64]) -> float:
    """For any number of classes. It is zero when one class is always given."""
    truth, said, total = counts.sum(1).astype(float), counts.sum(0).astype(float), float(counts.sum())
    spread = (total**2 - truth @ truth) * (total**2 - said @ said)
    return float((counts.trace() * total - truth @ said) / math.sqrt(spread)) if spread else 0.0


def by_class(counts: NDArray[np.int64]) -> tuple[Floats, Floats, Floats]:
    """Each class's precision, recall and F1; zero where there is nothing to divide by."""
    right, truth, said = counts.diagonal(), counts.sum(1), counts.sum(0)
    return right / said.clip(1), right / truth.clip(1), 2 * right / (truth + said).clip(1)


def reliability(attack: Flags, probability: Floats, bins: int = 10) -> tuple[Floats, Floats, NDArray[np.int64]]:
    """For each band of probability that holds flows: their mean probability, share of attacks and number."""
    band = np.minimum(probability * bins, bins - 1).astype(int)
    flows = np.bincount(band)
    said, seen = (np.bincount(band, values)[flows > 0] / flows[flows > 0] for values in (probability, attack))
    return said, seen, flows[flows > 0]


def calibration_error(attack: Flags, probability: Floats) -> float:
    said, seen, flows = reliability(attack, probability)
    return float(np.average(np.abs(said - seen), weights=flows))


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
