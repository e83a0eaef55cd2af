"""A base rate with no labels: if a kind of flow is five times as common as usual, four in five of them are unusual."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tocsin.jit import kernel

#: Counts are halved after this many flows.
_WINDOW = 1 << 20


@dataclass(frozen=True)
class Excess:
    #: The share of usual flows that may fall in each cell before any is in excess.
    allowed: NDArray[np.float64]
    #: Flows that each cell may have besides.
    grace: float
    #: The flows in each cell; then the estimate of how many flows were usual; then all the flows.
    counts: NDArray[np.float64]

    @classmethod
    def over(cls, allowed: NDArray[np.float64], grace: float) -> Self:
        return cls(allowed, grace, np.zeros(len(allowed) + 2))

    def count(self, cells: NDArray[np.integer[Any]], usual: NDArray[Any]) -> NDArray[np.float32]:
        """Count these flows in order, and give the odds that each is in excess. `usual` sums to the usual flows."""
        odds = np.empty(len(cells), np.float32)
        cells = cells.clip(0, len(self.allowed) - 1).astype(np.int32)
        _count(cells, usual.astype(np.float32), self.allowed, self.grace, self.counts, odds)
        return odds

    def peek(self, cells: NDArray[np.integer[Any]]) -> NDArray[np.float32]:
        """The present odds in these cells."""
        usual = max(self.counts[-2], self.counts[-1] / 20)
        return np.maximum(self.counts[:-2] / (usual * self.allowed + self.grace) - 1, 0).astype(np.float32)[cells]


@kernel
def _count(
    cells: NDArray[np.int32],
    usual: NDArray[np.float32],
    allowed: NDArray[np.float64],
    grace: float,
    counts: NDArray[np.float64],
    odds: NDArray[np.float32],
) -> None:
    ordinary, total = counts[-2], counts[-1]
    for row in range(len(cells)):
        cell = cells[row]
        counts[cell] += 1
        ordinary, total = ordinary + usual[row], total + 1
        odds[row] = max(counts[cell] / (max(ordinary, total / 20) * allowed[cell] + grace) - 1, 0)
        if total >= _WINDOW:
            ordinary, total = ordinary / 2, total / 2
            for cell in range(len(allowed)):
                counts[cell] /= 2
    counts[-2], counts[-1] = ordinary, total
