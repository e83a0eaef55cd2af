"""A fair sample of a stream of flows, as grid codes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tocsin.features import Codes
from tocsin.methods.bins import MOST_FEATURES

#: Past this many flows the sample leans to the recent ones.
_MEMORY = 1 << 23


def draws(numbers: NDArray[np.integer[Any]]) -> NDArray[np.float64]:
    """For each number, one that looks drawn at random from 0 to 1, and is always the same."""
    mixed = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for _ in range(2):
        mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray((mixed >> np.uint64(11)) / 2.0**53)


def take(codes: Mapping[str, Codes], rows: slice | NDArray[Any]) -> dict[str, Codes]:
    return {name: column[rows] for name, column in codes.items()}


@dataclass
class Sample:
    size: int = 1 << 14
    #: Flows offered so far.
    seen: int = 0
    _columns: dict[str, Codes] = field(default_factory=dict)

    def __len__(self) -> int:
        return min(self.seen, self.size)

    @property
    def codes(self) -> dict[str, Codes]:
        """The features that some sampled flow has, in order of name."""
        return {name: column[: len(self)] for name, column in sorted(self._columns.items()) if column.any()}

    def offer(self, codes: Mapping[str, Codes], rows: NDArray[np.intp]) -> None:
        """Reservoir sampling, with each flow's fate decided by its number."""
        numbers = self.seen + np.arange(len(rows))
        places = np.where(numbers < self.size, numbers, draws(numbers) * np.minimum(numbers + 1, _MEMORY)).astype(int)
        kept = np.flatnonzero(places < self.size)[::-1]
        places, latest = np.unique(places[kept], return_index=True)
        rows = rows[kept[latest]]
        for name in sorted(codes.keys() - self._columns.keys())[: MOST_FEATURES - len(self._columns)]:
            self._columns[name] = np.zeros(self.size, np.uint16)
        for name, column in self._columns.items():
            column[places] = codes[name][rows] if name in codes else 0
        self.seen += len(numbers)

    def copy(self) -> Self:
        return type(self)(self.size, self.seen, {name: column.copy() for name, column in self._columns.items()})

    def state(self, name: str) -> dict[str, Any]:
        codes = self.codes
        table = np.array(list(codes.values()), np.uint16).reshape(len(codes), len(self))
        return {f"{name}.seen": self.seen, f"{name}.features": list(codes), f"{name}.codes": table}

    def restore(self, state: Mapping[str, Any], name: str) -> None:
        self.seen = int(state[f"{name}.seen"])
        for feature, column in zip(state[f"{name}.features"], state[f"{name}.codes"], strict=True):
            self._columns[feature] = np.zeros(self.size, np.uint16)
            self._columns[feature][: len(self)] = column
