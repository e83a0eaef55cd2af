"""The detector as `watch` runs it: set up from the store, and able to carry on exactly after a kill.

Its state is too large to save with every batch. So it is saved now and then, and the batches since are kept in a
journal, to be pushed again after a restart.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import polars as pl
from pydantic import BaseModel, TypeAdapter

from tocsin.detection import Detected, DetectionSettings, Detector, Threshold
from tocsin.errors import ModelError
from tocsin.methods import Model
from tocsin.site.aim import OUTLOOK, RISKS, with_aim
from tocsin.site.allow import Entry, first_match
from tocsin.site.home import Home
from tocsin.site.models import ON_TRIAL

_MOST_BATCHES = 500
_MOST_FLOWS = 500_000
_OWNER = "detector"
_THRESHOLD = TypeAdapter(Threshold)


class Setup(BaseModel):
    """Everything that decides what a batch gives, besides the detector's own state."""

    detection: DetectionSettings
    allowed: dict[int, Entry]
    current: str | None
    trial: str | None
    share: float

    @classmethod
    def wanted(cls, home: Home, before: "Setup | None" = None) -> Self:
        stages = dict(map(tuple, home.store.rows("SELECT stage, id FROM models")))
        stage = next((stage for stage in ON_TRIAL if stage in stages), "")
        return cls(
            detection=with_aim(home.store, home.settings.detection),
            allowed=home.allow.active(before.allowed if before else None),
            current=stages.get("current"),
            trial=stages.get(stage),
            share={"partial": home.settings.adoption.share, "probation": 1}.get(stage, 0),
        )


class Saving(NamedTuple):
    """Either the whole state, or batches for the journal."""

    state: dict[str, bytes]
    batches: list[bytes]


class Engine:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._models: dict[str, Model] = {}
        self._hits: Counter[int] = Counter()
        self._journalled = Counter[str]()
        self.misfits: dict[str, str] = {}
        """The models that could not read the last batch, and why."""
        saved = home.store.state(_OWNER)
        self.setup = Setup.model_validate_json(saved["setup"]) if saved else Setup.wanted(home)
        self.detector = Detector(None, self.setup.detection)
        self._use(saved.get("state"))
        for (number,) in home.store.rows("SELECT n FROM journal ORDER BY n"):
            self.push(pl.read_ipc_stream(home.store.value("SELECT flows FROM journal WHERE n = ?", [number])))
        self._hits.clear()
        self._unsaved = True

    def model(self, model_id: str | None) -> Model | None:
        return self._models.get(model_id or "")

    def refresh(self) -> None:
        """Take up any change to the models or the allow-list."""
        before, self.setup = self.setup, Setup.wanted(self._home, self.setup)
        self._unsaved |= self.setup != before
        if self.setup.detection != before.detection:
            self._use(self.detector.to_bytes())
        elif (self.setup.current, self.setup.trial, self.setup.share) != (before.current, before.trial, before.share):
            self._use()

    def recalibrate(self) -> Threshold:
        self._unsaved = True
        return self.detector.recalibrate()

    def push(self, flows: pl.DataFrame) -> Detected:
        """A model that cannot read this batch's columns sits it out; the baseline still judges it."""
        self.misfits = {}
        for model_id, model in self._models.items():
            try:
                model.check_columns(flows)
            except ModelError as error:
                self.misfits[model_id] = str(error)
        if self.misfits:
            self._use(without=self.misfits)
        detected = self.detector.push(flows, exempt=self._exempt if self.setup.allowed else None)
        if self.misfits:
            self._use()
        self._journalled.update(batches=1, flows=len(flows))
        return detected

    def prepare(self, pushed: Sequence[pl.DataFrame]) -> Saving:
        """What a restart needs. This is slow, so do it before the store is locked."""
        if not self.needs_saving:
            return Saving({}, [flows.write_ipc_stream(None, compression="lz4").getvalue() for flows in pushed])
        state = {
            "threshold": _THRESHOLD.dump_json(self.detector.threshold),
            "setup": self.setup.model_dump_json().encode(),
            "outlook": OUTLOOK.dump_json(self.detector.outlook(RISKS)),
            "state": self.detector.to_bytes(),
        }
        return Saving(state, [])

    def write(self, saving: Saving) -> None:
        """Add it to the open transaction. Call `written` once that has been committed."""
        store = self._home.store
        self._home.allow.count_hits(self._hits)
        if saving.state:
            store.save(_OWNER, saving.state)
            store.run("DELETE FROM journal")
        store.run_many("INSERT INTO journal (flows) VALUES (?)", ([packed] for packed in saving.batches))

    def written(self) -> None:
        if self.needs_saving:
            self._journalled.clear()
        self._unsaved = False
        self._hits.clear()

    def close(self) -> None:
        """Have the next `write` save the state, so that the next start has no journal to go through."""
        self._unsaved = True

    @property
    def needs_saving(self) -> bool:
        return self._unsaved or self._journalled["batches"] > _MOST_BATCHES or self._journalled["flows"] > _MOST_FLOWS

    def _use(self, state: bytes | None = None, without: Collection[str] = ()) -> None:
        ids = [model_id for model_id in (self.setup.current, self.setup.trial) if model_id]
        self._models = {model_id: self._models.get(model_id) or self._home.models.load(model_id) for model_id in ids}
        current, trial = (None if key in without else self.model(key) for key in (self.setup.current, self.setup.trial))
        if state:
            self.detector = Detector.from_bytes(state, current, self.setup.detection)
        self.detector.use(current, trial=trial, share=self.setup.share if trial else 0)

    def _exempt(self, flagged: pl.DataFrame) -> pl.Series:
        entries = first_match(self.setup.allowed, flagged)
        self._hits.update(dict(entries.drop_nulls().value_counts().iter_rows()))
        return entries.is_not_null()


def saved_threshold(home: Home) -> Threshold | None:
    """The threshold when `watch` last saved its state."""
    saved = home.store.value("SELECT value FROM state WHERE owner = ? AND key = 'threshold'", [_OWNER])
    return None if saved is None else _THRESHOLD.validate_json(saved)
