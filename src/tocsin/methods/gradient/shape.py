"""What gradient descent needs to know of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from tocsin.features import Codes, Examples
from tocsin.methods.bins import MOST_FEATURES
from tocsin.methods.gradient.threads import one_thread

Floats = NDArray[np.float32]
Rows = NDArray[np.intp]
#: From the loss's slope at each logit, the gradient summed over the rows. Given a norm, each row's gradient is first
#: clipped to it; only a `per_flow` shape is ever given one.
Backward = Callable[[Floats, float | None], Floats]
#: From parameters and rows, logits of shape (rows, outputs). A generator is given only in training, for dropout.
Learner = Callable[[Floats, Rows, np.random.Generator | None], tuple[Floats, Backward]]

ROWS_AT_ONCE = 2048


class Shape(ABC):
    """All of a model but its parameters. The hub chooses it, and sends it with every question."""

    name: ClassVar[str]
    #: Whether a flow's logits depend on that flow alone. Noise sized for one flow needs that.
    per_flow: ClassVar[bool] = True
    #: Whether `at_site` changes it, so that each site scores its flows in its own way.
    by_site: ClassVar[bool] = False
    #: A site keeps its rows' inputs between batches if they take no more than this.
    cache_bytes: ClassVar[int] = 1 << 28

    @classmethod
    @abstractmethod
    def checked(cls, fields: Mapping[str, Any]) -> Self:
        """From a hub or a file. Raises KeyError, TypeError or ValueError if `fields` are not sound."""

    @abstractmethod
    def fields(self) -> dict[str, Any]:
        """Arrays, and anything that JSON can hold."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of parameters."""

    @property
    def outputs(self) -> int:
        return 1

    @abstractmethod
    def reads(self, parameters: Floats) -> dict[str, float]:
        """The features that it reads, and how heavily it leans on each."""

    @abstractmethod
    def inputs(self, codes: Mapping[str, Codes], rows: Rows) -> NDArray[Any]:
        """One row for each of `rows`, in the form that `forward` takes."""

    @abstractmethod
    def forward(
        self, parameters: Floats, inputs: NDArray[Any], random: np.random.Generator | None
    ) -> tuple[Floats, Backward]: ...

    def start(self, random: np.random.Generator) -> Floats:
        return np.zeros(self.size, np.float32)

    def at_site(self, codes: Mapping[str, Codes]) -> Self:
        """The shape as it is at a site with these flows."""
        return self

    def learner(self, examples: Examples) -> Learner:
        """A site keeps this between sums."""
        own, everyone = self.at_site(examples.codes), np.arange(len(examples))
        if not 0 < own.inputs(examples.codes, everyone[:1]).nbytes * len(examples) <= self.cache_bytes:
            return lambda parameters, rows, random: own.forward(parameters, own.inputs(examples.codes, rows), random)
        inputs = np.concatenate([own.inputs(examples.codes, rows) for rows in in_blocks(everyone)])
        return lambda parameters, rows, random: own.forward(parameters, inputs[rows], random)

    @one_thread()
    def logits(self, parameters: Floats, codes: Mapping[str, Codes], rows: Rows) -> Floats:
        blocks = [self.forward(parameters, self.inputs(codes, block), None)[0] for block in in_blocks(rows)]
        return np.concatenate(blocks) if blocks else np.zeros((0, self.outputs), np.float32)


def in_blocks(rows: Rows, size: int = ROWS_AT_ONCE) -> list[Rows]:
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def floats(array: NDArray[Any], *shape: int) -> Floats:
    """An array from a hub or a file, checked, in memory of its own."""
    if not isinstance(array, np.ndarray) or array.dtype != np.float32 or array.shape != shape:
        raise ValueError("an array has the wrong type or shape")
    if not np.isfinite(array).all():
        raise ValueError("an array is not finite")
    return np.array(array)


def named(features: Sequence[str]) -> tuple[str, ...]:
    """Feature names from a hub or a file."""
    if not 0 < len(features) <= MOST_FEATURES or not all(isinstance(name, str) for name in features):
        raise ValueError(f"a model reads from 1 to {MOST_FEATURES} named features")
    return tuple(features)


def under(prefix: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{name}": value for name, value in fields.items()}


def within(prefix: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `under`."""
    return {name.removeprefix(f"{prefix}."): value for name, value in fields.items() if name.startswith(f"{prefix}.")}
