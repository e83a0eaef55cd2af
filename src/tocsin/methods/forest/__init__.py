"""Random forests grown at each site and merged, after Markovic, Leon, Buffoni and Punnekkat."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from tocsin.errors import FederationError
from tocsin.federation import Federation
from tocsin.methods.base import Arrays, Method, Progress
from tocsin.methods.bins import Bins
from tocsin.methods.families import FAMILY_STEPS, Families
from tocsin.methods.forest.growing import GROW, Growth, Tree
from tocsin.methods.forest.voting import RECOUNT, SEARCH, Voters, held_out_right, informed_votes, plain_votes
from tocsin.methods.narrowing import COUNT, counted_bins
from tocsin.methods.presets import Preset
from tocsin.methods.trees import MOST_TREES, Trees


class MergedForest(Method, Preset, Growth):
    name = "forest"
    steps = (COUNT, GROW, RECOUNT, SEARCH, *FAMILY_STEPS)
    paper: ClassVar = {
        "trees": 65,
        "least_flows": 1,
        "tree_flows": 1 << 24,
        "feature_share": None,
        "voting": "simple",
        "keep": "search",
    }

    #: Take the best trees of each forest in turn, or the best of all.
    merge: Literal["per-forest", "overall"] = "per-forest"
    measure: Literal["accuracy", "weighted-accuracy"] = "accuracy"
    voting: Literal["informed", "simple", "weighted"] = "informed"
    #: How many trees the merged forest keeps. `search` takes the number that does best on the held-out flows.
    keep: Literal["all", "search"] | PositiveInt = "all"

    def fit(self, federation: Federation, *, seed: int, progress: Progress) -> Iterator[Voters]:
        if federation.privacy:
            raise FederationError("forest sends each site's trees as they are, so it cannot keep a privacy budget")
        if federation.defence:
            raise FederationError("forest merges trees, not sums, so no robust rule applies to it")
        if self.trees * federation.size >= MOST_TREES:
            raise FederationError(f"the sites would grow {MOST_TREES:,} trees or more; lower `trees`")
        progress("Growing the sites' forests", 0, 1)
        bins, forests = self.grown(federation, seed)
        progress("Growing the sites' forests", 1, 1)
        merged = self.merged(federation, bins, forests)
        yield replace(merged, families=Families.fit(federation, bins, seed=seed, progress=progress))

    def grown(self, federation: Federation, seed: int) -> tuple[Bins, list[list[Tree]]]:
        """Each site's forest, in the order of the sites' names, and the bins that the trees read."""
        bins, counts = counted_bins(federation, least_flows=self.least_flows)
        # With no shares a site puts up no fences: a plain vote from beyond one would mean nothing.
        shares = (counts.sum(2) / federation.census.sum() * (self.voting == "informed")).astype(np.float32)
        growth = self.model_dump(include=set(Growth.model_fields))
        answers = federation.collect(GROW, {**bins.fields(), "shares": shares, "growth": growth, "seed": seed})
        forests = [answer.reshape(self.trees, -1) for answer in answers]
        return bins, [[Tree.unpacked(row, len(bins.features)) for row in forest] for forest in forests]

    def merged(self, federation: Federation, bins: Bins, forests: list[list[Tree]]) -> Voters:
        """One forest from these. It calls every attack by the commonest family."""
        ranked = self.ranked(forests)
        ranked = ranked[: self.keep] if isinstance(self.keep, int) else ranked
        if self.voting == "informed":
            trees = informed_votes(federation, bins, ranked, self.holdout if self.keep == "search" else 0.0)
        else:
            trees = plain_votes(ranked, weighted=self.voting == "weighted")
        notes: dict[str, Any] = {}
        if self.keep == "search":
            step = len(forests) if self.merge == "per-forest" else 1
            right = held_out_right(federation, bins, trees, self.holdout)[step - 1 :: step]
            # Ties go to the larger forest.
            count = step * (len(right) - int(right[::-1].argmax()))
            splits = trees.bounds[count]
            trees = Trees(trees.splits[:splits], trees.bounds[: count + 1], trees.values[: splits + count])
            held = max(1, sum(int(forest[0].confusion.sum()) for forest in forests))
            notes["search"] = [[step * place, round(own / held, 5)] for place, own in enumerate(right.tolist(), 1)]
        families = Families.commonest(federation, bins)
        return Voters(bins=bins, trees=trees, families=families, notes={"trees": len(trees), **notes})

    def ranked(self, forests: list[list[Tree]]) -> list[Tree]:
        """Every tree, in the order in which the merge takes them."""

        def best_first(trees: list[Tree]) -> list[Tree]:
            return sorted(
                trees, key=lambda tree: -(tree.accuracy if self.measure == "accuracy" else tree.weighted_accuracy)
            )

        if self.merge == "overall":
            return best_first([tree for forest in forests for tree in forest])
        return [tree for rank in zip(*map(best_first, forests), strict=True) for tree in rank]

    @classmethod
    def restore(cls, arrays: Arrays, metadata: Mapping[str, Any]) -> Voters:
        return Voters.restore(arrays, metadata)
