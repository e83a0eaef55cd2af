"""A multilayer perceptron with ReLUs and one logit, over one flat vector of parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from tocsin.methods.gradient.shape import Backward, Floats

MOST_LAYERS, MOST_WIDTH = 8, 1024


@dataclass(frozen=True)
class Network:
    inputs: int
    #: With none, it is logistic regression.
    hidden: tuple[int, ...] = ()
    #: Applied after the hidden layer that is third from last, or the first if there are fewer.
    dropout: float = 0.0

    @classmethod
    def checked(cls, inputs: int, hidden: Sequence[int], dropout: float) -> Self:
        if len(hidden) > MOST_LAYERS or not all(isinstance(width, int) and 0 < width <= MOST_WIDTH for width in hidden):
            raise ValueError("the layers are out of range")
        if not 0 <= dropout <= 0.9:
            raise ValueError("the dropout is out of range")
        return cls(inputs, tuple(hidden), dropout)

    @property
    def size(self) -> int:
        return sum((before + 1) * after for before, after in pairwise((self.inputs, *self.hidden, 1)))

    def layers(self, parameters: Floats) -> list[Floats]:
        """A view for each layer: a row of weights for each input, then the biases."""
        views, first = [], 0
        for before, after in pairwise((self.inputs, *self.hidden, 1)):
            views.append(parameters[first : first + (before + 1) * after].reshape(before + 1, after))
            first += views[-1].size
        return views

    def start(self, random: np.random.Generator) -> Floats:
        """Glorot's uniform weights."""
        parameters = np.zeros(self.size, np.float32)
        for layer in self.layers(parameters):
            layer[:-1] = random.uniform(-1, 1, layer[:-1].shape) * np.sqrt(6 / (sum(layer.shape) - 1))
        if self.hidden[-1:] == (2,):
            # A last layer of two random ReLUs often dies for good. As mirror images, one of them is always alive.
            *_, narrow, output = self.layers(parameters)
            narrow[:, 1], output[1] = -narrow[:, 0], -output[0]
        return parameters

    def forward(
        self, parameters: Floats, inputs: Floats, random: np.random.Generator | None
    ) -> tuple[Floats, Backward]:
        layers, seen = self.layers(parameters), [inputs]
        thinned = max(0, len(self.hidden) - 3) if random and self.dropout else None
        for depth, layer in enumerate(layers[:-1]):
            values = np.maximum(seen[-1] @ layer[:-1] + layer[-1], 0)
            if random and depth == thinned:
                values *= (random.random(values.shape, np.float32) >= self.dropout) / np.float32(1 - self.dropout)
            seen.append(values)

        def backward(errors: Floats, clip: float | None) -> Floats:
            slopes = [errors]
            for depth in reversed(range(len(self.hidden))):
                slope = np.where(seen[depth + 1] > 0, slopes[0] @ layers[depth + 1][:-1].T, 0)
                if depth == thinned:
                    slope /= 1 - self.dropout
                slopes.insert(0, slope)
            if clip:
                return _summed(self, *_clipped(seen, slopes, clip))
            return _summed(self, seen, slopes)

        return seen[-1] @ layers[-1][:-1] + layers[-1][-1], backward


def _clipped(seen: list[Floats], slopes: list[Floats], clip: float) -> tuple[list[Floats], list[Floats]]:
    """A row's gradient in a layer is an outer product, so its norm needs no gradient for each row. A row that has
    overflowed counts for nothing: it must not spoil the sum, which would show that it is there."""
    squares = sum((_squares(values) + 1) * _squares(slope) for values, slope in zip(seen, slopes, strict=True))
    sound = np.isfinite(squares)
    scales = (clip / np.maximum(np.sqrt(squares), clip)).astype(np.float32)
    return [np.where(sound, values, 0) for values in seen], [np.where(sound, slope * scales, 0) for slope in slopes]


def _squares(rows: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", rows, rows, dtype=np.float64)[:, None])


def _summed(network: Network, seen: list[Floats], slopes: list[Floats]) -> Floats:
    gradient = np.empty(network.size, np.float32)
    for layer, values, slope in zip(network.layers(gradient), seen, slopes, strict=True):
        np.matmul(values.T, slope, out=layer[:-1])
        layer[-1] = slope.sum(0)
    return gradient
