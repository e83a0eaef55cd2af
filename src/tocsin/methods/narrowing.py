"""Choose bins from summed counts alone.

The public grid has 65,536 codes. Each of four sums (three under noise) counts the flows in 16 parts of the ranges that
the last sum found worth a closer look. No site names a value, and a range that few flows have is never opened.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tocsin.errors import InputError
from tocsin.features import CELLS, is_text
from tocsin.federation import Arguments, Federation, Integers, Reach, Site, Step
from tocsin.jit import kernel
from tocsin.methods.bins import MOST_FEATURES, Bins

PARTS = 16
#: Ranges of one feature that one sum may open.
MOST_RANGES = 256


def _reach(arguments: Arguments) -> Reach:
    features, ranges, span = arguments["features"], arguments["ranges"].astype(np.int64), arguments["span"]
    if span not in (CELLS, CELLS // PARTS, PARTS**2, PARTS) or len(features) > MOST_FEATURES:
        raise ValueError("the ranges are not on the grid")
    if ranges.shape[1:] != (2,) or (ranges < 0).any() or (ranges >= (len(features), CELLS)).any():
        raise ValueError("the ranges are not on the grid")
    if (ranges[:, 1] % span).any() or (np.diff(ranges[:, 0] * CELLS + ranges[:, 1]) <= 0).any():
        raise ValueError("the ranges overlap")
    return Reach(size=len(ranges) * PARTS * 2, largest=1, norm=math.sqrt(len(np.unique(ranges[:, 0]))))


def _count(site: Site, arguments: Arguments) -> Integers:
    """Benign and attack flows in each part of each (feature, first code) range."""
    ranges, span = arguments["ranges"].astype(np.int64), arguments["span"]
    counts = np.zeros((len(ranges), PARTS, 2), np.int64)
    bounds = np.searchsorted(ranges[:, 0], np.arange(len(arguments["features"]) + 1))
    for feature, first, last in zip(arguments["features"], bounds, bounds[1:], strict=False):
        if feature in site.examples.codes and first < last:
            place = np.full(CELLS // span, -1)
            place[ranges[first:last, 1] // span] = np.arange(first, last)
            _tally(site.examples.codes[feature], site.examples.classes, place, span.bit_length() - 5, counts)
    return counts.ravel()


@kernel
def _tally(
    codes: NDArray[np.uint16], classes: NDArray[np.uint8], place: Integers, shift: int, counts: Integers
) -> None:
    for row in range(len(codes)):
        part = codes[row] >> shift
        if codes[row] and place[part // PARTS] >= 0:
            counts[place[part // PARTS], part % PARTS, min(classes[row], 1)] += 1


COUNT = Step("bins.count", _count, _reach, lambda counts, _, flows, slack: bool(counts.min(initial=0) >= -slack))


def counted_bins(
    federation: Federation, *, least_flows: int, most_bins: int = 255, share: float | None = None
) -> tuple[Bins, NDArray[np.float64]]:
    """Bins of `least_flows` flows or more for each of the sites' features, and the (benign, attack) flows in each.

    In a noisy run this takes `share` of the budget, and a bin must also hold enough flows to show through the noise.
    """
    features = federation.features
    totals = np.maximum([federation.census[0], federation.census[1:].sum()], 1)
    cells, least_flows = _narrow(federation, least_flows, share)
    runs = []
    for position, feature in enumerate(features):
        own = cells[cells[:, 0] == position]
        own = own[np.argsort(own[:, 1])]
        if is_text(feature):
            starts, numbers = _text_bins(own[own[:, 2] < PARTS**2], least_flows, most_bins)
        else:
            starts = _number_bins(own, totals, least_flows, most_bins)
            numbers = np.arange(1, len(starts) + 1)
        runs.append(np.column_stack([np.full(len(starts), position), starts, numbers]))
    bins = Bins(features, np.concatenate(runs).astype(np.uint16))
    if federation.privacy and bins.counts.max() < 2:
        raise InputError(f"no feature's values show through the noise; {federation.privacy.remedy}")
    counts = np.zeros((len(features), 256, 2))
    np.add.at(counts, (cells[:, 0], bins.lookup[cells[:, 0], np.maximum(cells[:, 1], 1)]), cells[:, 3:])
    counts[:, 0] = np.maximum(totals - counts.sum(1), 0)
    return bins, counts


def _narrow(federation: Federation, least_flows: int, share: float | None) -> tuple[Integers, int]:
    """Rows of (feature, first code, span, benign, attack) for the smallest ranges seen to hold flows, and the least
    number of flows that could be told from none."""
    # At first each feature is one range, which holds every flow.
    cells = np.array([(position, 0, CELLS, 0, 0) for position in range(len(federation.features))])
    settled = []
    stages = 3 if federation.privacy else 4
    for stage in range(stages):
        span = CELLS // PARTS ** (stage + 1)
        arguments = {"features": federation.features, "ranges": cells[:, :2].astype(np.uint16), "span": span * PARTS}
        counts = federation.sum(COUNT, arguments, share=share and share / stages).reshape(-1, PARTS, 2)
        least_flows = max(least_flows, round(4 * federation.deviation))
        counts = np.where(counts > 2.5 * federation.deviation, counts, 0)
        # Flows that noise hides are spread evenly over their range.
        hidden = np.maximum(cells[:, 3:] - counts.sum(1), 0) // PARTS * bool(federation.privacy)
        counts = (counts + hidden[:, None]).reshape(-1, 2)
        starts = (cells[:, 1:2] + span * np.arange(PARTS)).ravel()
        cells = np.column_stack([cells[:, 0].repeat(PARTS), starts, np.full(len(starts), span), counts])
        cells = cells[counts.sum(1) > 0]
        flows = cells[:, 3:].sum(1)
        rank = np.empty(len(cells), int)
        rank[np.lexsort((-flows, cells[:, 0]))] = np.arange(len(cells)) - np.searchsorted(cells[:, 0], cells[:, 0])
        opened = (flows >= least_flows) & (rank < MOST_RANGES) & (stage + 1 < stages)
        settled.append(cells[~opened])
        cells = cells[opened]
        if not len(cells):
            break
    return np.concatenate(settled), least_flows


def _number_bins(cells: Integers, totals: Integers, least_flows: int, most_bins: int) -> Integers:
    """First codes of bins of about equal mass, the two classes counting alike. An edge lies midway in its gap."""
    mass = np.sqrt((cells[:, 3:] / totals).sum(1))
    cuts = _cuts(mass, cells[:, 3:].sum(1), least_flows, most_bins)
    return np.append(1, (cells[cuts - 1, 1] + cells[cuts - 1, 2] + cells[cuts, 1]) // 2)


@kernel
def _cuts(mass: NDArray[np.float64], flows: Integers, least_flows: int, most_bins: int) -> Integers:
    """The cells that begin a new bin. A cell that is heavier than a bin's share gets a bin to itself."""
    cuts = np.empty(len(mass), np.int64)
    share = 1e-9
    while True:
        count, held, weight, left = 0, 0, 0.0, flows.sum()
        for cell in range(len(mass)):
            if weight + mass[cell] > share and min(held, left) >= least_flows:
                cuts[count] = cell
                count, held, weight = count + 1, 0, 0.0
            held, weight, left = held + flows[cell], weight + mass[cell], left - flows[cell]
        if count < most_bins:
            return cuts[:count]
        share = max(share * 1.1, mass.min())


def _text_bins(cells: Integers, least_flows: int, most_bins: int) -> tuple[Integers, Integers]:
    """A bin for each frequent value, in order of its share of attacks. Bin 1 takes all the others."""
    flows = cells[:, 3:].sum(1)
    kept = np.argsort(-flows, kind="stable")[: min(most_bins - 1, np.count_nonzero(flows >= least_flows))]
    kept = kept[np.argsort((cells[kept, 4] + 0.5) / (flows[kept] + 1), kind="stable")]
    numbers = np.ones(CELLS, np.int64)
    for number, (start, span) in enumerate(cells[kept, 1:3].tolist(), 2):
        numbers[start : start + span] = number
    numbers[0] = 0
    starts = np.flatnonzero(np.diff(numbers)) + 1
    return starts, numbers[starts]
