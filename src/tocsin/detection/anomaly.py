"""The local evidence against a flow: it is rare among the site's usual flows, and its kind is in excess."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tocsin.detection.baseline import TYPICAL, Baseline, Distances
from tocsin.detection.calibration import WIDEST, Floats
from tocsin.detection.excess import Excess
from tocsin.detection.lens import SOURCE
from tocsin.detection.sample import draws, take
from tocsin.features import Codes

#: Typical flows are found among at most this many. The others show how far usual flows lie from them.
_MOST_FITTED = 3968
#: Rarity is in halvings of the usual flows. Flows that are not ordinary fall in degrees, each four times as rare.
_ORDINARY, _DEGREES = 2, 4
#: A kind of flow may be this many times as common as usual before any of it is in excess.
_ALLOWED = 2
#: The most odds that an excess gives: however large it is, it may be a new habit.
_MOST_EXCESS = 9
#: An excess counts in full from the first rarity, if the baseline alone gives the second.
_RARE, _FAR = 4, 3


class _Rarity:
    """How many halvings it takes to reach the share of usual flows that score at least this much."""

    def __init__(self, usual: Floats, low: float, high: float, step: float) -> None:
        self._low, self._step, self._last = low, step, int((high - low) / step)
        counts = np.bincount(self._cells(usual), minlength=self._last + 1)
        bits = -np.log2((np.cumsum(counts[::-1])[::-1] + 1) / (len(usual) + 1))
        # Beyond every usual flow, further still counts for more.
        beyond = 2 * np.log2(np.maximum(np.arange(len(counts)) / (np.flatnonzero(counts)[-1] + 1), 1))
        self._bits = (bits + beyond).astype(np.float32)

    def _cells(self, scores: NDArray[Any]) -> NDArray[np.intp]:
        return np.asarray(((scores - self._low) / self._step).clip(0, self._last).astype(np.intp))

    def __call__(self, scores: NDArray[Any]) -> Floats:
        return np.asarray(self._bits[self._cells(scores)])


class Anomaly:
    """How unusual a flow is here, by the baseline and the model together; and whether its kind is in excess."""

    def __init__(self, codes: Mapping[str, Codes], margins: Floats, trust: float, history: int) -> None:
        """From usual flows and their log-odds. `history` is how many had passed, if they were learned on the way."""
        order = np.argsort(draws(np.arange(len(margins))))
        fitted, self.held = np.split(order, [min(len(order) // 2, _MOST_FITTED)])
        self.baseline, self._trust = Baseline.fit(codes, fitted), trust
        distances, owners = self.baseline.nearest(take(codes, self.held), len(self.held))
        margins = margins[self.held]
        self._apart = _Rarity(distances.astype(np.float32), 0, 1 << 14, 1)
        self._remote = _Rarity(distances + self.baseline.remoteness[owners], 0, 1 << 14, 1)
        self._suspect = _Rarity(margins, -WIDEST, WIDEST, 1 / 32)
        both = self._far(distances, owners) + trust * self._suspect(margins)
        self._rare = _Rarity(both, 0, 64, 1 / 16)
        rarity = self._rare(both)
        counts = np.bincount(self._cells(rarity, owners)[rarity >= _ORDINARY], minlength=TYPICAL * _DEGREES)
        self._ordinary = float(np.mean(rarity < _ORDINARY))
        self._learned = history > 0
        # More is allowed where the sample is too thin to know the usual share.
        self.excess = Excess.over(_ALLOWED * (counts + 1) / len(rarity), history)

    def _far(self, distances: Distances, owners: NDArray[np.uint8]) -> Floats:
        """A flow is novel if it is like no usual flow, or only like a remote few, which may be attacks themselves."""
        return np.maximum(self._apart(distances), self._remote(distances + self.baseline.remoteness[owners]))

    @staticmethod
    def _cells(rarity: Floats, owners: NDArray[np.uint8]) -> NDArray[np.int32]:
        """A flow's kind is its nearest typical flow and its degree of rarity. An ordinary flow has none."""
        degrees = np.minimum((rarity - _ORDINARY) / 2, _DEGREES - 1).astype(np.int32)
        return np.where(rarity < _ORDINARY, -1, owners.astype(np.int32) * _DEGREES + degrees)

    def weigh(self, codes: Mapping[str, Codes], margins: Floats, *, counting: bool) -> tuple[Floats, Floats]:
        """Each flow's novelty and odds."""
        distances, owners = self.baseline.nearest(codes, len(margins))
        far = self._far(distances, owners)
        both = far + self._trust * self._suspect(margins)
        rarity = self._rare(both)
        cells = self._cells(rarity, owners)
        # Attacks are seldom ordinary, so the ordinary flows tell how many usual ones there have been.
        usual, sources = (rarity < _ORDINARY) / self._ordinary, codes.get(SOURCE, np.zeros(len(cells), np.uint16))
        excess = self.excess.count(cells, sources, usual) if counting else self.excess.peek(cells, sources)
        if self._learned:
            # Flows without times come in no true order, so that the earlier ones say nothing of a habit.
            excess *= sources > 0
        # Rarity alone orders flows, but never flags one; and an excess of ordinary flows counts for little.
        alone = 1 / (2 + 1000 * np.exp2(-both / (2 + 2 * self._trust)))
        excess *= gate(rarity, _RARE) * np.exp2(np.minimum(far - _FAR, 0)) / (1 + excess / _MOST_EXCESS)
        return 1 - np.exp2(-far), alone + excess


def gate(rarity: Floats, full: float) -> Floats:
    """A weight of one for flows that are rare enough, and a quarter as much for each halving short of that."""
    return np.asarray(np.exp2(2 * np.minimum(rarity - full, 0)))
