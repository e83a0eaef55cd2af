"""What a site has spent of its privacy budget, over all runs. It is on disk before an answer leaves."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tocsin.errors import FederationError
from tocsin.federation.privacy import epsilon_of

FORMAT_VERSION = 1


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path

    def spent(self) -> float:
        """The sum of mu squared."""
        with self._locked() as database:
            return _total(database)

    def epsilon(self, delta: float) -> float:
        return epsilon_of(self.spent(), delta)

    def charge(self, step: str, cost: float, budget: float) -> None:
        """Record a release, or refuse it if it would pass the budget. Both are in mu squared."""
        with self._locked() as database:
            if _total(database) + cost > budget:
                raise FederationError("its privacy budget is spent")
            database.execute("INSERT INTO charges VALUES (datetime('now'), ?, ?)", (step, cost))

    def raise_to(self, spent: float) -> None:
        """Count at least this much as spent, so that restoring an old backup gives no budget back."""
        with self._locked() as database:
            if (missing := spent - _total(database)) > 0:
                database.execute("INSERT INTO charges VALUES (datetime('now'), 'restored', ?)", (missing,))

    @contextmanager
    def _locked(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=30)) as database, database:
                database.execute("BEGIN IMMEDIATE")
                version = database.execute("PRAGMA user_version").fetchone()[0]
                if version > FORMAT_VERSION:
                    raise FederationError("the privacy ledger was written by a newer Tocsin")
                if not version:
                    database.execute("CREATE TABLE charges (at TEXT, step TEXT, mu_squared REAL NOT NULL)")
                    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                yield database
        except sqlite3.Error as error:
            # The hub may read a refusal, so the cause goes to the site's own log alone.
            logging.getLogger(__name__).error("%s: %s", self._path, error)
            raise FederationError("its privacy ledger cannot be used") from error


def _total(database: sqlite3.Connection) -> float:
    return float(database.execute("SELECT total(mu_squared) FROM charges").fetchone()[0])
