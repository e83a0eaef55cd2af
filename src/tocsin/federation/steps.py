"""A step is the site half of a method: a function from one site's examples to whole numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tocsin.features import Examples

#: Arrays, and anything that JSON can hold. They describe the whole request, so a site that missed a sum can go on.
Arguments = Mapping[str, Any]
Integers = NDArray[np.int64]


@dataclass
class Site:
    name: str
    examples: Examples
    #: Work that a step keeps between sums. It is only a cache: an answer must be the same without it.
    memory: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Reach:
    """How far one unit (a flow, or a whole site) can move a step's answer. It sizes the ring and the noise."""

    #: The number of values in the answer.
    size: int
    #: The most that a unit adds to, or takes from, any one value.
    largest: int
    #: The most that a unit moves the answer as a whole: its L2 sensitivity.
    norm: float
    unit: Literal["flow", "site"] = "flow"


@dataclass(frozen=True)
class Step:
    """Both functions raise ValueError for arguments that make no sense: a site does not trust the hub."""

    name: str
    answer: Callable[[Site, Arguments], Integers]
    reach: Callable[[Arguments], Reach]
    #: Whether honest sites with this many flows could give this sum, were each value off by no more than the slack.
    possible: Callable[[Integers, Arguments, int, float], bool] = lambda total, arguments, flows, slack: True
