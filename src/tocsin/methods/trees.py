"""Decision trees as three arrays, and the kernels that run binned rows through them.

A tree is a list of splits. Every row starts in leaf 0, and the tree's split number k moves some rows of one leaf to the
new leaf k + 1. Taking a whole block through one split is then a few vector instructions with no branch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tocsin.jit import kernel
from tocsin.methods.bins import BLOCK, Blocks

#: A leaf's number is one byte.
MOST_SPLITS = 255
MOST_TREES = 1 << 16
#: Leaf values are whole numbers of 1/UNIT, so their sum is exact and the same on every machine.
UNIT = 1024

#: (leaf, feature, bin, absent): the leaf's rows above `bin` move, and so do its absent rows if `absent` is 1.
Split = tuple[int, int, int, int]
Splits = NDArray[np.uint16]
Values = NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Trees:
    splits: Splits
    #: Tree t has the splits from bounds[t] to bounds[t + 1], and its leaves begin at bounds[t] + t.
    bounds: NDArray[np.int32]
    #: Shape (leaves, outputs).
    values: Values

    @classmethod
    def of(cls, trees: Sequence[Sequence[Split]], values: NDArray[Any] | None = None) -> Self:
        """Without `values`, the trees only sort rows into leaves."""
        splits = np.array([split for tree in trees for split in tree], np.uint16).reshape(-1, 4)
        bounds = np.cumsum([0, *map(len, trees)], dtype=np.int32)
        return cls(
            splits,
            bounds,
            np.zeros((len(splits) + len(trees), 0), np.int32) if values is None else values.astype(np.int32),
        )

    @classmethod
    def checked(cls, arrays: Mapping[str, Any], prefix: str, features: int) -> Self:
        """Trees from a file or a hub. The kernels trust every index, so each is checked here."""
        splits, bounds, values = (np.require(arrays[f"{prefix}.{part}"], None, ["C", "W", "A"]) for part in _PARTS)
        if (splits.dtype, bounds.dtype, values.dtype) != (np.uint16, np.int32, np.int32):
            raise ValueError("the trees have the wrong types")
        if (splits.shape[1:], bounds.ndim, values.ndim) != ((4,), 1, 2) or not 0 < len(bounds) <= MOST_TREES:
            raise ValueError("the trees have the wrong shapes")
        if len(values) != len(splits) + len(bounds) - 1 or not _sound(splits, bounds, features):
            raise ValueError("the trees are out of range")
        return cls(splits, bounds, values)

    def arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        return {f"{prefix}.{part}": getattr(self, part) for part in _PARTS}

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __add__(self, other: Self) -> Self:
        bounds = np.append(self.bounds, other.bounds[1:] + self.bounds[-1])
        return type(self)(np.vstack([self.splits, other.splits]), bounds, np.vstack([self.values, other.values]))

    def begins_with(self, other: Self) -> bool:
        pairs = ((getattr(self, part), getattr(other, part)) for part in _PARTS)
        return all(np.array_equal(ours[: len(theirs)], theirs) for ours, theirs in pairs)

    def reading(self, positions: NDArray[np.integer[Any]]) -> Self:
        """The same trees over `Bins.keep(positions)`."""
        splits = self.splits.copy()
        splits[:, 1] = np.searchsorted(positions, splits[:, 1])
        return type(self)(splits, self.bounds, self.values)

    def add_to(self, sums: Values, blocks: Blocks, first: int = 0) -> None:
        """Add the leaf values of the trees from `first` on to `sums`, of shape (blocks, outputs, BLOCK)."""
        if sums.shape != (len(blocks), self.values.shape[1], BLOCK):
            raise ValueError("the sums do not fit the trees")
        _add(blocks, self.splits, self.bounds, self.values, first, sums)

    def predict(self, blocks: Blocks) -> Values:
        """Sums of leaf values in `UNIT`s, of shape (outputs, rows), padding included."""
        sums = np.zeros((len(blocks), self.values.shape[1], BLOCK), np.int32)
        self.add_to(sums, blocks)
        return sums.transpose(1, 0, 2).reshape(self.values.shape[1], -1)


_PARTS = ("splits", "bounds", "values")


@kernel
def _sound(splits: Splits, bounds: NDArray[np.int32], features: int) -> bool:
    if bounds[0] != 0 or bounds[-1] != len(splits):
        return False
    for tree in range(len(bounds) - 1):
        first, last = bounds[tree], bounds[tree + 1]
        if not first <= last <= min(first + MOST_SPLITS, len(splits)):
            return False
        for split in range(first, last):
            if splits[split, 0] > split - first or splits[split, 1] >= features:
                return False
            if not splits[split, 3] <= min(1, splits[split, 2]) or splits[split, 2] > 255:
                return False
    return True


@kernel
def route(block: NDArray[np.uint8], splits: Splits, leaves: NDArray[np.uint8]) -> None:
    """Put the leaf of each of a block's rows in `leaves`."""
    for row in range(BLOCK):
        leaves[row] = 0
    for split in range(len(splits)):
        leaf, feature, new = np.uint8(splits[split, 0]), splits[split, 1], np.uint8(split + 1)
        # Subtracting one wraps the absent bin round to 255, above every other.
        shift = np.uint8(splits[split, 3])
        bound = np.uint8(splits[split, 2] - shift)
        for row in range(BLOCK):
            moves = (leaves[row] == leaf) & (np.uint8(block[feature, row] - shift) > bound)
            leaves[row] = max(leaves[row], np.uint8(new * moves))


@kernel
def _add(blocks: Blocks, splits: Splits, bounds: NDArray[np.int32], values: Values, first: int, sums: Values) -> None:
    leaves = np.empty(BLOCK, np.uint8)
    table = np.empty(MOST_SPLITS + 1, np.int32)
    for block in range(len(blocks)):
        for tree in range(first, len(bounds) - 1):
            route(blocks[block], splits[bounds[tree] : bounds[tree + 1]], leaves)
            for output in range(values.shape[1]):
                for leaf in range(bounds[tree + 1] - bounds[tree] + 1):
                    table[leaf] = values[bounds[tree] + tree + leaf, output]
                for row in range(BLOCK):
                    sums[block, output, row] += table[leaves[row]]
