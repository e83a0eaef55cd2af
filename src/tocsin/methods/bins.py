"""Bins: at most 256 for each feature, so that a value is one byte. Bin 0 is absence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tocsin.features import CELLS, Codes
from tocsin.jit import kernel

#: Rows in a block. A multiple of the vector width, but no power of two, lest a row's columns share a cache set.
BLOCK = 31 * 64
MOST_FEATURES = 1024

#: Shape (blocks, features, BLOCK). The last block is padded.
Blocks = NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Bins:
    features: tuple[str, ...]
    #: Rows of (feature, first code, bin), in order. A run of codes lasts until the feature's next one begins.
    runs: NDArray[np.uint16]

    @classmethod
    def checked(cls, features: Sequence[str], runs: NDArray[Any]) -> Self:
        """Bins from a file or a hub."""
        if not 0 < len(features) <= MOST_FEATURES or not all(isinstance(name, str) for name in features):
            raise ValueError(f"bins need from 1 to {MOST_FEATURES} named features")
        if runs.dtype != np.uint16 or runs.shape[1:] != (3,) or (runs >= (len(features), CELLS, 256)).any():
            raise ValueError("the bins are out of range")
        if (np.diff(runs[:, 0].astype(np.int64) * CELLS + runs[:, 1]) <= 0).any():
            raise ValueError("the bins are out of order")
        return cls(tuple(features), runs)

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """How many bins each feature has, beside absence."""
        counts = np.zeros(len(self.features), np.int64)
        np.maximum.at(counts, self.runs[:, 0], self.runs[:, 2])
        return counts

    @cached_property
    def lookup(self) -> NDArray[np.uint8]:
        """The bin of each feature's every code."""
        starts = np.append(0, self.runs[:, 0].astype(np.int64) * CELLS + self.runs[:, 1])
        lengths = np.diff(starts, append=len(self.features) * CELLS)
        table = np.repeat(np.append(0, self.runs[:, 2]).astype(np.uint8), lengths).reshape(-1, CELLS)
        table[:, 0] = 0
        return table

    def keep(self, positions: NDArray[np.integer[Any]]) -> Self:
        """Only the features at these ascending positions."""
        runs = self.runs[np.isin(self.runs[:, 0], positions)]
        runs[:, 0] = np.searchsorted(positions, runs[:, 0])
        return type(self)(tuple(self.features[position] for position in positions), runs)

    def fields(self) -> dict[str, Any]:
        """For a message or a file."""
        return {"features": list(self.features), "runs": self.runs}

    def probes(self, feature: str) -> Codes:
        """One code from each of a feature's bins."""
        runs = self.runs[self.runs[:, 0] == self.features.index(feature)]
        return np.asarray(runs[np.unique(runs[:, 2], return_index=True)[1], 1])

    def rows(self, codes: Mapping[str, Codes], rows: NDArray[np.intp]) -> NDArray[np.uint8]:
        """The same as `blocks`, of shape (rows, features)."""
        by_row = np.ascontiguousarray(self.blocks(codes, rows).transpose(0, 2, 1))
        return by_row.reshape(-1, len(self.features))[: len(rows)]

    def blocks(self, codes: Mapping[str, Codes], rows: slice | NDArray[np.intp]) -> Blocks:
        """These rows as bins. A feature that `codes` lacks is absent."""
        count = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        blocks = np.zeros((-(-count // BLOCK), len(self.features), BLOCK), np.uint8)
        for position, feature in enumerate(self.features):
            if feature in codes:
                column = codes[feature][rows]
                if len(column) != count:
                    raise ValueError(f"{feature} has too few rows")
                _fill(column, self.lookup[position], blocks, position)
        return blocks


@kernel
def _fill(codes: Codes, lookup: NDArray[np.uint8], blocks: Blocks, position: int) -> None:
    for block in range(len(blocks)):
        source, target = codes[block * BLOCK : (block + 1) * BLOCK], blocks[block, position]
        for row in range(len(source)):
            target[row] = lookup[source[row]]
