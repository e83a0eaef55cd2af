"""A policy's access rules as tables, and the rule that each flow comes closest to."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.zero_trust.places import Places
from tocsin.features.zero_trust.policy import MINUTES_A_DAY, Policy
from tocsin.flows.protocols import PROTOCOLS
from tocsin.jit import kernel

Table = NDArray[np.bool_]
Numbers = NDArray[np.int32]

_PORTS, _MINUTES_A_WEEK = 1 << 16, 7 * MINUTES_A_DAY
#: A flow's protocol, port and minute of the week are places in one row of conditions. The last is for an absent value.
_FIRST_PORT = len(PROTOCOLS)
_FIRST_MINUTE = _FIRST_PORT + _PORTS
_ABSENT = _FIRST_MINUTE + _MINUTES_A_WEEK


class AccessTables:
    def __init__(self, policy: Policy, places: Places) -> None:
        #: Of two rules that fit a flow equally well, the more generous comes first and counts.
        self.rules = sorted(policy.access, key=lambda rule: -(rule.megabytes_per_hour or np.inf))
        #: Each rule's bytes an hour. The last is for flows that have no rule.
        self.limits = np.array([*((rule.megabytes_per_hour or np.inf) * 1e6 for rule in self.rules), np.inf])
        self._time_zone = policy.time_zone
        self._users = pl.Enum(sorted({user for rule in self.rules for user in policy.users_of(rule)}))
        users, count = self._users.categories, len(self.rules)
        self._sources, self._destinations = np.zeros((2, len(places.segments), count), np.bool_)
        self._people = np.ones((len(users) + 1, count), np.bool_)
        unmet = np.zeros((count, _ABSENT + 1), np.bool_)
        for number, rule in enumerate(self.rules):
            self._sources[:, number] = places.within(rule.sources)
            self._destinations[:, number] = places.within(rule.destinations)
            if allowed := policy.users_of(rule):
                self._people[:, number] = [*users.is_in(list(allowed)), False]
            protocols, ports, minutes = np.split(unmet[number, :_ABSENT], [_FIRST_PORT, _FIRST_MINUTE])
            if rule.protocols:
                protocols[:] = ~np.isin(np.arange(len(protocols)), rule.protocols)
            if rule.ports:
                ports[:] = True
                for span in rule.ports:
                    ports[span.start : span.stop] = False
            if rule.days or rule.hours:
                minutes[:] = True
                for day in {day for days in rule.days for day in days} or range(7):
                    for span in rule.hours or [range(MINUTES_A_DAY)]:
                        minutes[(day * MINUTES_A_DAY + np.arange(span.start, span.stop)) % _MINUTES_A_WEEK] = False
        self._unmet = unmet

    def closest(self, flows: pl.DataFrame, src: Numbers, dst: Numbers, users: pl.Series) -> tuple[Numbers, Numbers]:
        """For flows between these places: each one's rule or -1, and how many of protocol, port and time it meets."""
        local = pl.col("start").dt.convert_time_zone(self._time_zone).dt
        minute = ((local.weekday().cast(pl.Int32) - 1) * 24 + local.hour()) * 60 + local.minute()
        conditions = flows.select(
            protocol=pl.col("protocol").cast(pl.Enum(PROTOCOLS), strict=False).to_physical().cast(pl.Int32),
            port=pl.col("dst_port").cast(pl.Int32) + _FIRST_PORT,
            minute=minute + _FIRST_MINUTE,
        )
        people = users.cast(self._users, strict=False).to_physical().cast(pl.Int32).fill_null(len(self._people) - 1)
        rules, met = np.full(len(flows), -1, np.int32), np.zeros(len(flows), np.int32)
        _closest(
            (self._sources, self._destinations, self._people, self._unmet),
            (src, dst, people.to_numpy(writable=True)),
            np.ascontiguousarray(conditions.fill_null(_ABSENT).to_numpy(writable=True), np.int32),
            rules,
            met,
        )
        return rules, met


@kernel
def _closest(
    tables: tuple[Table, Table, Table, Table],
    ends: tuple[Numbers, Numbers, Numbers],
    conditions: Numbers,
    rules: Numbers,
    met: Numbers,
) -> None:
    sources, destinations, people, unmet = tables
    src, dst, user = ends
    for row in range(len(rules)):
        for rule in range(len(unmet)):
            if sources[src[row], rule] and destinations[dst[row], rule] and people[user[row], rule]:
                count = 3
                for condition in conditions[row]:
                    count -= unmet[rule, condition]
                if rules[row] < 0 or count > met[row]:
                    rules[row], met[row] = rule, count
                if count == 3:
                    break
