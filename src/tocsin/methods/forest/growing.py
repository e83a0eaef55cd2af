"""A site grows a random forest of its own and rates each tree. The forest travels as one table of whole numbers."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tocsin.errors import PoisonError
from tocsin.federation import Arguments, Integers, Reach, Site, Step
from tocsin.methods.bins import Bins
from tocsin.methods.gradient import Floats, floats
from tocsin.methods.holdout import hold_out
from tocsin.methods.trees import MOST_SPLITS, Trees
from tocsin.settings import Strict

_LEAVES = MOST_SPLITS + 1
#: A tree's row: its number of splits; held-out flows by (class, vote); (leaf, feature, bin) for each split; and
#: (benign, attack) training flows for each leaf.
_ENDS = np.cumsum([1, 4, 3 * MOST_SPLITS, 2 * _LEAVES])
_LARGEST = (1 << 31) - 1
#: A fence is worth a split if it keeps out this share of the federation's flows.
_LEAST_FENCED, _MOST_FENCES = 0.1, 8


class Growth(Strict):
    #: At each site.
    trees: int = Field(default=25, ge=1, le=500)
    criterion: Literal["gini", "entropy"] = "entropy"
    #: The fewest flows in a leaf.
    least_flows: int = Field(default=4, ge=1)
    #: The most flows that one tree draws.
    tree_flows: int = Field(default=50_000, ge=1, le=1 << 24)
    #: The share of the features that each split chooses from. With None it is the square root of their number.
    feature_share: float | None = Field(default=0.3, gt=0, le=1)
    holdout: float = Field(default=0.125, gt=0, le=0.5)


@dataclass(frozen=True, eq=False)
class Tree:
    #: Rows of (leaf, feature, bin, absent), as in `Trees`.
    splits: Integers
    #: Rows of (benign, attack): the flows that grew each leaf.
    leaves: Integers
    #: The site's held-out flows, by class and by this tree's vote.
    confusion: Integers

    @classmethod
    def unpacked(cls, row: Integers, features: int) -> Self:
        (count,), confusion, splits, leaves = np.split(row, _ENDS[:-1])
        splits = splits.reshape(-1, 3)[:count]
        if row.min() < 0 or count > MOST_SPLITS or (splits >= (_LEAVES, features, 256)).any():
            raise PoisonError("a site sent a tree that is out of range")
        if (splits[:, 0] > np.arange(count)).any():
            raise PoisonError("a site sent a tree that splits a leaf it does not have")
        return cls(np.pad(splits, ((0, 0), (0, 1))), leaves.reshape(-1, 2)[: count + 1], confusion.reshape(2, 2))

    def packed(self) -> Integers:
        row = np.zeros(_ENDS[-1], np.int64)
        parts = np.array([len(self.splits)]), self.confusion, self.splits[:, :3], self.leaves
        for first, part in zip([0, *_ENDS[:-1]], parts, strict=True):
            row[first : first + part.size] = part.ravel()
        return row

    @property
    def accuracy(self) -> float:
        return float(self.confusion.trace() / max(1, self.confusion.sum()))

    @property
    def class_weights(self) -> NDArray[np.float64]:
        """The paper's weighted accuracy of a vote for each class: its accuracy on that class times the classes' mean.

        A class that the site lacks counts as never right."""
        recalls = self.confusion.diagonal() / np.maximum(1, self.confusion.sum(1))
        return np.asarray(recalls * recalls.mean())

    @property
    def weighted_accuracy(self) -> float:
        """`class_weights`, averaged over the held-out flows."""
        return float(self.class_weights @ self.confusion.sum(1) / max(1, self.confusion.sum()))


class _Fence(NamedTuple):
    """A split that has all of a site's flows on one side."""

    feature: int
    bin: int
    site_is_above: bool


def as_trees(trees: list[Tree], values: NDArray[Any] | None = None) -> Trees:
    return Trees.of([tree.splits.tolist() for tree in trees], values)


def _reach(arguments: Arguments) -> Reach:
    floats(arguments["shares"], len(Bins.checked(arguments["features"], arguments["runs"]).features), 256)
    size = Growth.model_validate(arguments["growth"]).trees * int(_ENDS[-1])
    return Reach(size=size, largest=_LARGEST, norm=_LARGEST * math.sqrt(size), unit="site")


def _grow(site: Site, arguments: Arguments) -> Integers:
    from sklearn.tree import DecisionTreeClassifier  # slow to import, and scoring never needs it

    bins, growth = Bins.checked(arguments["features"], arguments["runs"]), Growth.model_validate(arguments["growth"])
    examples, random = site.examples, np.random.default_rng(int(arguments["seed"]))
    training, held = hold_out(examples, growth.holdout)
    attack, trials = examples.attack, bins.rows(examples.codes, held).astype(np.float32)
    binned = bins.rows(examples.codes, training)
    fences, rows = _fences(binned, arguments["shares"]), []
    for number in range(growth.trees):
        # Every other tree goes without, to speak for traffic that is like no site's.
        own_fences = [] if number % 2 else fences
        drawn, times = np.unique(
            random.integers(len(training), size=min(len(training), growth.tree_flows)), return_counts=True
        )
        table, truth = binned[drawn].astype(np.float32), attack[training[drawn]]
        grown = DecisionTreeClassifier(
            criterion=growth.criterion,
            max_features=growth.feature_share or "sqrt",
            max_leaf_nodes=_LEAVES - len(own_fences),
            min_samples_leaf=growth.least_flows,
            random_state=int(random.integers(1 << 31)),
        ).fit(table, truth, sample_weight=times * examples.weights[training[drawn]])
        splits, leaf_of = _flattened(grown.tree_, own_fences)
        leaves = np.zeros((len(splits) + 1, 2), np.int64)
        np.add.at(leaves, (leaf_of[grown.tree_.apply(table)], truth.astype(int)), times)
        votes = leaves.argmax(1)[leaf_of[grown.tree_.apply(trials)]]
        rows.append(Tree(splits, leaves, np.bincount(2 * attack[held] + votes, minlength=4)).packed())
    return np.concatenate(rows)


def _fences(binned: NDArray[np.uint8], shares: Floats) -> list[_Fence]:
    """Where this site's flows end and many other sites' go on. `shares` has all the flows' share in each bin.

    A site that has only port 80 never splits on the port, and its trees would judge every port as if it were 80.
    """
    beyond = {}
    for feature, (low, high) in enumerate(zip(binned.min(0).tolist(), binned.max(0).tolist(), strict=True)):
        beyond[_Fence(feature, low - 1, site_is_above=True)] = shares[feature, :low].sum()
        beyond[_Fence(feature, high, site_is_above=False)] = shares[feature, high + 1 :].sum()
    widest = sorted(beyond, key=lambda fence: -beyond[fence])[:_MOST_FENCES]
    return [fence for fence in widest if beyond[fence] >= _LEAST_FENCED]


def _flattened(nodes: Any, fences: list[_Fence]) -> tuple[Integers, Integers]:
    """The fences and then scikit-learn's nodes as splits, and each node's leaf. It numbers a node after its parent."""
    splits, leaf_of = [], np.zeros(nodes.node_count, np.int64)
    for fence in fences:
        splits.append((leaf_of[0], fence.feature, fence.bin))
        leaf_of[0] = len(splits) if fence.site_is_above else leaf_of[0]
    for node in np.flatnonzero(nodes.children_left >= 0):
        splits.append((leaf_of[node], nodes.feature[node], int(nodes.threshold[node])))
        leaf_of[nodes.children_left[node]], leaf_of[nodes.children_right[node]] = leaf_of[node], len(splits)
    return np.array(splits, np.int64).reshape(-1, 3), leaf_of


GROW = Step("forest.grow", _grow, _reach)
