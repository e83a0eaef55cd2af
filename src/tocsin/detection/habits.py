"""Services about which a model is wrong at this site: it flags the calm, answered traffic of many different hosts.

A model of other networks may never have seen a mail server. With no labels, breadth and calm are what tell such a
mistake from an attack: one attacker is few hosts, and a flood is not calm.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tocsin.detection.calibration import Floats
from tocsin.detection.lens import SOURCE
from tocsin.features import CELLS, Codes, decode_numbers
from tocsin.features.behaviour import GUARDED_ROLES
from tocsin.features.context import FROM_HOME, PORT_ROLE, TO_HOME

Mask = NDArray[np.bool_]

#: A service is a habit if this many sources have flagged flows to it. Where it is not the site's own, they must also be
#: this share of the hosts, or a few infected ones would do.
_LEAST_SOURCES, _LEAST_BREADTH = 10, 0.5
#: The model is not doubted over less than this share of the usual flows.
_LEAST_SHARE = 0.02
#: A calm flow's destination has been known for ten minutes, and each of these is below its limit.
_KNOWN_SECONDS = 600
_CALM = {"context_dst_surge": 20, "context_repeats_minute": 100, "context_repeats_failed": 0.5}


@dataclass(frozen=True)
class Habits:
    #: A service is a port and a direction.
    services: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    #: The share of the usual flows that go to them and that the model flags.
    share: float = 0.0

    @classmethod
    def find(cls, usual: Mapping[str, Codes], flagged: Mask) -> Self:
        if SOURCE not in usual:
            return cls()
        count = len(flagged)
        services, sources, calm = _services(usual, count), usual[SOURCE], _calm(usual, count)
        from_home, to_home = (_measure(usual, side, count) == 1 for side in (FROM_HOME, TO_HOME))
        hosts = [len(np.unique(sources[calm & side])) for side in (~from_home, from_home)]
        needed = np.maximum(_LEAST_SOURCES, np.where(to_home, 0, _LEAST_BREADTH * np.take(hosts, from_home)))

        rows = np.flatnonzero(calm & flagged)
        pairs = np.unique(np.stack([services[rows], sources[rows]]), axis=1)
        named, breadth = np.unique(pairs[0], return_counts=True)
        rows = rows[breadth[np.searchsorted(named, services[rows])] >= needed[rows]]
        if len(rows) < _LEAST_SHARE * count:
            return cls()
        habits = np.unique(services[rows])
        return cls(habits, float(np.mean(flagged & np.isin(services, habits))))

    def hold(self, codes: Mapping[str, Codes], count: int) -> Mask:
        """The calm flows to these services."""
        if not len(self.services):
            return np.zeros(count, np.bool_)
        return np.isin(_services(codes, count), self.services) & _calm(codes, count)


def _measure(codes: Mapping[str, Codes], feature: str, count: int) -> Floats:
    return decode_numbers(codes.get(feature, np.zeros(count, np.uint16)))


def _services(codes: Mapping[str, Codes], count: int) -> NDArray[np.int64]:
    direction = 2 * (_measure(codes, FROM_HOME, count) == 1) + (_measure(codes, TO_HOME, count) == 1)
    return np.asarray(direction * CELLS + codes.get("dst_port", np.zeros(count, np.uint16)), np.int64)


def _calm(codes: Mapping[str, Codes], count: int) -> Mask:
    """Strangers at a login or a database are never calm: the whole internet guesses passwords."""
    calm = _measure(codes, "context_dst_age", count) >= _KNOWN_SECONDS
    for feature, limit in _CALM.items():
        calm &= _measure(codes, feature, count) < limit
    guarded = np.isin(_measure(codes, PORT_ROLE, count), GUARDED_ROLES)
    return np.asarray(calm & ~(guarded & (_measure(codes, FROM_HOME, count) == 0)))
