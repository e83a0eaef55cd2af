"""Train one model across sites whose files one user holds, in this process or in a rehearsal over FLARE."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from tocsin.anonymization import PolicySource, Recorded, freeze, load_policy
from tocsin.errors import InputError
from tocsin.features.zero_trust import ZeroTrust
from tocsin.federation import Cost, Defence, Federation, Privacy, Site, in_process
from tocsin.federation.privacy import DEFAULT_DELTA, Unit
from tocsin.flows import Inputs, ReadOptions, stream
from tocsin.methods.base import FAMILY_STAGE, Method, Progress
from tocsin.methods.fitting import fit, quiet
from tocsin.methods.model import Model
from tocsin.methods.registry import make_method
from tocsin.methods.sites import SiteSummary, load_site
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
            "anonymization": self.model.card.anonymization and self.model.card.anonymization.id,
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
    anonymize: PolicySource | None = None,
    zero_trust: ZeroTrust | Sequence[ZeroTrust | None] | None = None,
    seed: int = 0,
    reading: ReadOptions | None = None,
    progress: Progress | None = None,
) -> Training:
    """Train one model across `sites`. Each is a file, a folder, a site's home, a data frame, or a list of them.

    Sums are exact unless `epsilon` is given. `validation` is labelled flows that the hub trusts: see `fit`.
    Flows are anonymised under the policy `anonymize`, or the one that some of them record; the model remembers it.
    `zero_trust` is one for all the flows, or one for each site.
    """
    progress = progress or quiet
    chosen = make_method(method) if isinstance(method, str) else method
    privacy = (
        None
        if epsilon is None
        else check(Privacy, {"epsilon": epsilon, "delta": delta, "unit": unit}, "the privacy budget")
    )
    if unit != "flow" and epsilon is None:
        raise InputError("a unit of privacy needs an epsilon; without one, sums are exact")
    if not isinstance(sites, list | tuple) or not sites:
        raise InputError('give the sites as a list, such as ["north.log", "south.log"]')
    if engine not in ("local", "flare"):
        raise InputError(f"there is no engine {engine!r}; choose local or flare")
    if defence:
        defence.require(len(sites))
    inputs = {name: as_training_input(site) for name, site in zip(_names(sites), sites, strict=True)}
    for_all = None if isinstance(zero_trust, Sequence) else zero_trust
    trusts = zero_trust if isinstance(zero_trust, Sequence) else [for_all] * len(sites)
    if len(trusts) != len(sites):
        raise InputError(f"give one zero-trust policy for all the sites, or one for each of the {len(sites)}")
    applied = None if anonymize is None else load_policy(anonymize)
    if applied and applied.unmeasured and privacy:
        raise InputError("a median would leave the flows without noise; under epsilon, give a policy with fixed bins")
    applied = applied and freeze(applied, (flows for site in inputs.values() for flows in stream(site, reading)))
    load, recorded = partial(load_site, reading=reading, trail=chosen.trail), Recorded()
    loaded = _load_all(inputs, trusts, partial(load, anonymization=applied, recorded=recorded), progress)
    if not applied and (applied := recorded.policy()):
        # Otherwise the model could tell the anonymised sites from the others by their round numbers.
        loaded.clear()
        loaded = _load_all(inputs, trusts, partial(load, anonymization=applied), progress)
    trusted = None
    if validation is not None:
        trusted = load("the validation set", validation, anonymization=applied, zero_trust=for_all)[0].examples
    members = [site for site, _ in loaded]
    with ExitStack() as stack:
        if engine == "flare":
            from tocsin.deployment import rehearsal

            progress("Starting a hub and sites on loopback", 0, 1)
            link = stack.enter_context(rehearsal(members, defence, method=chosen.name))
            federation = Federation(link, privacy=privacy, defence=defence, dropouts=False)
        else:
            federation = in_process(members, chosen.steps, privacy=privacy, defence=defence)
        model = fit(federation, chosen, seed=seed, validation=trusted, anonymization=applied, progress=progress)
    summaries = [summary for _, summary in loaded]
    return Training(model, summaries, engine, federation.secure, federation.cost(), federation.cost(FAMILY_STAGE))


def _load_all(
    inputs: Mapping[str, Inputs],
    trusts: Sequence[ZeroTrust | None],
    load: Callable[..., tuple[Site, SiteSummary]],
    progress: Progress,
) -> list[tuple[Site, SiteSummary]]:
    loaded: list[tuple[Site, SiteSummary]] = []
    for (name, site), trust in zip(inputs.items(), trusts, strict=True):
        progress("Reading the sites", len(loaded), len(inputs))
        loaded.append(load(name, site, zero_trust=trust))
    progress("Reading the sites", len(inputs), len(inputs))
    return loaded


def _names(sites: Sequence[Inputs]) -> list[str]:
    names = [
        os.fspath(site) if isinstance(site, str | os.PathLike) else f"site {number}"
        for number, site in enumerate(sites, 1)
    ]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{twice[0]} is named twice")
    return names
