"""Flows that are far out of time order, as in an export that lists the newest first. Context cannot follow them."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

#: A flow is late if it ended this long before an earlier record began. Sensors write a flow within minutes of its end.
_LATE_SECONDS = 900
#: Flows are out of order if more than this share of them are late.
MOST_LATE = 0.25
_SORTED_AT_ONCE, _BATCH = 1 << 21, 1 << 17


def count_late(flows: pl.DataFrame) -> int:
    starts = flows["start"].dt.epoch("us").to_numpy() / 1e6
    ends = starts + np.fmax(flows["duration"].to_numpy(), 0)
    return int(np.count_nonzero(ends + _LATE_SECONDS < np.fmax.accumulate(starts)))


def in_time_order(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Batches pass as they are, but one that is out of order is sorted together with the next two million flows."""
    coming = iter(batches)
    for flows in coming:
        if count_late(flows) <= MOST_LATE * len(flows):
            yield flows
            continue
        held = [flows]
        while sum(map(len, held)) < _SORTED_AT_ONCE and (following := next(coming, None)) is not None:
            held.append(following)
        yield from pl.concat(held, how="diagonal_relaxed").sort("start", maintain_order=True).iter_slices(_BATCH)
