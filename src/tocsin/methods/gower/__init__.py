"""A neural network on Gower distances, after GöwFed (Belenguer, Pascual and Navaridas)."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from tocsin.errors import FederationError
from tocsin.federation import Federation
from tocsin.methods.base import Arrays, Method, Progress
from tocsin.methods.families import FAMILY_SHARE, FAMILY_STEPS, Families
from tocsin.methods.gower.landmarks import MOST_LANDMARKS, MOST_SHARED, OWN_ROWS, OwnRows, Shared
from tocsin.methods.gradient import Plan, Shape, descend, steps_of
from tocsin.methods.gradient.network import MOST_LAYERS, MOST_WIDTH, Network
from tocsin.methods.learned import Learned
from tocsin.methods.narrowing import COUNT, counted_bins
from tocsin.methods.presets import Preset


class GowerNetwork(Method, Preset, Plan):
    name = "gower"
    steps = (COUNT, OWN_ROWS, *FAMILY_STEPS, *steps_of(Shared), *steps_of(OwnRows))
    paper: ClassVar = {
        "against": "own-rows",
        "landmarks": 3000,
        "hidden": (128, 64, 64, 32, 32, 2),
        "dropout": 0.15,
        "rounds": 100,
        "site_share": 0.4,
        "local_epochs": 10,
        "epoch_flows": 1 << 24,
        "batch": 128,
        "optimiser": "adam",
        "learning_rate": 1e-5,
        "hub_optimiser": "adam",
        "hub_rate": 1e-4,
        "clip": 10.0,
        "bits": 32,
        "patience": 0,
        "calibrate": False,
    }

    against: Literal["shared", "own-rows"] = "shared"
    landmarks: int = Field(default=128, ge=1, le=MOST_LANDMARKS)
    hidden: tuple[Annotated[int, Field(ge=1, le=MOST_WIDTH)], ...] = Field(default=(64, 32), max_length=MOST_LAYERS)
    dropout: float = Field(default=0.0, ge=0, le=0.9)

    @model_validator(mode="after")
    def _few_enough(self) -> Self:
        if self.against == "shared" and self.landmarks > MOST_SHARED:
            raise ValueError(f"sites share {MOST_SHARED} landmarks at most")
        return self

    def fit(self, federation: Federation, *, seed: int, progress: Progress) -> Iterator[Learned]:
        if self.against == "own-rows" and (federation.privacy or federation.defence):
            raise FederationError("own-row landmarks put raw flows in the model: they take no noise and no robust rule")
        self.require(federation, Shared)
        asked: Shape
        kept: Shape | None = None
        if self.against == "own-rows":
            count = min(self.landmarks, max(1, int(federation.census.sum()) // federation.size))
            asked = OwnRows.blank(Network(count, self.hidden, self.dropout), federation.features)
            kept = asked.at_first_site(federation)
        bins, counts = counted_bins(federation, least_flows=8, most_bins=64, share=0.15)
        if self.against == "shared":
            network = Network(self.landmarks, self.hidden, self.dropout)
            asked = Shared.drawn(network, bins, counts, np.random.default_rng([seed, 1]))
        report, share = partial(progress, "Training the network"), federation.budget_left - FAMILY_SHARE
        for fitted in descend(federation, asked, self, seed=seed, share=share, report=report):
            yield Learned.of(kept or asked, fitted, Families.commonest(federation, bins))
        yield Learned.of(kept or asked, fitted, Families.fit(federation, bins, seed=seed, progress=progress))

    @classmethod
    def restore(cls, arrays: Arrays, metadata: Mapping[str, Any]) -> Learned:
        return Learned.restore(arrays, metadata, (Shared, OwnRows))
