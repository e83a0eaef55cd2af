"""Train one model across sites whose files one user holds, in this process or in a rehearsal over FLARE."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from tocsin.errors import InputError
from tocsin.federation import Cost, Defence, Federation, Privacy, Site, in_process
from tocsin.federation.privacy import DEFAULT_DELTA, Unit
from tocsin.flows import Inputs, ReadOptions
from tocsin.methods.base import FAMILY_STAGE, Method, Progress
from tocsin.methods.fitting import fit, quiet
from tocsin.methods.model import Model
from tocsin.methods.registry import make_method
from tocsin.methods.training import SiteSummary, load_site
from tocsin.settings import check
from tocsin.site import as_training_input

Engine = Literal["local", "flare"]


@dataclass(frozen=True)
class Training:
    model: Model
    sites: list[SiteSummary]
    engine: Engine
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
            "engine": self.engine,
            "secure_sum": self.secure,
            "epsilon": privacy and privacy.epsilon,
            "delta": privacy and privacy.delta,
            "epsilon_spent": self.model.card.epsilon_spent,
            **self.model.card.model_dump(include={"left_out", "stopped", "triggers", "findings"}),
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
    engine: Engine = "local",
    epsilon: float | None = None,
    delta: float = DEFAULT_DELTA,
    unit: Unit = "flow",
    defence: Defence | None = None,
    validation: Inputs | None = None,
    seed: int = 0,
    reading: ReadOptions | None = None,
    progress: Progress | None = None,
) -> Training:
    """Train one model across `sites`. Each is a file, a folder, a site's home, a data frame, or a list of them.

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
    if engine not in ("local", "flare"):
        raise InputError(f"there is no engine {engine!r}; choose local or flare")
    if defence:
        defence.require(len(sites))
    load = partial(load_site, reading=reading, trail=chosen.trail)
    trusted = None if validation is None else load("the validation set", validation)[0].examples
    loaded: list[tuple[Site, SiteSummary]] = []
    for name, inputs in zip(_names(sites), sites, strict=True):
        progress("Reading the sites", len(loaded), len(sites))
        loaded.append(load(name, as_training_input(inputs)))
    progress("Reading the sites", len(sites), len(sites))
    members = [site for site, _ in loaded]
    with ExitStack() as stack:
        if engine == "flare":
            from tocsin.deployment import rehearsal

            progress("Starting a hub and sites on loopback", 0, 1)
            link = stack.enter_context(rehearsal(members, defence, method=chosen.name))
            federation = Federation(link, privacy=privacy, defence=defence, dropouts=False)
        else:
            federation = in_process(members, chosen.steps, privacy=privacy, defence=defence)
        model = fit(federation, chosen, seed=seed, validation=trusted, progress=progress)
    summaries = [summary for _, summary in loaded]
    return Training(model, summaries, engine, federation.secure, federation.cost(), federation.cost(FAMILY_STAGE))


def _names(sites: Sequence[Inputs]) -> list[str]:
    names = [
        os.fspath(site) if isinstance(site, str | os.PathLike) else f"site {number}"
        for number, site in enumerate(sites, 1)
    ]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{twice[0]} is named twice")
    return names
