"""Drift: each day's columns, missing rates and scores against a reference day, and risks against verdicts."""

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from tocsin.detection import Detected
from tocsin.site.store import Store

DAY = 86_400
LEAST_FLOWS = 5000
#: Above this population stability index, a distribution is commonly taken to have shifted.
SHIFTED = 0.25

_RISK_EDGES = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.75, 0.9])
_MOST_COLUMNS = 1000
_LEAST_VERDICTS = 20
_NOT_THE_SENSORS = "context_", "label", "family", "attack_name"


class Profile(BaseModel):
    began: float
    flows: int = 0
    #: How many flows have a value, by column.
    present: dict[str, int] = Field(default_factory=dict)
    risks: list[int] = Field(default_factory=lambda: [0] * (len(_RISK_EDGES) + 1))

    def add(self, detected: Detected) -> None:
        self.flows += len(detected.flows)
        for column in detected.flows:
            room = column.name in self.present or len(self.present) < _MOST_COLUMNS
            if room and not column.name.startswith(_NOT_THE_SENSORS):
                self.present[column.name] = self.present.get(column.name, 0) + column.count()
        places = np.searchsorted(_RISK_EDGES, detected.scores["risk"].to_numpy())
        self.risks = (np.bincount(places, minlength=len(self.risks)) + self.risks).tolist()

    def changes_since(self, reference: "Profile") -> list[str]:
        changes = []
        for name in sorted({*self.present, *reference.present}):
            before, now = (profile.present.get(name, 0) / profile.flows for profile in (reference, self))
            if before > 0.05 and not now:
                changes.append(f"the column {name} has gone")
            elif now > 0.05 and not before:
                changes.append(f"the column {name} is new")
            elif abs(now - before) > 0.3:
                changes.append(f"{name} is missing from {1 - now:.0%} of flows, against {1 - before:.0%} before")
        if (index := _stability_index(reference.risks, self.risks)) > SHIFTED:
            changes.append(f"the risk scores have shifted (population stability index {index:.2f})")
        return changes


class _Saved(BaseModel):
    model: str | None = None
    reference: Profile | None = None
    today: Profile


class Drift:
    def __init__(self, store: Store) -> None:
        self._store = store
        saved = store.state("drift").get("profiles")
        self._saved = _Saved.model_validate_json(saved) if saved else _Saved(today=Profile(began=store.clock()))

    def observe(self, detected: Detected) -> None:
        self._saved.today.add(detected)

    def review(self, model: str | None) -> list[str]:
        """What has drifted, at the end of each day. The caller recalibrates, and the next day is the new reference."""
        saved, now = self._saved, self._store.clock()
        changes = []
        if model != saved.model:  # another model's scores are not drift
            saved = _Saved(model=model, today=Profile(began=now))
        elif now - saved.today.began >= DAY and saved.today.flows >= LEAST_FLOWS:
            changes = saved.today.changes_since(saved.reference) if saved.reference else []
            changes += self._miscalibration(since=(saved.reference or saved.today).began)
            reference = None if changes else saved.reference or saved.today
            saved = _Saved(model=model, reference=reference, today=Profile(began=now))
        with self._store.writing():
            self._store.save("drift", {"profiles": saved.model_dump_json().encode()})
            for change in changes:
                self._store.log("watch", "drift", change)
        self._saved = saved
        return changes

    def _miscalibration(self, since: float) -> list[str]:
        rows = self._store.rows(
            "SELECT risk, verdict = 'attack' FROM incidents WHERE verdict IS NOT NULL AND triaged >= ? "
            "ORDER BY triaged DESC LIMIT 200",
            [since],
        )
        if len(rows) < _LEAST_VERDICTS:
            return []
        risk, right = pl.DataFrame(map(tuple, rows), ["risk", "right"], orient="row").mean().row(0)
        if abs(risk - right) <= 0.3:
            return []
        return [f"{right:.0%} of {len(rows)} recent verdicts were attacks, where their risks promised {risk:.0%}"]


def _stability_index(before: list[int], now: list[int]) -> float:
    old, new = (np.array(counts) / sum(counts) + 1e-4 for counts in (before, now))
    return float(((new - old) * np.log(new / old)).sum())
