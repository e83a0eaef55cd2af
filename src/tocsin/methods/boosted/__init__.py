"""The default method: a boosted forest grown from summed histograms."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from tocsin.features import commonest_family, named_families
from tocsin.federation import Federation
from tocsin.methods.base import FAMILY_STAGE, Arrays, Method, Progress
from tocsin.methods.boosted.forest import Forest
from tocsin.methods.boosted.growth import Booster, Plan
from tocsin.methods.boosted.histograms import HISTOGRAMS
from tocsin.methods.boosted.lean import GAP, measure_lean
from tocsin.methods.boosted.noisy import grow_noisily
from tocsin.methods.narrowing import COUNT, counted_bins
from tocsin.methods.trees import Trees

#: Shares of a privacy budget. The attack/benign forest has the rest.
_BINS_SHARE, _FAMILY_SHARE = 0.15, 0.1
_CHECKPOINT_EVERY = 8


class Boosted(Method, Plan):
    name = "boosted"
    steps = (COUNT, HISTOGRAMS, GAP)

    family_trees: int = Field(default=40, ge=0, le=10_000)

    def fit(self, federation: Federation, *, seed: int, progress: Progress) -> Iterator[Forest]:
        classes = named_families(federation.census)
        with_families = len(classes) > 1 and self.family_trees > 0
        bins, counts = counted_bins(federation, least_flows=self.least_flows, share=_BINS_SHARE)

        def grow(targets: list[int], plan: Plan, share: float, stage: str) -> Iterator[Trees]:
            report = partial(progress, stage)
            if not federation.privacy:
                return Booster(federation, bins, targets, plan, seed).grow(report)
            return grow_noisily(
                federation, bins, counts, targets, trees=plan.trees, share=share, seed=seed, report=report
            )

        share = federation.budget_left - with_families * _FAMILY_SHARE
        commonest = [commonest_family(federation.census)]
        no_families = Trees.of([], np.zeros((0, 1)))
        for attack in grow([0], self, share, "Growing the detector"):
            if len(attack) % _CHECKPOINT_EVERY == 0:
                yield Forest.trimmed(bins, attack, no_families, commonest)
        lean = measure_lean(federation, bins, attack)
        yield Forest.trimmed(bins, attack, no_families, commonest, lean)
        if with_families:
            rate = min(1, 2 * self.learning_rate)
            plan = self.model_copy(
                update={"trees": self.family_trees, "learning_rate": rate, "values": self.values // 4}
            )
            with federation.stage(FAMILY_STAGE):
                *_, families = grow(classes, plan, _FAMILY_SHARE, "Learning families")
            yield Forest.trimmed(bins, attack, families, classes, lean)

    @classmethod
    def restore(cls, arrays: Arrays, metadata: Mapping[str, Any]) -> Forest:
        return Forest.restore(arrays, metadata)
