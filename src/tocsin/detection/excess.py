"""A base rate with no labels: if a kind of flow is five times as common as usual, four in five of them are unusual.

Flows are counted by source, for a change that comes over many hosts at once is a change of habit, not an attack.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tocsin.features import Codes
from tocsin.jit import kernel

#: Counts are halved after this many flows.
_WINDOW = 1 << 20
#: Each cell follows its busiest sources, by the method of Misra and Gries (1982).
_FOLLOWED = 8
#: Flows that a source may have in any cell before it is in excess.
_GRACE = 3.0


@dataclass(frozen=True)
class Excess:
    #: The share of usual flows that may fall in each cell before any is in excess.
    allowed: NDArray[np.float64]
    #: For each cell, pairs of a source and its flows. The last row begins with the usual flows and all the flows.
    counts: NDArray[np.float64]

    @classmethod
    def over(cls, allowed: NDArray[np.float64], history: int = 0) -> Self:
        """`history` usual flows are taken to have passed already."""
        counts = np.zeros((len(allowed) + 1, _FOLLOWED, 2))
        counts[-1, 0] = history
        return cls(allowed, counts)

    def count(self, cells: NDArray[np.integer[Any]], sources: Codes, usual: NDArray[Any]) -> NDArray[np.float32]:
        """Count these flows in order, and give the odds that each is in excess.

        `usual` sums to the number of usual flows. A flow in a negative cell is never in excess.
        """
        odds = np.zeros(len(cells), np.float32)
        cells = np.minimum(cells, len(self.allowed) - 1).astype(np.int32)
        _count(cells, np.array(sources, np.uint16), usual.astype(np.float32), self.allowed, self.counts, odds)
        return odds

    def peek(self, cells: NDArray[np.integer[Any]], sources: Codes) -> NDArray[np.float32]:
        """The present odds of such flows."""
        followed, (ordinary, total) = self.counts[cells], self.counts[-1, 0]
        flows = np.sum(followed[..., 1] * (followed[..., 0] == sources[:, None]), axis=1) * (cells >= 0)
        odds = flows / (max(ordinary, total / 20) * self.allowed[cells] + _GRACE) - 1
        return np.asarray(np.maximum(odds, 0), np.float32)


@kernel
def _count(
    cells: NDArray[np.int32],
    sources: Codes,
    usual: NDArray[np.float32],
    allowed: NDArray[np.float64],
    counts: NDArray[np.float64],
    odds: NDArray[np.float32],
) -> None:
    ordinary, total = counts[-1, 0, 0], counts[-1, 0, 1]
    for row in range(len(cells)):
        cell = cells[row]
        ordinary, total = ordinary + usual[row], total + 1
        if cell >= 0:
            own = free = -1
            for place in range(_FOLLOWED):
                if counts[cell, place, 1] < 1:
                    free = place
                elif counts[cell, place, 0] == sources[row]:
                    own = place
            if own < 0 and free >= 0:
                own, counts[cell, free, 0], counts[cell, free, 1] = free, sources[row], 0
            if own < 0:
                for place in range(_FOLLOWED):
                    counts[cell, place, 1] -= 1
            else:
                counts[cell, own, 1] += 1
                odds[row] = max(counts[cell, own, 1] / (max(ordinary, total / 20) * allowed[cell] + _GRACE) - 1, 0)
        if total >= _WINDOW:
            ordinary, total = ordinary / 2, total / 2
            for cell in range(len(allowed)):
                for place in range(_FOLLOWED):
                    counts[cell, place, 1] /= 2
    counts[-1, 0, 0], counts[-1, 0, 1] = ordinary, total
