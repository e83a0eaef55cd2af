"""Apply a policy to one batch of flows at a time."""

import os
from collections.abc import Iterable
from ipaddress import ip_address

import polars as pl

from tocsin.anonymization.addresses import Addresses
from tocsin.anonymization.fields import KINDS, POLICY_ID, is_mac
from tocsin.anonymization.key import KEY_BYTES, Key
from tocsin.anonymization.policy import FrozenPolicy, Policy
from tocsin.anonymization.techniques import BLACK_MARKER, KEEP, PSEUDONYMS, Pseudonym, Technique
from tocsin.errors import TocsinError
from tocsin.flows import SCHEMA, cells
from tocsin.flows.networks import PRIVATE_NETWORKS, SCOPE_COLUMNS, SCOPES, Network
from tocsin.settings import Strict, check

KeySource = Key | str | os.PathLike[str]

#: Zeek's word on whether each end is local.
_LOCAL = {"src_addr": "local_orig", "dst_addr": "local_resp"}
#: A table of unknown origin may have host names or addresses in the columns that should hold one short word.
_WORDS, _NOT_A_WORD = ("service", "state"), r"[.:@]"
#: A flow that was recorded from its reply runs from a server's port to one that a client drew.
_LAST_SERVER_PORT, _FIRST_DRAWN_PORT = 1023, 32768


class _Given(Strict):
    policy: FrozenPolicy


class Anonymizer:
    """Call it with a batch of the flow table. Flows that have been through the same policy come out unchanged.

    `key` is a key or its file, which is made if the policy needs it. `home` is the site's own networks.
    """

    def __init__(
        self, policy: Policy, key: KeySource | None = None, home: Iterable[Network] = PRIVATE_NETWORKS
    ) -> None:
        self.policy, self._home = check(_Given, {"policy": policy}, "the policy").policy, tuple(home)
        if not policy.needs_key:
            self._key = Key(bytes(KEY_BYTES))  # no rule reads it
        elif key is None:
            raise TocsinError("the policy makes pseudonyms or shifts times, so it needs a key; name a file for it")
        else:
            self._key = key if isinstance(key, Key) else Key.at(key)

    def __call__(self, flows: pl.DataFrame, done: pl.Series | None = None) -> pl.DataFrame:
        """`done` says which flows are anonymised already; by default, those with this policy's mark."""
        done = been_through(self.policy, flows) if done is None else done
        flows = self._without_clients_ports(flows, done)
        columns: list[pl.Series] = []
        scopes: list[pl.Series] = []
        for column in flows:
            name, rule = column.name, self.policy.rule(column.name)
            if rule == BLACK_MARKER:
                columns += [column.clear(len(column))] if name in SCHEMA else []
            elif rule == KEEP:
                columns.append(column.set(column.str.contains(_NOT_A_WORD), None) if name in _WORDS else column)
                scopes += [self._scope(flows, name, None)] if SCOPE_COLUMNS.get(name) in flows.schema else []
            else:
                hidden, addresses = self._hide(column, rule)
                # Only the mark shows that these have been applied; the other techniques can safely be repeated.
                once = rule.needs_key and not isinstance(rule, Pseudonym)
                columns.append(_unless(done, column, hidden) if once else hidden)
                scopes += [self._scope(flows, name, addresses)] if name in SCOPE_COLUMNS else []
        return pl.DataFrame([*columns, *scopes]).with_columns(pl.lit(self.policy.id).alias(POLICY_ID))

    @property
    def fixes_columns(self) -> bool:
        """Whether every batch comes out with the same columns, whichever it came with."""
        policy = self.policy
        return not policy.columns and policy.rule("mac") == BLACK_MARKER and all(map(policy.hides, SCOPE_COLUMNS))

    def translate(self, written: str) -> str:
        """What an address becomes; or, for a `Pseudonym` of an IPv4 address, that address."""
        if (canonical := cells.canonical_address(written)) is None:
            raise TocsinError(f"{written!r} is not an IP address")
        address, rule = ip_address(canonical), self.policy.rule("src_addr")
        if rule == BLACK_MARKER:
            raise TocsinError("the policy removes addresses, so they have no pseudonyms")
        if not isinstance(rule, Pseudonym) or address not in PSEUDONYMS:
            return str(self(pl.DataFrame({"src_addr": [canonical]}))["src_addr"].item())
        if (original := rule.reverse(int(address), self._key)) is None:
            raise TocsinError(f"{written} stands for an IPv6 address, or was made with another key")
        return str(original)

    def _without_clients_ports(self, flows: pl.DataFrame, done: pl.Series) -> pl.DataFrame:
        """A source port that the policy hides must not get out as the destination port of a reply."""
        if self.policy.hides("dst_port") or not self.policy.hides("src_port") or "src_port" not in flows:
            return flows
        reply = (pl.col("src_port") <= _LAST_SERVER_PORT) & (pl.col("dst_port") >= _FIRST_DRAWN_PORT) & ~done
        return flows.with_columns(dst_port=pl.when(reply).then(None).otherwise("dst_port"))

    def _hide(self, column: pl.Series, rule: Technique) -> tuple[pl.Series, Addresses | None]:
        """A source's own column is taken to hold what its technique is for, and any other cell becomes null."""
        own = "address" if "address" in rule.kinds else "number"
        kind = KINDS.get(column.name, "mac" if is_mac(column.name) else own)
        if kind in ("address", "mac"):
            addresses = Addresses(column, mac=kind == "mac")
            return addresses.changed(lambda rows: rule.on_addresses(rows, self._key)), addresses
        values = column if column.name in SCHEMA else cells.number(column).cast(pl.Float64)
        return rule.on_values(values, self._key), None

    def _scope(self, flows: pl.DataFrame, end: str, addresses: Addresses | None) -> pl.Series:
        """Where a hidden address lay, so that a flow keeps its direction. An earlier policy's word on it stands."""
        name = SCOPE_COLUMNS[end]
        scope = addresses.scopes(self._home) if addresses else flows[end].clear(len(flows))
        if _LOCAL[end] in flows:
            scope = scope.set(cells.text(flows[_LOCAL[end]]).eq_missing("T") & scope.eq_missing("away"), "home")
        if name in flows:
            earlier = cells.text(flows[name])
            scope = _unless(earlier.is_in(SCOPES).fill_null(False), earlier, scope)
        return scope.alias(name)


def been_through(policy: Policy, flows: pl.DataFrame) -> pl.Series:
    """Whether each flow bears this policy's mark."""
    if POLICY_ID not in flows:
        return pl.repeat(False, len(flows), eager=True)
    return cells.text(flows[POLICY_ID]).eq_missing(policy.id)


def _unless(mask: pl.Series, old: pl.Series, new: pl.Series) -> pl.Series:
    return old.cast(new.dtype).zip_with(mask, new) if mask.any() else new
