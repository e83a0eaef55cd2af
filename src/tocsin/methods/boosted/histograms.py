"""The site half of boosting: one step that sums gradients for every tree in flight.

The request names the bins, the finished trees, the growing trees with the leaves to examine, and a view: the features
to count, each with its bins taken `stride` at a time. The answer is a (hessian, gradient) histogram for each examined
leaf, then the totals of each leaf of the tree that is closing, then the summed error of the finished trees, and a vote:
1 if they are wrong about most of this site's flows.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tocsin.features import CLASSES, FULL_WEIGHT, Examples
from tocsin.federation import Arguments, Integers, Reach, Site, Step
from tocsin.jit import in_parts, kernel
from tocsin.methods.bins import BLOCK, Bins, Blocks
from tocsin.methods.trees import MOST_SPLITS, UNIT, Splits, Trees, Values, route

#: A gradient of 1. Rounding to whole numbers makes sums exact, and lets a flow that the model is sure of drop out.
SCALE = 1 << 12
#: Under noise a flow's (weighted hessian, gradient) is held within this radius, and then scaled up to a radius of 1.
CLIP, HESSIAN_WEIGHT = 0.5, 1.5
MOST_GROWING = 64
#: A site with fewer fully trusted labels does not vote.
_LEAST_VOTER = 100

# Gradients come from a table, with this many steps either side of a margin of zero.
_STEP = UNIT // 64
_STEPS = 640
# A gradient and a hessian share one 64-bit word, whose halves hold the sums of this many blocks.
_BLOCKS_AT_ONCE = (1 << 31) // SCALE // BLOCK


def view_offsets(view: Integers) -> Integers:
    """Where each of a view's (feature, bins, stride, phase) rows begins in a histogram. Its first place is absence."""
    return np.cumsum(np.append(0, 2 + (view[:, 1] - 1 + view[:, 3]) // view[:, 2]))


@dataclass(frozen=True)
class _Request:
    #: The class that each output tells from the rest. Class 0 stands for attack against benign.
    targets: list[int]
    growing: Trees
    #: Rows of (growing tree, leaf), and each growing tree's output.
    examined: Integers
    outputs: Integers
    closing: Trees
    view: Integers
    #: Clipped gradients stand out better from noise. The error is then left at zero.
    clipped: bool

    @classmethod
    def checked(cls, arguments: Arguments) -> Self:
        features = len(arguments["features"])
        growing, closing = (Trees.checked(arguments, name, features) for name in ("growing", "closing"))
        examined, outputs, view = (arguments[name].astype(np.int64) for name in ("examined", "outputs", "view"))
        targets = [int(target) for target in arguments["targets"]]
        if not 0 < len(targets) < len(CLASSES) or len(growing) > MOST_GROWING or len(closing) > 1:
            raise ValueError("too many outputs or trees in flight")
        if (examined.shape[1:], outputs.shape, view.shape[1:]) != ((2,), (len(growing),), (4,)):
            raise ValueError("the request has the wrong shapes")
        if not (
            ((examined >= 0) & (examined < (len(growing), MOST_SPLITS + 1))).all()
            and ((outputs >= 0) & (outputs < len(targets))).all()
            and ((view >= (0, 1, 1, 0)) & (view < (features, 256, 256, 256))).all()
        ):
            raise ValueError("the request is out of range")
        return cls(targets, growing, examined, outputs, closing, view, bool(arguments["clipped"]))


def _reach(arguments: Arguments) -> Reach:
    request = _Request.checked(arguments)
    totals = len(request.closing.values) * len(request.targets)
    size = 2 * (len(request.examined) * int(view_offsets(request.view)[-1]) + totals + 1)
    # A flow is in one leaf of each tree, and in one bin of each feature.
    touched = len(np.unique(request.examined[:, 0])) * len(request.view) + len(request.closing) * len(request.targets)
    touched += 0 if request.clipped else len(request.targets) ** 2 + 1
    return Reach(
        size=size, largest=SCALE * (1 if request.clipped else len(request.targets)), norm=SCALE * math.sqrt(touched)
    )


def _possible(sums: Integers, arguments: Arguments, flows: int, slack: float) -> bool:
    """No hessian is negative, and each feature of a leaf counts the same flows."""
    if sums[::2].min() < -slack:
        return False
    offsets, leaves = view_offsets(arguments["view"]), len(arguments["examined"])
    if slack or not leaves:
        return True
    totals = np.add.reduceat(sums[: 2 * leaves * offsets[-1]].reshape(leaves, -1, 2), offsets[:-1], axis=1)
    return bool((totals == totals[:, :1]).all() and totals[..., 0].max() <= flows * SCALE / 4)


class _Rows:
    """A site's rows as bins, and their margins under the trees finished so far."""

    def __init__(self, examples: Examples, bins: Bins, targets: list[int]) -> None:
        self.bins, self.targets = bins, targets
        rows = slice(0, len(examples)) if targets == [0] else np.flatnonzero(np.isin(examples.classes, targets))
        classes, weights = examples.classes[rows], examples.weights[rows]
        self.blocks = bins.blocks(examples.codes, rows)
        # A row's kind picks its line of the gradient table. Padding has kind 0, which weighs nothing.
        self.kinds = np.zeros((len(targets), len(self.blocks) * BLOCK), np.uint8)
        for output, target in enumerate(targets):
            self.kinds[output, : len(classes)] = 2 * weights + (classes == target if target else classes > 0)
        self.weight = int(weights.sum()) / FULL_WEIGHT
        self.votes = np.count_nonzero(weights == FULL_WEIGHT) >= _LEAST_VOTER
        self.margins = np.zeros((len(self.blocks), len(targets), BLOCK), np.int32)
        self.finished = Trees.of([], np.zeros((0, len(targets))))

    def serves(self, arguments: Arguments, finished: Trees) -> bool:
        return (
            self.targets == list(arguments["targets"])
            and self.bins.features == tuple(arguments["features"])
            and np.array_equal(self.bins.runs, arguments["runs"])
            and finished.begins_with(self.finished)
        )


def _answer(site: Site, arguments: Arguments) -> Integers:
    request = _Request.checked(arguments)
    finished = Trees.checked(arguments, "finished", len(arguments["features"]))
    rows: _Rows | None = site.memory.pop(HISTOGRAMS.name, None)
    if rows is None or not rows.serves(arguments, finished):
        rows = None  # free the old blocks before the new are made
        rows = _Rows(site.examples, Bins.checked(arguments["features"], arguments["runs"]), request.targets)

    view, offsets = request.view, view_offsets(request.view)
    grouped = 1 + (np.minimum(np.arange(256), view[:, 1:2]) - 1 + view[:, 3:]) // view[:, 2:3]
    grouped[:, 0] = 0
    places = (offsets[:-1, None] + grouped).astype(np.uint32)
    starts = np.full((len(request.growing), MOST_SPLITS + 1), -1)
    starts[request.examined[:, 0], request.examined[:, 1]] = np.arange(len(request.examined)) * offsets[-1]
    counted = len(request.examined) * int(offsets[-1])
    size = counted + len(request.closing.values) * len(request.targets)
    features = view[:, 0].astype(np.uint32)

    def add_up(first: int, last: int) -> Integers:
        sums = np.zeros(2 * size + 2, np.int64)
        for start in range(first, last, _BLOCKS_AT_ONCE):
            part = slice(start, min(start + _BLOCKS_AT_ONCE, last))
            finished.add_to(rows.margins[part], rows.blocks[part], len(rows.finished))
            packed = np.zeros(size, np.int64)
            error = _accumulate(
                *(part.start, part.stop, rows.blocks, rows.margins, rows.kinds, _gradient_table(request.clipped)),
                *(request.growing.splits, request.growing.bounds, request.outputs, starts, features, places),
                *(request.closing.splits, packed[:counted], packed[counted:]),
            )
            sums[:-2] += packed.view(np.int32)
            sums[-2] += 0 if request.clipped else error
        return sums

    sums, *others = in_parts(add_up, len(rows.blocks), least=4)
    for other in others:
        sums += other
    sums[-1] = rows.votes and sums[-2] > SCALE * rows.weight / 2
    rows.finished = finished
    site.memory[HISTOGRAMS.name] = rows
    return sums


@cache
def _gradient_table(clipped: bool) -> Integers:
    """The logistic loss's packed (hessian, gradient) for each kind of row (2 * weight + truth) and each margin."""
    probability = 1 / (1 + np.exp(-(np.arange(-_STEPS, _STEPS) + 0.5) * _STEP / UNIT))
    weight, truth = np.divmod(np.arange(2 * FULL_WEIGHT + 2)[:, None], 2)
    hessian, gradient = probability * (1 - probability), probability - truth
    scale = SCALE * weight / FULL_WEIGHT
    if clipped:
        hessian = HESSIAN_WEIGHT * hessian
        scale = scale / np.maximum(CLIP, np.hypot(hessian, gradient))
    whole = np.trunc if clipped else np.rint
    return np.asarray((whole(scale * gradient).astype(np.int64) << 32) + whole(scale * hessian).astype(np.int64))


@kernel
def _accumulate(
    first: int,
    last: int,
    blocks: Blocks,
    margins: Values,
    kinds: NDArray[np.uint8],
    table: Integers,
    splits: Splits,
    bounds: NDArray[np.int32],
    outputs: Integers,
    starts: Integers,
    features: NDArray[np.uint32],
    places: NDArray[np.uint32],
    closing: Splits,
    histograms: Integers,
    totals: Integers,
) -> int:
    error = 0
    leaves, closing_leaves = np.empty(BLOCK, np.uint8), np.empty(BLOCK, np.uint8)
    active, chosen = np.empty(BLOCK, np.uint32), np.empty(BLOCK, np.uint32)
    gradients = np.empty(BLOCK, np.int64)
    row_places = np.empty((BLOCK, len(features)), np.uint32)
    for block in range(first, last):
        bins = blocks[block]
        route(bins, closing, closing_leaves)
        for output in range(len(kinds)):
            margin, kind = margins[block, output], kinds[output, block * BLOCK :]
            count = np.uint32(0)
            for row in range(BLOCK):
                step = np.uint32(min(max(margin[row] // _STEP + _STEPS, 0), 2 * _STEPS - 1))
                gradient = table[kind[row], step]
                active[count], gradients[count] = row, gradient
                count += np.uint32(gradient != 0)
            for item in range(count):
                error += abs(gradients[item] >> 32)
            if len(totals):
                for item in range(count):
                    totals[np.uint32(closing_leaves[active[item]] * len(kinds) + output)] += gradients[item]
            placed = False
            for tree in range(len(outputs)):
                if outputs[tree] != output or not count:
                    continue
                if not placed:
                    placed = True
                    for column in range(len(features)):
                        values, place = bins[features[column]], places[column]
                        for item in range(count):
                            row_places[item, column] = place[values[active[item]]]
                route(bins, splits[bounds[tree] : bounds[tree + 1]], leaves)
                found = np.uint32(0)
                for item in range(count):
                    chosen[found] = item
                    found += np.uint32(starts[tree, leaves[active[item]]] >= 0)
                for index in range(found):
                    one = chosen[index]
                    start, gradient = np.uint32(starts[tree, leaves[active[one]]]), gradients[one]
                    for column in range(len(features)):
                        histograms[start + row_places[one, column]] += gradient
    return error


HISTOGRAMS = Step("boosted.histograms", _answer, _reach, _possible)
