"""The site's SQLite file. Readers never wait for a writer, and writers take turns."""

import itertools
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from tocsin.atomic import replacing
from tocsin.errors import TocsinError
from tocsin.site.migrations import MIGRATIONS

Clock = Callable[[], float]
Parameters = Sequence[Any] | Mapping[str, Any]

_WAIT_SECONDS = 10
#: SQLite's steps between two looks at a quick query, and how many looks it gets: a few hundredths of a second.
_STEPS, _LOOKS = 10_000, 25


class StoreError(TocsinError):
    """The store is locked, full, damaged or too new. Nothing of the failed change was kept."""


class Store:
    """One connection, for one thread."""

    def __init__(self, path: Path, clock: Clock = time.time) -> None:
        self.path = path
        self.clock = clock
        # Closing any descriptor of a file drops the process's locks on it, so an existing store is never touched.
        if not path.exists():
            path.touch(0o600)
        with self._translated():
            self._connection = sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)
        self._connection.row_factory = sqlite3.Row
        # SQLite's own `lower` knows ASCII alone.
        self._connection.create_function("casefold", 1, lambda text: text and text.casefold(), deterministic=True)
        try:
            for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
                self.run(f"PRAGMA {pragma}")
            self.run(f"PRAGMA journal_size_limit = {1 << 26}")
            self._migrate()
        except StoreError:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """All of the block's changes, or none. A block inside another is part of the outer one."""
        if self._connection.in_transaction:
            yield
            return
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.run("COMMIT")
        finally:
            with self._translated():
                self._connection.rollback()

    def run(self, sql: str, parameters: Parameters = ()) -> int:
        """Returns how many rows changed."""
        with self._translated():
            return self._connection.execute(sql, parameters).rowcount

    def run_many(self, sql: str, rows: Iterable[Parameters]) -> None:
        with self._translated():
            self._connection.executemany(sql, rows)

    def rows(self, sql: str, parameters: Parameters = ()) -> list[sqlite3.Row]:
        with self._translated():
            return self._connection.execute(sql, parameters).fetchall()

    def quick_rows(self, sql: str, parameters: Parameters = ()) -> tuple[list[sqlite3.Row], bool]:
        """The rows that a fixed amount of work finds, and whether they are all that there are."""
        rows, looks = [], itertools.count(1)
        self._connection.set_progress_handler(lambda: next(looks) > _LOOKS, _STEPS)
        with self._translated():
            try:
                for row in self._connection.execute(sql, parameters):
                    rows.append(row)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_INTERRUPT:
                    raise
                return rows, False
            finally:
                self._connection.set_progress_handler(None, 0)
        return rows, True

    def chunks(self, sql: str, parameters: Parameters, size: int) -> Iterator[list[sqlite3.Row]]:
        """Rows as the store stood at the start, however long the caller takes over them."""
        with self._translated():
            cursor = self._connection.execute(sql, parameters)
            while rows := cursor.fetchmany(size):
                yield rows

    def value(self, sql: str, parameters: Parameters = ()) -> Any:
        """The first column of the first row, or None."""
        return next((row[0] for row in self.rows(sql, parameters)), None)

    def state(self, owner: str) -> dict[str, bytes]:
        return {key: value for key, value in self.rows("SELECT key, value FROM state WHERE owner = ?", [owner])}  # noqa: C416

    def save(self, owner: str, changes: Mapping[str, bytes | None]) -> None:
        """Change some keys of an owner's state. None deletes one."""
        with self.writing():
            for key, value in changes.items():
                if value is None:
                    self.run("DELETE FROM state WHERE owner = ? AND key = ?", [owner, key])
                else:
                    # Bound as a parameter, a large value would be copied twice.
                    sql = "REPLACE INTO state VALUES (?, ?, zeroblob(?)) RETURNING rowid"
                    row = self.value(sql, [owner, key, len(value)])
                    with self._translated(), self._connection.blobopen("state", "value", row) as blob:
                        blob.write(value)

    def log(self, who: str, kind: str, what: str) -> int:
        """Record who did what. Returns the action's number."""
        sql = "INSERT INTO actions (at, who, kind, what) VALUES (?, ?, ?, ?) RETURNING n"
        return int(self.value(sql, [self.clock(), who, kind, what]))

    def actions(self, kind: str | None = None, limit: int = 50, *, before: int = 1 << 62) -> list[sqlite3.Row]:
        """The latest first: `n`, `at`, `who`, `kind` and `what`."""
        sql = (
            f"SELECT * FROM actions WHERE n < :before {'AND kind = :kind' if kind else ''} ORDER BY n DESC LIMIT :limit"
        )
        return self.rows(sql, {"kind": kind, "limit": limit, "before": before})

    def next_revision(self) -> int:
        return int(self.value("UPDATE revision SET n = n + 1 RETURNING n"))

    def backup(self, path: Path) -> None:
        """A consistent copy, even while `watch` writes."""
        with replacing(path, private=True) as scratch, self._translated(), closing(sqlite3.connect(scratch)) as copy:
            self._connection.backup(copy)

    def _migrate(self) -> None:
        if self.value("PRAGMA user_version") == len(MIGRATIONS):
            return
        with self.writing():
            version = self.value("PRAGMA user_version")
            if version > len(MIGRATIONS):
                raise StoreError(
                    f"{self.path} has format version {version}, and this Tocsin reads up to {len(MIGRATIONS)}; "
                    "upgrade Tocsin"
                )
            # A statement at a time, because `executescript` would commit first.
            statement = ""
            for line in "".join(MIGRATIONS[version:]).splitlines(keepends=True):
                statement += line
                if sqlite3.complete_statement(statement):
                    self.run(statement)
                    statement = ""
            self.run(f"PRAGMA user_version = {len(MIGRATIONS)}")

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except sqlite3.DatabaseError as error:
            raise StoreError(f"cannot use {self.path}: {error}") from error
