"""The loop: read each sensor, detect, and commit everything that a batch gave in one transaction."""

import fcntl
import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Self

import polars as pl

from tocsin.detection import Detected
from tocsin.errors import TocsinError
from tocsin.features.zero_trust.columns import PATH, ZERO_TRUST
from tocsin.flows import Tally
from tocsin.flows.live import LiveSource
from tocsin.site.adoption import Adoption
from tocsin.site.drift import Drift
from tocsin.site.engine import Engine
from tocsin.site.home import Home
from tocsin.site.metrics import serving
from tocsin.site.outbox import Courier
from tocsin.site.responder import Responder, Writer
from tocsin.site.sensors import Sensor
from tocsin.site.settings import WatchSettings
from tocsin.site.store import StoreError
from tocsin.site.trust import LiveTrust

_PAUSE_SECONDS = 0.2
_BUSY_RECORDS = 5000
_LAST_STEPS = 20
_CHORE_SECONDS = 10
_RETRY_SECONDS = 1
_LAST_DELIVERY_SECONDS = 15
_MOST_MESSAGES = 10_000


def _ignore(_: object) -> None:
    """Report nothing."""


class Watcher:
    """Use it in a `with` block; a home has one at a time. `say` gets messages, and `show` each frame of news."""

    def __init__(
        self,
        home: Home,
        sources: Sequence[LiveSource],
        settings: WatchSettings | None = None,
        *,
        say: Callable[[str], None] = _ignore,
        show: Callable[[pl.DataFrame], None] = _ignore,
    ) -> None:
        self._home, self._say, self._show = home, say, show
        self._settings = settings or home.settings.watch
        self._sources = sources
        self._said: set[str] = set()
        self._started = self._next_chores = home.store.clock()
        self._stopping = False
        self.flows = self.incidents = 0

    def __enter__(self) -> Self:
        home = self._home
        if home.settings.response.enforce and self._settings.hears_anybody:
            raise TocsinError(
                "with enforce set, whoever reaches the collector could have any address blocked; "
                "name the exporters with --exporter or watch.exporters"
            )
        with ExitStack() as stack:
            try:
                fcntl.flock(stack.enter_context((home.path / "watch.lock").open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise TocsinError(f"another `tocsin watch` is using {home.path}; give it every source") from None
            trust = home.settings.zero_trust
            self._trust = LiveTrust(home, trust, self._say_once) if trust else None
            self._anonymizer = home.anonymizer()
            self.engine = Engine(home)
            self._adoption, self._drift = Adoption(home, self.engine), Drift(home.store)
            self._sensors = []
            for source in self._sources:
                self._sensors.append(Sensor(source, home.store, self._settings, save_unjoined=not self._anonymizer))
                stack.callback(source.close)
            if self._settings.metrics:
                stack.enter_context(serving(home.path, self._settings.metrics))
            self._couriers = [
                Courier(home.store.path, home.store.clock, name, output, self._say)
                for name, output in home.settings.outputs.items()
            ]
            for courier in self._couriers:
                courier.start()
                stack.callback(courier.join, _LAST_DELIVERY_SECONDS)
                stack.callback(courier.finish)
            # Entered after the couriers, it ends before them, so that they deliver its last escalations.
            responder = Responder(home, self._say, home.settings.model_copy(update={"watch": self._settings}))
            responder.start()
            stack.callback(responder.join, _LAST_DELIVERY_SECONDS)
            stack.callback(responder.finish)
            if home.settings.summaries:
                writer = Writer(home, self._say, home.settings.summaries)
                writer.start()
                stack.callback(writer.finish)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def stop(self) -> None:
        """Have `run` end soon. It takes no lock, so a signal handler may call it."""
        self._stopping = True

    def run(self, *, hurry: bool = False) -> None:
        """Until every source has ended, or `stop` is called. Unless in a `hurry`, it lets small batches gather."""
        while not self._stopping and not all(sensor.ended for sensor in self._sensors):
            if self.step() < _BUSY_RECORDS and not hurry:
                time.sleep(_PAUSE_SECONDS)
        for _ in range(_LAST_STEPS if self._settings.listen else 0):  # a collector's queue would die with the process
            if self.step() < _BUSY_RECORDS:
                break
        self.step(last=True)
        self.engine.close()
        self._chores()

    def step(self, *, last: bool = False) -> int:
        """Read each sensor once. Returns how many records came."""
        records = 0
        for sensor in self._sensors:
            if not sensor.ended:
                tally = Tally()
                batches = sensor.read(tally, last=last)
                if batches or sensor.changes or tally.records or tally.skipped:
                    self._process(sensor, batches)
                self._report(sensor, tally)
                records += tally.records
        if (now := self._home.store.clock()) >= self._next_chores:
            self._next_chores = now + _CHORE_SECONDS
            self._chores()
        return records

    def _process(self, sensor: Sensor, batches: list[pl.DataFrame]) -> None:
        if self._trust and batches:
            batches = self._trust.see(batches)
        batches = [self._anonymised(flows) for flows in batches]
        self.engine.refresh()
        found: list[Detected] = []
        for flows in batches:
            found.append(self.engine.push(flows))
            self._adoption.observe(found[-1])
            self._drift.observe(found[-1])
            self.flows += len(flows)
            if self.engine.detector.far_from_home:
                self._say_once("most flows have neither end at home; set detection.home_networks in settings.toml")
            for model, why in self.engine.misfits.items():
                self._say_once(f"model {model} is left out of some of {sensor.name}: {why}")
        self._commit([(detected.incidents, detected.examples) for detected in found], [sensor], batches)

    def _anonymised(self, flows: pl.DataFrame) -> pl.DataFrame:
        """The zero-trust context is kept, but for the user's name."""
        if not self._anonymizer:
            return flows
        return self._anonymizer(flows).with_columns(flows[name] for name in (*ZERO_TRUST, PATH) if name in flows)

    def _commit(
        self,
        found: Sequence[tuple[pl.DataFrame, pl.DataFrame | None]],
        sensors: Sequence[Sensor] = (),
        pushed: Sequence[pl.DataFrame] = (),
    ) -> None:
        """While the store is full or locked, this holds on to the batch and nothing more is read."""
        home, failed, saving = self._home, False, self.engine.prepare(pushed)
        while True:
            try:
                with home.store.writing():
                    news = []
                    for incidents, examples in found:
                        announced = home.incidents.record(incidents, examples)
                        home.outbox.queue(home.settings.outputs, announced)
                        news.append(incidents.filter(pl.col("id").is_in(list(announced))))
                    for number, entry in home.allow.active(self.engine.setup.allowed).items():
                        if number not in self.engine.setup.allowed:  # added while this batch was being scored
                            home.allow.hide(number, entry)
                    for sensor in sensors:
                        sensor.write()
                    self.engine.write(saving)
                    if self._trust and pushed:
                        self._trust.write()
                break
            except StoreError as error:
                if not failed:
                    self._say(f"{error}; waiting until it can be written")
                failed = True
                if self._stopping:
                    raise
                time.sleep(_RETRY_SECONDS)
        if failed:
            self._say("the store can be written again")
        self.engine.written()
        for incidents in filter(len, news):
            self.incidents += len(incidents)
            self._show(incidents)
            for courier in self._couriers:
                courier.news.set()

    def _chores(self) -> None:
        home = self._home
        try:
            if moved := self._adoption.review():
                self._say(moved)
            if changes := self._drift.review():
                self.engine.recalibrate()
                self._say(f"drift: {'; '.join(changes)}. The detector has been recalibrated.")
            home.outbox.drop_abandoned(home.settings.outputs, home.settings.keep_days)
            home.incidents.expire(home.settings.keep_days)
        except StoreError as error:
            self._say_once(str(error))
        self._commit([(self._quiet(sensor), None) for sensor in self._sensors if not sensor.ended], self._sensors)

    def _quiet(self, sensor: Sensor) -> pl.DataFrame:
        """A sensor gets a full wait after a restart, however long `watch` itself was down."""
        heard, listening, now = (
            datetime.fromtimestamp(moment, UTC)
            for moment in (sensor.health.heard, max(sensor.health.heard, self._started), self._home.store.clock())
        )
        return self.engine.detector.quiet(listening, now).with_columns(
            id=pl.lit(hashlib.sha256(f"{sensor.name} {heard}".encode()).hexdigest()[:16]),
            title=pl.col("title") + f": {sensor.name}",
            first=heard,
        )

    def _report(self, sensor: Sensor, tally: Tally) -> None:
        for reason in tally.passed_over[:3]:
            self._say_once(f"passed over {reason}")
        for column in tally.nulled:
            self._say_once(f"{sensor.name}: could not read {column} in some records; left it empty")
        for cause, count in tally.skipped.items():
            total = sensor.health.skipped[cause]
            if total == count or len(str(total)) > len(str(total - count)):
                self._say(f"{sensor.name}: skipped {total:,} records so far: {cause}")

    def _say_once(self, message: str) -> None:
        if message not in self._said and len(self._said) < _MOST_MESSAGES:
            self._said.add(message)
            self._say(message)
