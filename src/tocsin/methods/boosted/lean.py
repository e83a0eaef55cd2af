"""How far below even odds a forest's suspicion should begin at a site that it has not seen.

Context makes the flows of one attack nearly copies of each other. A forest then parts a few dozen episodes from the
benign flows with room to spare, and a new episode often lands in the gap, just on the benign side. One sum measures
the gap: the log-odds below zero where hardly any benign training flow lies.
"""

import numpy as np

from tocsin.features.context import BEHAVIOUR
from tocsin.federation import Arguments, Federation, Integers, Reach, Site, Step
from tocsin.methods.base import MOST_LEAN
from tocsin.methods.bins import BLOCK, Bins
from tocsin.methods.trees import UNIT, Trees

_STEP = 0.25
_STEPS = int(MOST_LEAN / _STEP)
#: The gap may hold this share of the benign flows. It takes this many of them to know it.
_STRAYS, _LEAST_FLOWS = 0.002, 1000
_ROWS_AT_ONCE = 32 * BLOCK


def _count(site: Site, arguments: Arguments) -> Integers:
    """Benign flows that have context, by how many steps below zero they lie. The last count takes all the others."""
    bins = Bins.checked(arguments["features"], arguments["runs"])
    trees, examples = Trees.checked(arguments, "attack", len(bins.features)), site.examples
    rows = np.flatnonzero(~examples.attack & (examples.column(BEHAVIOUR) > 0))
    counts = np.zeros(_STEPS + 1, np.int64)
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        part = rows[first : first + _ROWS_AT_ONCE]
        below = trees.predict(bins.blocks(examples.codes, part))[0, : len(part)] / (-UNIT * _STEP)
        counts += np.bincount(np.where(below < 0, _STEPS, below.clip(0, _STEPS)).astype(int), minlength=_STEPS + 1)
    return counts


GAP = Step(
    "boosted.gap",
    _count,
    lambda _: Reach(size=_STEPS + 1, largest=1, norm=1),
    lambda counts, _, flows, slack: bool(counts.min() >= -slack and counts.sum() <= flows + slack * len(counts)),
)


def measure_lean(federation: Federation, bins: Bins, attack: Trees) -> float:
    """Zero, at no cost, where the sites have no context or the sums are noisy."""
    if federation.privacy or BEHAVIOUR not in federation.features:
        return 0.0
    counts = federation.sum(GAP, {**bins.fields(), **attack.arrays("attack")})
    if counts.sum() < _LEAST_FLOWS:
        return 0.0
    return _STEP * int(np.sum(np.cumsum(counts[:-1]) <= _STRAYS * counts.sum()))
