"""One day on the software-defined network."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from tocsin.atomic import replacing
from tocsin.features.zero_trust import AuthLog, Policy, ZeroTrust
from tocsin.synthetic.benign import benign
from tocsin.synthetic.generator import check_ranges, logged, midnight
from tocsin.synthetic.network import DAY, apportion
from tocsin.synthetic.software_defined.activities import HONEST, HOSTILE
from tocsin.synthetic.software_defined.fabric import POLICY, Fabric
from tocsin.synthetic.software_defined.logins import logins
from tocsin.synthetic.zeek import write_zeek

#: A family's episodes, one in each equal part of the day.
_EPISODES = 15
#: The share of honest flows that any office would have; and of intrusions that begin with a login of their own.
_OFFICE_SHARE, _THEFT_SHARE = 0.55, 0.5


@dataclass(frozen=True)
class Scenario:
    #: A labelled Zeek conn log, as `traffic` makes.
    log: pl.DataFrame
    #: The zero-trust policy, as TOML.
    policy: str
    #: Authentication events.
    events: pl.DataFrame

    def zero_trust(self) -> ZeroTrust:
        return ZeroTrust(Policy.parse(self.policy), AuthLog(self.events))

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Write conn.log, policy.toml and auth.jsonl."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        write_zeek(self.log, folder / "conn.log")
        with replacing(folder / "policy.toml") as scratch:
            scratch.write_text(self.policy)
        with replacing(folder / "auth.jsonl") as scratch:
            self.events.write_ndjson(scratch)


def sdn(flows: int = 30_000, *, seed: int = 0, day: int = 0, attack_share: float = 0.1) -> Scenario:
    """Make a day of `flows` flows. The same `seed` gives the same network with the same habits on every `day`.

    The attacks are `lateral_movement`, false data injection (`spoofing`) and a `flood` on the controllers. Honest
    hosts break the policy at times, and attackers keep to it at times.
    """
    check_ranges(flows=flows, seed=seed, day=day, attack_share=attack_share)
    fabric, rng = Fabric(seed=seed), np.random.default_rng([seed, day])
    hostile = round(flows * attack_share)
    office = round((flows - hostile) * _OFFICE_SHARE)
    parts = apportion(flows - hostile - office, np.array(list(HONEST.values()))).tolist()
    honest = benign(fabric, rng, office)
    honest += [activity(fabric, rng, part) for activity, part in zip(HONEST, parts, strict=True) if part]
    plans = [plan.with_columns(attack=pl.lit(None, pl.String)) for plan in honest]

    thefts = []
    parts = apportion(hostile, np.array([weight for weight, _ in HOSTILE.values()])).tolist()
    for (family, (_, episode)), part in zip(HOSTILE.items(), parts, strict=True):
        for number, size in enumerate(apportion(part, rng.lognormal(0, 0.4, _EPISODES)).tolist()):
            if size:
                begin = (number + rng.uniform(0, 0.4)) * DAY / _EPISODES
                plans.append(episode(fabric, rng, begin, size).with_columns(attack=pl.lit(family)))
                first = plans[-1]["src"][0]
                if first in fabric.workstations and rng.random() < _THEFT_SHARE:
                    thefts.append((begin - rng.uniform(5, 300), first))
    return Scenario(logged(plans, fabric, rng, day), POLICY, logins(fabric, rng, midnight(day), thefts))
