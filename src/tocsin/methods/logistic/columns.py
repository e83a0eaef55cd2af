"""The data check that comes before training, and the pruning that follows it. Both read summed counts alone."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tocsin.errors import InputError
from tocsin.features import columns_of, decode_numbers, is_text
from tocsin.federation import Arguments, Federation, Integers, Reach, Site, Step
from tocsin.methods.bins import Bins
from tocsin.methods.gradient.plan import Share
from tocsin.methods.gradient.shape import named
from tocsin.settings import Strict

#: No count, size, rate or length of time is this large. An overflow in an exporter is.
_ABSURD = 1e15
#: Of a noisy run's budget.
_CHECK_SHARE = 0.005


def _count(site: Site, arguments: Arguments) -> Integers:
    """For each feature, the flows that have it, and those whose number is absurd."""
    counts = []
    for feature in arguments["features"]:
        codes = site.examples.column(feature)
        absurd = 0 if is_text(feature) else np.count_nonzero(np.abs(decode_numbers(codes)) >= _ABSURD)
        counts += [np.count_nonzero(codes), absurd]
    return np.array(counts, np.int64)


def _reach(arguments: Arguments) -> Reach:
    size = 2 * len(named(arguments["features"]))
    return Reach(size=size, largest=1, norm=math.sqrt(size))


CHECK = Step("logistic.check", _count, _reach)


@dataclass(frozen=True)
class Fault:
    column: str
    #: Of the column's cells that are not empty.
    share: float
    what: str

    def __str__(self) -> str:
        return f"{self.column}: {self.share:.2%} of its cells {self.what}"


class Columns(Strict):
    columns: Literal["union", "intersection"] = "union"
    #: A column is pruned if it is absent from more than this share of flows, or has one value in more than that.
    most_missing: Share = 0.9999
    most_constant: Share = 0.9999
    #: Training is refused if more than this share of a column's cells have the wrong type or an absurd size.
    most_faulty: Share = 1.0

    def checked(self, federation: Federation) -> list[Fault]:
        """The faults that are small enough to train on."""
        faults = _faults(federation)
        if grave := [f"\n  {fault}" for fault in faults if fault.share > self.most_faulty]:
            raise InputError(f"the data check failed; mend these columns, or raise most_faulty:{''.join(grave)}")
        return faults

    def pruned(self, federation: Federation, bins: Bins, counts: NDArray[Any]) -> tuple[Bins, dict[str, str]]:
        """The features to keep, and why each of the others goes."""
        pruned = {}
        for feature, by_class in zip(bins.features, counts, strict=True):
            shares = by_class.sum(1) / max(1, by_class.sum())
            if self.columns == "intersection" and not all(feature in layout for layout in federation.layouts):
                pruned[feature] = "not at every site"
            elif shares[0] > self.most_missing:
                pruned[feature] = "mostly missing"
            elif shares[1:].max(initial=0) > self.most_constant:
                pruned[feature] = "near constant"
        kept = np.flatnonzero([feature not in pruned for feature in bins.features])
        if not len(kept):
            raise InputError(f"no column is left to learn from: each is {' or '.join(sorted({*pruned.values()}))}")
        return bins.keep(kept), pruned


def _faults(federation: Federation) -> list[Fault]:
    counts = federation.sum(CHECK, {"features": federation.features}, share=_CHECK_SHARE).reshape(-1, 2)
    # Noise must not pass for a fault.
    counts = np.where(counts > 5 * federation.deviation, counts, 0)
    cells = dict(zip(federation.features, counts[:, 0].tolist(), strict=True))
    faults = []
    for feature, (present, absurd) in zip(federation.features, counts.tolist(), strict=True):
        if absurd and present:
            faults.append(Fault(feature, min(1, absurd / present), f"are past {_ABSURD:g}"))
        column = columns_of(feature)[0]
        if is_text(feature) and present and (numbers := cells.get(column)):
            what = "are text among numbers" if present <= numbers else "are numbers among text"
            faults.append(Fault(column, min(present, numbers) / (present + numbers), what))
    return faults
