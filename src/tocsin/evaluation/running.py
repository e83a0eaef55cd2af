"""Run an experiment: check all of it, then train each contender under each seed."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tocsin.errors import InputError, TocsinError
from tocsin.evaluation.audit import GIVES_AWAY, audit, fresh
from tocsin.evaluation.central import GRADIENT_BOOSTING
from tocsin.evaluation.contenders import Contender, Federated, LocalOnly, Outcome, Pooled, Side, Trial, Trivial
from tocsin.evaluation.corpus import Corpus
from tocsin.evaluation.dealing import Draw, draw
from tocsin.evaluation.experiment import Experiment
from tocsin.evaluation.peers import peers
from tocsin.evaluation.refusal import refuse_early
from tocsin.evaluation.report import Report
from tocsin.evaluation.results import Audit, Result, Score
from tocsin.evaluation.scoring import LEAST_PAIRS, Truth, compare, over_seeds, score_seed
from tocsin.flows import Tally
from tocsin.methods import Progress
from tocsin.methods.fitting import by_class, quiet
from tocsin.settings import check


def evaluate(
    sites: Any, *, also: Sequence[Contender] = (), progress: Progress | None = None, **settings: Any
) -> Report:
    """Compare methods on `sites`. `settings` are the fields of `Experiment`, and `also` adds baselines.

    In place of sites and settings, give an `Experiment` or the path of a TOML file that holds one.
    """
    if isinstance(sites, str | os.PathLike) and Path(sites).suffix.lower() == ".toml":
        sites = Experiment.read(Path(sites))
    given = {name: getattr(sites, name) for name in sites.model_fields_set} if isinstance(sites, Experiment) else None
    experiment = check(Experiment, (given or {"sites": sites}) | settings, "the experiment")
    return Report(title=experiment.title, results=[run(experiment, also=also, progress=progress)])


def run(experiment: Experiment, *, also: Sequence[Contender] = (), progress: Progress | None = None) -> Result:
    corpus = Corpus.load(experiment)
    for seed in experiment.seeds:
        draw(corpus, experiment, seed)
    first = draw(corpus, experiment, experiment.seeds[0])
    contenders = _contenders(experiment, corpus, first, also)
    for entry in experiment.methods:
        refuse_early(entry, len(np.unique(first.site[first.folds()[0][0]])))
    total, done = len(experiment.seeds) * len(first.folds()) * len(contenders), 0
    scored: dict[str, list[Score]] = defaultdict(list)
    failures: dict[str, str] = {}
    for seed in experiment.seeds:
        drawn = draw(corpus, experiment, seed)
        outcomes: dict[str, list[Outcome]] = defaultdict(list)
        for trial in trials(corpus, experiment, drawn):
            for contender in contenders:
                (progress or quiet)(experiment.title, done, total)
                done += 1
                try:
                    for outcome in contender.contend(trial):
                        outcomes[outcome.label].append(_checked(outcome, trial))
                except TocsinError as error:
                    failures.setdefault(contender.label, f"seed {seed}: {error}")
        truth = _truth(corpus, experiment, drawn)
        for label, folds in outcomes.items():
            if len(folds) == len(drawn.folds()):
                scored[label].append(score_seed(folds, truth))
    # A mean over the seeds that happened to work would flatter a contender.
    scores = {label: over_seeds(seeds) for label, seeds in scored.items() if len(seeds) == len(experiment.seeds)}
    lead, found = scores.get(experiment.methods[0].label), audit(corpus, first.folds())
    pairs = [(other, metric) for metric in experiment.metrics for other in scores.values() if other is not lead]
    comparisons = [compare(lead, other, metric, len(experiment.seeds)) for other, metric in pairs] if lead else []
    return Result(
        title=experiment.title,
        experiment=experiment.model_dump(mode="json"),
        sites={
            name: by_class(np.bincount(corpus.examples.classes[first.site == place]))
            for place, name in enumerate(first.names)
        },
        scores=scores,
        failures=failures,
        comparisons=[comparison for comparison in comparisons if comparison],
        audit=found,
        notes=[*_notes_on_data(corpus, first, found), *_notes_on_design(experiment, first)],
    )


def _contenders(experiment: Experiment, corpus: Corpus, drawn: Draw, also: Sequence[Contender]) -> list[Contender]:
    several = len(np.unique(drawn.site[drawn.folds()[0][0]])) > 1
    with_baselines = [entry for entry in experiment.methods if entry.baselines and several]
    contenders: list[Contender] = [*map(Federated, experiment.methods), *map(Pooled, with_baselines)]
    contenders += [GRADIENT_BOOSTING, *peers(experiment.peers), *also]
    contenders += [*map(LocalOnly, with_baselines), Trivial("majority class")]
    contenders += [Trivial("site alone", "site")] * several
    contenders += [Trivial("direction alone", "direction")] * bool(corpus.direction.any())
    labels = [contender.label for contender in contenders]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise InputError(f"two contenders are called {twice[0]!r}")
    return contenders


def trials(corpus: Corpus, experiment: Experiment, drawn: Draw) -> Iterator[Trial]:
    for fold in drawn.folds():
        parted = corpus.parted(*fold, by_time=experiment.split.kind == "time")
        train, test = (
            Side(own, drawn.site[rows], corpus.direction[rows]) for own, rows in zip(parted, fold, strict=True)
        )
        yield Trial(drawn.seed, drawn.names, train, test, experiment.poison, drawn.poisoned)


def _checked(outcome: Outcome, trial: Trial) -> Outcome:
    probability = outcome.probability
    if probability.shape != trial.test.site.shape or not ((probability >= 0) & (probability <= 1)).all():
        raise TocsinError("it did not give each test flow a probability from 0 to 1")
    return outcome


def _truth(corpus: Corpus, experiment: Experiment, drawn: Draw) -> Truth:
    folds = drawn.folds()
    rows = np.concatenate([test for _, test in folds])
    new = np.concatenate([fresh(corpus, *fold) for fold in folds])
    return Truth(corpus.examples.classes[rows], drawn.site[rows], drawn.names, new, experiment.false_alarm_rate)


def notes_on_skips(name: str, tally: Tally) -> Iterator[str]:
    for cause, count in tally.skipped.most_common():
        yield f"{name}: {count:,} of {tally.records:,} records were skipped: {cause}."


def _notes_on_data(corpus: Corpus, drawn: Draw, found: Audit) -> Iterator[str]:
    for own in corpus.inputs:
        yield from notes_on_skips(own.name, own.tally)
        if (labelled := own.flows["label"].count()) > len(own.used):
            yield f"{own.name}: a random sample of {len(own.used):,} of its {labelled:,} labelled flows is used."
        if unlabelled := len(own.flows) - labelled:
            yield f"{own.name}: {unlabelled:,} flows have no label, and count only as context."
    if unheld := len(drawn.site) - found.flows:
        yield f"{unheld:,} flows belong to no site and are left out."
    if found.across_split > 0.05 * found.tested:
        yield (
            f"{found.across_split / found.tested:.0%} of the test flows repeat a training flow. "
            "The scores with duplicates removed say more about new traffic."
        )
    if plain := [own.column for own in found.columns if own.read and own.accuracy >= GIVES_AWAY]:
        yield f"The models read columns that give the label away by themselves: {', '.join(plain)}."
    if not corpus.direction.any():
        yield "The flows have no addresses, so there is no baseline of direction alone."


def _notes_on_design(experiment: Experiment, drawn: Draw) -> Iterator[str]:
    seeds = len(experiment.seeds)
    if seeds == 1:
        yield "With one seed there is no spread, and no test of significance."
    elif seeds < LEAST_PAIRS:
        yield (
            f"{seeds} seeds cannot reach p < 0.05 in a two-sided Wilcoxon test: the least possible p is "
            f"{2 / 2**seeds:g}. Use {LEAST_PAIRS} or more."
        )
    if seeds > 1 and experiment.split.kind not in ("random", "folds") and not experiment.deal:
        yield "Every seed has the same sites and split, so the spread shows only the chance in training."
    if any(entry.privacy for entry in experiment.methods):
        yield "Privacy noise comes from the system's secure generator, so scores under it vary from run to run."
    if experiment.poison:
        lie = (
            "flip their labels"
            if experiment.poison.kind == "flip"
            else f"scale answers by {experiment.poison.factor:g}"
        )
        yield f"Poisoned sites {lie}. Under the first seed they are: {', '.join(sorted(drawn.poisoned))}."
