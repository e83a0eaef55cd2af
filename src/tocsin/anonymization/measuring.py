"""Turn medians and other quantiles into fixed bins, so that a policy does the same to any later flows."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from tocsin.anonymization.policy import Policy
from tocsin.anonymization.techniques import BLACK_MARKER, Bins, Technique
from tocsin.flows import cells

#: Values are counted to this many significant digits, which bounds the memory. Ports and most counters stay exact.
_DIGITS = 5
_LARGEST = 1e14


def freeze(policy: Policy, batches: Iterable[pl.DataFrame]) -> Policy:
    """The batches are read only if the policy needs them. A column with no values is black-marked."""
    wanted = policy.unmeasured
    if not wanted:
        return policy
    counts = dict.fromkeys(wanted, pl.DataFrame(schema={"value": pl.Float64, "flows": pl.Int64}))
    for flows in batches:
        for name in wanted.keys() & flows.columns:
            values = cells.number(flows[name]).cast(pl.Float64).drop_nulls().clip(0, _LARGEST).alias("value")
            own = values.value_counts(name="flows").with_columns(
                pl.col("value").round_sig_figs(_DIGITS), pl.col("flows").cast(pl.Int64)
            )
            counts[name] = pl.concat([counts[name], own]).group_by("value").sum()
    return policy.changed({name: _bins(counts[name], rule.bins) for name, rule in wanted.items()}, k=policy.k)


def _bins(counts: pl.DataFrame, bins: int) -> Technique:
    if counts.is_empty():
        return BLACK_MARKER
    values, flows = (column.to_numpy() for column in counts.sort("value"))
    at_or_below = flows.cumsum()
    places = np.searchsorted(at_or_below * bins, at_or_below[-1] * np.arange(1, bins))
    return Bins(edges=values[places].tolist())
