"""Update rules, for sites and the hub alike. Each turns a gradient into the step to subtract."""

from collections.abc import Callable

import numpy as np

from tocsin.jit import kernel
from tocsin.methods.gradient.shape import Floats

Optimiser = Callable[[Floats], Floats]


def optimiser(name: str, rate: float, size: int, floor: float = 1e-7) -> Optimiser:
    """Adam does not magnify a gradient that is smaller than `floor`."""
    mean, square, steps = np.zeros(size, np.float32), np.zeros(size, np.float32), 0

    def momentum(gradient: Floats) -> Floats:
        mean[:] = 0.8 * mean + gradient
        return rate * mean

    def adam(gradient: Floats) -> Floats:
        nonlocal steps
        steps += 1
        factors = np.array([rate / (1 - 0.9**steps), 1 / (1 - 0.999**steps), floor], np.float32)
        return _adam(gradient, mean, square, *factors)

    return {"momentum": momentum, "adam": adam}.get(name, lambda gradient: rate * gradient)


@kernel
def _adam(gradient: Floats, mean: Floats, square: Floats, rate: float, unbias: float, floor: float) -> Floats:
    step = np.empty(len(gradient), np.float32)
    for place in range(len(gradient)):
        # The tiny terms keep unused parameters from decaying to subnormal numbers, which are slow.
        mean[place] += np.float32(0.1) * (gradient[place] - mean[place]) + np.float32(1e-30)
        square[place] += np.float32(0.001) * (gradient[place] * gradient[place] - square[place]) + np.float32(1e-30)
        step[place] = rate * mean[place] / (np.sqrt(square[place] * unbias) + floor)
    return step
