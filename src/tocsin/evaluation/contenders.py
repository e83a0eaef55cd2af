"""What is compared. A contender trains on one fold's sites and says what it makes of the test flows."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from tocsin.evaluation.corpus import Rows
from tocsin.evaluation.experiment import Entry, Poison, Preparation
from tocsin.evaluation.metrics import THRESHOLD, Floats
from tocsin.evaluation.poison import scaled
from tocsin.features import CLASSES, Examples
from tocsin.federation import Cost, Federation, Site, in_process
from tocsin.methods import Card, Method, Predictor, fit
from tocsin.methods.fitting import log_loss
from tocsin.methods.learned import Learned

Kind = Literal["federated", "pooled", "local", "trivial"]

_CURVE_FLOWS = 5000


@dataclass(frozen=True)
class Side:
    """The training flows or the test flows. A site is a place in `Trial.names`."""

    examples: Examples
    site: Rows
    direction: Rows


@dataclass(frozen=True)
class Trial:
    seed: int
    names: list[str]
    train: Side
    test: Side
    poison: Poison | None = None
    poisoned: frozenset[str] = frozenset()

    def sites(self, prepare: Sequence[Preparation] = ()) -> list[Site]:
        """Each site's training flows, with a poisoned site's labels flipped."""
        sites, rng = [], np.random.default_rng(self.seed)
        for place in np.unique(self.train.site):
            name, examples = self.names[place], self.train.examples.take(self.train.site == place)
            if self.poison and self.poison.kind == "flip" and name in self.poisoned:
                examples = _relabelled(examples, ~examples.attack)
            sites.append(Site(name, _held(_prepared(examples, prepare, rng))))
        return sites

    def pooled(self, prepare: Sequence[Preparation] = ()) -> Examples:
        joined = Examples.join(site.examples for site in self.sites())
        return _prepared(joined, prepare, np.random.default_rng(self.seed))


@dataclass(frozen=True)
class Outcome:
    label: str
    kind: Kind
    #: For each test flow.
    probability: Floats
    #: Each test flow's class, as a place in `CLASSES`, from a contender that names families.
    classes: NDArray[np.uint8] | None = None
    #: Spent on training.
    seconds: float = 0.0
    cost: Cost | None = None
    card: Card | None = None
    #: Sums asked so far, and the log loss on test flows of the model at that point.
    curve: list[tuple[float, float]] = field(default_factory=list)
    #: What training chose and found, as JSON.
    findings: Mapping[str, Any] = field(default_factory=dict)
    #: What each site's own model says of every test flow.
    alone: dict[str, Floats] = field(default_factory=dict)


class Contender(Protocol):
    @property
    def label(self) -> str: ...

    def contend(self, trial: Trial) -> Iterator[Outcome]:
        """It may read `trial.test`'s labels only to draw a learning curve."""


@dataclass(frozen=True)
class Federated:
    entry: Entry

    @property
    def label(self) -> str:
        return self.entry.label

    def contend(self, trial: Trial) -> Iterator[Outcome]:
        entry, steps, test = self.entry, self.entry.method.steps, trial.test.examples
        if trial.poison and trial.poison.kind == "scale":
            steps = tuple(scaled(step, trial.poisoned, trial.poison.factor) for step in steps)
        sites, began = trial.sites(entry.prepare), time.perf_counter()
        federation = in_process(sites, steps, privacy=entry.privacy, defence=entry.defence)
        watched = _Watched(entry.method, test.take(np.random.default_rng(0).permutation(len(test))[:_CURVE_FLOWS]))
        model = fit(federation, cast(Method, watched), seed=trial.seed)
        seconds = time.perf_counter() - began - watched.seconds
        said = _predict_at_sites(model.predictor, sites, trial)
        card = model.card
        yield Outcome(self.label, "federated", *said, seconds, federation.cost(), card, watched.curve, card.findings)


@dataclass(frozen=True)
class Pooled:
    """The same method with every flow in one place, and so with no noise or defence."""

    entry: Entry

    @property
    def label(self) -> str:
        return f"{self.entry.label}, pooled"

    def contend(self, trial: Trial) -> Iterator[Outcome]:
        site, began = Site("pooled", trial.pooled(self.entry.prepare)), time.perf_counter()
        predictor = _fit_alone(self.entry.method, site, trial.seed)
        seconds = time.perf_counter() - began
        yield Outcome(self.label, "pooled", *_predict(predictor, trial.test.examples), seconds)


@dataclass(frozen=True)
class LocalOnly:
    """Each site trains by itself, and is tested on its own traffic and on everyone's."""

    entry: Entry

    @property
    def label(self) -> str:
        return f"{self.entry.label}, local only"

    def contend(self, trial: Trial) -> Iterator[Outcome]:
        test, alone, seconds = trial.test.examples, {}, 0.0
        for site in trial.sites(self.entry.prepare):
            if len(np.unique(site.examples.attack)) == 1:
                alone[site.name] = np.full(len(test), site.examples.attack[0], np.float32)
                continue
            # These rows give no families, so none are learnt.
            began, unnamed = time.perf_counter(), _relabelled(site.examples, site.examples.attack)
            predictor = _fit_alone(self.entry.method, Site(site.name, unnamed), trial.seed)
            seconds += time.perf_counter() - began
            alone[site.name] = predictor.probability(test.codes, len(test))
        said, flows, trained = np.stack(list(alone.values())), np.arange(len(test)), np.unique(trial.train.site)
        if np.isin(trial.test.site, trained).all():
            yield Outcome(self.label, "local", said[np.searchsorted(trained, trial.test.site), flows], seconds=seconds)
        drawn = said[np.random.default_rng(trial.seed).integers(len(said), size=len(test)), flows]
        yield Outcome(f"{self.entry.label}, any one site's", "local", drawn, seconds=seconds, alone=alone)


@dataclass(frozen=True)
class Trivial:
    """Reads no feature: it answers with the share of attacks among training flows of the same site or direction."""

    label: str
    by: Literal["site", "direction"] | None = None

    def contend(self, trial: Trial) -> Iterator[Outcome]:
        train, test = (getattr(side, self.by) if self.by else 0 * side.site for side in (trial.train, trial.test))
        yield Outcome(self.label, "trivial", attack_share(train, trial.train.examples.attack, test))


def attack_share(keys: Rows, attack: NDArray[np.bool_], asked: Rows) -> Floats:
    """The share of attacks among the flows with each asked key; among all of them, for a key that none has."""
    size = max(keys.max(), asked.max()) + 1
    flows, attacks = np.bincount(keys, minlength=size), np.bincount(keys, attack, size)
    return np.asarray(np.where(flows, attacks / flows.clip(1), attack.mean())[asked])


class _Watched:
    """Stands in for a method, and scores each model that it yields on the way."""

    def __init__(self, method: Method, test: Examples) -> None:
        self._method, self._test = method, test
        self.curve: list[tuple[float, float]] = []
        self.seconds = 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._method, name)

    def fit(self, federation: Federation, **options: Any) -> Iterator[Predictor]:
        for predictor in self._method.fit(federation, **options):
            began, probability = time.perf_counter(), predictor.probability(self._test.codes, len(self._test))
            loss = log_loss(probability, self._test)
            self.curve.append((federation.cost().sums, float(loss)))
            self.seconds += time.perf_counter() - began
            yield predictor


def _fit_alone(method: Method, site: Site, seed: int) -> Predictor:
    return fit(in_process([site], method.steps), method, seed=seed).predictor


def _predict(predictor: Predictor, test: Examples) -> tuple[Floats, NDArray[np.uint8]]:
    probability, classes = predictor.probability(test.codes, len(test)), np.zeros(len(test), np.uint8)
    if len(flagged := np.flatnonzero(probability > THRESHOLD)):
        classes[flagged] = predictor.family(test.codes, flagged)
    return probability, classes


def _predict_at_sites(predictor: Predictor, sites: list[Site], trial: Trial) -> tuple[Floats, NDArray[np.uint8]]:
    """Two presets measure a flow against its own site's flows: those it trained on, or else those it is tested on."""
    test = trial.test.examples
    if not isinstance(predictor, Learned) or not predictor.shape.by_site:
        return _predict(predictor, test)
    probability, classes = np.empty(len(test), np.float32), np.empty(len(test), np.uint8)
    trained = {site.name: site.examples for site in sites}
    for place in np.unique(trial.test.site):
        rows = trial.test.site == place
        own = test.take(rows)
        probability[rows], classes[rows] = _predict(predictor.at_site(trained.get(trial.names[place], own).codes), own)
    return probability, classes


def _prepared(examples: Examples, prepare: Sequence[Preparation], rng: np.random.Generator) -> Examples:
    for step in prepare:
        examples = step(examples, rng)
    return examples


def _relabelled(examples: Examples, attack: NDArray[np.bool_]) -> Examples:
    return replace(examples, classes=np.where(attack, CLASSES.index("unnamed"), 0).astype(np.uint8))


def _held(examples: Examples) -> Examples:
    """A site offers only the features that some flow of its own has."""
    return replace(examples, codes={name: codes for name, codes in examples.codes.items() if codes.any()})
