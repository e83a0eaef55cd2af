"""Search for the bins that keep most detection while every record has k others like it.

The search starts with every field hidden and adds one edge at a time, always the one that best predicts the labels
(top-down specialisation: Fung, Wang and Yu, 2005). Each record's label is predicted from the other records that look
the same, and records in too small a crowd count as blanked. So an edge that exposes many records costs more than it
gains, and the search stops by itself.
"""

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.anonymization.fields import FIELDS
from tocsin.anonymization.policy import Policy, load_policy
from tocsin.anonymization.techniques import BLACK_MARKER, Bins, Technique
from tocsin.jit import kernel

Ids = NDArray[np.int32]

#: Addresses, clock times and source ports are no use to a model, and would only make crowds smaller.
_HIDDEN = dict.fromkeys(("addresses", "start", "src_port", "service"), "black-marker")
_SEARCHED = ("dst_port", "duration", *FIELDS["counters"])
_MOST_FLOWS = 300_000
_QUANTILES, _COMMONEST, _MOST_CUTS = 48, 24, 150
#: A cut must add this many nats a flow.
_LEAST_GAIN = 1e-4
#: What a crowd is taken to hold of each class before any label is seen.
_PRIOR = 0.05
#: A cut sends a value below, into or above its range; absent values stay apart.
_SIDES = 4


class _Cut(NamedTuple):
    """Edges at two of a column's levels, to set a common value apart, or at one if they are equal."""

    column: str
    low: int
    high: int


def search_policy(batches: Iterable[pl.DataFrame], k: int) -> Policy:
    """The policy for these flows, or for a sample of them. Without labels it keeps the most information."""
    policy, flows = load_policy({**_HIDDEN, "k": k}), _sample(batches)
    kinds = flows.select(pl.when(pl.col("label") == "attack").then(pl.col("family").fill_null("attack"))).to_series()
    bins = search_bins(flows, _SEARCHED, ["src_flags", "dst_flags", "state"], kinds.fill_null(flows["label"]), k)
    return policy.changed(bins, k=k)


def search_bins(
    flows: pl.DataFrame, columns: Sequence[str], public: Sequence[str], kinds: pl.Series, k: int
) -> dict[str, Technique]:
    """Bins for `columns`. The protocol is kept, and counts towards a crowd; `public` columns are kept and do not.

    `kinds` is each flow's class: "benign", an attack's name, or null.
    """
    levels = {name: _levels(flows[name]) for name in columns if flows[name].count()}
    ranks = {name: _ranks(flows[name], own) for name, own in levels.items()}
    seen = [_ranks(own, _quantiles(own, 4)) if own.dtype.is_float() else own for own in flows.select(public)]
    table = pl.DataFrame({**ranks, "protocol": flows["protocol"], "public": _ids(*seen)})
    table = table.with_columns(kind=kinds).group_by(pl.all(), maintain_order=True).len("flows")
    partition = _Partition(table, k)

    def sides(cut: _Cut) -> NDArray[np.uint8]:
        places = np.arange(len(levels[cut.column]) + 1)
        side = np.append((places > cut.low).astype(np.uint8) + (places > cut.high), np.uint8(_SIDES - 1))
        return np.take(side, table[cut.column].to_numpy())

    cuts = {_Cut(name, place, place) for name, own in levels.items() for place in range(len(own))}
    cuts |= {_Cut(name, place - 1, place) for name, own in levels.items() for place in _singles(own)}
    edges: dict[str, set[float]] = {name: set() for name in columns}
    least, made = _LEAST_GAIN * len(flows), 0
    while made < _MOST_CUTS:
        # Most gains shrink as cuts are made, so only the best is worked out anew. Some grow: hence the outer loop.
        queue = [(-gain, cut) for cut in cuts if (gain := partition.gain(sides(cut))) > least]
        if not queue:
            break
        heapq.heapify(queue)
        floor = -queue[0][0] / 8
        while queue and made < _MOST_CUTS:
            cut = heapq.heappop(queue)[1]
            if (gain := partition.gain(sides(cut))) <= max(least, floor):
                continue
            if queue and gain < -queue[0][0]:
                heapq.heappush(queue, (-gain, cut))
                continue
            partition.split(sides(cut))
            edges[cut.column].update(levels[cut.column][[cut.low, cut.high]].tolist())
            made += 1
    return {name: Bins(edges=tuple(own)) if own else BLACK_MARKER for name, own in edges.items()}


class _Partition:
    """The crowds that the cuts so far give, and how well they predict the labels."""

    def __init__(self, table: pl.DataFrame, k: int) -> None:
        self._k, self._flows = k, table["flows"].cast(pl.Int32).to_numpy()
        kind, public = table["kind"], table["public"]
        classes = kind.drop_nulls().n_unique()
        more = np.arange(self._flows.sum() + 1)
        if classes > 1:
            # Each labelled flow adds the log of the share of its like among the others: once for attack or benign,
            # and once for its class. That is a sum over groups of flows, of a function of each group's size.
            def others(prior: float) -> NDArray[np.float64]:
                return np.asarray(more * np.log(np.maximum(more - 1, 0) + prior))

            groups = [(public,), (public, kind == "benign"), (public, kind)]
            self._merits = np.array([-others(2 * _PRIOR) - others(classes * _PRIOR), others(_PRIOR), others(_PRIOR)])
            self._counted = self._flows * kind.is_not_null().to_numpy()
        else:
            groups, self._merits, self._counted = [(public,)], np.array([-more * np.log1p(more)]), self._flows
        self._crowds = _ids(table["protocol"])
        #: Each row's groups if its sensitive fields are blanked, and if they are not.
        self._blank = np.array([_ids(*own) for own in groups])
        self._groups = np.array([_ids(self._crowds, own) for own in self._blank])
        self._merit = self._merit_with(np.zeros(len(table), np.uint8))

    def gain(self, sides: NDArray[np.uint8]) -> float:
        return self._merit_with(sides) - self._merit

    def split(self, sides: NDArray[np.uint8]) -> None:
        self._merit = self._merit_with(sides)
        self._crowds = _ids(self._crowds, sides)
        self._groups = np.array([_ids(own, sides) for own in self._groups])

    def _merit_with(self, sides: NDArray[np.uint8]) -> float:
        return _merit(self._crowds, self._groups, self._blank, sides, self._flows, self._counted, self._k, self._merits)


@kernel
def _merit(
    crowds: Ids,
    groups: Ids,
    blank: Ids,
    sides: NDArray[np.uint8],
    flows: Ids,
    counted: Ids,
    k: int,
    merits: NDArray[np.float64],
) -> float:
    sizes = np.zeros((crowds.max() + 1) * _SIDES, np.int32)
    for row in range(len(sides)):
        sizes[crowds[row] * _SIDES + sides[row]] += flows[row]
    total = 0.0
    for term in range(len(groups)):
        blanks = blank[term].max() + 1
        counts = np.zeros(blanks + (groups[term].max() + 1) * _SIDES, np.int32)
        for row in range(len(sides)):
            exposed = sizes[crowds[row] * _SIDES + sides[row]] <= k
            counts[blank[term, row] if exposed else blanks + groups[term, row] * _SIDES + sides[row]] += counted[row]
        for count in counts:
            total += merits[term, count]
    return total


def _sample(batches: Iterable[pl.DataFrame]) -> pl.DataFrame:
    draws, kept = np.random.default_rng(0), pl.DataFrame()
    for flows in batches:
        own = flows.select(*_SEARCHED, "protocol", "src_flags", "dst_flags", "state", "label", "family")
        kept = pl.concat([kept, own.with_columns(draw=draws.random(len(own)))], how="diagonal")
        kept = kept.bottom_k(_MOST_FLOWS, by="draw") if len(kept) > _MOST_FLOWS else kept
    return kept


def _quantiles(column: pl.Series, count: int) -> NDArray[np.float64]:
    values = column.drop_nulls().cast(pl.Float64).sort().to_numpy()
    return np.unique(values[np.arange(1, count) * len(values) // count]) if len(values) else values


def _levels(column: pl.Series) -> NDArray[np.float64]:
    """The edges to choose from: quantiles, powers of two, and for whole numbers both sides of the commonest."""
    powers = 2.0 ** np.arange(0 if column.dtype.is_integer() else -10, 40)
    levels = [_quantiles(column, _QUANTILES), powers[powers < column.drop_nulls().to_numpy().max()], np.zeros(1)]
    if column.dtype.is_integer():
        values, counts = np.unique(column.drop_nulls().cast(pl.Float64), return_counts=True)
        common = values[np.argsort(-counts, kind="stable")[:_COMMONEST]]
        levels += [common, common - 1]
    return np.unique(np.concatenate(levels).round(6).clip(0, 1e14))


def _singles(levels: NDArray[np.float64]) -> list[int]:
    return [int(place) + 1 for place in np.flatnonzero(np.diff(levels) == 1)]


def _ranks(column: pl.Series, levels: NDArray[np.float64]) -> NDArray[np.intp]:
    """The place of the level that each value is raised to. Larger values come next, and absent ones last."""
    values = column.cast(pl.Float64).to_numpy()
    return np.where(np.isnan(values), len(levels) + 1, levels.searchsorted(values))


def _ids(*columns: pl.Series | NDArray[np.integer]) -> Ids:
    """A number from zero for each distinct row."""
    ids = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        own = column.rank("dense").fill_null(0).to_numpy() if isinstance(column, pl.Series) else column
        ids = np.unique(ids * (int(own.max()) + 1) + own, return_inverse=True)[1]
    return ids.astype(np.int32)
