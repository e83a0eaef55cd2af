"""Robust rules: combine several answers so that a few bad ones cannot steer the result.

They need answers that are alike when honest, so they suit sites of about equal size and traffic.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tocsin.errors import FederationError, PoisonError
from tocsin.federation.rules import SECURE_FROM
from tocsin.settings import Strict

Rows = NDArray[np.float64]
RuleName = Literal["nearest", "median", "trimmed-mean", "krum", "three-sigma", "weight-cap", "norm-clip"]

#: An answer this many times further from the median than is usual, in so many sums running, is quarantined.
_FAR, _STRIKES = 3.0, 5


class Defence(Strict):
    rule: RuleName = "nearest"
    #: How many sites may be bad.
    bad: int = Field(default=1, ge=1)
    #: What the rule compares: secure sums of fixed groups, or each site's answer in clear.
    over: Literal["groups", "collect"] = "groups"
    group_size: int = Field(default=SECURE_FROM, ge=SECURE_FROM)

    def require(self, sites: int) -> None:
        """Refuse a federation too small for the rule's guarantee. Each bad site may spoil a whole group."""
        answers = 2 * self.bad + (3 if self.rule == "krum" else 1)
        needed = answers * (self.group_size if self.over == "groups" else 1)
        if sites < needed:
            raise FederationError(
                f"{self.rule} over {self.over} needs {needed} sites to withstand {self.bad} bad; there are {sites}"
            )


def _distances(rows: Rows) -> Rows:
    return np.asarray(np.linalg.norm(rows - np.median(rows, axis=0), axis=1))


def _mean_of_best(rows: Rows, scores: Rows, bad: int) -> Rows:
    """Whole answers are kept or dropped, so that a histogram's parts still add up."""
    return np.asarray(rows[np.argsort(scores, kind="stable")[: len(rows) - bad]].mean(0))


def _krum(rows: Rows, bad: int) -> Rows:
    """Multi-Krum (Blanchard et al. 2017): an answer's score is its distance to its nearest neighbours."""
    products = rows @ rows.T
    squares = products.diagonal()[:, None] + products.diagonal() - 2 * products
    return _mean_of_best(rows, np.sort(squares, axis=1)[:, : len(rows) - bad - 1].sum(1), bad)


def _three_sigma(rows: Rows, _: int) -> Rows:
    """The deviation is taken from the median absolute one, which the bad values cannot inflate."""
    median = np.median(rows, axis=0)
    offsets = np.abs(rows - median)
    return np.asarray(np.where(offsets > 3 * 1.4826 * np.median(offsets, axis=0), median, rows).mean(0))


def _capped(rows: Rows, order: int, times_median: float) -> Rows:
    sizes = np.maximum(np.linalg.norm(rows, order, axis=1), 1e-9)
    return np.asarray((rows * np.minimum(1, times_median * np.median(sizes) / sizes)[:, None]).mean(0))


#: Each gives the mean honest answer, from all the answers and the number that may be bad.
RULES: dict[RuleName, Callable[[Rows, int], Rows]] = {
    "nearest": lambda rows, bad: _mean_of_best(rows, _distances(rows), bad),
    "median": lambda rows, _: np.median(rows, axis=0),
    "trimmed-mean": lambda rows, bad: np.sort(rows, axis=0)[bad : len(rows) - bad].mean(0),
    "krum": _krum,
    "three-sigma": _three_sigma,
    "weight-cap": lambda rows, _: _capped(rows, 1, 2.0),
    "norm-clip": lambda rows, _: _capped(rows, 2, 1.0),
}


class Referee:
    """Applies a defence through a run, and quarantines the sites or groups that keep standing out."""

    def __init__(self, defence: Defence) -> None:
        self._defence = defence
        self._strikes: Counter[tuple[str, ...]] = Counter()
        self.quarantined: dict[tuple[str, ...], str] = {}

    def combine(self, sources: Sequence[tuple[str, ...]], rows: Rows, possible: Sequence[bool]) -> Rows:
        """An estimate of the sum that honest `sources` would have given."""
        for source, sound in zip(sources, possible, strict=True):
            if not sound:
                self.quarantined.setdefault(source, "it gave an impossible answer")
        if len(self.quarantined) > self._defence.bad:
            raise PoisonError(f"more than {self._defence.bad} of the answers were bad")
        kept = [place for place, source in enumerate(sources) if source not in self.quarantined]
        rows, bad = rows[kept], self._defence.bad - len(self.quarantined)
        if not bad:
            return np.asarray(rows.mean(0) * len(sources))
        if len(rows) <= 2 * bad:
            raise FederationError("too few sites are left for the robust rule")
        distances = _distances(rows)
        for rank, row in enumerate(np.argsort(-distances, kind="stable")):
            source = sources[kept[row]]
            far = rank < bad and distances[row] > _FAR * np.median(distances)
            self._strikes[source] = self._strikes[source] + 1 if far else 0
            if self._strikes[source] >= _STRIKES:
                self.quarantined[source] = f"it stood far from the others in {_STRIKES} sums running"
        return RULES[self._defence.rule](rows, bad) * len(sources)
