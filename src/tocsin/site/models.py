"""The site's shared models, and the stage that each has reached."""

import hashlib
from typing import Literal, NamedTuple

from tocsin.errors import TocsinError
from tocsin.methods import Model
from tocsin.methods.model import Card
from tocsin.site.store import Store

Stage = Literal["queued", "shadow", "waiting", "partial", "probation", "current", "previous", "dropped"]
#: One model at most is in any of these.
ON_TRIAL = ("shadow", "waiting", "partial", "probation")

_KEPT = 10


class Held(NamedTuple):
    id: str
    stage: Stage
    since: float
    #: Why it came to this stage.
    why: str
    added: float
    card: Card
    #: `adoption.Evidence` of its latest stage on trial, as JSON.
    evidence: str | None


class Models:
    """Any process may change them. `watch` follows within a second."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def held(self) -> list[Held]:
        """The latest change first."""
        rows = self._store.rows("SELECT * FROM models ORDER BY since DESC, rowid DESC")
        return [Held(**{**dict(row), "card": Card.model_validate_json(row["card"])}) for row in rows]

    def at(self, *stages: str) -> Held | None:
        return next((model for model in self.held() if model.stage in stages), None)

    def load(self, model_id: str) -> Model:
        content = self._store.value("SELECT content FROM model_files WHERE id = ?", [model_id])
        if content is None:
            raise TocsinError(f"this site has no model {model_id}")
        return Model.from_bytes(content, f"the model {model_id}")

    def offer(self, model: Model, *, who: str = "hub") -> str:
        """Queue a model for its trial, and return its id. Offering one that is known changes nothing."""
        content, store = model.to_bytes(), self._store
        model_id = hashlib.sha256(content).hexdigest()[:12]
        with store.writing():
            if store.value("SELECT 1 FROM models WHERE id = ?", [model_id]):
                return model_id
            # One that is still on trial may finish: with a new model every day, none would otherwise.
            while passed := self.at("queued", "waiting"):
                self.move(passed.id, "dropped", f"{model_id} is newer", who=who)
            row = [model_id, store.clock(), model.card.model_dump_json()]
            store.run("INSERT INTO models VALUES (?1, 'queued', ?2, '', ?2, ?3, NULL)", row)
            store.run("INSERT INTO model_files VALUES (?, ?)", [model_id, content])
            self.move(model_id, "queued", "offered", who=who)
            self._start_next(who)
            for stage in ("previous", "dropped"):
                old = [[held.id] for held in self.held() if held.stage == stage][_KEPT:]
                store.run_many("DELETE FROM models WHERE id = ?", old)
        return model_id

    def adopt(self, model_id: str | None = None, *, who: str) -> str:
        """Put a model to full use now, on a person's word. By default it is the one on trial."""
        with self._store.writing():
            chosen = self._find(model_id) if model_id else self._on_trial()
            if chosen.stage != "current":
                if (trial := self.at(*ON_TRIAL)) and trial.id != chosen.id:
                    self.move(trial.id, "dropped", f"{chosen.id} was adopted", who=who)
                self.move(chosen.id, "current", "adopted by hand", who=who)
        return chosen.id

    def reject(self, meant: str | None = None, *, who: str) -> str:
        """End the trial; with `meant`, only if it is still that model's."""
        with self._store.writing():
            trial = _as_meant(self._on_trial(), meant)
            self.move(trial.id, "dropped", "rejected by hand", who=who)
        return trial.id

    def deciding(self) -> Held | None:
        """The newest model that decides any traffic."""
        return self.at("partial", "probation") or self.at("current")

    def roll_back(self, meant: str | None = None, *, who: str) -> tuple[str, str | None]:
        """Drop the `deciding` model, unless another was `meant`. Returns its id, and that of the model now in use."""
        with self._store.writing():
            newest = self.deciding()
            if not newest:
                raise TocsinError("no shared model is in use, so there is nothing to roll back")
            self.move(_as_meant(newest, meant).id, "dropped", "rolled back", who=who)
            if newest.stage == "current" and (previous := self.at("previous")):
                self.move(previous.id, "current", f"{newest.id} was rolled back", who=who)
            current = self.at("current")
        return newest.id, current.id if current else None

    def move(self, model_id: str, stage: Stage, why: str, *, who: str) -> None:
        store = self._store
        with store.writing():
            if stage == "current" and (current := self.at("current")):
                self.move(current.id, "previous", f"{model_id} took its place", who=who)
            sql = "UPDATE models SET stage = ?, since = ?, why = ? WHERE id = ?"
            store.run(sql, [stage, store.clock(), why, model_id])
            store.log(who, "model", f"{model_id} is {stage}: {why}")
            if stage in ("current", "dropped"):
                self._start_next(who)

    def note_evidence(self, model_id: str, evidence: str) -> None:
        self._store.run("UPDATE models SET evidence = ? WHERE id = ?", [evidence, model_id])

    def _start_next(self, who: str) -> None:
        if (queued := self.at("queued")) and not self.at(*ON_TRIAL):
            self.move(queued.id, "shadow", "its trial has begun", who=who)

    def _on_trial(self) -> Held:
        if not (trial := self.at(*ON_TRIAL)):
            raise TocsinError("no model is on trial")
        return trial

    def _find(self, start: str) -> Held:
        found = [model for model in self.held() if model.id.startswith(start.lower())]
        if len(found) != 1:
            raise TocsinError(f"{start} is not a file, nor the id of one of this site's models")
        return found[0]


def _as_meant(model: Held, meant: str | None) -> Held:
    if meant and meant != model.id:
        raise TocsinError(f"the models have changed: this would drop {model.id}, not {meant}")
    return model
