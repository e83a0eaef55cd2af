"""Differential privacy by the Gaussian mechanism.

A release whose noise has deviation `norm / mu` is mu-GDP, and the squares of mu add up over releases, even when each is
chosen after seeing the last. That sum is the currency here; `dp-accounting` converts it to and from epsilon and delta.
"""

import math
import os
from functools import cache
from typing import Literal

import numpy as np
from pydantic import Field

from tocsin.federation.steps import Integers
from tocsin.settings import Strict

Unit = Literal["flow", "site"]

DEFAULT_DELTA = 1e-5
#: A noisy answer is sent in 256ths, so that each site's part of the noise spans many whole numbers.
FINE = 256
#: Past this deviation a float's noise would skip whole numbers, and the gaps would show the answer (Mironov, 2012).
WIDEST_NOISE = 1 << 44


class Privacy(Strict):
    """What one run may spend."""

    epsilon: float = Field(gt=0, le=1000)
    delta: float = Field(default=DEFAULT_DELTA, gt=0, le=0.01)
    #: What may be added or removed unnoticed: one flow, or all of one site's flows.
    unit: Unit = "flow"
    #: When the unit is a site, its answers are scaled down to what this many flows could give.
    site_flows: int = Field(default=1000, ge=1, le=1 << 24)

    @property
    def remedy(self) -> str:
        """What to do when too little shows through the noise."""
        if self.unit == "flow":
            return "add flows, or raise epsilon"
        return "hiding a whole site takes about 100 sites at epsilon 8; add sites, raise epsilon, or use --unit flow"


@cache
def mu_squared(epsilon: float, delta: float) -> float:
    import dp_accounting  # it takes half a second, and exact runs never need it

    return float(dp_accounting.get_sigma_gaussian(epsilon, delta)) ** -2


def epsilon_of(spent: float, delta: float) -> float:
    import dp_accounting

    return float(dp_accounting.get_epsilon_gaussian(1 / math.sqrt(spent), delta)) if spent else 0.0


def noise(size: int, deviation: float) -> Integers:
    """Rounded Gaussian noise from the system's secure generator, by the Box-Muller transform."""
    radius, angle = ((np.frombuffer(os.urandom(16 * size), np.uint64) >> np.uint64(11)).reshape(2, size) + 1) / 2**53
    normal = np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)
    return np.asarray(np.rint(max(deviation, 4) * normal), np.int64)


def clipped(values: Integers, norm: float) -> Integers:
    """Scaled down, if need be, to this L2 norm. Rounding is towards zero, so it cannot lengthen them."""
    length = float(np.linalg.norm(values))
    return values if length <= norm else (values * (norm / length)).astype(np.int64)


class Allowance:
    """The hub's count of what one run has spent. A sum that must be asked again is paid for again."""

    def __init__(self, privacy: Privacy, spent: float) -> None:
        self._whole, self.spent = mu_squared(privacy.epsilon, privacy.delta), spent

    @property
    def left(self) -> float:
        return self._whole - self.spent

    def take(self, portion: float) -> float:
        """The mu for a sum that is due this portion of what is left. A little is always kept back for another try."""
        cost = self.left * min(portion, 0.95)
        self.spent += cost
        return math.sqrt(cost)
