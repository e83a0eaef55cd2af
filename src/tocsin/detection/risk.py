"""One risk from three kinds of evidence: the shared model, the behaviour rules and the local baseline."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tocsin.detection.baseline import TYPICAL, Baseline
from tocsin.detection.calibration import WIDEST, Calibration, Floats, log_odds, probability_of
from tocsin.detection.excess import Excess
from tocsin.detection.lens import SOURCE, codes_for
from tocsin.detection.sample import Sample, draws, take
from tocsin.features import Codes, decode_numbers
from tocsin.features.context import BEHAVIOUR
from tocsin.methods import Model

#: The column of a labelled sample that is 1 for an attack.
TRUTH = "label"
#: A baseline needs this many usual flows, and finds its typical ones among at most that many.
LEAST_USUAL, _MOST_FITTED = 32, 3968
#: The share of the flows given as usual that a model flags, and the highest risk that it can then give. Up to a
#: tenth of them may really be attacks.
_TRUST = {0.02: 1.0, 0.10: 0.6, 0.12: 0.0}
#: Rarity is in halvings of the usual flows. Flows that are not ordinary fall in degrees, each four times as rare.
_ORDINARY, _DEGREES = 2, 4
#: A kind of flow may be this many times as common as usual before any of it is in excess.
_ALLOWED = 2
#: The most odds that an excess gives: however large it is, it may be a new habit.
_MOST_EXCESS = 9
#: An excess counts in full from the first rarity, if the baseline alone gives the second. The model's lean, from the
#: third.
_RARE, _FAR, _LEANING = 4, 3, 7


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


class _Rarity:
    """How many halvings it takes to reach the share of usual flows that score at least this much."""

    def __init__(self, usual: Floats, low: float, high: float, step: float) -> None:
        self._low, self._step, self._last = low, step, int((high - low) / step)
        counts = np.bincount(self._cells(usual), minlength=self._last + 1)
        bits = -np.log2((np.cumsum(counts[::-1])[::-1] + 1) / (len(usual) + 1))
        # Beyond every usual flow, further still counts for more.
        beyond = 2 * np.log2(np.maximum(np.arange(len(counts)) / (np.flatnonzero(counts)[-1] + 1), 1))
        self._bits = (bits + beyond).astype(np.float32)

    def _cells(self, scores: NDArray[Any]) -> NDArray[np.intp]:
        return np.asarray(((scores - self._low) / self._step).clip(0, self._last).astype(np.intp))

    def __call__(self, scores: NDArray[Any]) -> Floats:
        return self._bits[self._cells(scores)]


class _Anomaly:
    """How unusual a flow is here, by the baseline and the model together; and whether its kind is in excess."""

    def __init__(self, codes: Mapping[str, Codes], margins: Floats, trust: float, history: int) -> None:
        order = np.argsort(draws(np.arange(len(margins))))
        fitted, self.held = np.split(order, [min(len(order) // 2, _MOST_FITTED)])
        self.baseline, self._trust = Baseline.fit(codes, fitted), trust
        distances, owners = self.baseline.nearest(take(codes, self.held), len(self.held))
        margins = margins[self.held]
        self._far = _Rarity(distances.astype(np.float32), 0, 1 << 14, 1)
        self._suspect = _Rarity(margins, -WIDEST, WIDEST, 1 / 32)
        both = self._far(distances) + trust * self._suspect(margins)
        self._rare = _Rarity(both, 0, 64, 1 / 16)
        rarity = self._rare(both)
        counts = np.bincount(self._cells(rarity, owners)[rarity >= _ORDINARY], minlength=TYPICAL * _DEGREES)
        self._ordinary = float(np.mean(rarity < _ORDINARY))
        # More is allowed where the sample is too thin to know the usual share.
        self.excess = Excess.over(_ALLOWED * (counts + 1) / len(rarity), history)

    @staticmethod
    def _cells(rarity: Floats, owners: NDArray[np.uint8]) -> NDArray[np.int32]:
        """A flow's kind is its nearest typical flow and its degree of rarity. An ordinary flow has none."""
        degrees = np.minimum((rarity - _ORDINARY) / 2, _DEGREES - 1).astype(np.int32)
        return np.where(rarity < _ORDINARY, -1, owners.astype(np.int32) * _DEGREES + degrees)

    def weigh(self, codes: Mapping[str, Codes], margins: Floats, *, counting: bool) -> tuple[Floats, Floats]:
        """Each flow's novelty and odds."""
        distances, owners = self.baseline.nearest(codes, len(margins))
        far = self._far(distances)
        both = far + self._trust * self._suspect(margins)
        rarity = self._rare(both)
        cells = self._cells(rarity, owners)
        # Attacks are seldom ordinary, so the ordinary flows tell how many usual ones there have been.
        usual, sources = (rarity < _ORDINARY) / self._ordinary, codes.get(SOURCE, np.zeros(len(cells), np.uint16))
        excess = self.excess.count(cells, sources, usual) if counting else self.excess.peek(cells, sources)
        # Rarity alone orders flows, but never flags one; and an excess of ordinary flows counts for little.
        alone = 1 / (2 + 1000 * np.exp2(-both / (2 + 2 * self._trust)))
        excess *= _gate(rarity, _RARE) * np.exp2(np.minimum(far - _FAR, 0)) / (1 + excess / _MOST_EXCESS)
        return 1 - np.exp2(-far), alone + excess


def _gate(rarity: Floats, full: float) -> Floats:
    """A weight of one for flows that are rare enough, and a quarter as much for each halving short of that."""
    return np.asarray(np.exp2(2 * np.minimum(rarity - full, 0)))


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
        rows = np.flatnonzero((margins <= 0) | (self.trust < 0.5))
        #: The flows taken for usual: those of the sample that a trusted model does not flag.
        self.usual, self.usual_count = take(codes, rows), len(rows)
        history = min(knowledge.learned.seen, 1 << 19)
        self._anomaly = _Anomaly(self.usual, margins[rows], self.trust, history) if len(rows) >= LEAST_USUAL else None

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
            odds[0] = np.fmax(odds[0], leaning * _gate(-np.log2(1 - np.nan_to_num(novelty, nan=1) + 1e-9), _LEANING))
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
