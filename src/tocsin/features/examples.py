"""What a site trains on: its labelled flows as grid codes, two bytes a value."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.grid import Codes
from tocsin.features.per_flow import encode
from tocsin.flows import FAMILIES

#: An example's class is its place here. The last is for attacks whose label names no family.
CLASSES = ("benign", *FAMILIES, "unnamed")
#: A label that is fully trusted weighs this much; weaker evidence weighs less.
FULL_WEIGHT = 16


def named_families(counts: NDArray[np.int64]) -> list[int]:
    """The classes that a family model can tell apart, given each class's count. With none, every attack is "other"."""
    return [int(number) + 1 for number in np.flatnonzero(counts[1:-1] > 0)] or [CLASSES.index("other")]


def commonest_family(counts: NDArray[np.int64]) -> int:
    return max(named_families(counts), key=lambda number: counts[number])


@dataclass(frozen=True)
class Examples:
    codes: Mapping[str, Codes]
    classes: NDArray[np.uint8]
    weights: NDArray[np.uint8]

    @classmethod
    def gather(cls, batches: Iterable[pl.DataFrame], only: Collection[str] | None = None) -> Self:
        """Keep the labelled flows of a stream of flow table batches."""
        number = pl.col("family").fill_null("unnamed").cast(pl.Enum(CLASSES)).to_physical()
        weight = (pl.col("label_weight").fill_null(1) * FULL_WEIGHT).round().clip(1, FULL_WEIGHT)
        truth = pl.when(pl.col("label") == "attack").then(number).otherwise(0).cast(pl.UInt8), weight.cast(pl.UInt8)
        parts = []
        for batch in batches:
            flows = batch.drop_nulls("label") if batch["label"].has_nulls() else batch
            classes, weights = (column.to_numpy() for column in flows.select(truth))
            parts.append(cls(encode(flows, only), classes, weights))
        return cls._drain(parts)

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        """All the rows in order, with the union of the features."""
        return cls._drain([cls(dict(part.codes), part.classes, part.weights) for part in parts])

    @classmethod
    def _drain(cls, parts: list[Self]) -> Self:
        """Join parts that no one else holds, freeing each one once it is copied."""
        total = sum(map(len, parts))
        names = sorted({name for part in parts for name in part.codes})
        # Zeroed pages take no memory until they are written.
        codes = {name: np.zeros(total, np.uint16) for name in names}
        joined = cls(codes, np.empty(total, np.uint8), np.empty(total, np.uint8))
        while parts:
            part = parts.pop()
            rows = slice(total - len(part), total)
            for name, column in part.codes.items():
                codes[name][rows] = column
            joined.classes[rows], joined.weights[rows] = part.classes, part.weights
            total = rows.start
        return joined

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def attack(self) -> NDArray[np.bool_]:
        return self.classes > 0

    def column(self, feature: str) -> Codes:
        """A feature's codes, all absent if this site lacks it."""
        return self.codes[feature] if feature in self.codes else np.zeros(len(self), np.uint16)

    def take(self, rows: NDArray[Any]) -> Self:
        """The rows at these positions, or under this mask."""
        codes = {name: column[rows] for name, column in self.codes.items()}
        return type(self)(codes, self.classes[rows], self.weights[rows])
