"""What people decide about incidents. Every decision is logged with its author, and can be undone."""

import sqlite3
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from tocsin.errors import TocsinError
from tocsin.flows import FAMILIES
from tocsin.settings import Strict
from tocsin.site.incidents import TRIAGE_SCHEMA
from tocsin.site.query import Family, Query
from tocsin.site.store import Store

#: Someone else has since given the verdict that an incident has now.
_SECONDED = (
    "EXISTS (SELECT 1 FROM changes AS later CROSS JOIN actions ON actions.n = later.action "
    "WHERE later.incident = incidents.n AND later.action > :action AND who != :author "
    "AND iif(kind = 'triage', json_extract(what, '$.verdict'), NULL) = incidents.verdict)"
)


def _attack(family: str) -> str:
    if family not in FAMILIES:
        raise ValueError(f"a label's family is one of {', '.join(FAMILIES)}")
    return family


class Change(Strict):
    """Only what is given changes, so two people who edit different things do not undo each other."""

    status: Literal["open", "investigating", "closed"] | None = None
    #: An empty name takes the owner away.
    owner: str | None = Field(default=None, max_length=100)
    #: It labels the incident's sample flows for training.
    verdict: Literal["attack", "benign", "none"] | None = None
    #: What the attack really was.
    family: Annotated[Family, AfterValidator(_attack)] | None = None
    note: str | None = Field(default=None, min_length=1, max_length=10_000)

    @model_validator(mode="after")
    def _meaningful(self) -> Self:
        if self.family and self.verdict != "attack":
            raise ValueError("a family goes with the verdict attack")
        if not self.columns() and not self.note:
            raise ValueError("give a status, an owner, a verdict or a note")
        return self

    def columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        if self.status:
            columns |= {"status": self.status, "allowed_by": None}
        if self.owner is not None:
            columns["owner"] = self.owner.strip() or None
        if self.verdict:
            columns |= {"verdict": None if self.verdict == "none" else self.verdict, "true_family": self.family}
        return columns

    def __str__(self) -> str:
        return "; ".join(f"{name}: {value or 'nobody'}" for name, value in self if value is not None)


class ConflictError(TocsinError):
    """Someone else decided first. Nothing was changed."""


class Done(NamedTuple):
    action: int
    incidents: int


class Triage:
    def __init__(self, store: Store) -> None:
        self._store = store

    @property
    def latest(self) -> int:
        """The number of the last action."""
        return int(self._store.value("SELECT coalesce(max(n), 0) FROM actions"))

    def apply(self, query: Query, change: Change, *, who: str, seen: int | None = None) -> Done:
        """Change every incident that matches.

        `seen` is `latest` as it was when the person looked. A verdict that another has given since is not replaced.
        """
        store, now = self._store, self._store.clock()
        with store.writing():
            where, values = query.where(store)
            action = store.log(who, "triage", change.model_dump_json(exclude_none=True))
            count = store.run(
                f"INSERT INTO changes SELECT n, ?, {', '.join(TRIAGE_SCHEMA)} FROM incidents WHERE {where}",
                [action, *values],
            )
            if change.verdict and seen is not None:
                self._refuse_overruling(action, change, who, seen)
            columns = change.columns() | {"updated": now, "revision": store.next_revision()}
            if change.status or change.verdict:
                columns["triaged"] = now
            store.run(
                f"UPDATE incidents SET {', '.join(f'{name} = :{name}' for name in columns)} "
                "WHERE n IN (SELECT incident FROM changes WHERE action = :action)",
                columns | {"action": action},
            )
        return Done(action, count)

    def _refuse_overruling(self, action: int, change: Change, who: str, seen: int) -> None:
        overruled = self._store.rows(
            "SELECT who, id, incidents.verdict FROM actions CROSS JOIN changes AS theirs ON theirs.action = actions.n "
            "CROSS JOIN changes AS mine ON mine.incident = theirs.incident AND mine.action = :action "
            "CROSS JOIN incidents ON incidents.n = mine.incident "
            "WHERE actions.n > :seen AND actions.n < :action AND who != :who AND incidents.verdict != :verdict "
            "AND iif(kind = 'triage', json_extract(what, '$.verdict'), NULL) = incidents.verdict LIMIT 1",
            {"action": action, "seen": seen, "who": who, "verdict": change.verdict},
        )
        for other, incident, verdict in overruled:
            raise ConflictError(
                f"{other} has just marked incident {incident[:8]} as {verdict}, so nothing was changed; "
                "look at it again before you overrule that"
            )

    def undo(self, action: int, *, who: str) -> int:
        """Put back what an action replaced, unless it has changed again or someone else has given the same verdict."""
        store = self._store
        with store.writing():
            found = store.rows("SELECT who, what FROM actions WHERE n = ? AND kind = 'triage'", [min(action, 1 << 62)])
            if not found:
                raise TocsinError(f"there is no change number {action}")
            author, what = found[0]
            columns = Change.model_validate_json(what).columns()
            unchanged = " AND ".join(f"incidents.{name} IS :{name}" for name in columns) or "FALSE"
            undoing = store.log(who, "undo", f"undid change {action}")
            store.run(
                "INSERT INTO changes (incident, action) SELECT n, :undoing FROM changes JOIN incidents ON n = incident "
                f"WHERE action = :action AND {unchanged} AND NOT {_SECONDED if 'verdict' in columns else 'FALSE'}",
                columns | {"action": action, "author": author, "undoing": undoing},
            )
            count = store.run(
                f"UPDATE incidents SET {''.join(f'{name} = old.{name}, ' for name in columns)}revision = ? "
                "FROM changes AS old WHERE old.action = ? AND old.incident = n "
                "AND n IN (SELECT incident FROM changes WHERE action = ?)",
                [store.next_revision(), action, undoing],
            )
            store.run(
                "UPDATE incidents SET status = 'open', allowed_by = NULL "
                "WHERE n IN (SELECT incident FROM changes WHERE action = ?) "
                "AND status = 'allowed' AND allowed_by NOT IN (SELECT n FROM allowed)",
                [undoing],
            )
        return count

    def touched(self, action: int, *, limit: int) -> list[str]:
        """The ids of some of the incidents that an action changed."""
        sql = "SELECT id FROM changes JOIN incidents ON n = incident WHERE action = ? LIMIT ?"
        return [row["id"] for row in self._store.rows(sql, [action, limit])]

    def history(self, incident: str) -> list[sqlite3.Row]:
        """An incident's actions, oldest first. For the kind `triage`, `what` is a `Change` as JSON."""
        return self._store.rows(
            "SELECT actions.* FROM incidents JOIN changes ON incident = incidents.n "
            "JOIN actions ON actions.n = action WHERE id = ? ORDER BY action",
            [incident],
        )
