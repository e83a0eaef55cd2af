"""Each feature's share in a model's log-odds: Shapley values against a background of the site's usual flows."""

from collections.abc import Mapping
from functools import cache
from typing import Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from tocsin.detection.blends import Blends
from tocsin.detection.lime import lime
from tocsin.features import Codes
from tocsin.jit import kernel
from tocsin.methods import Predictor
from tocsin.methods.bins import Bins
from tocsin.methods.boosted.forest import Forest
from tocsin.methods.trees import MOST_SPLITS, UNIT, Splits, Trees, Values

Shares = dict[str, NDArray[np.float64]]
_DEEPEST = MOST_SPLITS + 1


@runtime_checkable
class Explains(Protocol):
    """A predictor may explain itself."""

    def contributions(self, codes: Mapping[str, Codes], background: Mapping[str, Codes]) -> Shares:
        """For each feature, what it adds to each flow's log-odds over the background's mean."""


def contributions(
    predictor: Predictor,
    codes: Mapping[str, Codes],
    background: Mapping[str, Codes],
    explainer: Literal["shap", "lime"] = "shap",
) -> Shares:
    """Both `codes` and `background` have a column for every feature that the predictor reads."""
    if explainer == "lime":
        return lime(predictor, codes, background)
    if isinstance(predictor, Explains):
        return predictor.contributions(codes, background)
    if isinstance(predictor, Forest):
        return tree_shap(predictor.bins, predictor.attack, codes, background)
    return sampled(predictor, codes, background)


def tree_shap(bins: Bins, trees: Trees, codes: Mapping[str, Codes], background: Mapping[str, Codes]) -> Shares:
    """Exact interventional TreeSHAP (Lundberg and others, 2020)."""
    flows, usual = (
        np.column_stack([bins.lookup[place][own[name]] for place, name in enumerate(bins.features)])
        for own in (codes, background)
    )
    shares = np.zeros(flows.shape)
    _tree_shap(trees.splits, trees.bounds, trees.values, flows, usual, _weights(), shares)
    return dict(zip(bins.features, shares.T / (UNIT * len(usual)), strict=True))


def sampled(predictor: Predictor, codes: Mapping[str, Codes], background: Mapping[str, Codes]) -> Shares:
    """For any predictor: turn each background flow into the flow, a feature at a time, in an order of its own."""
    blends = Blends(predictor, codes, background)
    players, usual = len(blends.players), blends.usual
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(players), (usual, 1)), axis=1)
    taken = (turns[:, None, :] < np.arange(players + 1)[:, None]).reshape(-1, players)
    donors = np.arange(usual).repeat(players + 1)
    shares = np.zeros((blends.count, players))
    for row in range(blends.count):
        margins = blends.margins(row, donors, taken).reshape(usual, -1)
        shares[row] = np.take_along_axis(np.diff(margins), turns, 1).mean(0)
    return dict(zip(blends.players, shares.T, strict=True))


@cache
def _weights() -> NDArray[np.float64]:
    """a! b! / (a + b + 1)!: the chance that a feature comes after `a` given others and before `b` more."""
    logs = np.append(0, np.cumsum(np.log(np.arange(1, 2 * _DEEPEST))))
    a, b = np.ogrid[:_DEEPEST, :_DEEPEST]
    return np.asarray(np.exp(logs[a] + logs[b] - logs[a + b + 1]))


@kernel
def _tree_shap(
    splits: Splits,
    bounds: NDArray[np.int32],
    values: Values,
    flows: NDArray[np.uint8],
    usual: NDArray[np.uint8],
    weights: NDArray[np.float64],
    shares: NDArray[np.float64],
) -> None:
    """Walk each tree with a flow and a usual one together. Where they part, the feature may be taken from either."""
    # A node is a split's number, or ~leaf. Split k has its children at 2k (stays) and 2k + 1 (moves).
    children, holders = np.empty(2 * _DEEPEST, np.int64), np.empty(_DEEPEST, np.int64)
    parted, ours = np.empty(_DEEPEST, np.int64), np.empty(_DEEPEST, np.int64)
    waiting, depths = np.empty(_DEEPEST, np.int64), np.empty(_DEEPEST, np.int64)
    for tree in range(len(bounds) - 1):
        first, count = bounds[tree], bounds[tree + 1] - bounds[tree]
        for split in range(count):
            leaf = np.int64(splits[first + split, 0])
            if split:
                children[holders[leaf]] = split
            children[2 * split], children[2 * split + 1] = ~leaf, ~(split + 1)
            holders[leaf], holders[split + 1] = 2 * split, 2 * split + 1
        for pair in range(len(flows) * len(usual) if count else 0):
            row, other = pair // len(usual), pair % len(usual)
            node = depth = pending = 0
            while True:
                while node >= 0:
                    feature, bound, absent = splits[first + node, 1], splits[first + node, 2], splits[first + node, 3]
                    own = np.int64(flows[row, feature] > bound if flows[row, feature] else absent == 1)
                    way = np.int64(usual[other, feature] > bound if usual[other, feature] else absent == 1)
                    if own != way:
                        place = 0
                        while place < depth and parted[place] != feature:
                            place += 1
                        if place == depth:
                            waiting[pending], depths[pending] = children[2 * node + way], depth
                            parted[depth], ours[depth] = feature, 1
                            depth, pending = depth + 1, pending + 1
                        way = own if ours[place] else way
                    node = children[2 * node + way]
                value, taken = values[first + tree + ~node, 0], 0
                for place in range(depth):
                    taken += ours[place]
                for place in range(depth):
                    if ours[place]:
                        shares[row, parted[place]] += value * weights[taken - 1, depth - taken]
                    else:
                        shares[row, parted[place]] -= value * weights[taken, depth - taken - 1]
                if not pending:
                    break
                pending -= 1
                node, depth = waiting[pending], depths[pending] + 1
                ours[depth - 1] = 0
