"""Validation without a single score leaving a site: counts of benign flows and attacks on a public grid of logits."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tocsin.federation import Integers

CELLS = 256
_EDGES = np.sinh(np.linspace(-3.6, 3.6, CELLS + 1))
_CENTRES = (_EDGES[1:] + _EDGES[:-1]) / 2
#: Fewer held-out flows of either class than this say too little to stop or calibrate on.
_LEAST_FLOWS = 20


def sigmoid(logits: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(1 / (1 + np.exp(-logits.clip(-60, 60))))


@dataclass(frozen=True, eq=False)
class Scores:
    #: Shape (2, CELLS): benign flows, then attacks.
    counts: Integers

    @classmethod
    def of(cls, logits: NDArray[Any], attack: NDArray[np.bool_]) -> Self:
        cells = np.searchsorted(_EDGES[1:-1], logits) + CELLS * attack
        return cls.summed(np.bincount(cells, minlength=2 * CELLS))

    @classmethod
    def summed(cls, values: Integers) -> Self:
        return cls(values.clip(0).reshape(2, CELLS))

    @property
    def both_classes(self) -> bool:
        return bool(self.counts.sum(1).all())

    @property
    def telling(self) -> bool:
        return bool(self.counts.sum(1).min() >= _LEAST_FLOWS)

    @property
    def loss(self) -> float:
        return self._loss(self.counts, _CENTRES) / max(1, int(self.counts.sum()))

    @property
    def macro_f1(self) -> float:
        (passed, alarms), (missed, caught) = self.counts.reshape(2, 2, -1).sum(2)
        return float(np.mean([2 * right / max(1, 2 * right + alarms + missed) for right in (passed, caught)]))

    @property
    def roc_auc(self) -> float:
        benign, attacks = self.counts.astype(float)
        pairs = benign.sum() * attacks.sum()
        return float(attacks @ (np.cumsum(benign) - benign / 2) / pairs) if pairs else 0.5

    @property
    def pr_auc(self) -> float:
        alarms, caught = np.cumsum(self.counts[:, ::-1], axis=1)
        return float(self.counts[1, ::-1] @ (caught / np.maximum(1, alarms + caught)) / max(1, caught[-1]))

    def platt(self) -> tuple[float, float]:
        """The slope and intercept that calibrate the logits. Platt's softened targets keep both finite."""
        totals = self.counts.sum(1)
        softened = self.counts / (totals[:, None] + 2)
        counts = self.counts - softened + softened[::-1]
        design, line = np.column_stack([_CENTRES, np.ones(CELLS)]), np.array([1.0, 0.0])
        for _ in range(30):
            probability = sigmoid(design @ line)
            curvature = design.T * (counts.sum(0) * probability * (1 - probability)) @ design + 1e-3 * np.eye(2)
            step = np.linalg.solve(curvature, design.T @ (counts.sum(0) * probability - counts[1]))
            tries = line - step * 0.25 ** np.arange(8)[:, None]
            best = min([line, *tries], key=lambda attempt: self._loss(counts, design @ attempt))
            if best is line:
                break
            line = best
        # A slope below zero would turn the model's ranking round.
        return (float(line[0]), float(line[1])) if line[0] > 0 else (1.0, 0.0)

    def calibrated(self, slope: float, intercept: float) -> Self:
        counts = np.zeros_like(self.counts)
        np.add.at(counts.T, np.searchsorted(_EDGES[1:-1], slope * _CENTRES + intercept), self.counts.T)
        return type(self)(counts)

    @staticmethod
    def _loss(counts: NDArray[Any], logits: NDArray[Any]) -> float:
        return float(counts[0] @ np.logaddexp(0, logits) + counts[1] @ np.logaddexp(0, -logits))
