"""The hub half of boosting: a pipeline of trees.

Each sum starts one tree, splits the most promising leaves of all the trees in flight, and closes the oldest, whose
leaf values come from that sum's fresh gradients. So a forest costs trees + depth sums, not trees x depth. Each sum sees
its own sample of the features through its own coarser bins, which keeps the trees different and the sums small.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from pydantic import Field

from tocsin.features.context import BEHAVIOUR
from tocsin.federation import Federation, Integers
from tocsin.methods.bins import Bins
from tocsin.methods.boosted.ensemble import Ensemble
from tocsin.methods.boosted.histograms import MOST_GROWING, view_offsets
from tocsin.methods.boosted.splitting import best_splits
from tocsin.methods.trees import MOST_SPLITS, Split, Trees
from tocsin.settings import Strict

#: A split must lower the loss by this much.
LEAST_GAIN = 0.001
#: Trees times the learning rate, by which a forest has left its prior behind.
_SETTLED = 5
#: With context, many features part the attacks almost perfectly, and a forest would rest on the few that its seed drew
#: first. So the first half of the trees see only this many at a time, which spreads the evidence over all of them.
_NARROW = 4


class Plan(Strict):
    """How a forest is grown."""

    trees: int = Field(default=135, ge=1, le=10_000)
    #: Sums that a tree grows for, and so its greatest depth.
    depth: int = Field(default=9, ge=1, le=MOST_GROWING)
    learning_rate: float = Field(default=0.25, gt=0, le=1)
    #: The most values that a site sends for all the histograms together.
    values: int = Field(default=7_000_000, ge=1000)
    #: Features in each sum's view, and the groups that each one's bins are merged into.
    features: int = Field(default=14, ge=1)
    groups: int = Field(default=32, ge=2, le=255)
    #: A flow's hessian is at most a quarter, so a split that leaves `least_flows / 4` each side leaves that many flows.
    least_flows: int = Field(default=4, ge=1)
    l2: float = Field(default=1.0, gt=0)


@dataclass
class _Tree:
    output: int
    splits: list[Split] = field(default_factory=list)
    #: The leaves that may yet be split, and how much each promises.
    open: dict[int, float] = field(default_factory=lambda: {0: np.inf})


class Booster:
    def __init__(self, federation: Federation, bins: Bins, targets: list[int], plan: Plan, seed: int) -> None:
        self._ensemble, self._bins, self._plan = Ensemble(federation, bins, targets), bins, plan
        self._random = np.random.default_rng(seed)
        self._growing: deque[_Tree] = deque()
        self._values_left = plan.values
        #: What each feature has gained of late.
        self._useful = np.zeros(len(bins.features))
        self._narrow_sums = (plan.trees + 1) // 2 if targets == [0] and BEHAVIOUR in federation.features else 0

    def grow(self, report: Callable[[int, int], None]) -> Iterator[Trees]:
        """Yields the forest after each tree."""
        plan = self._plan
        sums = plan.trees + plan.depth
        for number in range(sums):
            closing = self._growing.popleft() if number >= plan.depth else None
            if number < plan.trees:
                busy = np.bincount([tree.output for tree in self._growing], minlength=len(self._ensemble.unlearned))
                self._growing.append(_Tree(int(np.argmax(np.sqrt(self._ensemble.unlearned) / (1 + busy)))))
            view = self._view(min(_NARROW, plan.features) if number < self._narrow_sums else plan.features)
            self._advance(closing, view, self._values_left // max(1, sums - number - plan.depth // 2))
            report(number + 1, sums)
            if closing:
                yield self._ensemble.finished
        if plan.trees * plan.learning_rate >= _SETTLED:
            self._ensemble.require_consent()

    def _advance(self, closing: _Tree | None, view: Integers, allowance: int) -> None:
        offsets = view_offsets(view)
        trees, examined = self._most_promising(max(1, allowance // (2 * offsets[-1])))
        histograms, totals = self._ensemble.measure(
            closing=closing.splits if closing else None,
            growing=[(tree.output, tree.splits) for tree in trees],
            examined=examined,
            view=view,
        )
        self._values_left -= histograms.size
        histograms = histograms.reshape(len(examined), offsets[-1], 2)
        found = best_splits(histograms, offsets, self._plan.least_flows / 4, self._plan.l2)
        self._useful *= 0.9
        for (tree, leaf), split in zip(examined.tolist(), found.tolist(), strict=True):
            self._split(trees[tree], leaf, split, view)
        if closing:
            self._ensemble.add(closing.splits, totals, self._plan.learning_rate, self._plan.l2)

    def _view(self, most: int) -> Integers:
        """Rows of (feature, bins, stride, phase). Features that have been useful are drawn more often."""
        counts = self._bins.counts
        useful = np.sqrt(self._useful)
        odds = useful / max(useful.sum(), 1e-9) + 0.5 / len(counts)
        size = min(most, -(-len(counts) * 2 // 3))
        features = np.sort(self._random.choice(len(counts), size, replace=False, p=odds / odds.sum()))
        strides = -(-counts[features] // self._plan.groups)
        return np.column_stack([features, counts[features], strides, self._random.integers(strides)])

    def _most_promising(self, most: int) -> tuple[list[_Tree], Integers]:
        """The trees to advance, and rows of (tree, leaf) to examine."""
        leaves = [
            (-promise, age, leaf) for age, tree in enumerate(self._growing) for leaf, promise in tree.open.items()
        ]
        chosen = np.array([choice[1:] for choice in sorted(leaves)[:most]], np.int64).reshape(-1, 2)
        ages, chosen[:, 0] = np.unique(chosen[:, 0], return_inverse=True)
        return [self._growing[age] for age in ages], chosen

    def _split(self, tree: _Tree, leaf: int, split: list[float], view: Integers) -> None:
        gain, column, cut, absent_moves, stays, moves = split
        del tree.open[leaf]
        if gain < LEAST_GAIN or len(tree.splits) == MOST_SPLITS:
            return
        feature, bins, stride, phase = view[int(column)].tolist()
        last = min(max(int(cut) * stride - phase, 0), bins)
        tree.splits.append((leaf, feature, 255 if last == bins else last, int(absent_moves)))
        self._useful[feature] += gain
        for child, hessian in ((leaf, stays), (len(tree.splits), moves)):
            if hessian >= self._plan.least_flows / 2:
                tree.open[child] = hessian * gain
