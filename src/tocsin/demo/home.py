"""A home for the demo: two days of one site's traffic, put through `watch` on a clock that follows the flows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from tocsin import flows as flow_tables
from tocsin.errors import TocsinError
from tocsin.flows import Tally
from tocsin.flows.live import Polled
from tocsin.methods import Model
from tocsin.site import Change, Home, Query
from tocsin.site.home import STORE
from tocsin.site.watch import Watcher
from tocsin.synthetic.network import DAY

_WHO = "demo"
_BATCHES_A_DAY = 4


class _Replay:
    """A source of flows, and the clock that they set."""

    name = "synthetic Zeek sensor"

    def __init__(self, now: float) -> None:
        self.now = now
        self._next = flow_tables.SCHEMA.to_frame()

    def open(self, state: Mapping[str, bytes]) -> None:
        """It keeps no state."""

    def close(self) -> None:
        """It holds nothing."""

    def poll(self, timeout: float, tally: Tally) -> Polled:
        batch, self._next = self._next, self._next.clear()
        tally.records += len(batch)
        return Polled(batch)

    def play(self, watcher: Watcher, day: pl.DataFrame, until: float) -> None:
        unlabelled = day.with_columns(pl.when(False).then(pl.col("label", "family", "attack_name", "label_weight")))
        for batch in unlabelled.iter_slices(len(day) // _BATCHES_A_DAY + 1):
            end = batch.select((pl.col("start").dt.epoch("s") + pl.col("duration").fill_null(0) + 1).max()).item()
            self._next, self.now = batch, min(end, until)
            watcher.step()
        self.now = until
        watcher.step()


def is_demo(home: Home) -> bool:
    return bool(home.store.state(_WHO))


def has_home(path: Path) -> bool:
    """Whether an earlier run made it. Anything else in its place is refused."""
    if not path.exists() and not path.is_symlink():
        return False
    if (path / STORE).is_file():
        with Home(path) as home:
            if is_demo(home):
                return True
    raise TocsinError(f"{path} is not the demo's; move it, or name another folder with --folder")


def make_home(path: Path, yesterday: pl.DataFrame, today: pl.DataFrame, used: Sequence[Model], trial: Model) -> None:
    """The last of the `used` models decides. Yesterday's incidents get verdicts from its labels; today's stay open."""
    midnight = yesterday.select(pl.col("start").min().dt.truncate("1d").dt.epoch("s")).item()
    replay = _Replay(midnight)
    with TemporaryDirectory(".part", ".", path.parent) as scratch:
        with Home(Path(scratch, "home"), clock=lambda: replay.now) as home:
            home.store.save(_WHO, {"synthetic": b"1"})
            for model in used:
                home.models.adopt(home.models.offer(model, who=_WHO), who=_WHO)
            with Watcher(home, [replay]) as watcher:
                replay.play(watcher, yesterday, midnight + DAY)
                _judge(home, yesterday)
                home.models.offer(trial, who=_WHO)
                watcher.step()
                replay.play(watcher, today, midnight + 2 * DAY - 1)
                watcher.stop()
                watcher.run()
        home.path.rename(path)


def _judge(home: Home, truth: pl.DataFrame) -> None:
    """An incident was true if its riskiest flow was an attack."""
    incidents = home.incidents.find(limit=home.incidents.count())
    riskiest = incidents.select("id", pl.col("samples").list.first().struct.unnest())
    attacks = riskiest.join(truth.filter(label="attack"), on=["start", "src_addr", "dst_addr"], how="semi")["id"]
    for verdict, ids in {"attack": set(attacks), "benign": set(incidents["id"]) - set(attacks)}.items():
        change = {"status": "closed", "verdict": verdict, "note": "Judged by the synthetic traffic's own labels."}
        if ids:
            home.triage.apply(Query(ids=tuple(ids)), Change.model_validate(change), who=_WHO)
