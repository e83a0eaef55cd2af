"""Incidents on their way to the outputs.

A message is queued in the transaction that stores its incident, and leaves the queue only once it is delivered. So
none is lost, and one may be sent twice after a kill.
"""

import json
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import polars as pl

from tocsin.detection import SEVERITIES
from tocsin.response.outputs.destinations import DeliveryError, Destination
from tocsin.site.incidents import Incidents
from tocsin.site.store import Clock, Store, StoreError

_LONGEST_RETRY_SECONDS = 600
_LONGEST_PAUSE_SECONDS = 30


class Backlog(NamedTuple):
    waiting: int
    #: Why one of them was last refused.
    error: str | None


class Outbox:
    def __init__(self, store: Store) -> None:
        self._store = store

    def queue(self, outputs: Mapping[str, Destination], news: Mapping[str, bool]) -> None:
        """`news` is from `Incidents.record`. An incident is sent as it stands when its turn comes."""
        now = self._store.clock()
        self._store.run_many(
            "INSERT INTO outbox (output, incident, again, due) SELECT ?, n, ?, ? FROM incidents "
            "WHERE id = ? AND severity >= ?",
            (
                (name, again, now, incident, SEVERITIES.index(output.severity))
                for name, output in outputs.items()
                for incident, again in news.items()
            ),
        )

    def deliver(self, name: str, output: Destination, *, early: bool = False) -> int:
        """Send some of what is due, or with `early` of all that waits. Returns how many left the queue."""
        store, now = self._store, self._store.clock()
        # All of an incident's messages would say the same, so they go as one.
        due = store.rows(
            "SELECT json_group_array(n) AS numbers, incident, min(again) AS again, action, reasons "
            "FROM outbox INDEXED BY unsent LEFT JOIN decisions USING (incident) WHERE output = :output "
            "AND incident IN (SELECT incident FROM outbox WHERE output = :output AND due <= :due ORDER BY due "
            "LIMIT :most) GROUP BY incident ORDER BY min(due), min(n)",
            {"output": name, "due": float("inf") if early else now, "most": output.at_once},
        )
        if not due:
            return 0
        incidents = Incidents(store).numbered([row["incident"] for row in due])
        rules = [list(dict.fromkeys(rule for rule, *_ in json.loads(row["reasons"] or "[]"))) for row in due]
        incidents = incidents.with_columns(
            update=pl.Series([bool(row["again"]) for row in due]),
            response=pl.Series([row["action"] for row in due], dtype=pl.String),
            rules=pl.Series(rules, dtype=pl.List(pl.String)),
        )
        these = "n IN (SELECT value FROM json_each(?))"
        numbers = json.dumps([number for row in due for number in json.loads(row["numbers"])])
        try:
            if len(wanted := incidents.filter(pl.col("status") != "allowed")):
                output.send(wanted)
        except DeliveryError as error:
            # Going to the back of the queue, a message that is always refused holds up no other.
            store.run(
                "UPDATE outbox SET attempts = attempts + 1, error = ?, due = ? + min(1 << min(attempts, 30), ?) "
                f"WHERE {these}",
                [str(error), now, _LONGEST_RETRY_SECONDS, numbers],
            )
            raise
        return store.run(f"DELETE FROM outbox WHERE {these}", [numbers])

    def backlog(self) -> dict[str, Backlog]:
        rows = self._store.rows("SELECT output, count(*), max(error) FROM outbox GROUP BY output")
        return {name: Backlog(waiting, error) for name, waiting, error in rows}

    def drop_abandoned(self, outputs: Mapping[str, Destination], keep_days: float) -> None:
        """Give up on old messages for outputs that the settings no longer name."""
        self._store.run(
            "DELETE FROM outbox WHERE output NOT IN (SELECT value FROM json_each(?)) AND due < ?",
            [json.dumps(list(outputs)), self._store.clock() - keep_days * 86_400],
        )


class Courier(threading.Thread):
    """Delivers one output's messages, so that a slow output holds up neither detection nor another output."""

    def __init__(self, path: Path, clock: Clock, name: str, output: Destination, say: Callable[[str], None]) -> None:
        super().__init__(name=name, daemon=True)
        self._path, self._clock, self._output, self._say = path, clock, output, say
        self.news = threading.Event()
        self._last_round = threading.Event()

    def finish(self) -> None:
        """Deliver what waits until that fails, and end."""
        self._last_round.set()
        self.news.set()

    def run(self) -> None:
        failures = 0
        while True:
            ending = self._last_round.is_set()
            try:
                with closing(Store(self._path, self._clock)) as store:
                    while True:
                        ending = self._last_round.is_set()
                        self.news.clear()
                        if Outbox(store).deliver(self.name, self._output, early=bool(failures) or ending):
                            if failures:
                                self._say(f"output {self.name} works again")
                            failures = 0
                        elif ending:
                            return
                        else:
                            self.news.wait(1)
            except (DeliveryError, StoreError) as error:
                if not failures:
                    self._say(f"output {self.name}: {error}; its incidents are kept and will be sent again")
                if ending:
                    return
                self._last_round.wait(min(2**failures / 2, _LONGEST_PAUSE_SECONDS))
                failures = min(failures + 1, 10)
