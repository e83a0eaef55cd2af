"""The hub's SQLite database: members, invitations, runs, and the sums of the unfinished run.

Commands and the service share it, which is how a command reaches the service without a port of its own.
"""

import json
import sqlite3
from collections.abc import Iterator, MutableMapping
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator

from tocsin.deployment.hub.settings import Plan
from tocsin.errors import TocsinError

FORMAT_VERSION = 1
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE members (name TEXT PRIMARY KEY, key TEXT NOT NULL, state TEXT NOT NULL, expires TEXT NOT NULL);
CREATE TABLE invitations (name TEXT PRIMARY KEY, key TEXT NOT NULL, expires TEXT NOT NULL, used_by TEXT);
CREATE TABLE revoked (key TEXT PRIMARY KEY);
CREATE TABLE runs (
    number INTEGER PRIMARY KEY, token TEXT NOT NULL, plan TEXT NOT NULL, asked TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'running', ended TEXT, stage TEXT NOT NULL DEFAULT 'Queued',
    done INTEGER NOT NULL DEFAULT 0, total INTEGER NOT NULL DEFAULT 1, remark TEXT,
    sums INTEGER, upload_bytes_per_site INTEGER, epsilon_spent REAL
);
CREATE UNIQUE INDEX one_run_at_a_time ON runs (state) WHERE state = 'running';
CREATE TABLE journal (run INTEGER, key TEXT, value BLOB NOT NULL, PRIMARY KEY (run, key));
PRAGMA user_version = {FORMAT_VERSION};
"""


class Membership(BaseModel):
    name: str
    #: The public key, in hexadecimal.
    key: str
    state: Literal["member", "revoked", "left"]
    expires: datetime


class Invited(BaseModel):
    name: str
    key: str
    expires: datetime
    #: The key that joined with it.
    used_by: str | None


class Run(BaseModel):
    number: int
    #: Names the run to the sites.
    token: str
    plan: Annotated[Plan, BeforeValidator(lambda stored: json.loads(stored) if isinstance(stored, str) else stored)]
    asked: datetime
    #: A held run's model failed a check, and is not sent to the sites unless the hub's operator publishes it.
    state: Literal["running", "published", "held", "failed", "cancelled"]
    ended: datetime | None
    stage: str
    done: int
    total: int
    remark: str | None
    sums: int | None
    upload_bytes_per_site: int | None
    epsilon_spent: float | None


class Records:
    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self) -> None:
        with closing(sqlite3.connect(self.path)) as database:
            database.executescript(_SCHEMA)

    def members(self) -> dict[str, Membership]:
        return {row["name"]: Membership(**row) for row in self._rows("SELECT * FROM members ORDER BY name")}

    def invitations(self) -> dict[str, Invited]:
        return {row["name"]: Invited(**row) for row in self._rows("SELECT * FROM invitations ORDER BY name")}

    def is_revoked(self, key: str) -> bool:
        return bool(self._rows("SELECT 1 FROM revoked WHERE key = ?", key))

    def invite(self, name: str, key: str, expires: datetime) -> None:
        self._rows("REPLACE INTO invitations VALUES (?, ?, ?, NULL)", name, key, expires.isoformat())

    def use_invitation(self, invitation: str, key: str) -> bool:
        """The same key may use it again, since the hub's reply can be lost."""
        claim = "UPDATE invitations SET used_by = ? WHERE key = ? AND coalesce(used_by, ?) = ? RETURNING 1"
        return bool(self._rows(claim, key, invitation, key, key))

    def admit(self, name: str, key: str, expires: datetime) -> None:
        admission = "REPLACE INTO members SELECT ?, ?, 'member', ? WHERE ? NOT IN revoked"
        self._rows(admission, name, key, expires.isoformat(), key)

    def dismiss(self, name: str, state: Literal["revoked", "left"]) -> None:
        with self._transaction() as database:
            database.execute("UPDATE members SET state = ? WHERE name = ?", (state, name))
            database.execute("DELETE FROM invitations WHERE name = ?", (name,))
            if state == "revoked":
                database.execute("REPLACE INTO revoked SELECT key FROM members WHERE name = ?", (name,))

    def runs(self, most: int = -1) -> list[Run]:
        """The latest first."""
        return [Run(**row) for row in self._rows("SELECT * FROM runs ORDER BY number DESC LIMIT ?", most)]

    def run(self, number: int) -> Run:
        for row in self._rows("SELECT * FROM runs WHERE number = ?", number):
            return Run(**row)
        raise TocsinError(f"there is no run {number}")

    def last_published(self) -> int | None:
        number: int | None = self._rows("SELECT max(number) AS number FROM runs WHERE state = 'published'")[0]["number"]
        return number

    def add_run(self, token: str, plan: Plan, now: datetime) -> Run | None:
        """None if another is unfinished."""
        insert = "INSERT OR IGNORE INTO runs (token, plan, asked) VALUES (?, ?, ?) RETURNING *"
        return next((Run(**row) for row in self._rows(insert, token, plan.model_dump_json(), now.isoformat())), None)

    def update(self, number: int, *, was: str = "running", **columns: Any) -> bool:
        """Change a run if it is still in the state `was`. Its sums are dropped once it has ended."""
        with self._transaction() as database:
            change = f"UPDATE runs SET {', '.join(f'{name} = ?' for name in columns)} WHERE number = ? AND state = ?"
            changed = database.execute(change, (*columns.values(), number, was)).rowcount
            database.execute("DELETE FROM journal WHERE run IN (SELECT number FROM runs WHERE state != 'running')")
        return bool(changed)

    def _rows(self, statement: str, *values: object) -> list[dict[str, Any]]:
        with self._transaction() as database:
            return [dict(row) for row in database.execute(statement, values)]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                database.row_factory = sqlite3.Row
                if (version := database.execute("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
                    raise TocsinError(f"{self.path} has format version {version}; this Tocsin reads {FORMAT_VERSION}")
                yield database
        except sqlite3.Error as error:
            raise TocsinError(f"{self.path} cannot be used: {error}") from error


class Journal(MutableMapping[str, bytes]):
    """One run's sums. Each is on disk when its assignment returns."""

    def __init__(self, records: Records, run: int) -> None:
        self._rows, self._run = records._rows, run

    def __getitem__(self, key: str) -> bytes:
        for row in self._rows("SELECT value FROM journal WHERE run = ? AND key = ?", self._run, key):
            return bytes(row["value"])
        raise KeyError(key)

    def __setitem__(self, key: str, value: bytes) -> None:
        self._rows("REPLACE INTO journal VALUES (?, ?, ?)", self._run, key, value)

    def __delitem__(self, key: str) -> None:
        if not self._rows("DELETE FROM journal WHERE run = ? AND key = ? RETURNING 1", self._run, key):
            raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return (row["key"] for row in self._rows("SELECT key FROM journal WHERE run = ?", self._run))

    def __len__(self) -> int:
        return sum(1 for _ in self)
