"""The hub's settings, in hub.toml."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from tocsin.anonymization import FrozenPolicy
from tocsin.deployment.messages import Address, SiteName
from tocsin.federation import DEFAULT_RUN_EPSILON, Defence, Privacy
from tocsin.federation.privacy import DEFAULT_DELTA, Unit
from tocsin.settings import Strict


class Plan(Strict):
    """What one run trains, and with whom."""

    method: str = "boosted"
    settings: dict[str, Any] = Field(default_factory=dict)
    seed: int = Field(default=0, ge=0)
    #: With none, every member.
    sites: tuple[SiteName, ...] = ()
    exact: bool = False
    epsilon: float | None = Field(default=None, gt=0, le=1000)
    delta: float = Field(default=DEFAULT_DELTA, gt=0, le=0.01)
    unit: Unit = "flow"
    defence: Defence | None = None
    #: Labelled flows that the hub trusts.
    validation: Path | None = None
    #: The policy that the sites have agreed on, and that the model remembers. A site with another refuses.
    anonymization: FrozenPolicy | None = None

    @model_validator(mode="after")
    def _one_kind_of_sum(self) -> Self:
        if self.exact and self.epsilon:
            raise ValueError("an exact run has no epsilon")
        return self

    @property
    def privacy(self) -> Privacy | None:
        epsilon = self.epsilon or DEFAULT_RUN_EPSILON
        return None if self.exact else Privacy(epsilon=epsilon, delta=self.delta, unit=self.unit)


class HubSettings(Strict):
    version: Literal[1] = 1
    address: Address
    listen: Address
    round_seconds: float = Field(default=300, gt=0)
    gather_seconds: float = Field(default=30, ge=0)
    patience_hours: float = Field(default=24, gt=0)
    retrain_days: float | None = Field(default=None, gt=0, le=3650)
    training: Plan = Plan()


TEMPLATE = f"""\
# The hub reads this file when it starts. A line that starts with # shows a default or an example.
version = 1
address = {{address}}  # what invitations tell sites to connect to
listen = {{listen}}

# round_seconds = 300  # a site that takes longer over one answer counts as lost
# gather_seconds = 30  # how long a run waits at its start for every site to connect
# patience_hours = 24  # how long a run waits for a site that it cannot do without
# retrain_days = 30    # train again this long after the last run; by default, never

# What `tocsin hub train` and retraining run.
[training]
# method = "boosted"
# settings = {{{{ trees = 100 }}}}
# sites = ["north", "south", "east"]  # by default, every member
# epsilon = {DEFAULT_RUN_EPSILON}  # what one run takes from each site's privacy budget
# exact = false  # no noise: every site must allow it
# validation = "/var/lib/tocsin/trusted.log"  # stop if the loss on these flows rises, and test for backdoors
# anonymization = "site"  # needed if any site anonymises its flows: a preset, or a policy's table
# defence = {{{{ rule = "nearest", bad = 1 }}}}
"""
