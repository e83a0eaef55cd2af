"""Attacks, as episodes: each has its own actors, tool settings and stretch of the day."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle

import numpy as np
import polars as pl
from numpy.random import Generator

from tocsin.synthetic.benign import upload
from tocsin.synthetic.connections import Outcome, around, connections, outcomes
from tocsin.synthetic.network import DAY, Floats, Network, apportion

_WANTED_PORTS = [22, 23, 80, 443, 445, 1433, 3306, 3389, 5900, 8080]


def _paced(rng: Generator, count: int, gap: float, jitter: float = 0.9) -> Floats:
    """Starts about `gap` seconds apart from some time of day, closer if they would not fit in the day."""
    elapsed: Floats = np.cumsum(rng.uniform(1 - jitter, 1 + jitter, count)) * min(gap, DAY / 2 / count)
    return elapsed + rng.uniform(0, DAY - float(elapsed[-1]))


def _outsider(network: Network, rng: Generator) -> int:
    return int(network.strangers(rng, 1)[0])


def _infected(network: Network, rng: Generator) -> int:
    return int(rng.choice(network.workstations))


def _port_scan(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """An outsider tries many ports of one server with crafted SYNs."""
    dropped = rng.choice([0.03, 0.95])
    return connections(
        _paced(rng, count, rng.lognormal(-3, 1.5)),
        _outsider(network, rng),
        rng.choice(network.servers),
        np.resize(1 + rng.permutation(min(max(count, 1_024), 65_535)), count),
        outcome=rng.choice(
            np.array([Outcome.UNANSWERED, Outcome.REFUSED, Outcome.HALF_OPEN]), count, p=[dropped, 0.98 - dropped, 0.02]
        ),
        src_port=rng.integers(32_768, 65_536),
        crafted=True,
    )


def _sweep(network: Network, rng: Generator, count: int, *, outward: bool) -> pl.DataFrame:
    """An infected workstation looks for one service, next door or across the internet, through ordinary sockets."""
    return connections(
        _paced(rng, count, rng.lognormal(-1, 1.2)),
        _infected(network, rng),
        network.strangers(rng, count) if outward else network.gateway + np.arange(count) % 65_000,
        rng.choice(_WANTED_PORTS),
        outcome=outcomes(rng, count, unanswered=0.8, refused=0.15, aborted=0.03),
        tries=rng.integers(1, 4),
    )


def _background_probes(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """Many strangers knock a few times each, all day."""
    return connections(
        rng.uniform(0, DAY, count),
        rng.choice(network.strangers(rng, 1 + count // 6), count),
        rng.choice(network.servers, count),
        np.where(rng.random(count) < 0.7, rng.choice(_WANTED_PORTS, count), rng.integers(1, 65_536, count)),
        outcome=outcomes(rng, count, unanswered=0.85, refused=0.15),
        crafted=True,
    )


def _syn_flood(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """A few outsiders fill the web server's backlog."""
    return connections(
        _paced(rng, count, rng.lognormal(-5, 0.7)),
        rng.choice(network.strangers(rng, int(rng.integers(1, 6))), count),
        network.web_server,
        443,
        outcome=outcomes(rng, count, unanswered=0.8, half_open=0.2),
        src_port=rng.integers(1_024, 65_536, count),
        crafted=True,
    )


def _request_flood(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """A few outsiders ask the web server for one page over and over. Each request is an ordinary one."""
    return connections(
        _paced(rng, count, rng.lognormal(-4, 0.7)),
        rng.choice(network.strangers(rng, int(rng.integers(1, 6))), count),
        network.web_server,
        443,
        service="ssl",
        outcome=outcomes(rng, count, aborted=0.3, reset=0.2, unanswered=0.1),
        sent=around(rng, count, rng.uniform(600, 900), 0.05),
        received=around(rng, count, rng.uniform(2_500, 7_000), 0.1),
        turns=2,
        hold=around(rng, count, 0.3, 1.0),
    )


def _udp_flood(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """An infected workstation joins an attack on somebody else."""
    return connections(
        _paced(rng, count, rng.lognormal(-5, 0.7)),
        _infected(network, rng),
        _outsider(network, rng),
        rng.choice([53, 80, 123, 443, 27_015]),
        protocol="udp",
        outcome=Outcome.UNANSWERED,
        sent=rng.choice([64, 512, 1_024, 1_400]),
    )


def _guessing(network: Network, rng: Generator, count: int, *, service: str, inbound: bool) -> pl.DataFrame:
    """A few passwords to a connection, from outside or from an infected workstation."""
    port, sent, received = {"ssh": (22, 1_500, 2_000), "rdp": (3_389, 1_300, 1_700), "ftp": (21, 60, 170)}[service]
    return connections(
        _paced(rng, count, rng.lognormal(1.2, 1), 0.4),
        _outsider(network, rng) if inbound else _infected(network, rng),
        network.login_server if inbound or rng.random() < 0.5 else _outsider(network, rng),
        port,
        service=service,
        outcome=outcomes(rng, count, aborted=rng.uniform(0, 0.4), reset=0.08, refused=0.02),
        sent=around(rng, count, sent * rng.lognormal(0, 0.2), 0.05),
        received=around(rng, count, received * rng.lognormal(0, 0.2), 0.03),
        turns=rng.integers(5, 10) + rng.integers(0, 2, count),
        hold=around(rng, count, rng.lognormal(1, 0.5), 0.3),
    )


def _beacon(network: Network, rng: Generator, count: int, *, service: str | None, ports: list[int]) -> pl.DataFrame:
    """An implant asks its server for orders on a timer, and now and then gets some."""
    sent, received = (850, 2_400) if service == "ssl" else (260, 160)
    ordered = rng.random(count) < 0.04
    return connections(
        _paced(rng, count, rng.choice([30, 60, 120, 300]), rng.choice([0.01, 0.1, 0.3])),
        _infected(network, rng),
        _outsider(network, rng),
        rng.choice(ports),
        service=service,
        outcome=outcomes(rng, count, aborted=0.05, unanswered=0.02),
        sent=around(rng, count, sent * rng.lognormal(0, 0.3), 0.03) + ordered * around(rng, count, 3_000, 1.3),
        received=around(rng, count, received * rng.lognormal(0, 0.3), 0.03) + ordered * around(rng, count, 900, 1.5),
        turns=(2 if service == "ssl" else 1) + ordered,
        hold=around(rng, count, rng.lognormal(-2.5, 0.8), 0.4),
        tries=3,
    )


def _bulk_theft(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """An infected workstation uploads an archive in equal pieces."""
    start = _paced(rng, count, rng.lognormal(3, 0.8))
    size = around(rng, count, 3e6 * rng.lognormal(0, 1), 0.1)
    return upload(rng, start, _infected(network, rng), _outsider(network, rng), size)


def _dns_tunnel(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """An infected workstation spells data out in the names that it looks up."""
    question = rng.integers(120, 240) + rng.integers(0, 20, count)
    return connections(
        _paced(rng, count, rng.lognormal(0, 1)),
        _infected(network, rng),
        network.resolver,
        53,
        protocol="udp",
        service="dns",
        sent=question,
        received=question + around(rng, count, 40, 0.4),
        hold=around(rng, count, 0.08, 0.5),
    )


@dataclass(frozen=True)
class _Family:
    weight: float
    """Its part of the hostile flows, against the other families'."""
    kinds: tuple[Callable[[Network, Generator, int], pl.DataFrame], ...]


_FAMILIES = {
    "scan": _Family(
        30, (_port_scan, partial(_sweep, outward=False), partial(_sweep, outward=True), _background_probes)
    ),
    "flood": _Family(35, (_syn_flood, _request_flood, _udp_flood)),
    "password_guessing": _Family(
        15,
        (
            partial(_guessing, service="ssh", inbound=True),
            partial(_guessing, service="ssh", inbound=False),
            partial(_guessing, service="rdp", inbound=True),
            partial(_guessing, service="ftp", inbound=False),
        ),
    ),
    "command_and_control": _Family(
        14,
        (
            partial(_beacon, service="ssl", ports=[443, 443, 8_443]),
            partial(_beacon, service="http", ports=[80, 8_080]),
            partial(_beacon, service=None, ports=[1_177, 4_444, 5_552, 6_667]),
        ),
    ),
    "exfiltration": _Family(6, (_bulk_theft, _dns_tunnel)),
}
ATTACKS = tuple(_FAMILIES)


def hostile(network: Network, rng: Generator, count: int, attacks: list[str]) -> list[pl.DataFrame]:
    """Plan `count` connections of the named attacks. A family's episodes take its kinds in turn."""
    plans = []
    parts = apportion(count, np.array([_FAMILIES[name].weight for name in attacks]))
    for name, part in zip(attacks, parts.tolist(), strict=True):
        kinds = _FAMILIES[name].kinds
        episodes = max(round(part**0.5 / 8), min(len(kinds), part // 20), 1)
        sizes = apportion(part, rng.lognormal(0, 0.5, episodes)).tolist()
        for size, kind in zip(sizes, cycle(rng.permutation(len(kinds)))):
            if size:
                plans.append(kinds[kind](network, rng, size).with_columns(attack=pl.lit(name)))
    return plans
