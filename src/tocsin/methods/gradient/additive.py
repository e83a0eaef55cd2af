"""A linear model over bins: one weight for each bin of each feature. The weight of bin 0, absence, is the mask's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tocsin.features import CLASSES, Codes
from tocsin.federation import Integers
from tocsin.jit import kernel
from tocsin.methods.bins import Bins
from tocsin.methods.gradient.plan import HubOptimiser, Plan, Positive
from tocsin.methods.gradient.shape import Backward, Floats, Rows, Shape


class AdditivePlan(Plan):
    """The hub's Adam gives a rare bin as long a step as a common one."""

    learning_rate: Positive = 4.0
    hub_optimiser: HubOptimiser = "adam"
    hub_rate: Positive = 0.7
    noisy_rate: Positive = 1.0


@dataclass(frozen=True, eq=False)
class Additive(Shape):
    """Inputs are scaled to unit length, so one learning rate and one clip suit any number of features."""

    name = "additive"

    bins: Bins
    width: int = 1

    @classmethod
    def checked(cls, fields: Mapping[str, Any]) -> Self:
        if not isinstance(fields["outputs"], int) or not 0 < fields["outputs"] <= len(CLASSES):
            raise ValueError("the outputs are out of range")
        return cls(Bins.checked(fields["features"], fields["runs"]), fields["outputs"])

    def fields(self) -> dict[str, Any]:
        return {**self.bins.fields(), "outputs": self.width}

    @property
    def outputs(self) -> int:
        return self.width

    @property
    def size(self) -> int:
        return int(self._offsets[-1] + 1) * self.width

    @cached_property
    def _offsets(self) -> Integers:
        """Where each feature's weights begin, and last the bias."""
        return np.append(0, np.cumsum(self.bins.counts + 1))

    def reads(self, parameters: Floats) -> dict[str, float]:
        tables = np.split(parameters.reshape(-1, self.width), self._offsets[1:])
        return {
            feature: float(np.ptp(table, 0).max()) for feature, table in zip(self.bins.features, tables, strict=False)
        }

    def inputs(self, codes: Mapping[str, Codes], rows: Rows) -> NDArray[np.uint8]:
        return self.bins.rows(codes, rows)

    def forward(
        self, parameters: Floats, inputs: NDArray[np.uint8], random: np.random.Generator | None
    ) -> tuple[Floats, Backward]:
        scale = 1 / math.sqrt(len(self._offsets))

        def backward(errors: Floats, clip: float | None) -> Floats:
            if clip:
                errors = np.nan_to_num(errors)
                errors = errors * (clip / np.maximum(np.linalg.norm(errors, axis=1, keepdims=True), clip))
            gradient = np.zeros((self.size // self.width, self.width), np.float32)
            _scatter(inputs, self._offsets, errors * scale, gradient)
            return gradient.ravel()

        return _gather(inputs, self._offsets, parameters.reshape(-1, self.width)) * scale, backward


@kernel
def _gather(inputs: NDArray[np.uint8], offsets: Integers, table: Floats) -> Floats:
    sums = np.empty((len(inputs), table.shape[1]), np.float32)
    for row in range(len(inputs)):
        for output in range(table.shape[1]):
            total = table[-1, output]
            for feature in range(inputs.shape[1]):
                total += table[np.uint64(offsets[feature] + inputs[row, feature]), output]
            sums[row, output] = total
    return sums


@kernel
def _scatter(inputs: NDArray[np.uint8], offsets: Integers, errors: Floats, table: Floats) -> None:
    for row in range(len(inputs)):
        for output in range(table.shape[1]):
            error = errors[row, output]
            table[-1, output] += error
            for feature in range(inputs.shape[1]):
                table[np.uint64(offsets[feature] + inputs[row, feature]), output] += error
