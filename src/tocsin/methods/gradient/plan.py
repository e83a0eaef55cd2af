"""The settings of gradient descent. docs/methods.md explains each."""

from typing import Annotated, Literal

from pydantic import Field

from tocsin.errors import FederationError
from tocsin.federation import Federation
from tocsin.methods.gradient.shape import Shape
from tocsin.settings import Strict

Positive = Annotated[float, Field(gt=0, le=1e6)]
Share = Annotated[float, Field(gt=0, le=1)]
Rounds = Annotated[int, Field(ge=1, le=10_000)]
HubOptimiser = Literal["average", "momentum", "adam"]
Strength = Annotated[float, Field(ge=0, le=100)]


class Local(Strict):
    """What a site is told. It checks these limits itself."""

    local_epochs: int = Field(default=1, ge=1, le=100)
    #: An epoch draws no more flows than this from a site.
    epoch_flows: int = Field(default=16_384, ge=1, le=1 << 24)
    batch: int = Field(default=128, ge=1, le=1 << 14)
    optimiser: Literal["sgd", "adam"] = "sgd"
    learning_rate: Positive = 0.1
    l2: Strength = 0.0
    #: Draw each class equally often.
    balanced: bool = False
    #: What a missed attack costs, a false alarm costing 1.
    attack_cost: Annotated[float, Field(ge=0.001, le=1000)] = 1.0
    #: The exponent of the focal loss. Zero gives cross-entropy.
    focal: float = Field(default=0.0, ge=0, le=5)
    #: Each site trains in a round with this probability.
    site_share: Share = 1.0
    one_class_sites: Literal["train", "evaluate"] = "train"
    holdout: float = Field(default=0.1, ge=0, le=0.5)
    #: Updates are rounded at random to this many bits a value.
    bits: Annotated[int, Field(ge=8, le=32)] = 28
    #: The longest update that a site may send.
    clip: Positive = 100.0


class Plan(Local):
    rounds: Rounds = 40
    #: `average` adds the mean update, times `hub_rate`. The others treat it as a gradient.
    hub_optimiser: HubOptimiser = "momentum"
    hub_rate: Positive = 1.0
    #: Average only this share of the sites that trained: those with the best ROC-AUC.
    attention: Share = 1.0
    #: Stop after this many rounds without a better `stop_on`, and keep the best round. Zero never stops.
    patience: int = Field(default=10, ge=0)
    stop_on: Literal["loss", "macro_f1"] = "loss"
    #: Platt scaling on the held-out flows.
    calibrate: bool = True

    #: With noise: the rounds, the hub's Adam rate (for flows), and the norm to which a flow or a site is clipped.
    noisy_rounds: Rounds = 60
    noisy_rate: Positive = 0.03
    noisy_clip: Positive = 1.0

    def require(self, federation: Federation, kind: type[Shape]) -> None:
        """Refuse a run whose privacy or robust rule these settings cannot honour."""
        if self.attention < 1 and (federation.privacy or federation.defence):
            raise FederationError("attention shows the hub each site's update: it takes no noise and no robust rule")
        if self.site_share < 1 and federation.defence:
            raise FederationError("a robust rule would take the sites that sit out for outliers; set site_share=1")
        if federation.privacy and federation.privacy.unit == "flow":
            if not kind.per_flow:
                raise FederationError(
                    f"in the {kind.name} model one flow moves the inputs of a site's other flows, so noise for one "
                    "flow cannot hide it; protect whole sites, or use the default preset"
                )
            if self.one_class_sites == "evaluate" or self.site_share < 1:
                raise FederationError(
                    "noise for each flow needs every site in every round; set one_class_sites=train and site_share=1"
                )
