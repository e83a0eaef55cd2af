"""Read one site's flows as examples to train on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from tocsin.anonymization import Policy, Recorded
from tocsin.errors import InputError
from tocsin.features import CONTEXT_PREFIX, PRIVATE_NETWORKS, Examples, Network, with_context
from tocsin.features.trail import is_trail
from tocsin.features.view import View
from tocsin.features.zero_trust import ZeroTrust, with_zero_trust
from tocsin.federation import Site
from tocsin.flows import Inputs, ReadOptions, Tally, stream
from tocsin.flows.reading import naming
from tocsin.methods.fitting import by_class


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


def read_examples(
    inputs: Inputs,
    reading: ReadOptions | None = None,
    tally: Tally | None = None,
    *,
    home: Sequence[Network] = PRIVATE_NETWORKS,
    only: Collection[str] | None = None,
    trail: bool = False,
    anonymization: Policy | None = None,
    recorded: Recorded | None = None,
    zero_trust: ZeroTrust | None = None,
) -> Examples:
    """The labelled flows, with all their features or `only` these.

    They are anonymised under `anonymization`. `recorded` learns which policies they had been through before.
    """
    flows = with_zero_trust(stream(inputs, reading, tally), zero_trust)
    flows = map(recorded.note, flows) if recorded else flows
    if anonymization:
        return Examples.gather(map(View(anonymization, home, trail=trail).see, flows), only)
    needs_context = only is None or any(name.startswith(CONTEXT_PREFIX) for name in only)
    return Examples.gather(with_context(flows, home, trail=trail) if needs_context else flows, only)


def load_site(
    name: str,
    inputs: Inputs,
    reading: ReadOptions | None = None,
    *,
    home: Sequence[Network] = PRIVATE_NETWORKS,
    trail: bool = False,
    anonymization: Policy | None = None,
    recorded: Recorded | None = None,
    zero_trust: ZeroTrust | None = None,
) -> tuple[Site, SiteSummary]:
    tally = Tally()
    with naming(name, inputs):
        examples = read_examples(
            inputs,
            reading,
            tally,
            home=home,
            trail=trail,
            anonymization=anonymization,
            recorded=recorded,
            zero_trust=zero_trust,
        )
    if not len(examples):
        raise InputError(f"{name} has no labelled flows; if one of its columns holds labels, name it with --label")
    features = sum(not is_trail(feature) for feature in examples.codes)
    return Site(name, examples), SiteSummary(name, tally, by_class(np.bincount(examples.classes)), features)
