"""The short way to write a method: one class, whose model is a few arrays."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tocsin.evaluation.metrics import Floats
from tocsin.features import CLASSES, Codes, commonest_family
from tocsin.federation import Federation
from tocsin.methods import Method, Predictor, Progress
from tocsin.methods.base import Arrays

_PREFIX = "sketch."


class Sketch(Method):
    """It tells attack from benign, and calls every attack by the commonest family."""

    @abstractmethod
    def learn(self, federation: Federation, seed: int) -> Iterator[Arrays]:
        """Yield the model so far, and last the finished one."""

    @staticmethod
    @abstractmethod
    def score(model: Arrays, codes: Codes) -> Floats:
        """Each flow's probability of attack. `codes` has a row for each of `federation.features`."""

    def fit(self, federation: Federation, *, seed: int, progress: Progress) -> Iterator[Predictor]:
        commonest = commonest_family(federation.census)
        for model in self.learn(federation, seed):
            copied = {name: np.array(array) for name, array in model.items()}
            yield _Sketched(type(self), copied, list(federation.features), commonest)

    @classmethod
    def restore(cls, arrays: Arrays, metadata: Mapping[str, Any]) -> Predictor:
        model = {name.removeprefix(_PREFIX): array for name, array in arrays.items() if name.startswith(_PREFIX)}
        return _Sketched(cls, model, list(metadata["features"]), CLASSES.index(metadata["family"]))


@dataclass(frozen=True)
class _Sketched(Predictor):
    method: type[Sketch]
    model: Arrays
    features: list[str]
    commonest: int

    @property
    def reads(self) -> Mapping[str, float]:
        return dict.fromkeys(self.features, 1.0)

    def probability(self, codes: Mapping[str, Codes], count: int) -> NDArray[np.float32]:
        absent = np.zeros(count, np.uint16)
        rows = np.stack([codes.get(name, absent) for name in self.features])
        return np.asarray(self.method.score(self.model, rows), np.float32)

    def family(self, codes: Mapping[str, Codes], rows: NDArray[np.intp]) -> NDArray[np.uint8]:
        return np.full(len(rows), self.commonest, np.uint8)

    def state(self) -> tuple[Arrays, dict[str, Any]]:
        arrays = {_PREFIX + name: array for name, array in self.model.items()}
        return arrays, {"features": self.features, "family": CLASSES[self.commonest]}
