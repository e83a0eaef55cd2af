"""Each of the site's sources of flows, and how it is doing."""

import math
from collections import Counter
from collections.abc import Sequence

import polars as pl
from pydantic import BaseModel, Field

from tocsin.errors import TocsinError
from tocsin.flows import ReadOptions, Tally
from tocsin.flows.join import Joiner
from tocsin.flows.live import Follower, LiveSource, Pipe
from tocsin.site.settings import WatchSettings
from tocsin.site.store import Store

_RATE_SECONDS = 60
_STALE_SECONDS = 60
_UNJOINED = "unjoined records"


class Health(BaseModel):
    """Counts are since the sensor was first watched."""

    #: When it last gave a flow; at first, when it was first watched.
    heard: float
    #: When `watch` last asked it for flows; None once it has ended.
    asked: float | None = None
    records: int = 0
    flows: int = 0
    skipped: Counter[str] = Field(default_factory=Counter)
    #: Cells that could not be read, by column.
    nulled: Counter[str] = Field(default_factory=Counter)
    #: Seconds from the end of its newest flow until that was read.
    lag: float | None = None
    #: Flows a second over about the minute before `heard`.
    rate: float = 0


def sensor_health(store: Store) -> dict[str, Health]:
    return {name: Health.model_validate_json(health) for name, health in store.rows("SELECT * FROM sensors")}


def is_watching(store: Store) -> bool:
    """Whether a `watch` is reading any sensor. One that was killed, or is stuck, counts for a minute more."""
    asked = (health.asked for health in sensor_health(store).values())
    return any(moment is not None and store.clock() - moment < _STALE_SECONDS for moment in asked)


def make_sources(settings: WatchSettings, options: ReadOptions, *, once: bool = False) -> Sequence[LiveSource]:
    sources: list[LiveSource] = [
        Pipe(0, options) if log == "-" else Follower(log, options, once=once) for log in dict.fromkeys(settings.logs)
    ]
    if once and (settings.listen or settings.interfaces):
        raise TocsinError("--once reads logs; a collector or an interface has no end")
    if settings.listen:
        from tocsin.flows.live.collector import Collector

        exporters = [str(network) for network in settings.exporters]
        sources += [Collector(host, port, exporters=exporters) for host, port in settings.listen]
    if settings.interfaces:
        from tocsin.flows.live.interface import Interface

        sources += map(Interface, settings.interfaces)
    if not sources:
        raise TocsinError("nothing to watch; name a log, a folder, -, --listen or --interface, or set [watch] logs")
    return sources


class Sensor:
    """A source, with its one-way records joined and its counts kept."""

    def __init__(
        self, source: LiveSource, store: Store, settings: WatchSettings, *, save_unjoined: bool = True
    ) -> None:
        """Without `save_unjoined`, no raw record reaches the store, and a kill loses those that wait to be joined."""
        self._save_unjoined = save_unjoined
        self.name = source.name
        self.source = source
        self.health = sensor_health(store).get(self.name) or Health(heard=store.clock())
        self.ended = False
        self.changes: dict[str, bytes | None] = {}
        """State to save with the last batches."""
        self._store = store
        self._wait = settings.join_seconds
        self._joiner = Joiner(sampling=settings.sampling)
        state = store.state(self.name)
        self._holding = _UNJOINED in state
        held = state.pop(_UNJOINED, None)
        self._ready = self._joiner.push(pl.read_ipc_stream(held), store.clock()) if held else []
        source.open(state)

    def read(self, tally: Tally, *, last: bool = False) -> list[pl.DataFrame]:
        """The flows that are ready. `last` gives up waiting for any."""
        polled, now = self.source.poll(0, tally), self._store.clock()
        batches, self._ready = self._ready + self._joiner.push(polled.flows, now), []
        if last and (drain := getattr(self.source, "drain", None)):
            batches += self._joiner.push(drain(), now)
        self.ended = polled.ended or last
        batches += self._joiner.flush() if self.ended else self._joiner.release(now - self._wait)
        batches = [batch for batch in batches if len(batch)]
        self.changes = dict(polled.state)
        if batches or len(polled.flows):
            held = self._joiner.pending() if self._save_unjoined else pl.DataFrame()
            if len(held) or self._holding:
                packed = held.write_ipc_stream(None, compression="lz4").getvalue() if len(held) else None
                self.changes[_UNJOINED] = packed
            self._holding = bool(len(held))
        self._count(batches, tally, now)
        return batches

    def write(self) -> None:
        self._store.save(self.name, self.changes)
        self._store.run("REPLACE INTO sensors VALUES (?, ?)", [self.name, self.health.model_dump_json()])

    def _count(self, batches: list[pl.DataFrame], tally: Tally, now: float) -> None:
        health = self.health
        health.asked = None if self.ended else now
        health.nulled += tally.nulled
        health.records += tally.records
        health.skipped += tally.skipped
        if flows := sum(map(len, batches)):
            health.flows += flows
            health.rate = health.rate * math.exp(-max(now - health.heard, 0) / _RATE_SECONDS) + flows / _RATE_SECONDS
            health.heard = now
            end = pl.col("start").dt.epoch("us") / 1e6 + pl.col("duration").fill_null(0)
            newest = batches[-1].select(end.max()).item()
            health.lag = None if newest is None else now - newest
