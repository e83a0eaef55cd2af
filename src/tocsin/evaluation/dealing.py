"""Which site holds each flow, and which flows are tested. Whatever cannot be run is refused here."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tocsin.errors import InputError
from tocsin.evaluation.corpus import Corpus, Rows
from tocsin.evaluation.experiment import MOST_SITES, Deal, Experiment, Poison, Split

#: The site of a flow that no site holds.
NOWHERE = -1


@dataclass(frozen=True)
class Draw:
    """One seed's sites and split."""

    seed: int
    names: list[str]
    site: Rows
    #: The fold in which each flow is tested, if there is one. It is trained on in the others.
    fold: Rows
    poisoned: frozenset[str]

    def folds(self) -> list[tuple[Rows, Rows]]:
        held = self.site != NOWHERE
        tested = (held & (self.fold == number) for number in range(max(self.fold.max() + 1, 1)))
        return [(np.flatnonzero(held & ~test), np.flatnonzero(test)) for test in tested]


def draw(corpus: Corpus, experiment: Experiment, seed: int) -> Draw:
    rng = np.random.default_rng(seed)
    names, site = _dealt(corpus, experiment.deal, rng) if experiment.deal else _as_given(corpus, experiment)
    training = names if experiment.deal else list(experiment.sites)
    fold = _folds(corpus, experiment.split, site, rng)
    drawn = Draw(seed, names, site, fold, _poisoned(experiment.poison, training, rng))
    leaves_out = experiment.split.kind == "leave-one-site-out"
    if leaves_out and len(names) < 2:
        raise InputError("leave-one-site-out needs two sites or more")
    if empty := set(range(len(names))) - set(np.unique(site).tolist()):
        raise InputError(f"{names[min(empty)]} gets no flows (seed {seed}); deal to fewer sites")
    for number, (train, test) in enumerate(drawn.folds()):
        present = set(np.unique(site[train]).tolist())
        if empty := set(range(len(training))) - present - ({number} if leaves_out else set()):
            raise InputError(f"{names[min(empty)]} has no flows to train on (seed {seed})")
        if not len(test):
            raise InputError("there are too few flows to leave any for testing")
        if len(np.unique(corpus.examples.attack[train])) < 2:
            without = f" without {names[number]}" if leaves_out else ""
            raise InputError(f"the training flows{without} are all benign or all attacks (seed {seed})")
        for entry in experiment.methods:
            if entry.defence:
                entry.defence.require(len(present))
    return drawn


def stratified_order(strata: Rows, rng: np.random.Generator) -> Rows:
    """Each row's place in a shuffle that keeps strata together, so that every n-th place is a fair sample of each."""
    places = np.empty(len(strata), np.intp)
    places[np.lexsort((rng.random(len(strata)), strata))] = np.arange(len(strata))
    return places


def _as_given(corpus: Corpus, experiment: Experiment) -> tuple[list[str], Rows]:
    """One test input for each site belongs to that site. Otherwise test inputs are sites that never train."""
    if len(experiment.test) == len(experiment.sites):
        return list(experiment.sites), corpus.origin % len(experiment.sites)
    return [*experiment.sites, *(f"{name} (test)" for name in experiment.test)], corpus.origin


def _dealt(corpus: Corpus, deal: Deal, rng: np.random.Generator) -> tuple[list[str], Rows]:
    if deal.column:
        return _by_column(corpus, deal.column, deal.least)
    names = [f"site {number:0{len(str(deal.sites))}}" for number in range(1, deal.sites + 1)]
    named = corpus.flows["attack_name"].rank("dense").fill_null(0).to_numpy().astype(np.intp)
    kinds = (named * 256 + corpus.examples.classes).astype(np.intp)
    if deal.kind == "even":
        return names, stratified_order(kinds, rng) % deal.sites
    site = np.empty(len(kinds), np.intp)
    for kind in np.unique(kinds):
        rows = np.flatnonzero(kinds == kind)
        site[rows] = rng.choice(deal.sites, len(rows), p=rng.dirichlet([deal.alpha] * deal.sites))
    return names, site


def _by_column(corpus: Corpus, column: str, least: int) -> tuple[list[str], Rows]:
    if column not in corpus.flows.columns:
        raise InputError(f"cannot deal by {column!r}: the columns are {', '.join(corpus.flows.columns)}")
    value = corpus.flows[column].cast(pl.String).fill_null("none")
    rows = pl.DataFrame({"value": value, "attack": corpus.examples.attack}).filter(~_in_test_input(corpus))
    rarer = rows.group_by("value").agg(flows=pl.min_horizontal(pl.col("attack").sum(), (~pl.col("attack")).sum()))
    values = rarer.filter(pl.col("flows") >= least)["value"].sort()
    if not 0 < len(values) <= MOST_SITES:
        raise InputError(
            f"{len(values):,} values of {column} have {least} or more flows of each class; "
            f"1 to {MOST_SITES} are needed, so change `least`"
        )
    site = value.replace_strict(values, list(range(len(values))), default=NOWHERE, return_dtype=pl.Int64)
    return [f"{column} {name}" for name in values], site.to_numpy()


def _in_test_input(corpus: Corpus) -> np.typing.NDArray[np.bool_]:
    return np.asarray(np.array([own.is_test for own in corpus.inputs])[corpus.origin])


def _folds(corpus: Corpus, split: Split, site: Rows, rng: np.random.Generator) -> Rows:
    if split.kind == "leave-one-site-out":
        return site
    if split.kind == "official":
        return np.where(_in_test_input(corpus), 0, -1)
    if split.kind == "time":
        return np.where(_latest(corpus, split.test_share), 0, -1)
    places = stratified_order(site * 256 + corpus.examples.classes, rng)
    if split.kind == "folds":
        return places % split.folds
    return np.where((places * split.test_share + rng.random()) % 1 < split.test_share, 0, -1)


def _latest(corpus: Corpus, share: float) -> np.typing.NDArray[np.bool_]:
    """The last flows of each input. Flows of one instant stay on one side."""
    start = corpus.flows["start"].to_physical()
    if start.has_nulls():
        name = corpus.inputs[corpus.origin[start.is_null().arg_true()[0]]].name
        raise InputError(f"a time split needs each flow's start, and {name} has flows without one")
    times = start.to_numpy()
    cuts = [
        np.quantile(times[corpus.origin == place], 1 - share, method="higher") for place in np.unique(corpus.origin)
    ]
    return np.asarray(times >= np.array(cuts)[corpus.origin])


def _poisoned(poison: Poison | None, names: list[str], rng: np.random.Generator) -> frozenset[str]:
    if poison is None:
        return frozenset()
    chosen = poison.sites
    if isinstance(chosen, int):
        chosen = tuple(names[place] for place in rng.permutation(len(names))[:chosen])
    if unknown := [name for name in chosen if name not in names]:
        raise InputError(f"cannot poison {unknown[0]!r}: the sites are {', '.join(names)}")
    if len(set(chosen)) == len(names):
        raise InputError(f"every one of the {len(names)} sites would be poisoned")
    return frozenset(chosen)
