"""Incidents in the store."""

import io
import json
import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import polars as pl

from tocsin.detection import INCIDENT_SCHEMA, SEVERITIES
from tocsin.errors import TocsinError
from tocsin.flows import FAMILIES, SCHEMA, conform, with_community_id
from tocsin.site.ends import DESTINATION, PORT, SOURCE, TAG, address_key, port_key
from tocsin.site.query import Query
from tocsin.site.store import Store

TRIAGE_SCHEMA = pl.Schema(
    {**dict.fromkeys(("status", "owner", "verdict", "true_family"), pl.String), "allowed_by": pl.Int64}
)
#: A closed incident opens again if it is still going on this long after it was closed.
REOPEN_SECONDS = 3600

_MOST_COUNTED = 10_000
_SIDES = {SOURCE: ("src_addr", "sources"), DESTINATION: ("dst_addr", "targets"), PORT: ("dst_port", "ports")}
_ORDERS = {"risk": "risk DESC, severity DESC, seen DESC", "time": "seen DESC, risk DESC"}


def _timeless(dtype: Any) -> Any:
    """In JSON, a time is its number of microseconds."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _timeless(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.List):
        return pl.List(_timeless(dtype.inner))
    return pl.Int64() if isinstance(dtype, pl.Datetime) else dtype


_STORED = pl.Schema({name: _timeless(dtype) for name, dtype in INCIDENT_SCHEMA.items()})


Order = Literal["risk", "time"]


class UnknownIncidentError(TocsinError):
    """No incident has that id, or more than one starts with it."""


class Count(NamedTuple):
    incidents: int
    #: If not, there are at least that many.
    exact: bool


class Incidents:
    def __init__(self, store: Store) -> None:
        self._store = store

    @property
    def revision(self) -> int:
        """It grows whenever an incident changes."""
        return int(self._store.value("SELECT n FROM revision"))

    @property
    def newest(self) -> int:
        """It grows whenever an incident is added."""
        return int(self._store.value("SELECT coalesce(max(n), 0) FROM incidents"))

    def find(
        self, query: Query | None = None, *, order: Order = "risk", limit: int = 50, offset: int = 0
    ) -> pl.DataFrame:
        """The columns of `INCIDENT_SCHEMA` and `TRIAGE_SCHEMA`; the riskiest or the latest first."""
        query, page = query or Query(), f" LIMIT {limit:d} OFFSET {offset:d}"
        sql, parameters = self._ordered(query, order, hopeful=True)
        found, whole = self._store.quick_rows(sql + page, parameters)
        if not whole:
            sql, parameters = self._ordered(query, order)
            found = self._store.rows(sql + page, parameters)
        return self.numbered([row["n"] for row in found])

    def batches(self, query: Query, *, order: Order = "risk", size: int = 1000) -> Iterator[pl.DataFrame]:
        """Every match, as `find` gives them, in flat memory."""
        for rows in self._store.chunks(*self._ordered(query, order), size):
            yield self.numbered([row["n"] for row in rows])

    def _ordered(self, query: Query, order: Order, *, hopeful: bool = False) -> tuple[str, list[Any]]:
        sql, values, few = query.conditions(self._store, hopeful=hopeful)
        if few:
            where, parameters = query.where(self._store)
            matches = f"SELECT n, risk, severity, seen FROM incidents WHERE {where}"
        else:
            # The index has each status in order by itself, and SQLite merges the parts of a union as it reads them.
            statuses = dict.fromkeys(query.status)
            part = f"SELECT n, risk, severity, seen FROM incidents INDEXED BY by_{order} WHERE status = ? AND {sql}"
            matches = " UNION ALL ".join([part] * len(statuses))
            parameters = [value for status in statuses for value in (status, *values)]
        return f"{matches} ORDER BY {_ORDERS[order]}", parameters

    def count(self, query: Query | None = None) -> int:
        where, values = (query or Query()).where(self._store)
        return int(self._store.value(f"SELECT count(*) FROM incidents WHERE {where}", values))

    def quick_count(self, query: Query) -> Count:
        """How many match, as far as a page that must be quick can count."""
        where, values = query.where(self._store, hopeful=True)
        if {name for name, value in query if value is not None} <= {"status", "severity", "family"}:
            return Count(int(self._store.value(f"SELECT total(incidents) FROM counts WHERE {where}", values)), True)
        rows, whole = self._store.quick_rows(f"SELECT 1 FROM incidents WHERE {where} LIMIT {_MOST_COUNTED}", values)
        return Count(len(rows), whole and len(rows) < _MOST_COUNTED)

    def counts(self) -> list[tuple[str, str, str, int]]:
        """Status, severity, family and how many, at once whatever the store's size."""
        rows = self._store.rows("SELECT * FROM counts WHERE incidents > 0")
        return [(status, SEVERITIES[severity], family, count) for status, severity, family, count in rows]

    def resolve(self, start: str) -> str:
        """The id that starts with these digits."""
        start = start.strip().lower()
        found = self._store.rows("SELECT id FROM incidents WHERE id >= ? AND id < ? LIMIT 2", [start, f"{start}~"])
        if not start or not found:
            raise UnknownIncidentError(f"there is no incident {start}")
        if len(found) > 1:
            raise UnknownIncidentError(f"more than one incident starts with {start}; give more digits")
        return str(found[0]["id"])

    def related(self, incident: Mapping[str, Any], host: str, *, limit: int = 8) -> pl.DataFrame:
        """Other incidents of a host that ended within a day of this one, the riskiest first."""
        if incident["first"] is None:
            return self.numbered([])
        # A busy host has very many, so only the latest to be stored are looked at.
        latest = "SELECT * FROM (SELECT incident FROM ends WHERE side = {} AND value = :host ORDER BY 1 DESC LIMIT 999)"
        rows = self._store.rows(
            f"SELECT n FROM incidents WHERE n IN ({latest.format(SOURCE)} UNION {latest.format(DESTINATION)}) "
            "AND id != :id AND seen BETWEEN :first - 86400 AND :last + 86400 ORDER BY risk DESC LIMIT :limit",
            {"host": address_key(host), "id": incident["id"], "limit": limit}
            | {end: incident[end].timestamp() for end in ("first", "last")},
        )
        return self.numbered([row["n"] for row in rows])

    def numbered(self, numbers: Collection[int]) -> pl.DataFrame:
        """Incidents by their rows in the store, in the order given."""
        rows = self._store.rows(
            f"SELECT body, {', '.join(TRIAGE_SCHEMA)} FROM json_each(?) AS wanted "
            "CROSS JOIN incidents ON n = wanted.value CROSS JOIN details ON incident = n ORDER BY wanted.key",
            [json.dumps(list(numbers))],
        )
        bodies = pl.Series([row[0] for row in rows], dtype=pl.String).str.json_decode(pl.Struct(_STORED))
        triage = pl.DataFrame([tuple(row)[1:] for row in rows], TRIAGE_SCHEMA, orient="row")
        return bodies.struct.unnest().cast(INCIDENT_SCHEMA).hstack(triage)

    def record(self, incidents: pl.DataFrame, examples: pl.DataFrame | None = None) -> dict[str, bool]:
        """Keep what a detector found. Returns the ids that are news, each with whether it was known before.

        An incident is news when it is new, more severe than it was, or opened again.
        """
        if incidents.is_empty():
            return {}
        stored = incidents.select(*INCIDENT_SCHEMA).cast(_STORED)
        bodies = stored.select(pl.struct(pl.all()).struct.json_encode()).to_series()
        packed = {} if examples is None else _packed(examples)
        tags, news = _tags(incidents), {}
        with self._store.writing():
            revision = self._store.next_revision()
            for incident, body in zip(stored.drop("drivers").iter_rows(named=True), bodies, strict=True):
                number, known, is_news = self._upsert(incident, revision)
                self._store.run("REPLACE INTO details VALUES (?, ?)", [number, body])
                if incident["id"] in packed:
                    self._store.run("REPLACE INTO examples VALUES (?, ?)", [number, packed[incident["id"]]])
                ends = ((number, side, key) for side, keys in _ends(incident).items() for key in keys)
                self._store.run_many("INSERT OR IGNORE INTO ends VALUES (?, ?, ?)", ends)
                if is_news:
                    news[incident["id"]] = known
            self._store.run_many(f"INSERT OR IGNORE INTO ends SELECT n, {TAG}, ? FROM incidents WHERE id = ?", tags)
        return news

    def _upsert(self, incident: Mapping[str, Any], revision: int) -> tuple[int, bool, bool]:
        now = self._store.clock()
        values = {
            **{name: incident[name] for name in ("id", "family", "direction")},
            # As people see it. Among the many that are all but certain, severity then decides the order.
            "risk": round(incident["risk"], 2),
            "severity": SEVERITIES.index(incident["severity"]),
            "seen": now if incident["last"] is None else incident["last"] / 1e6,
            "listed": _listed(incident),
            "updated": now,
            "revision": revision,
        }
        before = next(iter(self._store.rows("SELECT * FROM incidents WHERE id = ?", [incident["id"]])), None)
        if before is None:
            sql = f"INSERT INTO incidents ({', '.join(values)}) VALUES (:{', :'.join(values)}) RETURNING n"
            return self._store.value(sql, values), False, True
        worse = values["severity"] > before["severity"] and before["verdict"] != "benign"
        closed = before["status"] == "closed" and before["verdict"] != "benign"
        # Allowed flows join no incident, so one that grows has flows that the allow-list does not cover.
        reopened = before["status"] == "allowed" or (
            closed and (worse or values["seen"] > before["triaged"] + REOPEN_SECONDS)
        )
        if reopened:
            values |= {"status": "open", "allowed_by": None}
        changes = ", ".join(f"{name} = :{name}" for name in values if name != "id")
        self._store.run(f"UPDATE incidents SET {changes} WHERE id = :id", values)
        return before["n"], True, worse or reopened

    def labelled_flows(self, *, latest: int = -1) -> pl.DataFrame:
        """The sample flows of the incidents that have a verdict, labelled by it, with the id in `incident`."""
        rows = self._store.rows(
            "SELECT id, verdict, coalesce(true_family, family), flows FROM incidents JOIN examples ON incident = n "
            "WHERE verdict IS NOT NULL ORDER BY triaged DESC LIMIT ?",
            [latest],
        )
        if not rows:
            return SCHEMA.to_frame().with_columns(incident=pl.lit(None, pl.String))
        lines = io.BytesIO(b"".join(zlib.decompress(row["flows"]) for row in rows))
        flows = conform(pl.read_ndjson(lines, infer_schema_length=None).with_columns(pl.col(pl.Null).cast(pl.Float64)))
        names = {"incident": pl.String, "label": pl.String, "family": pl.String}
        verdicts = pl.DataFrame([tuple(row)[:3] for row in rows], names, orient="row")
        family = pl.col("family").replace("probes", "scan")
        verdicts = verdicts.with_columns(pl.when(pl.col("label") == "attack", family.is_in(FAMILIES)).then(family))
        return conform(flows.drop("label", "family").join(verdicts, on="incident", maintain_order="left"))

    def expire(self, keep_days: float, *, most: int = 1000) -> int:
        """Delete old incidents, but none that has a verdict, is being looked into or is still to be sent."""
        return self._store.run(
            "DELETE FROM incidents WHERE n IN (SELECT n FROM incidents INDEXED BY expiring "
            "WHERE verdict IS NULL AND updated < ? AND status != 'investigating' "
            "AND NOT EXISTS (SELECT 1 FROM outbox WHERE incident = incidents.n) LIMIT ?)",
            [self._store.clock() - keep_days * 86_400, most],
        )


def _ends(incident: Mapping[str, Any]) -> dict[int, list[bytes]]:
    found = {}
    for side, (column, _) in _SIDES.items():
        values = {*(incident[f"{column}s"] or ()), incident[column]} - {None}
        found[side] = [port_key(value) if side == PORT else address_key(value) for value in values]
    return found


def _tags(incidents: pl.DataFrame) -> list[tuple[bytes, str]]:
    """Each tag, with its incident's id."""
    flows = with_community_id(incidents.select("id", "samples").explode("samples").unnest("samples"))
    services = pl.col("service").cast(pl.String).str.to_lowercase().str.split(",")
    tags = flows.select(
        "id", tag=pl.concat_list("community_id", pl.col("protocol").cast(pl.String), services.fill_null([]))
    )
    return tags.explode("tag").drop_nulls().unique().select(pl.col("tag").cast(pl.Binary), "id").rows()


def _listed(incident: Mapping[str, Any]) -> int:
    def whole(column: str, count: str) -> bool:
        values = [*(incident[f"{column}s"] or ()), *(sample[column] for sample in incident["samples"] or ())]
        return None not in values and 0 < incident[count] <= len(incident[f"{column}s"] or ())

    return sum(side for side, names in _SIDES.items() if whole(*names))


def _packed(examples: pl.DataFrame) -> dict[str, bytes]:
    if examples.is_empty():
        return {}
    flows = examples.drop("label", "family", "attack_name", "label_weight").with_columns(
        pl.col(pl.Float32).cast(pl.Float64), pl.col(pl.Datetime).dt.epoch("us")
    )
    lines = flows.select("incident", line=pl.struct(pl.all()).struct.json_encode() + "\n")
    joined = lines.group_by("incident").agg(pl.col("line").str.join(""))
    return {incident: zlib.compress(text.encode(), 1) for incident, text in joined.iter_rows()}
