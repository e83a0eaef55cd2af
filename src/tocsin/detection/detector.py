"""Flows in; scores and incidents out. Files and live traffic go through this one object.

It reads no clock, and it learns at fixed counts of flows, so how flows are cut into batches changes no score.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.detection.calibration import LEAST_LABELS, probability_of
from tocsin.detection.drivers import drivers
from tocsin.detection.families import name_families, roll_up
from tocsin.detection.grouping import FAMILIES, Book
from tocsin.detection.incidents import describe, flows_numbered, sensor_quiet
from tocsin.detection.lens import Batch, Lens
from tocsin.detection.order import MOST_LATE, count_late
from tocsin.detection.risk import LEAST_USUAL, TRUTH, Evidence, Knowledge, Scorer
from tocsin.detection.sample import Sample, draws, take
from tocsin.detection.schema import INCIDENT_SCHEMA
from tocsin.detection.settings import DetectionSettings
from tocsin.detection.thresholds import DEFAULT, Outlook, Threshold
from tocsin.errors import TocsinError
from tocsin.features import CONTEXT_PREFIX, Codes, columns_of
from tocsin.features.addresses import AWAY
from tocsin.features.context import BEHAVIOUR, Seen
from tocsin.methods import Model
from tocsin.packing import pack, unpack

FORMAT_VERSION = 1
#: The threshold is set anew whenever the count of flows doubles from the first, and then at each multiple of the
#: second. A baseline that was not given is learned at every other doubling, and then at each multiple of the third.
_FIRST_REVIEW, _REVIEW_EVERY, _LEARN_EVERY = 1 << 8, 1 << 18, 1 << 20
_NAMES = pl.Series("family", [*FAMILIES, None])

#: Given flagged flows, with the `family` that each was flagged as, says which are to join no incident.
Exempt = Callable[[pl.DataFrame], pl.Series]


@dataclass(frozen=True)
class Detected:
    #: The batch, with its context columns.
    flows: pl.DataFrame
    #: `SCORE_SCHEMA`, a row a flow. `family` is null unless the flow is flagged.
    scores: pl.DataFrame
    #: `INCIDENT_SCHEMA`: the whole present state of each incident that is new or has changed.
    incidents: pl.DataFrame
    #: Those incidents' sample flows as whole rows, context included, with the incident's id in `incident`.
    examples: pl.DataFrame


class Detector:
    def __init__(
        self,
        model: Model | None = None,
        settings: DetectionSettings | None = None,
        *,
        baseline: Iterable[pl.DataFrame] | None = None,
    ) -> None:
        """`baseline` is batches of the site's usual flows. Without it, the baseline is learned as flows pass."""
        self.settings = settings or DetectionSettings()
        self._lens = Lens(self.settings.home_networks, model)
        self._knowledge, self._book, self._passed = Knowledge(), Book(), 0
        self._risk, self._basis = DEFAULT, "the default"
        #: Flows that lacked a time or an address, since this object was made.
        self.without_context = 0
        #: Flows that came long after their time, and all the flows, since then.
        self._late = self._fed = 0
        #: Flows with neither end in the home networks, since then.
        self._outside = 0
        self._scorers: dict[str, Scorer] = {}
        #: Counts from a checkpoint, for models that are not in use yet.
        self._saved: dict[str, NDArray[np.float64]] = {}
        for batch in [baseline] if isinstance(baseline, pl.DataFrame) else baseline or ():
            if model and len(batch):
                model.check_columns(batch)
            seen, codes = self._lens.see(batch)
            self._knowledge.given.offer(codes, np.flatnonzero(_unruled(seen.flows) & ~_attacks(batch)))
        self.use(model)

    @property
    def model(self) -> Model | None:
        return self.scorer.model

    @property
    def scorer(self) -> Scorer:
        return next(iter(self._scorers.values()))

    @property
    def threshold(self) -> Threshold:
        return self._outlook().at(self._risk, self._basis)

    @property
    def out_of_order(self) -> bool:
        """So many flows came long after their time that their context is wrong."""
        return self._late > MOST_LATE * self._fed

    @property
    def far_from_home(self) -> bool:
        """Most flows had neither end in the home networks, so those are probably not the site's."""
        return self._fed >= _FIRST_REVIEW and self._outside > self._fed / 2

    def foreign_columns(self) -> dict[str, list[str]]:
        """For the baseline and the calibration flows, if they are of another kind: the columns that only they have."""
        knowledge, found = self._knowledge, {}
        own = knowledge.recent.codes.keys()
        for name, sample in (("baseline", knowledge.given), ("calibration", knowledge.labelled)):
            features = {feature for feature in sample.codes if not feature.startswith(CONTEXT_PREFIX)} - {TRUTH}
            if len(knowledge.recent) >= LEAST_USUAL and len(features - own) > len(features) / 4:
                found[name] = sorted({columns_of(feature)[0] for feature in features - own})
        return found

    def outlook(self, risks: Iterable[float]) -> list[Threshold]:
        """What to expect under each of these thresholds."""
        outlook = self._outlook()
        return [outlook.at(risk, "") for risk in risks]

    def use(self, model: Model | None, *, trial: Model | None = None, share: float = 0) -> None:
        """Change the model and keep the rest.

        A `trial` model decides that `share` of the flows; scores then have `current_risk`, `trial_risk` and
        `trial_probability` too.
        """
        before, names = list(self._scorers)[:1], [_name(own) for own in ([model, trial] if trial else [model])]
        self._scorers = {name: self._scorer(name, own) for name, own in zip(names, (model, trial), strict=False)}
        self._trial, self._share = names[1] if trial else None, share
        self._lens.use(model, trial)
        if before != names[:1]:
            self._set_threshold()

    def push(self, flows: pl.DataFrame, *, exempt: Exempt | None = None) -> Detected:
        """Score a batch of the flow table, and report the incidents that it changed."""
        batch = self.see(flows)
        return Detected(batch.seen.flows, self.feed(batch, exempt=exempt), *self._report(None))

    def see(self, flows: pl.DataFrame) -> Batch:
        """The start of `push`, which may run a batch ahead of `feed`. Raises ModelError if a model cannot read it."""
        for scorer in self._scorers.values():
            if scorer.model and len(flows):
                scorer.model.check_columns(flows)
        return self._lens.see(flows)

    def feed(self, batch: Batch, *, exempt: Exempt | None = None) -> pl.DataFrame:
        """The middle of `push`, for a caller that wants incidents only at the end: the scores of a batch."""
        seen, codes = batch
        self.without_context += int(np.count_nonzero(seen.sources == 0))
        self._late, self._fed = self._late + count_late(seen.flows), self._fed + len(seen.flows)
        self._outside += int(np.count_nonzero((seen.ends.src.scopes == AWAY) & (seen.ends.dst.scopes == AWAY)))
        parts: list[pl.DataFrame] = []
        start, count = 0, len(seen.flows)
        while start < count or not parts:
            review = max(_FIRST_REVIEW, min(1 << self._passed.bit_length(), (self._passed | _REVIEW_EVERY - 1) + 1))
            rows = slice(start, min(count, start + review - self._passed))
            parts.append(self._judge(seen.take(rows), take(codes, rows), exempt))
            self._passed, start = self._passed + rows.stop - start, rows.stop
            if self._passed == review:
                self._review()
        return pl.concat(parts)

    def incidents(self) -> pl.DataFrame:
        """Every incident still remembered, under a threshold that is set from all the flows so far."""
        if self.settings.alerts_per_day:
            self._set_threshold()
        return self._report(self._margin)[0]

    def quiet(self, since: datetime, now: datetime) -> pl.DataFrame:
        """The incident of a sensor last heard at `since`, if that is too long before `now`. Its id follows `since`."""
        long_enough = (now - since).total_seconds() >= 60 * self.settings.quiet_minutes
        return sensor_quiet(since, now) if long_enough else pl.DataFrame(schema=INCIDENT_SCHEMA)

    def assess(self, flows: pl.DataFrame, model: Model | None) -> pl.DataFrame:
        """The scores that these flows would get under a model, or under none. Nothing is remembered."""
        seen, codes = Lens(self.settings.home_networks, model).see(flows)
        evidence = self._scorer(_name(model), model).rehearse(codes, len(flows))
        rows = np.flatnonzero(evidence.margins > self._margin)
        return _scores(evidence, rows, name_families(model, codes, rows, evidence.odds[:, rows], seen.rules[rows]))

    def recalibrate(self, labelled: Iterable[pl.DataFrame] | None = None) -> Threshold:
        """Calibrate on a fair sample of labelled flows; too few of either class change nothing.

        With no flows, learn the baseline and the base rate from recent traffic, and go on learning.
        """
        knowledge = self._knowledge
        if labelled is None:
            if knowledge.recent.seen >= _FIRST_REVIEW:
                knowledge.learned = knowledge.recent.copy()
                knowledge.ruled = self._passed / knowledge.recent.seen - 1
        else:
            sample, lens = Sample(knowledge.labelled.size), Lens(self.settings.home_networks, self.model)
            for flows in [labelled] if isinstance(labelled, pl.DataFrame) else labelled:
                sure = flows["label"].is_not_null() & (flows["label_weight"].fill_null(1) >= 1)
                sample.offer(lens.see(flows).codes | {TRUTH: _attacks(flows).astype(np.uint16)}, np.flatnonzero(sure))
            attacks = int(np.sum(sample.codes.get(TRUTH, 0)))
            if min(attacks, len(sample) - attacks) >= LEAST_LABELS:
                knowledge.labelled = sample
        self._refit()
        self._set_threshold()
        return self.threshold

    def to_bytes(self) -> bytes:
        """Everything but the models and the settings."""
        state = {"version": FORMAT_VERSION, "passed": self._passed, "ruled": self._knowledge.ruled}
        threshold = [self._risk, self._basis, _name(self.model), self.settings.model_dump_json()]
        counts = {f"counts.{name}": scorer.counts for name, scorer in self._scorers.items()}
        samples = [sample.state(name).items() for name, sample in self._knowledge.samples().items()]
        learned = {key: value for items in samples for key, value in items}
        return pack({**state, "threshold": threshold, **counts, **learned, **self._book.state(), **self._lens.state()})

    @classmethod
    def from_bytes(cls, content: bytes, model: Model | None = None, settings: DetectionSettings | None = None) -> Self:
        detector = cls(None, settings)
        try:
            state = unpack(content)
            if state["version"] > FORMAT_VERSION:
                raise TocsinError(f"the detector's state has format version {state['version']}; upgrade Tocsin")
            detector._passed, detector._knowledge.ruled = int(state["passed"]), state["ruled"]
            for name, sample in detector._knowledge.samples().items():
                sample.restore(state, name)
            detector._book.restore(state)
            detector._saved = {key[7:]: value for key, value in state.items() if key.startswith("counts.")}
            detector._scorers = {}
            detector.use(model)
            detector._lens.restore(state)
            if state["threshold"][2:] == [_name(model), detector.settings.model_dump_json()]:
                detector._risk, detector._basis = state["threshold"][:2]
        except (AttributeError, LookupError, TypeError, ValueError, OSError, pl.exceptions.PolarsError) as error:
            raise TocsinError("the detector's saved state is damaged") from error
        return detector

    def _judge(self, seen: Seen, codes: Mapping[str, Codes], exempt: Exempt | None) -> pl.DataFrame:
        flows, count = seen.flows, len(seen.flows)
        evidence = current = self.scorer.weigh(codes, count)
        tried, extra = np.zeros(count, np.bool_), {}
        if self._trial:
            other = (
                current if self._scorers[self._trial] is self.scorer else self._scorers[self._trial].weigh(codes, count)
            )
            tried = draws(~np.arange(self._passed, self._passed + count)) < self._share
            evidence = Evidence(*(np.where(tried, new, old) for new, old in zip(other, current, strict=True)))
            extra = {"current_risk": probability_of(current.margins), "trial_risk": probability_of(other.margins)}
            extra["trial_probability"] = other.probability
        # Flows above one half are counted even under a higher threshold, to know what a lower one would bring.
        rows = np.flatnonzero(evidence.margins > min(self._margin, 0))
        odds, rules, ends = evidence.odds[:, rows], seen.rules[rows], seen.ends.take(rows)
        families = name_families(self.model, codes, rows, odds, rules)
        if self._trial and self._share:
            families = np.where(
                tried[rows], name_families(self._scorers[self._trial].model, codes, rows, odds, rules), families
            )
        flagged = evidence.margins[rows] > self._margin
        scores = _scores(evidence, rows[flagged], families[flagged]).with_columns(**extra)

        families = roll_up(families, ends, odds, rules)
        if exempt and len(rows):
            named = flows[rows].with_columns(_NAMES.gather(families), risk=scores["risk"].gather(rows))
            kept = np.flatnonzero(~exempt(named).fill_null(False))
            rows, ends, families, rules, odds = rows[kept], ends.take(kept), families[kept], rules[kept], odds[:, kept]
        if len(rows):
            self._book.add(flows, rows, self._passed, ends, families, rules, odds, evidence.margins[rows], self._margin)
        self._book.watch(seen.ends.start)
        self._knowledge.recent.offer(codes, np.flatnonzero(_unruled(flows)))
        return scores

    def _report(self, above: float | None) -> tuple[pl.DataFrame, pl.DataFrame]:
        records, kept = self._book.report(above)
        if not len(records):
            return pl.DataFrame(schema=INCIDENT_SCHEMA), flows_numbered(kept, []).with_columns(
                incident=pl.lit(None, pl.String)
            )
        usual = self.scorer.usual if self.scorer.usual_count else self._knowledge.recent.codes
        peaks = flows_numbered(kept, records["peak"])
        reasons = drivers(
            peaks,
            self._lens.recall(peaks),
            records["odds"],
            records["rule"],
            self.scorer,
            usual,
            self.settings.explainer,
        )
        return describe(records, kept, reasons)

    def _review(self) -> None:
        knowledge, passed = self._knowledge, self._passed
        due = passed % _LEARN_EVERY == 0 or (passed.bit_count() == 1 and passed.bit_length() % 2 == 1)
        if due and (len(knowledge.learned) or not len(knowledge.given)):
            knowledge.learned = knowledge.recent.copy()
            self._refit()
        self._set_threshold()

    def _refit(self) -> None:
        self._scorers = {name: Scorer(old.model, self._knowledge) for name, old in self._scorers.items()}
        self._saved = {}

    def _scorer(self, name: str, model: Model | None) -> Scorer:
        scorer = self._scorers.get(name) or Scorer(model, self._knowledge)
        if name in self._saved and name not in self._scorers:
            scorer.counts = self._saved[name]
        return scorer

    def _outlook(self) -> Outlook:
        levels, days = self._book.volume()
        return Outlook(self.scorer, self._knowledge, probability_of(levels.astype(np.float64).clip(-50)), days)

    def _set_threshold(self) -> None:
        settings = self.settings
        if settings.alerts_per_day or settings.false_alarm_rate or settings.recall_floor:
            self._risk, self._basis = self._outlook().choose(settings)
        elif settings.threshold:
            self._risk, self._basis = settings.threshold, "set by hand"
        else:
            self._risk, self._basis = DEFAULT, "the default"

    @property
    def _margin(self) -> float:
        return float(np.float32(np.log(self._risk / max(1 - self._risk, 1e-12))))


def _name(model: Model | None) -> str:
    return hashlib.sha256(model.to_bytes()).hexdigest() if model else "none"


def _unruled(flows: pl.DataFrame) -> NDArray[np.bool_]:
    return ~(flows[BEHAVIOUR].to_numpy() > 0)


def _attacks(flows: pl.DataFrame) -> NDArray[np.bool_]:
    return flows["label"].eq_missing("attack").to_numpy()


def _scores(evidence: Evidence, flagged: NDArray[np.intp], families: NDArray[np.uint8]) -> pl.DataFrame:
    names = np.full(len(evidence.margins), len(FAMILIES), np.uint32)
    names[flagged] = families
    probability, novelty = (pl.Series(name, getattr(evidence, name), nan_to_null=True) for name in Evidence._fields[:2])
    return pl.DataFrame(
        [probability, _NAMES.gather(names), novelty, pl.Series("risk", probability_of(evidence.margins))]
    )
