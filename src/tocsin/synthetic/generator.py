"""One day of one site's traffic."""

from collections.abc import Collection
from datetime import UTC, datetime

import numpy as np
import polars as pl

from tocsin.errors import InputError
from tocsin.synthetic.attacks import ATTACKS, hostile
from tocsin.synthetic.benign import benign
from tocsin.synthetic.connections import observe
from tocsin.synthetic.network import DAY, MAX_HOSTS, MAX_SITES, Network
from tocsin.synthetic.zeek import conn_log

_FIRST_DAY = datetime(2026, 3, 2, tzinfo=UTC).timestamp()
_FLOWS_PER_HOST = 1_000
_RANGES = {
    "flows": (1, np.inf),
    "seed": (0, np.inf),
    "day": (0, np.inf),
    "site": (0, MAX_SITES - 1),
    "hosts": (1, MAX_HOSTS),
    "attack_share": (0, 1),
}


def traffic(
    flows: int,
    *,
    seed: int,
    attacks: Collection[str] = ATTACKS,
    site: int = 0,
    day: int = 0,
    attack_share: float = 0.05,
    hosts: int | None = None,
) -> pl.DataFrame:
    """Make exactly `flows` rows of a labelled Zeek conn log, in the order in which the connections ended.

    `label` is Benign or Malicious. `detailedlabel` is null or one of `attacks`, which together take `attack_share` of
    the rows; with no `attacks` every row is benign. Site N lives in 10.N.0.0/16, and the internet in 198.18.0.0/15.

    The same `seed`, `site` and `hosts` (by default a workstation for each 1,000 flows) give the same network with the
    same habits on every `day`, counted from 2 March 2026. For more flows than fit in memory, make several days.
    """
    hosts = min(max(flows // _FLOWS_PER_HOST, 8), MAX_HOSTS) if hosts is None else hosts
    if unknown := sorted(set(attacks) - set(ATTACKS)):
        raise InputError(f"unknown attacks: {', '.join(unknown)}; choose from {', '.join(ATTACKS)}")
    check_ranges(flows=flows, seed=seed, day=day, site=site, hosts=hosts, attack_share=attack_share)

    network = Network(seed=seed, site=site, hosts=hosts)
    rng = np.random.default_rng([seed, site, day])
    hostile_flows = round(flows * attack_share) if attacks else 0
    plans = [part.with_columns(attack=pl.lit(None, pl.String)) for part in benign(network, rng, flows - hostile_flows)]
    if hostile_flows:
        plans += hostile(network, rng, hostile_flows, [name for name in ATTACKS if name in attacks])
    return logged(plans, network, rng, day)


def check_ranges(**values: float) -> None:
    for name, value in values.items():
        least, most = _RANGES[name]
        if not least <= value <= most:
            allowed = f"{least} or more" if most == np.inf else f"from {least} to {most}"
            raise InputError(f"{name} must be {allowed}, not {value}")


def midnight(day: int) -> float:
    return _FIRST_DAY + day * DAY


def logged(plans: list[pl.DataFrame], network: Network, rng: np.random.Generator, day: int) -> pl.DataFrame:
    """Planned connections, each with its `attack`, as Zeek would log them on that day."""
    observed = observe(pl.concat(plans, rechunk=True), rng, latency=network.latency)
    return conn_log(observed.with_columns(pl.col("start") % DAY + midnight(day)), rng)
