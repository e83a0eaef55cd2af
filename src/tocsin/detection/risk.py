"""One risk from three kinds of evidence: the shared model, the behaviour rules and the local baseline."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tocsin.detection.anomaly import Anomaly, gate
from tocsin.detection.baseline import Baseline
from tocsin.detection.calibration import WIDEST, Calibration, Floats, log_odds, probability_of
from tocsin.detection.habits import Habits
from tocsin.detection.lens import codes_for
from tocsin.detection.sample import Sample, take
from tocsin.features import Codes, decode_numbers
from tocsin.features.context import BEHAVIOUR
from tocsin.methods import Model

#: The column of a labelled sample that is 1 for an attack.
TRUTH = "label"
#: A baseline needs this many usual flows.
LEAST_USUAL = 32
#: The share of the flows given as usual that a model flags, and the highest risk that it can then give. Up to a
#: tenth of them may really be attacks.
_TRUST = {0.02: 1.0, 0.10: 0.6, 0.12: 0.0}
#: The model's lean counts in full for flows that are this many halvings into the rarest of the usual ones.
_LEANING = 7
#: The most odds that a model gives where it is known to flag the site's habits, and only to flows as rare as that.
_HABITUAL = 2


@dataclass
class Knowledge:
    """What a site knows of its own traffic. No flow that a rule flagged is in the first three."""

    #: What the operator gave as usual.
    given: Sample = field(default_factory=Sample)
    recent: Sample = field(default_factory=Sample)
    #: `recent` as it stood when the baseline was last learned from it.
    learned: Sample = field(default_factory=Sample)
    labelled: Sample = field(default_factory=lambda: Sample(1 << 16))
    #: Flows that rules flagged, for each one in `learned`; None until the base rate is to be corrected.
    ruled: float | None = None

    @property
    def usual(self) -> Sample:
        return self.learned if len(self.learned) else self.given

    def samples(self) -> dict[str, Sample]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Sample)}


class Evidence(NamedTuple):
    """`probability` and `novelty` are NaN where there is no model, or no baseline yet."""

    probability: Floats
    novelty: Floats
    #: Odds, of shape (3, flows): from the model, the rules and the baseline.
    odds: Floats
    #: The risk, as log-odds.
    margins: Floats


class Scorer:
    """A model, or none, fitted to what a site knows. Only its `counts` change as flows pass."""

    def __init__(self, model: Model | None, knowledge: Knowledge) -> None:
        self.model = model
        #: The share of the flows given as usual that the model flags, and the weight that it therefore has.
        self.flags, self.trust = 0.0, float(model is not None)
        self._lean = Calibration.leaning(model.predictor.lean) if model else Calibration()
        if model and len(knowledge.given) >= LEAST_USUAL:
            margins = self._margins(knowledge.given.codes, len(knowledge.given))
            self.flags = float(np.mean(margins > 0))
            self.trust = float(np.interp(self.flags, list(_TRUST), list(_TRUST.values())))

        margins = self._margins(codes := knowledge.usual.codes, len(knowledge.usual))
        self.calibration = self.risk_calibration = Calibration()
        if model and knowledge.ruled is not None:
            trained = 1 - model.card.flows["benign"] / sum(model.card.flows.values())
            self.calibration = Calibration.for_base_rate(margins, trained, knowledge.ruled * len(margins))
        #: Labels, where there are some, say better where the model is wrong.
        self.habits = Habits() if len(knowledge.labelled) else Habits.find(codes, margins > 0)
        bare = codes.get(BEHAVIOUR, np.zeros(len(margins))) == 0
        #: The model has seen no flow without context, and has not shown that it can judge one. It may flag them all.
        self.needs_context = bool(
            model
            and not len(knowledge.labelled)
            and all(BEHAVIOUR in layout for layout in model.card.layouts)
            and (bare.sum() < LEAST_USUAL or np.mean(margins[bare] > 0) > 0.5)
        )
        doubted = self.habits.hold(codes, len(margins)) | (bare & self.needs_context) | (self.trust < 0.5)
        rows = np.flatnonzero((margins <= 0) | doubted)
        #: The flows taken for usual: those of the sample that a trusted model does not flag.
        self.usual, self.usual_count = take(codes, rows), len(rows)
        history = min(knowledge.learned.seen, 1 << 19)
        self._anomaly = Anomaly(self.usual, margins[rows], self.trust, history) if len(rows) >= LEAST_USUAL else None

        if len(knowledge.labelled):
            codes, count = knowledge.labelled.codes, len(knowledge.labelled)
            truth = codes[TRUTH] > 0
            if model:
                self.calibration = Calibration.fit(self._margins(codes, count), truth)
                self.trust, self._lean = 1.0, Calibration()
            self.risk_calibration = Calibration.fit(self.rehearse(codes, count).margins, truth)

    @property
    def baseline(self) -> Baseline | None:
        return self._anomaly.baseline if self._anomaly else None

    @property
    def counts(self) -> NDArray[np.float64]:
        return self._anomaly.excess.counts.copy() if self._anomaly else np.zeros(0)

    @counts.setter
    def counts(self, counts: NDArray[np.float64]) -> None:
        if self._anomaly:
            self._anomaly.excess.counts[:] = counts

    def weigh(self, codes: Mapping[str, Codes], count: int, *, counting: bool = True) -> Evidence:
        odds = np.zeros((3, count), np.float32)
        probability = novelty = np.full(count, np.nan, np.float32)
        margins = self._margins(codes, count)
        behaviour = decode_numbers(codes[BEHAVIOUR]) if BEHAVIOUR in codes else probability
        odds[1] = np.fmax(np.exp(behaviour), 0)
        if self._anomaly:
            novelty, odds[2] = self._anomaly.weigh(codes, margins, counting=counting)
        if self.model:
            odds[0] = np.exp(self.calibration(margins).clip(-WIDEST, WIDEST))
            leaning = odds[0] * np.exp(np.where(np.isnan(behaviour), 0, self._lean(margins) - margins))
            probability = leaning / (1 + leaning)
            # The lean is a guess about an unknown site. It adds no risk to flows that prove to be common here.
            rare = gate(-np.log2(1 - np.nan_to_num(novelty, nan=1) + 1e-9), _LEANING)
            odds[0] = np.fmax(odds[0], leaning * rare)
            habitual = np.flatnonzero(self.habits.hold(codes, count))
            odds[0, habitual] = np.minimum(odds[0, habitual], _HABITUAL * rare[habitual])
            if self.needs_context:
                odds[0, np.isnan(behaviour)] = 0
            if self.trust < 1:
                odds[0] *= self.trust / (1 + (1 - self.trust) * odds[0])
        fused = np.log(odds[0] + odds[1] + odds[2] + np.exp(np.float32(-WIDEST)))
        return Evidence(probability, novelty, odds, self.risk_calibration(fused))

    def rehearse(self, codes: Mapping[str, Codes], count: int) -> Evidence:
        """What `weigh` would give, with nothing remembered."""
        counts = self.counts
        evidence = self.weigh(codes, count)
        self.counts = counts
        return evidence

    def usual_risks(self) -> Floats:
        """The present risk of usual flows that the baseline was not fitted on."""
        if not self._anomaly:
            return np.zeros(0, np.float32)
        held = self._anomaly.held
        return probability_of(self.weigh(take(self.usual, held), len(held), counting=False).margins)

    def _margins(self, codes: Mapping[str, Codes], count: int) -> Floats:
        if self.model is None or not count:
            return np.zeros(count, np.float32)
        return log_odds(self.model.predictor.probability(codes_for(self.model, codes), count))
