"""From what an operator knows to the risk above which a flow is flagged."""

from dataclasses import dataclass

import numpy as np

from tocsin.detection.calibration import Floats, probability_of
from tocsin.detection.risk import TRUTH, Knowledge, Scorer
from tocsin.detection.settings import DetectionSettings

DEFAULT = 0.5


@dataclass(frozen=True)
class Threshold:
    #: Flows above this risk are flagged.
    risk: float
    #: How it was set, in words.
    basis: str
    #: What to expect at this threshold; None until there is traffic, or there are labels, to judge by.
    alerts_per_day: float | None = None
    false_alarm_rate: float | None = None
    recall: float | None = None


class Outlook:
    """The risks of usual flows, of labelled attacks, and of the incidents of some days."""

    def __init__(self, scorer: Scorer, knowledge: Knowledge, incidents: Floats, days: float) -> None:
        self._incidents, self._days = np.sort(incidents)[::-1], days
        self._usual, self._attacks = scorer.usual_risks(), np.zeros(0, np.float32)
        if count := len(knowledge.labelled):
            codes = knowledge.labelled.codes
            risks = probability_of(scorer.rehearse(codes, count).margins)
            self._usual, self._attacks = risks[codes[TRUTH] == 0], risks[codes[TRUTH] > 0].astype(np.float32)

    def choose(self, settings: DetectionSettings) -> tuple[float, str]:
        """The threshold that the settings ask for, and its basis."""
        if budget := settings.alerts_per_day:
            if not self._days:
                return DEFAULT, "the default, until flows with times have passed"
            allowed = max(int(budget * self._days), 1)
            risk = float(self._incidents[allowed]) if allowed < len(self._incidents) else DEFAULT
            return max(risk, DEFAULT), f"at most {budget:g} alert{'s' * (budget != 1)} a day"
        if rate := settings.false_alarm_rate:
            if not len(self._usual):
                return DEFAULT, "the default, until there is a baseline"
            return float(np.quantile(self._usual, 1 - rate, method="higher")), f"a false-alarm rate of {100 * rate:g}%"
        if floor := settings.recall_floor:
            if not len(self._attacks):
                return DEFAULT, "the default, as a recall floor needs labelled flows"
            lowest = np.quantile(self._attacks, 1 - floor, method="lower")
            return float(np.nextafter(lowest, np.float32(0))), f"a recall of {100 * floor:g}%"
        return DEFAULT, "the default"

    def at(self, risk: float, basis: str) -> Threshold:
        alerts = float(np.sum(self._incidents > risk)) / self._days if self._days else None
        shares = (float(np.mean(risks > risk)) if len(risks) else None for risks in (self._usual, self._attacks))
        return Threshold(risk, basis, alerts, *shares)
