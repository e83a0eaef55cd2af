"""How merged trees vote. Each leaf holds a weight for benign and one for attack; a flow's are summed over the trees."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tocsin.features import FULL_WEIGHT, Codes
from tocsin.federation import Arguments, Federation, Integers, Reach, Site, Step
from tocsin.federation.question import MOST_FLOWS
from tocsin.jit import in_parts, kernel
from tocsin.methods.base import Arrays
from tocsin.methods.bins import BLOCK, Bins, Blocks
from tocsin.methods.families import Families, Naming
from tocsin.methods.forest.growing import Tree, as_trees
from tocsin.methods.gradient.shape import in_blocks
from tocsin.methods.holdout import hold_out
from tocsin.methods.trees import Splits, Trees, Values, route

#: A full vote. The most trees that there can be still sum within 31 bits.
VOTE = 1 << 14


def plain_votes(trees: list[Tree], *, weighted: bool) -> Trees:
    """The paper's: each tree votes for its leaf's majority, with weight 1 or its weighted accuracy for that class."""
    votes = [np.eye(2)[tree.leaves.argmax(1)] * (tree.class_weights if weighted else 1) for tree in trees]
    return as_trees(trees, np.rint(VOTE * np.vstack(votes)))


def informed_votes(federation: Federation, bins: Bins, trees: list[Tree], holdout: float) -> Trees:
    """Every site counts its flows in every leaf, and a leaf votes those shares. So a tree that is wrong about traffic
    which its site never saw is corrected, and it votes faintly where its leaf mixes the classes."""
    arguments = {**bins.fields(), **as_trees(trees).arrays("trees"), "holdout": holdout}
    counts = federation.sum(RECOUNT, arguments).reshape(-1, 2) / FULL_WEIGHT
    flows = counts.sum(1, keepdims=True)
    shares = (counts + 0.25) / (flows + 0.5)
    weights = 1 / (4 * shares.prod(1, keepdims=True) + 0.01)
    return as_trees(trees, np.rint(VOTE * shares * weights * 0.01))


def held_out_right(federation: Federation, bins: Bins, trees: Trees, holdout: float) -> Integers:
    """The held-out flows that the first tree gets right, then the first two together, and so on."""
    return federation.sum(SEARCH, {**bins.fields(), **trees.arrays("trees"), "holdout": holdout})


def _read(arguments: Arguments) -> tuple[Bins, Trees]:
    bins = Bins.checked(arguments["features"], arguments["runs"])
    return bins, Trees.checked(arguments, "trees", len(bins.features))


def _recount_reach(arguments: Arguments) -> Reach:
    trees = _read(arguments)[1]
    # One flow shifts which others are held out, so the unit is the site.
    largest = FULL_WEIGHT * MOST_FLOWS
    return Reach(size=2 * len(trees.values), largest=largest, norm=largest * math.sqrt(len(trees)), unit="site")


def _recount(site: Site, arguments: Arguments) -> Integers:
    bins, trees = _read(arguments)
    counts = np.zeros((len(trees.values), 2), np.int64)
    for rows in in_blocks(hold_out(site.examples, arguments["holdout"])[0], BLOCK):
        block, attack = bins.blocks(site.examples.codes, rows)[0], site.examples.classes[rows] > 0
        _count_leaves(block, attack, site.examples.weights[rows], trees.splits, trees.bounds, counts)
    return counts.ravel()


@kernel
def _count_leaves(
    block: Blocks,
    attack: NDArray[np.bool_],
    weights: NDArray[np.uint8],
    splits: Splits,
    bounds: Values,
    counts: Integers,
) -> None:
    leaves = np.empty(BLOCK, np.uint8)
    for tree in range(len(bounds) - 1):
        route(block, splits[bounds[tree] : bounds[tree + 1]], leaves)
        own = counts[bounds[tree] + tree :]
        for row in range(len(attack)):
            own[leaves[row], int(attack[row])] += weights[row]


def _search_reach(arguments: Arguments) -> Reach:
    trees = _read(arguments)[1]
    if trees.values.shape[1] != 2:
        raise ValueError("a leaf has two weights")
    return Reach(size=len(trees), largest=MOST_FLOWS, norm=MOST_FLOWS * math.sqrt(len(trees)), unit="site")


def _search(site: Site, arguments: Arguments) -> Integers:
    bins, trees = _read(arguments)
    right, leanings = np.zeros(len(trees), np.int64), trees.values[:, 1].astype(np.int64) - trees.values[:, 0]
    for rows in in_blocks(hold_out(site.examples, arguments["holdout"])[1], BLOCK):
        block, attack = bins.blocks(site.examples.codes, rows)[0], site.examples.classes[rows] > 0
        _count_right(block, attack, trees.splits, trees.bounds, leanings, right)
    return right


@kernel
def _count_right(
    block: Blocks, attack: NDArray[np.bool_], splits: Splits, bounds: Values, leanings: Integers, right: Integers
) -> None:
    leaves, margins = np.empty(BLOCK, np.uint8), np.zeros(BLOCK, np.int64)
    for tree in range(len(bounds) - 1):
        route(block, splits[bounds[tree] : bounds[tree + 1]], leaves)
        for row in range(len(attack)):
            margins[row] += leanings[bounds[tree] + tree + leaves[row]]
            right[tree] += (margins[row] > 0) == attack[row]


RECOUNT = Step("forest.recount", _recount, _recount_reach)
SEARCH = Step("forest.search", _search, _search_reach)


@dataclass(frozen=True, eq=False, kw_only=True)
class Voters(Naming):
    bins: Bins
    trees: Trees

    @classmethod
    def restore(cls, arrays: Arrays, metadata: Mapping[str, Any]) -> Self:
        fields = {**arrays, **metadata}
        bins, trees = _read(fields)
        if trees.values.shape[1] != 2 or ((trees.values < 0) | (trees.values > VOTE)).any():
            raise ValueError("the votes are out of range")
        return cls(bins=bins, trees=trees, families=Families.checked(fields), notes=dict(fields["notes"]))

    def fields(self) -> dict[str, Any]:
        return {**self.bins.fields(), **self.trees.arrays("trees")}

    def leans_on(self) -> dict[str, float]:
        splits = np.bincount(self.trees.splits[:, 1], minlength=len(self.bins.features))
        return dict(zip(self.bins.features, splits.tolist(), strict=True))

    def probes(self, feature: str) -> Codes:
        return self.bins.probes(feature)

    def probability(self, codes: Mapping[str, Codes], count: int) -> NDArray[np.float32]:
        probability = np.empty(count, np.float32)

        def fill(first: int, last: int) -> None:
            for rows in in_blocks(np.arange(first, last), 4 * BLOCK):
                benign, attack = self.trees.predict(self.bins.blocks(codes, rows))[:, : len(rows)]
                probability[rows] = (attack + 0.5) / (benign + attack + 1.0)

        in_parts(fill, count, least=2 * BLOCK)
        return probability
