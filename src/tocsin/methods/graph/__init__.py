"""Graph attention over a host's neighbourhood, joined to a CNN-LSTM over its last flows, after NS-ZTFedIDS."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from tocsin.errors import FederationError, InputError
from tocsin.features import Codes
from tocsin.features.trail import TRAIL, is_trail
from tocsin.federation import Federation
from tocsin.methods.base import Arrays, Method, Progress
from tocsin.methods.families import FAMILY_SHARE, FAMILY_STEPS, Families
from tocsin.methods.gradient import Plan, descend, steps_of
from tocsin.methods.gradient.plan import HubOptimiser, Positive, Rounds
from tocsin.methods.graph.shape import Architecture, Joint, require_torch
from tocsin.methods.learned import Learned
from tocsin.methods.narrowing import COUNT, counted_bins
from tocsin.methods.presets import Preset


class GraphNetwork(Learned):
    def probes(self, feature: str) -> Codes:
        """Two bytes of a trail mean nothing by themselves, so there is no value of theirs to try."""
        return np.zeros(0, np.uint16) if is_trail(feature) else super().probes(feature)


class Graph(Method, Preset, Plan, Architecture):
    name = "graph"
    trail = True
    steps = (COUNT, *FAMILY_STEPS, *steps_of(Joint))
    paper: ClassVar = {
        "rounds": 50,
        "noisy_rounds": 50,
        "local_epochs": 5,
        "epoch_flows": 1 << 24,
        "batch": 256,
        "learning_rate": 0.01,
        "hub_optimiser": "average",
        "hub_rate": 1.0,
        "calibrate": False,
        "port": True,
    }

    #: For each of the flow's own features.
    bins: int = Field(default=16, ge=2, le=255)
    #: Read the destination port's number, beside its kind. It can mislead at a site that did not train.
    port: bool = False
    rounds: Rounds = 30
    noisy_rounds: Rounds = 10
    epoch_flows: int = Field(default=256, ge=1, le=1 << 24)
    batch: int = Field(default=64, ge=1, le=1 << 14)
    learning_rate: Positive = 0.2
    hub_optimiser: HubOptimiser = "adam"
    hub_rate: Positive = 0.01
    bits: int = Field(default=16, ge=8, le=32)
    clip: Positive = 10.0
    patience: int = Field(default=0, ge=0)

    def fit(self, federation: Federation, *, seed: int, progress: Progress) -> Iterator[Learned]:
        require_torch()
        if federation.privacy and federation.privacy.unit == "flow":
            raise FederationError(
                "in the graph method one flow is in the sequences and graphs of many others, so noise for one flow "
                "cannot hide it; protect whole sites with --unit site, or choose another method"
            )
        if (self.graph or self.sequence) and not federation.trails:
            raise InputError(
                "the graph method needs each flow's two addresses and its start time, and a site has no flow with "
                f"all three (or, if deployed, does not list {TRAIL} in rules.features); choose another method"
            )
        self.require(federation, Joint)
        bins, counts = counted_bins(federation, least_flows=8, most_bins=self.bins, share=0.15)
        kept = np.flatnonzero([self.port or feature != "dst_port" for feature in bins.features])
        if not len(kept):
            raise InputError("the port is the only column to learn from; set port=true")
        architecture = Architecture(**self.model_dump(include=set(Architecture.model_fields)))
        shape = Joint.over(bins.keep(kept), counts[kept], architecture)
        report, share = partial(progress, "Training the network"), federation.budget_left - FAMILY_SHARE
        for fitted in descend(federation, shape, self, seed=seed, share=share, report=report):
            yield GraphNetwork.of(shape, fitted, Families.commonest(federation, bins))
        yield GraphNetwork.of(shape, fitted, Families.fit(federation, bins, seed=seed, progress=progress))

    @classmethod
    def restore(cls, arrays: Arrays, metadata: Mapping[str, Any]) -> Learned:
        return GraphNetwork.restore(arrays, metadata, (Joint,))
