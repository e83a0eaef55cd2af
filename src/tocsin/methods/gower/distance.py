"""Gower's dissimilarity (1971): the mean, over the columns that both rows have, of a difference from 0 to 1."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tocsin.jit import in_parts, kernel

Floats = NDArray[np.float32]

#: Landmarks taken at a time, so that their running sums stay in the fastest cache.
_TILE = 1024
BLOCK_BYTES = 1 << 24


@dataclass(frozen=True, eq=False)
class Gower:
    """Distances to fixed landmarks. Tables have a row for each item, NaN for absent, and categories as whole numbers.

    Two numbers differ by their gap over the column's range, and by 1 at most. A column that was constant has no range,
    so any other value differs from it by 1. Rows with no column in common are at distance 1.
    """

    low: NDArray[np.float64]
    span: NDArray[np.float64]
    #: Shape (columns, landmarks): scaled values, zero where absent; and 1 where present.
    landmarks: Floats
    present: Floats

    @classmethod
    def fit(cls, landmarks: NDArray[Any], categorical: NDArray[np.bool_], ranges: NDArray[Any] | None = None) -> Self:
        """Ranges are frozen here: those of the table `ranges`, or of the landmarks themselves."""
        table = np.asarray(landmarks if ranges is None else ranges, np.float64)
        low, high = (np.nan_to_num(extreme.reduce(table, 0, initial=np.nan)) for extreme in (np.fmin, np.fmax))
        # Whole numbers that differ are 1 or more apart, so categories need no rule of their own.
        low, span = np.where(categorical, 0, low), np.where(categorical, 1, high - low)
        scaled = np.ascontiguousarray(_scaled(landmarks, low, span).T)
        return cls(low, span, np.nan_to_num(scaled), (~np.isnan(scaled)).astype(np.float32))

    def distances(self, table: NDArray[Any]) -> Floats:
        """Shape (rows, landmarks)."""
        if table.shape[1:] != self.low.shape:
            raise ValueError("the table and the landmarks have different columns")
        rows, whole = _scaled(table, self.low, self.span), np.asarray(self.present.all(1))
        out = np.empty((len(rows), self.landmarks.shape[1]), np.float32)

        def fill(first: int, last: int) -> None:
            _distances(rows[first:last], self.landmarks, self.present, whole, out[first:last])

        in_parts(fill, len(rows), least=1 + (1 << 24) // self.landmarks.size)
        return out

    def blocks(self, table: NDArray[Any]) -> Iterator[Floats]:
        """`distances`, 16 MB at a time."""
        size = max(1, BLOCK_BYTES // self.landmarks[0].nbytes)
        return (self.distances(table[first : first + size]) for first in range(0, len(table), size))


def _scaled(table: NDArray[Any], low: NDArray[np.float64], span: NDArray[np.float64]) -> Floats:
    offsets = table - low
    scaled = np.divide(offsets, span, out=np.sign(offsets), where=span > 0)
    return np.ascontiguousarray(scaled.clip(-1e30, 1e30), np.float32)


@kernel
def _gap(ours: np.float32, theirs: np.float32) -> np.float32:
    gap = abs(ours - theirs)
    return gap if gap < np.float32(1) else np.float32(1)


@kernel
def _add_whole(row: Floats, landmarks: Floats, columns: NDArray[np.intp], first: int, totals: Floats) -> None:
    """For columns that every landmark has. Four at a time, as writing the totals costs more than working them out."""
    fours = len(columns) - len(columns) % 4
    for start in range(0, fours, 4):
        a, b, c, d = columns[start], columns[start + 1], columns[start + 2], columns[start + 3]
        ours = row[a], row[b], row[c], row[d]
        theirs = landmarks[a, first:], landmarks[b, first:], landmarks[c, first:], landmarks[d, first:]
        for place in range(len(totals)):
            pair = _gap(ours[0], theirs[0][place]) + _gap(ours[1], theirs[1][place])
            other_pair = _gap(ours[2], theirs[2][place]) + _gap(ours[3], theirs[3][place])
            totals[place] += pair + other_pair
    for column in columns[fours:]:
        value, others = row[column], landmarks[column, first:]
        for place in range(len(totals)):
            totals[place] += _gap(value, others[place])


@kernel
def _distances(rows: Floats, landmarks: Floats, present: Floats, whole: NDArray[np.bool_], out: Floats) -> None:
    plain = np.empty(rows.shape[1], np.intp)
    for first in range(0, landmarks.shape[1], _TILE):
        width = min(_TILE, landmarks.shape[1] - first)
        totals, counts = np.empty(width, np.float32), np.empty(width, np.float32)
        for row in range(len(rows)):
            totals[:], counts[:], everywhere = 0, 0, 0
            for column in range(rows.shape[1]):
                value = rows[row, column]
                if np.isnan(value):
                    continue
                if whole[column]:
                    plain[everywhere] = column
                    everywhere += 1
                    continue
                others, there = landmarks[column, first:], present[column, first:]
                for place in range(width):
                    totals[place] += _gap(value, others[place]) * there[place]
                    counts[place] += there[place]
            _add_whole(rows[row], landmarks, plain[:everywhere], first, totals)
            target = out[row, first:]
            for place in range(width):
                shared = counts[place] + np.float32(everywhere)
                target[place] = totals[place] / shared if shared > 0 else np.float32(1)
