"""The local baseline: a few hundred typical flows of the site, and each flow's distance from the nearest.

A feature's values are laid on a line by their rank among the site's flows and by their size on a log scale, so that
both a rare value and a far one count. Distance is the sum over features. A typical flow that stands for few others
starts with a handicap, and one that lies far from the bulk is marked as remote. Both keep a few attacks among the usual
flows from passing for usual.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tocsin.features import CELLS, CONTEXT_PREFIX, Codes, decode_numbers, is_text
from tocsin.jit import kernel
from tocsin.methods.bins import BLOCK, Bins, Blocks

TYPICAL = 256
#: Bytes for the whole range of ranks. With the limit on features, a distance fits in 16 bits.
_RANKS = 48
_MOST_FEATURES = 256
_HANDICAP = 0.15 * _RANKS
#: A share of the usual flows that attacks are not expected to reach.
_COMPANY = 0.1
_ROWS_AT_ONCE = 8 * BLOCK

Distances = NDArray[np.uint16]


@dataclass(frozen=True)
class Baseline:
    bins: Bins
    #: Shape (typical flows, features).
    typical: NDArray[np.uint8]
    handicaps: Distances
    #: How far each typical flow lies from the bulk of the others.
    remoteness: NDArray[np.float32]

    @classmethod
    def fit(cls, codes: Mapping[str, Codes], rows: NDArray[np.intp]) -> Self:
        """Lay out the features by all of `codes`, and find typical flows among `rows` by k-medians."""
        bins = _lay_out(codes)
        blocks = bins.blocks(codes, rows)
        points = blocks.transpose(0, 2, 1).reshape(-1, len(bins.features))[: len(rows)]
        random = np.random.default_rng(0)

        def nearest(typical: NDArray[np.uint8]) -> tuple[Distances, NDArray[np.uint8]]:
            return _nearest(blocks, len(rows), typical, np.zeros(len(typical), np.uint16))

        typical = points[:1].copy()
        while len(typical) < TYPICAL and (distances := nearest(typical)[0]).any():
            # Each new one is drawn in proportion to its distance from the others.
            drawn = random.choice(
                len(rows), min(len(typical), 32, TYPICAL - len(typical)), p=distances / distances.sum()
            )
            typical = np.vstack([typical, points[np.unique(drawn)]])
        for _ in range(2):
            owners = nearest(typical)[1]
            sizes = np.unique(owners, return_counts=True)[1]
            ordered = np.sort(owners.astype(np.uint16) << 8 | points.T, axis=1)
            typical = np.ascontiguousarray(ordered[:, np.cumsum(sizes) - 1 - sizes // 2].T, np.uint8)
        return cls(
            bins,
            typical,
            np.rint(_HANDICAP * np.log(sizes.max() / sizes)).astype(np.uint16),
            _remoteness(typical, sizes),
        )

    def nearest(self, codes: Mapping[str, Codes], count: int) -> tuple[Distances, NDArray[np.uint8]]:
        """Each flow's distance from the nearest typical flow, and which that is."""
        distances, owners = np.empty(count, np.uint16), np.empty(count, np.uint8)
        for start in range(0, count, _ROWS_AT_ONCE):
            part = slice(start, min(start + _ROWS_AT_ONCE, count))
            blocks = self.bins.blocks(codes, part)
            distances[part], owners[part] = _nearest(blocks, part.stop - start, self.typical, self.handicaps)
        return distances, owners

    def contributions(self, codes: Mapping[str, Codes], count: int) -> dict[str, NDArray[np.float64]]:
        """Each feature's part of each flow's distance."""
        points = self.bins.blocks(codes, slice(0, count)).transpose(0, 2, 1).reshape(-1, len(self.bins.features))
        parts = np.abs(points[:count].astype(np.float64) - self.typical[self.nearest(codes, count)[1]])
        return dict(zip(self.bins.features, parts.T, strict=True))


def _remoteness(typical: NDArray[np.uint8], sizes: NDArray[np.intp]) -> NDArray[np.float32]:
    """Each typical flow's mean distance to the nearest `_COMPANY` of the usual flows."""
    apart = np.array([np.abs(typical - flow).sum(1) for flow in typical.astype(np.int32)])
    order = np.argsort(apart, axis=1, kind="stable")
    reached = np.minimum(np.cumsum(sizes[order], axis=1) / (_COMPANY * sizes.sum()), 1)
    remote = np.sum(np.take_along_axis(apart, order, 1) * np.diff(reached, prepend=0), axis=1)
    return np.asarray(remote, np.float32)


def _lay_out(codes: Mapping[str, Codes]) -> Bins:
    """Context is left out: it follows the hour of the day, and the rules judge it."""
    features = [name for name in codes if not name.startswith(CONTEXT_PREFIX)][:_MOST_FEATURES]
    runs = [np.zeros((1, 3), np.uint16)]
    for position, feature in enumerate(features):
        line = _line(codes[feature], text=is_text(feature))
        levels = ((line - line[0]) * _RANKS + 0.5).clip(0, 255).astype(np.uint8)
        starts = np.append(1, np.flatnonzero(levels[2:] != levels[1:-1]) + 2)
        runs.append(np.column_stack([np.full(len(starts), position), starts, levels[starts]]).astype(np.uint16))
    # The kernel takes features four at a time. No flow has a feature with no name.
    return Bins((*features, *[""] * (-len(features) % 4 if features else 4)), np.vstack(runs))


def _line(column: Codes, *, text: bool) -> NDArray[np.float32]:
    """The place of every code. Absence is the lowest."""
    values, counts = np.unique(column, return_counts=True)
    shares = (counts / len(column)).astype(np.float32)
    if text:
        # The commonest first, and the rarer, the further. A word that the site has never seen is beyond them all.
        order = np.lexsort((-shares, values > 0))
        line = np.full(CELLS, 2, np.float32)
        line[values[order]] = np.cumsum(shares[order]) - shares[order] / 2 + (-np.log2(shares[order]) / 12).clip(0, 1)
        line[0] = shares[0] / 2 if values[0] == 0 else -0.5
        return line
    below = np.append(np.float32(0), np.cumsum(shares))
    line = np.repeat(below, np.diff(values.astype(int), prepend=0, append=CELLS))
    line[values] -= shares / 2
    sizes = _log_sizes()[column]
    line += ((_log_sizes() - np.median(sizes)) / (4 * (sizes.std() + 0.5))).clip(-1.5, 1.5)
    return line


@cache
def _log_sizes() -> NDArray[np.float32]:
    numbers = decode_numbers(np.arange(CELLS, dtype=np.uint16))
    return np.asarray(np.nan_to_num(np.log2(1 + np.maximum(numbers, 0)), nan=-1))


def _nearest(
    blocks: Blocks, count: int, typical: NDArray[np.uint8], handicaps: Distances
) -> tuple[Distances, NDArray[np.uint8]]:
    best = np.full((len(blocks), BLOCK), 0xFFFFFFFF, np.uint32)
    _search(blocks, typical, handicaps, best)
    found = best.ravel()[:count]
    return (found >> 8).astype(np.uint16), found.astype(np.uint8)


@kernel
def _search(blocks: Blocks, typical: NDArray[np.uint8], handicaps: Distances, best: NDArray[np.uint32]) -> None:
    """`best` holds the distance above the low byte, and the typical flow's number in it."""
    sums = np.empty(BLOCK, np.uint16)
    for number in range(len(blocks)):
        block, found = blocks[number], best[number]
        for owner in range(len(typical)):
            for row in range(BLOCK):
                sums[row] = handicaps[owner]
            for at in range(0, typical.shape[1], 4):
                a, b, c, d = typical[owner, at], typical[owner, at + 1], typical[owner, at + 2], typical[owner, at + 3]
                for row in range(BLOCK):
                    w, x, y, z = block[at, row], block[at + 1, row], block[at + 2, row], block[at + 3, row]
                    first = np.uint8(max(a, w) - min(a, w)) + np.uint8(max(b, x) - min(b, x))
                    sums[row] += first + np.uint8(max(c, y) - min(c, y)) + np.uint8(max(d, z) - min(d, z))
            for row in range(BLOCK):
                found[row] = min(found[row], np.uint32(sums[row] << 8 | owner))
