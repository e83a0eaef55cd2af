"""Which incidents are meant."""

import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field

from tocsin.detection import KINDS, SEVERITIES
from tocsin.errors import TocsinError
from tocsin.settings import Strict
from tocsin.site.ends import DESTINATION, PORT, SOURCE, TAG, Network, Span, span
from tocsin.site.store import Store

Status = Literal["open", "investigating", "closed", "allowed"]
STATUSES: tuple[Status, ...] = get_args(Status)

#: Fewer rows than the first are looked up at once. Fewer than the second are, if a short scan has not done the job.
_RARE, _UNCOMMON = 10_000, 250_000
_ENDS = "SELECT incident FROM ends WHERE side IN ({}) AND value BETWEEN ? AND ?"
_TAGGED = f"SELECT incident FROM ends WHERE side = {TAG} AND value = ?"
_NOTED = (
    "SELECT incident FROM actions CROSS JOIN changes ON action = actions.n "
    "WHERE kind = 'triage' AND instr(casefold(iif(kind = 'triage', json_extract(what, '$.note'), NULL)), ?)"
)
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _zoned(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def read_moment(written: str, direction: int) -> datetime:
    """A date or time, or a span such as 7d ahead of now (`direction` 1) or behind it (-1)."""
    if length := re.fullmatch(r"(\d{1,4}) ?([mhdw])", written.strip().lower()):
        return datetime.now(UTC) + direction * timedelta(**{_UNITS[length[2]]: int(length[1])})
    try:
        return _zoned(datetime.fromisoformat(written.strip().upper()))
    except ValueError:
        raise TocsinError(f"cannot read the time {written!r}; write 2027-03-01, 2027-03-01T14:00, 12h or 7d") from None


def _family(written: str) -> str:
    name = written.strip().lower().replace(" ", "_").replace("-", "_")
    if name not in KINDS:
        raise ValueError(f"there is no family {written!r}; choose from {', '.join(KINDS)}")
    return name


Family = Annotated[str, AfterValidator(_family)]
Port = Annotated[int, Field(ge=0, le=65535)]
#: A row's number, as SQLite can hold it.
Number = Annotated[int, Field(ge=0, lt=1 << 63)]
Moment = Annotated[datetime, AfterValidator(_zoned)]


class Query(Strict):
    """Incidents that meet every condition given. For what people type, make it with `settings.check`."""

    status: tuple[Status, ...] = Field(default=STATUSES, min_length=1)
    ids: tuple[str, ...] | None = Field(default=None, max_length=10_000)
    #: The first digits of an id.
    id: str | None = Field(default=None, pattern="^[0-9a-f]{4,16}$")
    family: Family | None = None
    #: This one or worse.
    severity: Literal["low", "medium", "high", "critical"] | None = None
    direction: Literal["inbound", "outbound", "internal", "external"] | None = None
    #: An address or network among the sources and destinations that an incident lists.
    address: Network | None = None
    #: A second one.
    peer: Network | None = None
    source: Network | None = None
    destination: Network | None = None
    port: Port | None = None
    #: That of one of its sample flows.
    community_id: str | None = None
    #: Each is part of its kind, its ATT&CK technique or tactic, or a note; or is its owner, protocol or service.
    words: tuple[str, ...] | None = Field(default=None, max_length=10)
    #: An empty name finds those that have no owner.
    owner: str | None = None
    verdict: Literal["attack", "benign", "none"] | None = None
    #: Bounds on the time of the last flow. A time without a zone is UTC.
    since: Moment | None = None
    until: Moment | None = None
    #: Changed after this value of `Incidents.revision`.
    after_revision: Number | None = None
    #: Stored no later than this value of `Incidents.newest`.
    up_to: Number | None = None

    def conditions(self, store: Store, *, hopeful: bool = False) -> tuple[str, list[Any], bool]:
        """SQL for all but the status, its parameters, and whether it picks its rows without a scan.

        A `hopeful` caller wants only the first matches, and expects a scan to meet them soon.
        """
        tests: list[tuple[str, Any]] = [
            ("family = ?", self.family),
            ("severity >= ?", self.severity and SEVERITIES.index(self.severity)),
            ("direction = ?", self.direction),
            ("coalesce(owner, '') = ?", self.owner),
            ("coalesce(verdict, 'none') = ?", self.verdict),
            ("seen >= ?", self.since and self.since.timestamp()),
            ("seen <= ?", self.until and self.until.timestamp()),
            ("+n <= ?", self.up_to),
        ]
        parts = [(sql, [value], False) for sql, value in tests if value is not None]
        if self.ids is not None:
            marks = ", ".join("?" * len(self.ids))
            parts.append((f"n IN (SELECT n FROM incidents WHERE id IN ({marks}))", list(self.ids), True))
        if self.id:
            parts.append(("n IN (SELECT n FROM incidents WHERE id BETWEEN ? AND ?)", [self.id, f"{self.id}~"], True))
        if self.community_id:
            parts.append((f"n IN ({_TAGGED})", [self.community_id.encode()], True))
        parts += [_mentioning(store, word.casefold()) for word in self.words or ()]
        parts += [(f"n IN ({sql})", values, True) for sql, values in self._shortcuts() if _is_rare(store, sql, values)]
        if self.after_revision is not None:
            changed = "SELECT n FROM incidents WHERE revision > ?"
            rare = _is_rare(store, changed, [self.after_revision])
            parts.append((f"n IN ({changed})" if rare else "revision > ?", [self.after_revision], rare))
        either = f"{SOURCE}, {DESTINATION}"
        ends = [
            (either, self.address),
            (either, self.peer),
            (str(SOURCE), self.source),
            (str(DESTINATION), self.destination),
            (str(PORT), self.port),
        ]
        most = 0 if any(part[2] for part in parts) else _RARE if hopeful else _UNCOMMON
        spans, rarest = [(sides, span(end)) for sides, end in ends if end is not None], None
        for sides, keys in spans:
            if (size := _count(store, _ENDS.format(sides), list(keys), most)) < most:
                rarest, most = (sides, keys), size
        parts += [_touching(sides, keys, look_up=(sides, keys) == rarest) for sides, keys in spans]
        sql = " AND ".join(part[0] for part in parts) or "1"
        return sql, [value for part in parts for value in part[1]], any(part[2] for part in parts)

    def _shortcuts(self) -> Iterator[tuple[str, list[Any]]]:
        """Sets of rows that hold every match, and that an index gives directly."""
        if self.owner:
            yield "SELECT n FROM incidents WHERE owner = ?", [self.owner]
        if self.verdict in ("attack", "benign"):
            yield "SELECT n FROM incidents INDEXED BY judged WHERE verdict IS NOT NULL", []
        if self.since or self.until:
            bounds = (
                self.since.timestamp() if self.since else -math.inf,
                self.until.timestamp() if self.until else math.inf,
            )
            during = f"status IN ({', '.join('?' * len(self.status))}) AND seen BETWEEN ? AND ?"
            yield f"SELECT n FROM incidents INDEXED BY by_time WHERE {during}", [*self.status, *bounds]

    def where(self, store: Store, *, hopeful: bool = False) -> tuple[str, list[Any]]:
        sql, values, few = self.conditions(store, hopeful=hopeful)
        # A plus keeps SQLite from choosing the status's index over a short list of rows.
        return f"{'+' * few}status IN ({', '.join('?' * len(self.status))}) AND {sql}", [*self.status, *values]


def _mentioning(store: Store, word: str) -> tuple[str, list[Any], bool]:
    rows = f"{_NOTED} UNION ALL {_TAGGED} UNION ALL SELECT n FROM incidents WHERE owner = ?"
    values = [word, word.encode(), word]
    # An incident's technique follows from its family, and from whether it came from outside.
    kinds = [
        f"(family = '{family}' AND direction {test} 'inbound')"
        for family, kind in KINDS.items()
        for test, technique in (("IS NOT", kind.inside), ("IS", kind.outside or kind.inside))
        if any(word in text.casefold() for text in (family, kind.title, *technique) if text)
    ]
    return f"({' OR '.join([*kinds, f'n IN ({rows})'])})", values, not kinds and _is_rare(store, rows, values)


def touching(store: Store, sides: str, keys: Span) -> tuple[str, list[Any], bool]:
    """A rare end is looked up once. A common one is looked for in each incident, since a page is soon full."""
    return _touching(sides, keys, look_up=_is_rare(store, _ENDS.format(sides), list(keys)))


def _touching(sides: str, keys: Span, *, look_up: bool) -> tuple[str, list[Any], bool]:
    ends = _ENDS.format(sides)
    if look_up:
        return f"n IN ({ends})", list(keys), True
    return f"EXISTS ({ends} AND incident = incidents.n)", list(keys), False


def _is_rare(store: Store, sql: str, values: list[Any]) -> bool:
    return _count(store, sql, values, _RARE) < _RARE


def _count(store: Store, sql: str, values: list[Any], most: int) -> int:
    return int(store.value(f"SELECT count(*) FROM ({sql} LIMIT {most})", values))
