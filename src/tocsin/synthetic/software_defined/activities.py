"""What the network's hosts do, honest or not. Each attack sends what some honest host sends too."""

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.random import Generator
from numpy.typing import ArrayLike

from tocsin.synthetic.benign import bursts, timers
from tocsin.synthetic.connections import Outcome, around, connections, outcomes
from tocsin.synthetic.network import Floats
from tocsin.synthetic.software_defined.fabric import CLUSTER, CONTROLLER_API, NETCONF, OPENFLOW, TELEMETRY, Fabric

_REMOTE_PORTS, _REMOTE_SHARES = [22, 445, 3389], [0.5, 0.3, 0.2]


def _sessions(rng: Generator, start: Floats, src: ArrayLike, dst: ArrayLike, *, failing: float) -> pl.DataFrame:
    """SSH, file shares and remote desktops."""
    count = len(start)
    ports = rng.choice(_REMOTE_PORTS, count, p=_REMOTE_SHARES)
    plans = connections(
        start,
        src,
        dst,
        ports,
        outcome=outcomes(rng, count, aborted=0.2, refused=failing / 2, unanswered=failing / 2),
        sent=1_500 + around(rng, count, 3_000, 1.6),
        received=1_800 + around(rng, count, 6_000, 1.8),
        turns=5 + rng.geometric(0.08, count),
        hold=around(rng, count, 8, 1.4),
    )
    service = pl.col("port").replace_strict({22: "ssh", 445: "smb", 3389: "rdp"})
    return plans.with_columns(service=service.cast(plans["service"].dtype))


def _readings(
    fabric: Fabric, rng: Generator, start: Floats, src: ArrayLike, size: ArrayLike, spread: float
) -> pl.DataFrame:
    count = len(start)
    return connections(
        start,
        src,
        fabric.historian,
        TELEMETRY,
        outcome=outcomes(rng, count, aborted=0.03, unanswered=0.005),
        sent=around(rng, count, size, spread),
        received=around(rng, count, 24, 0.1),
        turns=2,
        hold=around(rng, count, 0.05, 0.5),
    )


def _reading_sizes(fabric: Fabric) -> Floats:
    return around(fabric.habits("readings"), len(fabric.meters), 420, 0.3)


def _to_controller(
    fabric: Fabric, rng: Generator, start: Floats, switch: ArrayLike, *, size: float, failing: float
) -> pl.DataFrame:
    count = len(start)
    return connections(
        start,
        fabric.switches[np.asarray(switch)],
        fabric.controllers[np.asarray(switch) % len(fabric.controllers)],
        OPENFLOW,
        outcome=outcomes(rng, count, left_open=0.3, reset=failing / 2, unanswered=failing / 2),
        sent=around(rng, count, size, 0.8),
        received=around(rng, count, 600, 0.7),
        turns=1 + rng.geometric(0.2, count),
        hold=around(rng, count, 1, 1.0),
    )


def _telemetry(fabric: Fabric, rng: Generator, count: int) -> pl.DataFrame:
    timer, start = timers(fabric.habits("telemetry"), rng, count, [300, 600], jitter=0.01)
    meter = timer % len(fabric.meters)
    return _readings(fabric, rng, start, fabric.meters[meter], _reading_sizes(fabric)[meter], 0.05)


def _alarms(fabric: Fabric, rng: Generator, count: int) -> pl.DataFrame:
    """A meter reports out of turn, and now and then an engineer tests the historian from a desk."""
    burst, start = bursts(fabric, rng, count, size=6, gap=6)
    meter = rng.integers(0, len(fabric.meters), burst[-1] + 1)
    src = np.where(rng.random(len(meter)) < 0.15, fabric.users(rng, len(meter)), fabric.meters[meter])
    return _readings(fabric, rng, start, src[burst], _reading_sizes(fabric)[meter][burst], 0.25)


def _switching(fabric: Fabric, rng: Generator, count: int) -> pl.DataFrame:
    timer, start = timers(fabric.habits("switching"), rng, count, [300, 600], jitter=0.05)
    return _to_controller(fabric, rng, start, timer % len(fabric.switches), size=1_500, failing=0.01)


def _failovers(fabric: Fabric, rng: Generator, count: int) -> pl.DataFrame:
    """A controller restarts, and the switches all call at once."""
    _, start = bursts(fabric, rng, count, size=40, gap=0.2)
    return _to_controller(fabric, rng, start, rng.integers(0, len(fabric.switches), count), size=2_500, failing=0.5)


def _upkeep(fabric: Fabric, rng: Generator, count: int) -> pl.DataFrame:
    """The controllers agree with each other, and the management station polls the optical nodes."""
    timer, start = timers(fabric.habits("upkeep"), rng, count, [600, 900], jitter=0.01)
    polling = timer % 3 > 0
    return connections(
        start,
        np.where(polling, fabric.manager, fabric.controllers[timer // 3 % 3]),
        np.where(polling, fabric.optical[timer % len(fabric.optical)], fabric.controllers[(timer // 3 + 1) % 3]),
        np.where(polling, NETCONF, CLUSTER),
        sent=around(rng, count, 2_600, 0.2),
        received=around(rng, count, 9_000, 0.5),
        turns=rng.integers(4, 9, count),
        hold=around(rng, count, 0.4, 0.5),
    )


def _administration(fabric: Fabric, rng: Generator, count: int) -> pl.DataFrame:
    """Administrators go from host to host, late at night too. So do some users, whom the policy does not allow."""
    burst, start = bursts(fabric, rng, count, size=5, gap=25)
    rounds = burst[-1] + 1
    allowed = rng.choice(np.append(fabric.admins, fabric.manager), rounds)
    src = np.where(rng.random(rounds) < 0.25, fabric.users(rng, rounds), allowed)[burst]
    hosts = np.concatenate([fabric.workstations, fabric.meters, fabric.backbone])
    return _sessions(rng, start, src, _others(rng, hosts, src), failing=0.08)


def _dashboards(fabric: Fabric, rng: Generator, count: int) -> pl.DataFrame:
    """Users look at a controller's pages, though only administrators may."""
    burst, start = bursts(fabric, rng, count, size=6, gap=2)
    visits = burst[-1] + 1
    return connections(
        start,
        np.where(rng.random(visits) < 0.3, fabric.users(rng, visits), rng.choice(fabric.admins, visits))[burst],
        rng.choice(fabric.controllers, visits)[burst],
        CONTROLLER_API,
        service="http",
        outcome=outcomes(rng, count, aborted=0.1, unanswered=0.02),
        sent=around(rng, count, 500, 0.4),
        received=around(rng, count, 6_000, 1.3),
    )


def _others(rng: Generator, hosts: ArrayLike, src: ArrayLike) -> ArrayLike:
    """For each source, any of the hosts but itself."""
    chosen = rng.integers(0, np.size(hosts), np.size(src))
    return np.asarray(np.take(hosts, chosen + (np.take(hosts, chosen) == src), mode="wrap"))


def _paced(rng: Generator, begin: float, count: int, gap: float, longest: float) -> Floats:
    return begin + np.cumsum(rng.exponential(min(gap, longest / count), count))


def _lateral_movement(fabric: Fabric, rng: Generator, begin: float, count: int) -> pl.DataFrame:
    """From a workstation to a meter to the backbone. Some begin at an administrator's, within the policy."""
    first = rng.choice(fabric.admins if rng.random() < 0.35 else fabric.workstations)
    footholds = np.array([first, rng.choice(fabric.meters), rng.choice(fabric.backbone[1:])])
    src = footholds[np.sort(rng.choice(3, count, p=[0.55, 0.3, 0.15]))]
    hosts = np.concatenate([fabric.workstations, fabric.servers, fabric.meters, fabric.backbone])
    start = _paced(rng, begin, count, rng.lognormal(2.8, 0.6), 3_000)
    return _sessions(rng, start, src, _others(rng, hosts, src), failing=rng.uniform(0.05, 0.35))


def _false_data(fabric: Fabric, rng: Generator, begin: float, count: int) -> pl.DataFrame:
    """Made-up readings, mostly from a real meter, which the policy allows."""
    meter = rng.integers(0, len(fabric.meters))
    src = rng.choice(fabric.workstations) if rng.random() < 0.3 else fabric.meters[meter]
    start = _paced(rng, begin, count, rng.lognormal(2.2, 0.7), 3_000)
    return _readings(fabric, rng, start, src, _reading_sizes(fabric)[meter] * rng.lognormal(0, 0.2), 0.08)


def _controller_flood(fabric: Fabric, rng: Generator, begin: float, count: int) -> pl.DataFrame:
    """Hosts send the controller SYNs, or make their switches swamp it with questions, which the policy allows."""
    start = _paced(rng, begin, count, rng.lognormal(-3, 0.7), 600)
    if rng.random() < 0.5:
        switches = rng.choice(rng.integers(0, len(fabric.switches), 2), count)
        return _to_controller(fabric, rng, start, switches, size=rng.uniform(2_500, 9_000), failing=0.5)
    return connections(
        start,
        rng.choice(rng.choice(np.append(fabric.workstations, fabric.meters), 4), count),
        rng.choice(fabric.controllers),
        rng.choice([OPENFLOW, CONTROLLER_API]),
        outcome=rng.choice(np.array([Outcome.UNANSWERED, Outcome.HALF_OPEN]), count, p=[0.7, 0.3]),
        crafted=True,
    )


#: Honest activities, besides those of any office, with their weights.
HONEST: dict[Callable[[Fabric, Generator, int], pl.DataFrame], float] = {
    _telemetry: 30,
    _switching: 20,
    _administration: 18,
    _upkeep: 12,
    _alarms: 8,
    _dashboards: 7,
    _failovers: 5,
}
#: Each family's weight, and its episode that begins at a given second of the day.
HOSTILE: dict[str, tuple[float, Callable[[Fabric, Generator, float, int], pl.DataFrame]]] = {
    "lateral_movement": (25, _lateral_movement),
    "spoofing": (25, _false_data),
    "flood": (50, _controller_flood),
}
