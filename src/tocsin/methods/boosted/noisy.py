"""The hub half of boosting under differential privacy.

Searching histograms for the best split would spread the budget over every feature at every level. Here splits are drawn
at random from each feature's counts, and a sum measures only the leaves of one tree, so a flow is in one place of it.
The next tree is the same one with its most doubtful leaves split again, until a new one is started.
"""

from collections.abc import Callable, Iterator

import numpy as np

from tocsin.federation import Federation
from tocsin.methods.bins import Bins
from tocsin.methods.boosted.ensemble import Ensemble, Floats
from tocsin.methods.boosted.histograms import CLIP, HESSIAN_WEIGHT, SCALE
from tocsin.methods.trees import MOST_SPLITS, Split, Trees

#: Levels of a new tree, levels added after each sum, and sums until the next new tree.
_FIRST_LEVELS, _LEVELS, _LIFE = 5, 2, 6
_LEARNING_RATE = 0.7
#: In deviations of the noise: the hessian that a leaf needs to be split, and what is added to it to damp its step.
_LEAST_HESSIAN, _DAMPING = 0.33, 3.0


class _RandomTree:
    def __init__(self, masses: Floats, odds: Floats, random: np.random.Generator) -> None:
        self._masses, self._odds, self._random = masses, odds, random
        self.splits: list[Split] = []
        #: For each leaf, the first and last bin of each feature that reach it, and how mixed its features are.
        self._boxes = [np.tile([0, 255], (len(masses), 1))]
        self._spreads = [np.array([_spread(mass) for mass in masses])]
        self.hessians = [np.inf]

    def deepen(self, least_hessian: float) -> None:
        for leaf in np.argsort(self.hessians, kind="stable")[::-1].tolist():
            odds = self._odds * self._spreads[leaf]
            if self.hessians[leaf] >= least_hessian and len(self.splits) < MOST_SPLITS and odds.any():
                self._split(leaf, int(self._random.choice(len(odds), p=odds / odds.sum())))

    def _split(self, leaf: int, feature: int) -> None:
        """Cut near the middle of the leaf's mass, and rather beside a heavy bin."""
        first, last = self._boxes[leaf][feature]
        held = first + np.flatnonzero(self._masses[feature, first : last + 1])
        mass = self._masses[feature, held]
        below = np.cumsum(mass)[:-1] / mass.sum()
        odds = np.sqrt(mass[:-1] + mass[1:]) * below * (1 - below)
        cut = int(self._random.choice(held[:-1], p=odds / odds.sum()))
        self.splits.append((leaf, feature, cut, 0))
        self._boxes.append(self._boxes[leaf].copy())
        self._spreads.append(self._spreads[leaf].copy())
        self.hessians[leaf] /= 2
        self.hessians.append(self.hessians[leaf])
        for child, (low, high) in ((leaf, (first, cut)), (-1, (cut + 1, last))):
            self._boxes[child][feature] = low, high
            self._spreads[child][feature] = _spread(self._masses[feature, low : high + 1])


def _spread(mass: Floats) -> float:
    """The share of the mass outside its heaviest bin."""
    return float(1 - mass.max() / mass.sum()) if np.count_nonzero(mass) > 1 else 0.0


def grow_noisily(
    federation: Federation,
    bins: Bins,
    counts: Floats,
    targets: list[int],
    *,
    trees: int,
    share: float,
    seed: int,
    report: Callable[[int, int], None],
) -> Iterator[Trees]:
    """Yields the forest after each tree. `counts` has each feature's noisy (benign, attack) flows in each bin."""
    random, ensemble = np.random.default_rng(seed), Ensemble(federation, bins, targets)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    # A feature is drawn more often the more its benign and attack flows differ.
    odds = (np.abs(shares[..., 0] - shares[..., 1]).sum(1) + 1e-4) ** 0.5
    deviation = 0.0
    for number in range(trees):
        if number % _LIFE == 0:
            tree = _RandomTree(shares.sum(2), odds, random)
        for _ in range(_LEVELS if number % _LIFE else _FIRST_LEVELS):
            tree.deepen(_LEAST_HESSIAN * deviation)
        _, totals = ensemble.measure(closing=tree.splits, share=share / trees)
        totals *= (CLIP / HESSIAN_WEIGHT, CLIP)
        deviation = federation.deviation / SCALE * CLIP
        tree.hessians = ensemble.add(tree.splits, totals, _LEARNING_RATE, _DAMPING * deviation + 1).sum(1).tolist()
        report(number + 1, trees)
        yield ensemble.finished
