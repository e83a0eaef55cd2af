"""The default method: a boosted forest grown from summed histograms."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from tocsin.features import named_families
from tocsin.federation import Federation
from tocsin.methods.base import FAMILY_STAGE, Arrays, Method, Progress
from tocsin.methods.boosted.forest import Forest
from tocsin.methods.boosted.growth import Booster, Plan
from tocsin.methods.boosted.histograms import HISTOGRAMS
from tocsin.methods.narrowing import COUNT, choose_bins
from tocsin.methods.trees import Trees


class Boosted(Method, Plan):
    name = "boosted"
    steps = (COUNT, HISTOGRAMS)

    family_trees: int = Field(default=40, ge=0, le=10_000)

    def fit(self, federation: Federation, *, seed: int, progress: Progress) -> Iterator[Forest]:
        classes = named_families(federation.census)
        commonest = [max(classes, key=lambda number: federation.census[number])]
        bins = choose_bins(federation, least_flows=self.least_flows)
        for attack in Booster(federation, bins, [0], self, seed).grow(partial(progress, "Growing the detector")):
            yield Forest.trimmed(bins, attack, Trees.of([], np.zeros((0, 1))), commonest)
        if len(classes) > 1 and self.family_trees:
            rate = min(1, 2 * self.learning_rate)
            plan = self.model_copy(
                update={"trees": self.family_trees, "learning_rate": rate, "values": self.values // 4}
            )
            with federation.stage(FAMILY_STAGE):
                *_, families = Booster(federation, bins, classes, plan, seed).grow(
                    partial(progress, "Learning families")
                )
            yield Forest.trimmed(bins, attack, families, classes)

    @classmethod
    def restore(cls, arrays: Arrays, metadata: Mapping[str, Any]) -> Forest:
        return Forest.restore(arrays, metadata)
