"""Train a model: on a federation, or on files that one user holds."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tocsin.errors import InputError
from tocsin.features import Examples
from tocsin.federation import Cost, Defence, Privacy, Site, in_process
from tocsin.federation.privacy import DEFAULT_DELTA, Unit
from tocsin.flows import Inputs, ReadOptions, Tally, stream
from tocsin.methods.base import FAMILY_STAGE, Method, Progress
from tocsin.methods.fitting import by_class, fit, quiet
from tocsin.methods.model import Model
from tocsin.methods.registry import make_method
from tocsin.settings import check


@dataclass(frozen=True)
class SiteSummary:
    """What one site's input held. Only the holder of the files sees this; it is not part of the model."""

    name: str
    tally: Tally
    #: Labelled flows by class.
    classes: dict[str, int]
    features: int

    @property
    def unlabelled(self) -> int:
        return self.tally.flows - sum(self.classes.values())


@dataclass(frozen=True)
class Training:
    model: Model
    sites: list[SiteSummary]
    secure: bool
    #: What the attack/benign model cost, and what the family model cost on top.
    cost: Cost
    family_cost: Cost

    @property
    def sums(self) -> int:
        return self.cost.sums

    @property
    def upload_bytes_per_site(self) -> int:
        return self.cost.upload_bytes_per_site

    def report(self) -> dict[str, Any]:
        privacy = self.model.card.privacy
        return {
            "method": self.model.card.method,
            "engine": "local",
            "secure_sum": self.secure,
            "epsilon": privacy and privacy.epsilon,
            "delta": privacy and privacy.delta,
            "epsilon_spent": self.model.card.epsilon_spent,
            **self.model.card.model_dump(include={"left_out", "stopped", "triggers"}),
            **vars(self.cost),
            "family_model": vars(self.family_cost),
            "sites": [
                {"name": site.name, "flows": site.classes, "unlabelled": site.unlabelled, "skipped": site.tally.skipped}
                for site in self.sites
            ],
        }


def train(
    sites: Sequence[Inputs],
    *,
    method: str | Method = "boosted",
    epsilon: float | None = None,
    delta: float = DEFAULT_DELTA,
    unit: Unit = "flow",
    defence: Defence | None = None,
    validation: Inputs | None = None,
    seed: int = 0,
    reading: ReadOptions | None = None,
    progress: Progress | None = None,
) -> Training:
    """Train one model across `sites`. Each is a file, a folder or a data frame of labelled flows, or a list of them.

    Sums are exact unless `epsilon` is given. `validation` is labelled flows that the hub trusts: see `fit`.
    """
    progress = progress or quiet
    chosen = make_method(method) if isinstance(method, str) else method
    privacy = (
        None
        if epsilon is None
        else check(Privacy, {"epsilon": epsilon, "delta": delta, "unit": unit}, "the privacy budget")
    )
    if not isinstance(sites, list | tuple) or not sites:
        raise InputError('give the sites as a list, such as ["north.log", "south.log"]')
    if defence:
        defence.require(len(sites))
    trusted = None if validation is None else load_site("the validation set", validation, reading)[0].examples
    loaded: list[tuple[Site, SiteSummary]] = []
    for name, inputs in zip(site_names(sites), sites, strict=True):
        progress("Reading the sites", len(loaded), len(sites))
        loaded.append(load_site(name, inputs, reading))
    progress("Reading the sites", len(sites), len(sites))
    federation = in_process([site for site, _ in loaded], chosen.steps, privacy=privacy, defence=defence)
    model = fit(federation, chosen, seed=seed, validation=trusted, progress=progress)
    return Training(
        model, [summary for _, summary in loaded], federation.secure, federation.cost(), federation.cost(FAMILY_STAGE)
    )


def site_names(sites: Sequence[Inputs]) -> list[str]:
    names = [
        os.fspath(site) if isinstance(site, str | os.PathLike) else f"site {number}"
        for number, site in enumerate(sites, 1)
    ]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{twice[0]} is named twice")
    return names


def load_site(name: str, inputs: Inputs, reading: ReadOptions | None = None) -> tuple[Site, SiteSummary]:
    tally = Tally()
    examples = Examples.gather(stream(inputs, reading, tally))
    if not len(examples):
        raise InputError(f"{name} has no labelled flows; if one of its columns holds labels, name it with --label")
    return Site(name, examples), SiteSummary(name, tally, by_class(np.bincount(examples.classes)), len(examples.codes))
