"""Flows in, flows with their zero-trust context out. It looks only backwards, and reads no label."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.errors import InputError
from tocsin.features.slots import Keys
from tocsin.features.zero_trust.access import AccessTables
from tocsin.features.zero_trust.auth import AuthLog
from tocsin.features.zero_trust.columns import COMPLIANCE, CONFIDENCE, CROSSING, PATH, SEVERITY, TIER, USER
from tocsin.features.zero_trust.memory import Memory
from tocsin.features.zero_trust.places import NOWHERE, Places
from tocsin.features.zero_trust.policy import Policy
from tocsin.settings import Strict

#: The weights in the risk tier of breaking the policy, an unsure identity, a severe crossing and past breaches.
_BREACH, _STRANGER, _CROSSING, _PAST = 0.35, 0.25, 0.2, 0.2
#: Past breaches count for half of their weight at this many minutes.
_HALF_PAST = 10


class ZeroTrustSettings(Strict):
    policy: Path
    #: Authentication events: a file, or a folder of them.
    auth_log: Path | None = None
    #: How to read a date such as 01/02/2024 there.
    date_order: Literal["dmy", "mdy"] | None = None

    def under(self, folder: Path) -> Self:
        """With relative paths starting at `folder`."""
        paths = {name: folder / value.expanduser() for name, value in self if isinstance(value, Path)}
        return self.model_copy(update=paths)


class ZeroTrust:
    """A policy and a log. What it learns of one stream of flows is in that stream's `Memory`."""

    def __init__(self, policy: Policy, log: AuthLog | None = None, secret: bytes = b"") -> None:
        """`secret` keys the hashes by which a `Memory` knows identities."""
        if log is None and any(map(policy.users_of, policy.access)):
            raise InputError("the policy names users, so it needs an authentication log to tell who they are")
        self.policy, self.log, self._secret = policy, log, secret
        self._places = Places(policy)
        self._access = AccessTables(policy, self._places)
        self._sensitivity = np.array([policy.outside_sensitivity, *(s.sensitivity for s in policy.segments.values())])
        # A rule is known by what it covers, so that its counts outlive an edit of the policy.
        self._rule_keys = _keys(
            str((rule.sources, rule.destinations, rule.protocols, rule.ports)) for rule in self._access.rules
        )

    @classmethod
    def load(cls, settings: ZeroTrustSettings) -> Self:
        policy = Policy.load(settings.policy)
        return cls(policy, AuthLog.read(settings.auth_log, settings.date_order) if settings.auth_log else None)

    def see(self, flows: pl.DataFrame, memory: Memory) -> pl.DataFrame:
        """How a stream is cut into batches changes nothing. Flows that hold a context already keep it."""
        hosts, numbers = _distinct(pl.concat([flows["src_addr"], flows["dst_addr"]]))
        src, dst = np.split(self._places.of(hosts)[numbers], 2)
        source, target, host = self._places.segments[src], self._places.segments[dst], numbers[: len(flows)]
        covered = (source != NOWHERE) & (target != NOWHERE) & (source + target > 0)
        start = flows["start"].to_physical().cast(pl.Float64).to_numpy() / 1e6

        users, confidence = pl.Series(dtype=pl.String).clear(len(flows)), np.full(len(flows), np.nan)
        if self.log:
            users, confidence = self.log.sessions(hosts, host, start, self.policy.session_hours * 3600)
            confidence = np.where(np.isfinite(start), confidence, np.nan)

        # An outsider who has not logged in is not remembered: there is no end of them, and they can forge addresses.
        known = covered & np.isfinite(start) & ((source > 0) | users.is_not_null().to_numpy())
        names, identities = _distinct(users.fill_null(flows["src_addr"]).filter(known))
        keys = np.zeros(len(flows), np.uint64)
        keys[known] = _keys(names.drop_nulls(), self._secret)[identities]

        rules, met = self._access.closest(flows, src, dst, users)
        limits = self._access.limits[rules]
        sizes = flows.select(pl.sum_horizontal(pl.col("src_bytes", "dst_bytes").cast(pl.Float64)))
        volumes, rows = sizes.to_series().to_numpy(writable=True), np.flatnonzero(known & np.isfinite(limits))
        volumes[rows] = memory.volume(keys[rows] ^ self._rule_keys[rules[rows]], start[rows], volumes[rows])
        compliance = np.where(rules >= 0, (met + (volumes <= limits)) / 4, 0)

        past = np.zeros(len(flows))
        past[known] = memory.breaches(keys[known], start[known], compliance[known] < 1)
        crossing = source != target
        severity = crossing * self._sensitivity[target]
        risk = (
            _BREACH * (1 - compliance)
            + _STRANGER * (1 - np.nan_to_num(confidence, nan=0.5))
            + _CROSSING * severity
            + _PAST * past / (past + _HALF_PAST)
        )
        tier = np.minimum(1 + np.floor(np.round(risk * 5, 6)), 5)

        measures = {COMPLIANCE: compliance, CONFIDENCE: confidence, CROSSING: crossing, SEVERITY: severity, TIER: tier}
        columns = [
            pl.Series(name, np.where(covered, values, np.nan).astype(np.float32), nan_to_null=True)
            for name, values in measures.items()
        ]
        segments = pl.Series([*self._places.names, None])
        path = segments.gather(np.where(covered, source, -1)) + " to " + segments.gather(target)
        columns += [users.alias(USER), path.alias(PATH)]
        return flows.with_columns(
            flows[new.name].cast(new.dtype, strict=False).fill_null(new) if new.name in flows else new
            for new in columns
        )


def with_zero_trust(batches: Iterable[pl.DataFrame], trust: ZeroTrust | None) -> Iterator[pl.DataFrame]:
    """One site's stream of flows, with their zero-trust columns. With no `trust` they pass as they are."""
    if trust is None:
        return iter(batches)
    memory = Memory()
    return (trust.see(flows, memory) for flows in batches)


def _distinct(names: pl.Series) -> tuple[pl.Series, NDArray[np.int32]]:
    """The distinct names and then a null, and each name's place among them."""
    distinct = names.drop_nulls().unique()
    places = names.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(len(distinct))
    return distinct.extend_constant(None, 1), places.to_numpy()


def _keys(names: Iterable[str], secret: bytes = b"") -> Keys:
    digests = (hashlib.blake2b(name.encode(), digest_size=8, key=secret).digest() for name in names)
    return np.frombuffer(b"".join(digests), np.uint64)
