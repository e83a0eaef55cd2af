"""The allow-list: traffic that is known to be harmless, and joins no incident."""

import heapq
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

import polars as pl
from pydantic import StringConstraints, model_validator

from tocsin.errors import TocsinError
from tocsin.settings import Strict
from tocsin.site.ends import DESTINATION, PORT, SOURCE, Network, address_keys, span
from tocsin.site.incidents import Incidents
from tocsin.site.query import Family, Moment, Port, touching
from tocsin.site.store import Store

MOST_ENTRIES = 1000


class Entry(Strict):
    """It covers a flow that meets every condition given."""

    source: Network | None = None
    destination: Network | None = None
    #: The destination's.
    port: Port | None = None
    family: Family | None = None
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
    expires: Moment | None = None

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        networks = [network for network in (self.source, self.destination) if network]
        if self.port is None and not self.family and not any(network.prefixlen for network in networks):
            raise ValueError("this would allow everything; give a source, a destination, a port or a family")
        if len({network.version for network in networks}) > 1:
            raise ValueError("no flow goes between an IPv4 and an IPv6 address")
        if self.family == "sensor_quiet":
            raise ValueError("a quiet sensor has no flows to allow; raise quiet_minutes in the settings")
        return self

    def scope(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"reason", "expires"}, exclude_none=True)

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self.scope().items())


class Listed(NamedTuple):
    number: int
    entry: Entry
    who: str
    added: float
    #: Flagged flows that it has kept out of incidents.
    hits: int
    last_hit: float | None
    #: Past incidents that it hides.
    incidents: int


class Preview(NamedTuple):
    #: Open incidents that the entry covers in whole, and would hide.
    hidden: int
    #: Incidents that it matches, but that stay in sight: they have other flows too, or someone has taken them up.
    kept: int
    #: The riskiest of those that it would hide.
    examples: pl.DataFrame
    #: If not, counting was cut short, and there are at least that many.
    exact: bool = True


class AllowList:
    def __init__(self, store: Store) -> None:
        self._store = store

    def entries(self) -> list[Listed]:
        """All of them, the expired ones too."""
        rows = self._store.rows(
            "SELECT n, entry, who, added, hits, last_hit, "
            "(SELECT count(*) FROM incidents WHERE allowed_by = allowed.n) FROM allowed ORDER BY n"
        )
        return [Listed(number, Entry.model_validate_json(entry), *rest) for number, entry, *rest in rows]

    def active(self, known: Mapping[int, Entry] | None = None) -> dict[int, Entry]:
        """The entries in force, by number. Those already `known` are not parsed again."""
        rows = self._store.rows("SELECT n, entry FROM allowed WHERE coalesce(expires > ?, 1)", [self._store.clock()])
        return {number: (known or {}).get(number) or Entry.model_validate_json(entry) for number, entry in rows}

    def preview(self, entry: Entry, *, limit: int = 10, quick: bool = False) -> Preview:
        matched, covered, values = self._conditions(entry)
        sql = f"SELECT n, risk, {covered} FROM incidents WHERE {matched}"
        rows, exact = self._store.quick_rows(sql, values) if quick else (self._store.rows(sql, values), True)
        hidden = [(risk, number) for number, risk, is_covered in rows if is_covered]
        riskiest = Incidents(self._store).numbered([number for _, number in heapq.nlargest(limit, hidden)])
        return Preview(len(hidden), len(rows) - len(hidden), riskiest, exact)

    def add(self, entry: Entry, *, who: str) -> tuple[int, int]:
        """Returns the entry's number, and how many past incidents it hid."""
        store, now = self._store, self._store.clock()
        expires = entry.expires.timestamp() if entry.expires else None
        if expires is not None and expires <= now:
            raise TocsinError(f"the entry would have expired already, at {entry.expires:%Y-%m-%d %H:%M %Z}")
        with store.writing():
            active = self.active()
            if same := [number for number, other in active.items() if other.scope() == entry.scope()]:
                raise TocsinError(f"entry {same[0]} allows that already; remove it first to change it")
            if len(active) >= MOST_ENTRIES:
                raise TocsinError(f"the allow-list is full at {MOST_ENTRIES:,} entries; join addresses into networks")
            number = store.value(
                "INSERT INTO allowed (entry, who, added, expires) VALUES (?, ?, ?, ?) RETURNING n",
                [entry.model_dump_json(exclude_none=True), who, now, expires],
            )
            store.log(who, "allow", f"added entry {number} ({entry}): {entry.reason}")
            return number, self.hide(number, entry)

    def hide(self, number: int, entry: Entry, *, revision: int | None = None) -> int:
        """Hide the open incidents that an entry covers in whole; with `revision`, only those changed at it."""
        matched, covered, values = self._conditions(entry)
        return self._store.run(
            f"UPDATE incidents SET status = 'allowed', allowed_by = :number, revision = :revision "
            f"WHERE {matched} AND {covered}{'' if revision is None else ' AND revision = :only'}",
            values | {"number": number, "only": revision, "revision": self._store.next_revision()},
        )

    def remove(self, number: int, *, who: str) -> int:
        """Returns how many incidents are open again."""
        store = self._store
        with store.writing():
            entry = store.value("DELETE FROM allowed WHERE n = ? RETURNING entry", [min(number, 1 << 62)])
            if entry is None:
                raise TocsinError(f"the allow-list has no entry {number}")
            store.log(who, "allow", f"removed entry {number} ({Entry.model_validate_json(entry)})")
            revision = store.next_revision()
            sql = "UPDATE incidents SET status = 'open', allowed_by = NULL, revision = ? WHERE allowed_by = ?"
            if store.run(sql, [revision, number]):
                for other in self.active().items():
                    self.hide(*other, revision=revision)
            return int(store.value("SELECT count(*) FROM incidents WHERE revision = ?", [revision]))

    def count_hits(self, hits: Counter[int]) -> None:
        counted = ((count, self._store.clock(), number) for number, count in hits.items())
        self._store.run_many("UPDATE allowed SET hits = hits + ?, last_hit = ? WHERE n = ?", counted)

    def _conditions(self, entry: Entry) -> tuple[str, str, dict[str, Any]]:
        """SQL for the incidents in sight that an entry matches, and for those of them that it may hide."""
        matched = ["family = :family"] if entry.family else []
        covered = ["+status = 'open'", "verdict IS NOT 'attack'"]
        values: dict[str, Any] = {"family": entry.family}
        few = False
        for side, end in {SOURCE: entry.source, DESTINATION: entry.destination, PORT: entry.port}.items():
            if end is not None:
                bounds = f"BETWEEN :low{side} AND :high{side}"
                sql, (values[f"low{side}"], values[f"high{side}"]), rare = touching(self._store, str(side), span(end))
                matched.append(sql.replace("BETWEEN ? AND ?", bounds))
                outside = f"SELECT 1 FROM ends WHERE incident = incidents.n AND side = {side} AND value NOT {bounds}"
                covered.append(f"listed & {side} AND NOT EXISTS ({outside})")
                few |= rare
        matched.append(f"{'+' * few}status IN ('open', 'investigating')")
        return " AND ".join(matched), " AND ".join(covered), values


def first_match(entries: Mapping[int, Entry], flows: pl.DataFrame) -> pl.Series:
    """For each flagged flow, the number of the first entry that covers it, or null."""
    ends = flows.select(
        "family", port="dst_port", source=address_keys(flows["src_addr"]), destination=address_keys(flows["dst_addr"])
    )
    found = []
    for number, entry in entries.items():
        tests = [
            pl.col(name) == getattr(entry, name) for name in ("port", "family") if getattr(entry, name) is not None
        ]
        for name in ("source", "destination"):
            if network := getattr(entry, name):
                low, high = span(network)
                tests.append(pl.col(name).is_between(pl.lit(low), pl.lit(high)))
        found.append(pl.when(tests).then(pl.lit(number, pl.Int64)))
    return ends.select(pl.coalesce(found)).to_series()
