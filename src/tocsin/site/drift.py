"""Drift: each day's columns, missing rates and scores against a reference day, and risks against verdicts."""

import numpy as np
from pydantic import BaseModel, Field

from tocsin.detection import Detected
from tocsin.features import CONTEXT_PREFIX
from tocsin.site.store import Store

DAY = 86_400
LEAST_FLOWS = 5000
#: Above this population stability index, a distribution is commonly taken to have shifted.
SHIFTED = 0.25
RISK_EDGES = np.array([0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.75, 0.9])

_MOST_COLUMNS = 1000
_LEAST_VERDICTS = 20
_NOT_THE_SENSORS = CONTEXT_PREFIX, "label", "family", "attack_name"


def _no_risks() -> list[int]:
    return [0] * (len(RISK_EDGES) + 1)


class Profile(BaseModel):
    began: float
    flows: int = 0
    #: How many flows have a value, by column.
    present: dict[str, int] = Field(default_factory=dict)
    #: How many have a risk between each two of `RISK_EDGES`, since the models last changed.
    risks: list[int] = Field(default_factory=_no_risks)

    def add(self, detected: Detected) -> None:
        self.flows += len(detected.flows)
        for column in detected.flows:
            room = column.name in self.present or len(self.present) < _MOST_COLUMNS
            if room and not column.name.startswith(_NOT_THE_SENSORS):
                self.present[column.name] = self.present.get(column.name, 0) + column.count()
        places = np.searchsorted(RISK_EDGES, detected.scores["risk"].to_numpy())
        self.risks = (np.bincount(places, minlength=len(self.risks)) + self.risks).tolist()

    @property
    def has_risks(self) -> bool:
        return sum(self.risks) >= LEAST_FLOWS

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
        if self.has_risks and reference.has_risks and (index := stability_index(reference.risks, self.risks)) > SHIFTED:
            changes.append(f"the risk scores have shifted (population stability index {index:.2f})")
        return changes


class _Saved(BaseModel):
    #: The models that decide traffic, and their stages.
    deciding: dict[str, str] = Field(default_factory=dict)
    #: Verdicts from before this say nothing of the present calibration.
    calibrated: float
    reference: Profile | None = None
    today: Profile


def profiles(store: Store) -> tuple[Profile | None, Profile | None]:
    """The reference day and today, as `watch` last saved them."""
    saved = _load(store)
    return (saved.reference, saved.today) if saved else (None, None)


class Drift:
    def __init__(self, store: Store) -> None:
        self._store = store
        now = store.clock()
        self._saved = _load(store) or _Saved(deciding=self._deciding(), calibrated=now, today=Profile(began=now))

    def observe(self, detected: Detected) -> None:
        self._saved.today.add(detected)

    def review(self) -> list[str]:
        """What has drifted, at the end of each day. The caller recalibrates, and the next day is the new reference."""
        saved, now = self._saved.model_copy(deep=True), self._store.clock()
        if (deciding := self._deciding()) != saved.deciding:  # another model's scores are not drift
            saved.deciding, saved.calibrated = deciding, now
            for profile in filter(None, (saved.reference, saved.today)):
                profile.risks = _no_risks()
        changes = []
        if now - saved.today.began >= DAY and saved.today.flows >= LEAST_FLOWS:
            reference = saved.reference or saved.today
            changes = saved.today.changes_since(reference) + self._miscalibration(since=saved.calibrated)
            if not reference.has_risks:
                reference.risks = saved.today.risks
            saved.reference, saved.today = reference, Profile(began=now)
            if changes:
                saved.reference, saved.calibrated = None, now
        with self._store.writing():
            self._store.save("drift", {"profiles": saved.model_dump_json().encode()})
            for change in changes:
                self._store.log("watch", "drift", change)
        self._saved = saved
        return changes

    def _deciding(self) -> dict[str, str]:
        rows = self._store.rows("SELECT id, stage FROM models WHERE stage IN ('partial', 'probation', 'current')")
        return dict(map(tuple, rows))

    def _miscalibration(self, since: float) -> list[str]:
        ((count, risk, right),) = self._store.rows(
            "SELECT count(*), avg(risk), avg(verdict = 'attack') FROM (SELECT risk, verdict FROM incidents "
            "WHERE verdict IS NOT NULL AND triaged >= ? AND family != 'sensor_quiet' ORDER BY triaged DESC LIMIT 200)",
            [since],
        )
        if count < _LEAST_VERDICTS or abs(risk - right) <= 0.3:
            return []
        return [f"{right:.0%} of {count} recent verdicts were attacks, where their risks promised {risk:.0%}"]


def stability_index(before: list[int], now: list[int]) -> float:
    old, new = (np.array(counts) / sum(counts) + 1e-4 for counts in (before, now))
    return float(((new - old) * np.log(new / old)).sum())


def _load(store: Store) -> _Saved | None:
    saved = store.state("drift").get("profiles")
    return _Saved.model_validate_json(saved) if saved else None
