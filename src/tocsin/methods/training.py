"""Train a model: on a federation, or on files that one user holds."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tocsin.errors import InputError
from tocsin.features import CLASSES, Examples
from tocsin.federation import Cost, Federation, Site
from tocsin.flows import Inputs, ReadOptions, Tally, stream
from tocsin.methods.base import FAMILY_STAGE, Method, Progress
from tocsin.methods.bins import MOST_FEATURES
from tocsin.methods.model import Card, Model
from tocsin.methods.registry import make_method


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
        return {
            "method": self.model.card.method,
            "engine": "local",
            "secure_sum": self.secure,
            "epsilon": None,
            "epsilon_spent": None,
            **vars(self.cost),
            "family_model": vars(self.family_cost),
            "sites": [
                {"name": site.name, "flows": site.classes, "unlabelled": site.unlabelled, "skipped": site.tally.skipped}
                for site in self.sites
            ],
        }


def _quiet(stage: str, done: int, total: int) -> None:
    """Report nothing."""


def train(
    sites: Sequence[Inputs],
    *,
    method: str | Method = "boosted",
    seed: int = 0,
    reading: ReadOptions | None = None,
    progress: Progress | None = None,
) -> Training:
    """Train one model across `sites`. Each is a file, a folder or a data frame of labelled flows, or a list of them."""
    chosen = make_method(method) if isinstance(method, str) else method
    progress = progress or _quiet
    if not isinstance(sites, list | tuple) or not sites:
        raise InputError('give the sites as a list, such as ["north.log", "south.log"]')
    loaded = []
    for number, inputs in enumerate(sites):
        progress("Reading the sites", number, len(sites))
        name = os.fspath(inputs) if isinstance(inputs, str | os.PathLike) else f"site {number + 1}"
        loaded.append(load_site(name, inputs, reading))
    progress("Reading the sites", len(sites), len(sites))
    federation = Federation([site for site, _ in loaded])
    model = fit(federation, chosen, seed=seed, progress=progress)
    summaries = [summary for _, summary in loaded]
    return Training(model, summaries, federation.secure, federation.cost(), federation.cost(FAMILY_STAGE))


def load_site(name: str, inputs: Inputs, reading: ReadOptions | None = None) -> tuple[Site, SiteSummary]:
    tally = Tally()
    examples = Examples.gather(stream(inputs, reading, tally))
    if not len(examples):
        raise InputError(f"{name} has no labelled flows; if one of its columns holds labels, name it with --label")
    return Site(name, examples), SiteSummary(name, tally, _by_class(np.bincount(examples.classes)), len(examples.codes))


def fit(federation: Federation, method: Method, *, seed: int = 0, progress: Progress = _quiet) -> Model:
    """Run a method's hub half, wherever the federation's sites are."""
    if seed < 0:
        raise InputError("the seed must not be negative")
    if not federation.features:
        raise InputError("the flows have no column to learn from: addresses, ids and times are never used")
    if len(federation.features) > MOST_FEATURES:
        raise InputError(f"the sites have {len(federation.features):,} features; the limit is {MOST_FEATURES:,}")
    flows = _by_class(federation.census)
    if "benign" not in flows:
        raise InputError("every labelled flow is an attack; add benign flows, or name the benign label with --benign")
    if len(flows) == 1:
        raise InputError("every labelled flow is benign; training needs some attacks too")
    card = Card(
        method=method.name,
        settings=method.model_dump(mode="json"),
        seed=seed,
        sites=federation.size,
        flows=flows,
        layouts=[list(layout) for layout in federation.layouts],
    )
    return Model(method.fit(federation, seed=seed, progress=progress), card)


def _by_class(counts: Any) -> dict[str, int]:
    return {name: int(count) for name, count in zip(CLASSES, counts, strict=False) if count}
