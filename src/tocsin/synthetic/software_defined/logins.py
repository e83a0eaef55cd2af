"""The network's authentication events."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address

import numpy as np
import polars as pl
from numpy.random import Generator

from tocsin.features.zero_trust.events import EVENT_SCHEMA
from tocsin.synthetic.network import DAY
from tocsin.synthetic.software_defined.fabric import Fabric

_HOUR = 3600
#: The fields of `EVENT_SCHEMA`, with the time in seconds since midnight.
Event = tuple[float, str, str, str, bool, bool, float | None]


def logins(fabric: Fabric, rng: Generator, midnight: float, thefts: Sequence[tuple[float, int]]) -> pl.DataFrame:
    """`thefts` are the times and hosts at which somebody logs in with a stolen password."""
    events: list[Event] = []
    habits = fabric.habits("logins")
    for host in fabric.accounts:
        careful = 0.95 if host in fabric.admins else habits.uniform(0.3, 0.9)
        # From the evening before, so that the day begins with sessions under way.
        for moment in np.arange(-rng.uniform(0, 4 * _HOUR), DAY, 4 * _HOUR):
            if host not in fabric.workstations:
                events += _login(fabric, rng, moment, host, failures=0, mfa=False, similarity=None)
            elif rng.random() < 0.9:
                failures, mfa = rng.geometric(0.75) - 1, rng.random() < careful
                events += _login(fabric, rng, moment, host, failures=failures, mfa=mfa, similarity=rng.beta(6, 2))
                if rng.random() < 0.15:
                    events.append(_event(fabric, moment + rng.uniform(2, 4) * _HOUR, host, "logout"))
    for moment, host in thefts:
        failures, mfa = rng.geometric(0.4) - 1, rng.random() < 0.15
        events += _login(fabric, rng, moment, host, failures=failures, mfa=mfa, similarity=rng.beta(3, 3))
    frame = pl.DataFrame(events, {**EVENT_SCHEMA, "time": pl.Float64}, orient="row")
    frame = frame.with_columns((pl.col("time") + midnight).cast(pl.Int64) * 1_000_000, pl.col("similarity").round(2))
    return frame.cast(EVENT_SCHEMA).sort("time", maintain_order=True)


def _event(fabric: Fabric, moment: float, host: int, result: str) -> Event:
    return float(moment), fabric.accounts[host], str(IPv4Address(host)), result, False, False, None


def _login(
    fabric: Fabric, rng: Generator, moment: float, host: int, *, failures: int, mfa: bool, similarity: float | None
) -> Iterator[Event]:
    for earlier in range(failures, 0, -1):
        yield _event(fabric, moment - 8 * earlier, host, "failure")
    yield *_event(fabric, moment, host, "success")[:4], bool(mfa), bool(rng.random() < 0.9), similarity
