"""A boosted model: one forest for attack against benign, and a small one that names the family."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tocsin.features import CLASSES, Codes
from tocsin.jit import in_parts
from tocsin.methods.base import MOST_LEAN, Arrays, Predictor
from tocsin.methods.bins import BLOCK, Bins
from tocsin.methods.trees import UNIT, Trees, Values

# Rows are binned and scored this many at a time, so that the bins are still in the cache.
_ROWS_AT_ONCE = 8 * BLOCK


@dataclass(frozen=True)
class Forest(Predictor):
    bins: Bins
    #: Leaves sum to the log-odds of an attack.
    attack: Trees
    #: One output for each of `classes`.
    families: Trees
    classes: tuple[int, ...]
    lean: float = 0.0

    @classmethod
    def trimmed(cls, bins: Bins, attack: Trees, families: Trees, classes: list[int], lean: float = 0.0) -> Self:
        """Without the features that no tree reads."""
        used = np.union1d(attack.splits[:, 1], families.splits[:, 1])
        used = used if len(used) else np.zeros(1, np.uint16)
        return cls(bins.keep(used), attack.reading(used), families.reading(used), tuple(classes), lean)

    @classmethod
    def restore(cls, arrays: Arrays, metadata: Mapping[str, Any]) -> Self:
        bins = Bins.checked(metadata["features"], arrays["runs"])
        attack, families = (Trees.checked(arrays, name, len(bins.features)) for name in ("attack", "families"))
        classes = tuple(CLASSES.index(name) for name in metadata["families"])
        if not classes or (attack.values.shape[1], families.values.shape[1]) != (1, len(classes)):
            raise ValueError("the trees have the wrong number of outputs")
        if not 0 <= metadata["lean"] <= MOST_LEAN:
            raise ValueError("the lean is out of range")
        return cls(bins, attack, families, classes, metadata["lean"])

    def state(self) -> tuple[Arrays, dict[str, Any]]:
        arrays = {"runs": self.bins.runs, **self.attack.arrays("attack"), **self.families.arrays("families")}
        families = [CLASSES[number] for number in self.classes]
        return arrays, {"features": self.bins.features, "families": families, "lean": self.lean}

    @cached_property
    def reads(self) -> Mapping[str, float]:
        splits = np.bincount(np.append(self.attack.splits[:, 1], self.families.splits[:, 1]))
        return dict(zip(self.bins.features, splits.tolist(), strict=False))

    def probes(self, feature: str) -> Codes:
        return self.bins.probes(feature)

    def probability(self, codes: Mapping[str, Codes], count: int) -> NDArray[np.float32]:
        margins = self._sums(self.attack, codes, range(count))[0].astype(np.float32) / np.float32(UNIT)
        probability: NDArray[np.float32] = 1 / (1 + np.exp(-margins.clip(-80, 80)))
        return probability

    def family(self, codes: Mapping[str, Codes], rows: NDArray[np.intp]) -> NDArray[np.uint8]:
        return np.asarray(np.take(self.classes, self._sums(self.families, codes, rows).argmax(0)), np.uint8)

    def _sums(self, trees: Trees, codes: Mapping[str, Codes], rows: range | NDArray[np.intp]) -> Values:
        sums = np.empty((trees.values.shape[1], len(rows)), np.int32)

        def fill(first: int, last: int) -> None:
            for start in range(first, last, _ROWS_AT_ONCE):
                part = slice(start, min(start + _ROWS_AT_ONCE, last))
                blocks = self.bins.blocks(codes, part if isinstance(rows, range) else rows[part])
                sums[:, part] = trees.predict(blocks)[:, : part.stop - start]

        in_parts(fill, len(rows), least=4 * BLOCK)
        return sums
