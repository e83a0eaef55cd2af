"""Ordinary traffic. Every attack has an innocent double here, named in the docstrings."""

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.random import Generator

from tocsin.synthetic.connections import around, connections, outcomes
from tocsin.synthetic.network import DAY, Floats, Integers, Network, apportion


def benign(network: Network, rng: Generator, count: int) -> list[pl.DataFrame]:
    """Plan `count` connections, in a mix that is the site's own."""
    weights = around(network.habits("mix"), len(_ACTIVITIES), list(_ACTIVITIES.values()), 0.45)
    parts = apportion(count, weights).tolist()
    return [activity(network, rng, part) for activity, part in zip(_ACTIVITIES, parts, strict=True) if part]


def bursts(network: Network, rng: Generator, count: int, *, size: float, gap: float) -> tuple[Integers, Floats]:
    """Each connection's burst and start. A burst has about `size` connections, about `gap` seconds apart."""
    opens = rng.random(count) < 1 / size
    opens[0] = True
    burst = np.cumsum(opens) - 1
    elapsed = np.cumsum(rng.exponential(gap, count))
    return burst, (network.times(rng, burst[-1] + 1) - elapsed[opens])[burst] + elapsed


def timers(
    habits: Generator, rng: Generator, count: int, periods: list[int], *, jitter: float
) -> tuple[Integers, Floats]:
    """Each connection's timer and start, for as many timers as it takes to fire `count` times in a day."""
    # A stream for each trait of a timer, so that a busier day only adds timers and changes none.
    period_draws, phase_draws = habits.spawn(2)
    period = period_draws.choice(periods, count * max(periods) // DAY + 1)
    firings = DAY // period
    timer = np.repeat(np.arange(len(period)), firings)[:count]
    tick = np.arange(count) - (np.cumsum(firings) - firings)[timer]
    phase = phase_draws.random(len(period))[timer]
    return timer, (tick + phase + rng.uniform(-jitter, jitter, count)) * period[timer]


def _browsing(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    burst, start = bursts(network, rng, count, size=7, gap=0.4)
    pages = burst[-1] + 1
    own_server = rng.random(count) < 0.4
    dst = np.where(own_server, network.destinations(rng, pages)[burst], network.destinations(rng, count))
    plans = connections(
        start,
        network.users(rng, pages)[burst],
        dst,
        443,
        service="ssl",
        outcome=outcomes(rng, count, aborted=0.12, reset=0.04, left_open=0.02, unanswered=0.008, refused=0.002),
        sent=300 + around(rng, count, 1_300, 1.0),
        received=150 + around(rng, count, 11_000 * network.appetite, 1.8),
        turns=1 + rng.geometric(0.3, count),
        hold=around(rng, count, 4, 2.0).clip(max=1_800),
        tries=rng.integers(1, 6, count),
    )
    kind = pl.lit(pl.Series(dst % 10))
    return plans.with_columns(
        pl.when(kind == 0).then(80).otherwise("port").alias("port"),
        pl.when(kind == 1).then(pl.lit("udp", plans["proto"].dtype)).otherwise("proto").alias("proto"),
        kind.replace_strict({0: "http", 1: "quic"}, default="ssl").cast(plans["service"].dtype).alias("service"),
    )


def _lookups(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """A few have long names, as a tunnel's do: reputation checks and content networks."""
    burst, start = bursts(network, rng, count, size=4, gap=0.2)
    question = np.where(rng.random(count) < 0.03, rng.integers(70, 190, count), rng.integers(28, 65, count))
    return connections(
        start,
        network.users(rng, burst[-1] + 1)[burst],
        network.resolver,
        53,
        protocol="udp",
        service="dns",
        outcome=outcomes(rng, count, unanswered=0.01),
        sent=question,
        received=question + around(rng, count, 60, 0.7),
        hold=around(rng, count, 0.008, 1.5),
        tries=rng.integers(1, 4, count),
    )


def _visitors(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """The internet reads the site's web server. Crawlers come in bursts, as a small flood does."""
    burst, start = bursts(network, rng, count, size=9, gap=0.3)
    return connections(
        start,
        network.strangers(rng, burst[-1] + 1)[burst],
        network.web_server,
        443,
        service="ssl",
        outcome=outcomes(rng, count, aborted=0.15, left_open=0.03, unanswered=0.004),
        sent=300 + around(rng, count, 700, 0.7),
        received=1_500 + around(rng, count, 9_000, 1.4),
        turns=1 + rng.geometric(0.5, count),
        hold=around(rng, count, 0.8, 1.8).clip(max=300),
    )


def _file_sharing(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    burst, start = bursts(network, rng, count, size=2, gap=20)
    return connections(
        start,
        network.users(rng, burst[-1] + 1)[burst],
        network.file_server,
        445,
        service="smb",
        outcome=outcomes(rng, count, aborted=0.5),
        sent=1_000 + around(rng, count, 4_000, 1.7),
        received=800 + around(rng, count, 9_000, 2.1),
        turns=4 + rng.geometric(0.08, count),
        hold=around(rng, count, 12, 1.2),
    )


def _mail(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    return connections(
        network.times(rng, count),
        network.destinations(rng, count),
        network.login_server,
        25,
        service="smtp",
        outcome=outcomes(rng, count, reset=0.05),
        sent=200 + around(rng, count, 14_000, 1.6),
        received=around(rng, count, 500, 0.3),
        turns=rng.integers(5, 9, count),
        hold=around(rng, count, 0.6, 0.8),
    )


def _logins(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """SSH from desks and from home. Mistyped passwords and short scripted sessions look like guessing."""
    burst, start = bursts(network, rng, count, size=1.6, gap=12)
    people = np.concatenate([network.workstations[::5], network.strangers(network.habits("homes"), 5)])
    src = rng.choice(people, burst[-1] + 1)[burst]
    brief = rng.random(count) < 0.4
    return connections(
        start,
        src,
        network.login_server,
        22,
        service="ssh",
        outcome=outcomes(rng, count, aborted=0.1),
        sent=around(rng, count, 1_700, 0.25) + ~brief * around(rng, count, 5_000, 1.5),
        received=around(rng, count, 2_100, 0.25) + ~brief * around(rng, count, 25_000, 1.9),
        turns=rng.integers(6, 12, count) + ~brief * rng.geometric(0.01, count),
        hold=np.where(brief, around(rng, count, 5, 0.8), around(rng, count, 200, 1.3).clip(max=7_200)),
    )


def _clocks(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """NTP is as regular as any beacon."""
    habits = network.habits("clocks")
    timer, start = timers(habits, rng, count, [1_024, 1_024, 2_048], jitter=0.002)
    return connections(
        start,
        np.resize(habits.permutation(network.workstations), timer[-1] + 1)[timer],
        network.public_servers[20 + timer % 3],
        123,
        protocol="udp",
        service="ntp",
        outcome=outcomes(rng, count, unanswered=0.02),
        sent=48,
        received=48,
    )


def _polling(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """Updaters and chat clients call home on a timer with much the same message, as a beacon does."""
    habits = network.habits("polling")
    timer, start = timers(habits, rng, count, [300, 600, 900, 1_800, 3_600], jitter=0.03)
    running = timer[-1] + 1
    programs = 6 + len(network.workstations) // 10
    program_draws, host_draws = habits.spawn(2)
    program = (programs ** program_draws.random(running)).astype(np.int64)[timer] - 1
    return connections(
        start,
        host_draws.choice(network.workstations, running)[timer],
        network.destinations(habits, programs)[program],
        443,
        service="ssl",
        outcome=outcomes(rng, count, aborted=0.1, unanswered=0.005),
        sent=around(rng, count, around(habits, programs, 1_000, 0.5)[program], 0.04),
        received=around(rng, count, around(habits, programs, 3_800, 0.6)[program], 0.08),
        turns=habits.integers(2, 5, programs)[program],
        hold=around(rng, count, around(habits, programs, 0.2, 1.2)[program], 0.4),
        tries=3,
    )


def _health_checks(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """The monitor opens a port and hangs up, as a scanner does."""
    habits = network.habits("health checks")
    timer, start = timers(habits, rng, count, [120, 300], jitter=0.002)
    return connections(
        start,
        network.monitor,
        np.resize(network.servers[network.servers != network.monitor], timer[-1] + 1)[timer],
        habits.choice([22, 80, 443, 445, 3306, 5432, 8080], timer[-1] + 1)[timer],
        outcome=outcomes(rng, count, aborted=0.3, refused=0.02, unanswered=0.01),
    )


def _pings(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """The monitor sweeps the workstations, some of which are off."""
    _, start = bursts(network, rng, count, size=min(len(network.workstations), 250), gap=0.05)
    dst = np.resize(network.workstations, count)
    outcome = outcomes(rng, count, unanswered=0.2)
    return connections(start, network.monitor, dst, 0, protocol="icmp", outcome=outcome, sent=56, received=56)


def _dead_ends(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """Programs keep trying a printer or a server that has gone, and fail as a scan does."""
    habits = network.habits("dead ends")
    burst, start = bursts(network, rng, count, size=5, gap=8)
    gone = 8 + len(network.workstations) // 5
    target = rng.integers(0, gone, burst[-1] + 1)[burst]
    inside = habits.choice(network.servers, gone) + habits.integers(0, 2, gone) * 256
    dst = np.where(habits.random(gone) < 0.5, inside, network.strangers(habits, gone))
    return connections(
        start,
        habits.choice(network.workstations, gone)[target],
        dst[target],
        habits.choice([22, 80, 139, 443, 445, 631, 3389, 5228, 7680, 8080, 9100], gone)[target],
        outcome=outcomes(habits, gone, refused=0.4, unanswered=0.6)[target],
        tries=habits.integers(1, 6, gone)[target],
    )


def _uploads(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """People send attachments and sync folders, which looks like exfiltration."""
    burst, start = bursts(network, rng, count, size=3, gap=15)
    src, dst = network.users(rng, burst[-1] + 1)[burst], network.destinations(rng, burst[-1] + 1)[burst]
    return upload(rng, start, src, dst, around(rng, count, 250_000 * network.appetite, 1.6))


def _backups(network: Network, rng: Generator, count: int) -> pl.DataFrame:
    """Each night the file server sends more out than a thief would."""
    habits = network.habits("backups")
    start = habits.uniform(0, 3) * 3_600 + np.sort(rng.uniform(0, min(20 * count, 4 * 3_600), count))
    return upload(rng, start, network.file_server, network.public_servers[40], around(rng, count, 2e7, 0.9))


def upload(rng: Generator, start: Floats, src: Integers | int, dst: Integers | int, size: Floats) -> pl.DataFrame:
    """Files sent over HTTPS, whoever sends them."""
    count = len(start)
    return connections(
        start,
        src,
        dst,
        443,
        service="ssl",
        outcome=outcomes(rng, count, aborted=0.1),
        sent=600 + size,
        received=around(rng, count, 5_000, 0.4),
        turns=2 + rng.geometric(0.4, count),
        hold=around(rng, count, 1, 1.3),
    )


_ACTIVITIES: dict[Callable[[Network, Generator, int], pl.DataFrame], float] = {
    _browsing: 40,
    _lookups: 28,
    _visitors: 8,
    _polling: 6,
    _file_sharing: 4,
    _clocks: 3,
    _health_checks: 3,
    _dead_ends: 2,
    _mail: 1.5,
    _pings: 1,
    _logins: 0.8,
    _uploads: 0.6,
    _backups: 0.1,
}
