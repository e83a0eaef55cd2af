"""Logistic regression over the union of the sites' columns, after CALM-FedIDS (Soomro and Siddiqui)."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, field_validator

from tocsin.errors import FederationError, InputError, PoisonError
from tocsin.features import is_text
from tocsin.federation import Federation
from tocsin.methods.base import Arrays, Method, Progress
from tocsin.methods.bins import Bins
from tocsin.methods.families import FAMILY_SHARE, FAMILY_STEPS, Families
from tocsin.methods.gradient import TAG, Fitted, Scores, Shape, descend, left_out_scores, steps_of
from tocsin.methods.gradient.additive import Additive, AdditivePlan
from tocsin.methods.gradient.plan import Strength
from tocsin.methods.learned import Learned
from tocsin.methods.logistic.columns import CHECK, Columns
from tocsin.methods.logistic.standardised import MOMENTS, Standardised
from tocsin.methods.narrowing import COUNT, counted_bins
from tocsin.methods.presets import Preset


class BelowFloorError(PoisonError):
    """The model is kept, but its card says `stopped`, so that no one publishes it unawares."""


class Logistic(Method, Preset, Columns, AdditivePlan):
    name = "logistic"
    steps = (CHECK, COUNT, MOMENTS, TAG, *FAMILY_STEPS, *steps_of(Standardised))
    paper: ClassVar = {
        "inputs": "standardised",
        "mu": (0.0, 0.05, 0.1),
        "rounds": 12,
        "noisy_rounds": 12,
        "epoch_flows": 400_000,
        "batch": 1024,
        "learning_rate": 0.5,
        "l2": 1e-4,
        "hub_optimiser": "average",
        "hub_rate": 1.0,
        "one_class_sites": "evaluate",
        "patience": 4,
        "stop_on": "macro_f1",
        "most_faulty": 0.05,
        "floor": 0.7,
    }

    #: A weight for each bin of each feature, or for each number's z-score at its own site.
    inputs: Literal["bins", "standardised"] = "bins"
    bins: int = Field(default=64, ge=2, le=255)
    #: FedProx's strength, or several to choose from by macro-F1 and then PR-AUC. Zero is FedAvg.
    mu: tuple[Strength, ...] = Field(default=(0.0,), min_length=1)
    choose_mu: Literal["pooled", "left-out"] = "pooled"
    #: The macro-F1 that each site must get from a model trained without it. The paper asks for 0.70.
    floor: float = Field(default=0.0, ge=0, le=1)

    @field_validator("mu", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return value.split(",") if isinstance(value, str) else [value] if isinstance(value, int | float) else value

    def fit(self, federation: Federation, *, seed: int, progress: Progress) -> Iterator[Learned]:
        self._refuse(federation)
        faults = self.checked(federation)
        bins, counts = counted_bins(federation, least_flows=8, most_bins=self.bins, share=0.15)
        bins, pruned = self.pruned(federation, bins, counts)
        shape = self._shape(federation, bins)
        report = partial(progress, "Fitting the detector")
        train = partial(descend, federation, shape, self, seed=seed, report=report)
        leave_out = cache(lambda mu: left_out_scores(federation, shape, self, seed=seed, report=report, mu=mu))

        trials: dict[float, Fitted] = {}
        merits: dict[float, tuple[float, ...]] = {}
        for mu in self.mu if len(self.mu) > 1 else ():
            if self.choose_mu == "pooled" or federation.size == 1:
                *_, trials[mu] = train(mu=mu, share=0)
            if merit := _merit([trials[mu].scores] if trials else leave_out(mu)):
                merits[mu] = merit
        mu = max(self.mu, key=lambda mu: merits.get(mu, ()))
        sweep = [{"mu": mu, "macro_f1": f1, "pr_auc": area} for mu, (f1, area) in merits.items()]
        # A site with one class has no macro-F1 to hold to a floor, and a site alone cannot be left out.
        tried = leave_out(mu) if self.floor and federation.size > 1 else []
        left_out = sorted(scores.macro_f1 for scores in tried if scores.both_classes)
        notes = {"mu": mu, "sweep": sweep, "faults": [*map(str, faults)], "pruned": pruned, "left_out_f1": left_out}

        for fitted in [trials[mu]] if trials else train(mu=mu, share=federation.budget_left - FAMILY_SHARE):
            yield Learned.of(shape, fitted, Families.commonest(federation, bins), **notes)
        yield Learned.of(shape, fitted, Families.fit(federation, bins, seed=seed, progress=progress), **notes)
        if below := [f"{score:.2f}" for score in left_out if score < self.floor]:
            raise BelowFloorError(
                f"not signed off: left out of training, {len(below)} of {len(left_out)} sites scored a macro-F1 "
                f"below {self.floor:g} ({', '.join(below)})"
            )

    def _refuse(self, federation: Federation) -> None:
        """Before any site has answered."""
        self.require(federation, Additive if self.inputs == "bins" else Standardised)
        if federation.privacy and (len(self.mu) > 1 or self.floor):
            raise FederationError("a grid for mu and a floor need exact validation scores; set one mu and floor=0")
        if federation.defence and (self.floor or self.choose_mu == "left-out"):
            raise FederationError(
                "a robust rule would take a site that is left out for an outlier; set floor=0 and choose_mu=pooled"
            )

    def _shape(self, federation: Federation, bins: Bins) -> Shape:
        if self.inputs == "bins":
            return Additive(bins)
        if not (numbers := [feature for feature in bins.features if not is_text(feature)]):
            raise InputError("standardised inputs need a column of numbers")
        return Standardised.typical(federation, numbers, share=0.05)

    @classmethod
    def restore(cls, arrays: Arrays, metadata: Mapping[str, Any]) -> Learned:
        return Learned.restore(arrays, metadata, (Additive, Standardised))


def _merit(results: Sequence[Scores | None]) -> tuple[float, ...]:
    """Mean macro-F1 and PR-AUC, over the results that have both classes. Empty if none has."""
    rated = [(scores.macro_f1, scores.pr_auc) for scores in results if scores and scores.both_classes]
    return tuple(np.mean(rated, axis=0).tolist()) if rated else ()
