"""From a contender's predictions to its score: for each seed, then over the seeds."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tocsin.evaluation.contenders import Outcome
from tocsin.evaluation.corpus import Rows
from tocsin.evaluation.metrics import (
    LOWER_IS_BETTER,
    METRICS,
    THRESHOLD,
    Flags,
    Floats,
    Measures,
    Ranking,
    by_class,
    confusion,
    measure,
    reliability,
)
from tocsin.evaluation.results import Comparison, Points, Score, Spread
from tocsin.features import CLASSES

#: With fewer pairs, even winning every one gives a two-sided p above 0.05.
LEAST_PAIRS = 6
#: The share of attacks in fewer flows is mostly chance, and is not drawn.
LEAST_IN_BAND = 10
_CURVE_POINTS = 150
_UNNAMED = CLASSES.index("unnamed")


@dataclass(frozen=True)
class Truth:
    """One seed's test flows, fold after fold."""

    classes: NDArray[np.uint8]
    site: Rows
    names: list[str]
    fresh: Flags
    false_alarm_rate: float

    def measure(self, probability: Floats, rows: Flags | slice = slice(None)) -> Measures:
        return measure(self.classes[rows] > 0, probability[rows], self.false_alarm_rate)


def score_seed(folds: Sequence[Outcome], truth: Truth) -> Score:
    """The folds' predictions are put together and measured as one."""
    first, probability = folds[0], np.concatenate([fold.probability for fold in folds])
    flagged = probability > THRESHOLD
    sites = {truth.names[place]: truth.measure(probability, truth.site == place) for place in np.unique(truth.site)}
    overall = truth.measure(probability) | {"site_roc_auc": _mean(own["roc_auc"] for own in sites.values())}
    fresh_sites = (truth.measure(probability, truth.fresh & (truth.site == place)) for place in np.unique(truth.site))
    fresh = truth.measure(probability, truth.fresh) | {"site_roc_auc": _mean(own["roc_auc"] for own in fresh_sites)}
    families: dict[str, Measures] = {
        CLASSES[number]: {"flagged": float(flagged[truth.classes == number].mean()), "f1": None}
        for number in np.unique(truth.classes)
    }
    names: Sequence[str] = ("benign", "attack")
    counts = confusion(truth.classes > 0, flagged, 2)
    named = truth.classes != _UNNAMED
    if first.classes is not None and truth.classes[named].any():
        said = np.concatenate([fold.classes for fold in folds if fold.classes is not None])
        names, counts = CLASSES, confusion(truth.classes, said)
        f1 = by_class(confusion(truth.classes[named], said[named]))[2]
        for number in np.unique(truth.classes[named]):
            families[CLASSES[number]]["f1"] = float(f1[number])
        overall["family_f1"] = _mean(own["f1"] for own in families.values())
    shown = np.flatnonzero(counts.sum(0) + counts.sum(1)).tolist()
    everywhere = [name for name in first.alone if all(name in fold.alone for fold in folds)]
    return Score(
        label=first.label,
        kind=first.kind,
        metrics=_spreads([overall]),
        deduplicated=_spreads([fresh]),
        sites=sites,
        families=families,
        alone={name: truth.measure(np.concatenate([fold.alone[name] for fold in folds])) for name in everywhere},
        seconds=statistics.fmean(fold.seconds for fold in folds),
        sums=_mean(fold.cost.sums for fold in folds if fold.cost),
        upload_bytes_per_site=_mean(fold.cost.upload_bytes_per_site for fold in folds if fold.cost),
        curves=_curves(truth.classes > 0, probability) | {"learning": first.curve},
        confusion={names[row]: {names[column]: int(counts[row, column]) for column in shown} for row in shown},
        card=first.card,
        findings=dict(first.findings),
    )


def over_seeds(seeds: Sequence[Score]) -> Score:
    means = {key: _mean(getattr(own, key) for own in seeds) for key in ("seconds", "sums", "upload_bytes_per_site")}
    tables = {key: _means([getattr(own, key) for own in seeds]) for key in ("sites", "families", "alone")}
    spreads = {
        key: _spreads([{name: spread and spread.mean for name, spread in getattr(own, key).items()} for own in seeds])
        for key in ("metrics", "deduplicated")
    }
    return seeds[0].model_copy(update=means | tables | spreads)


def compare(first: Score, other: Score, metric: str, seeds: int) -> Comparison | None:
    """None unless both have the measure under every seed."""
    from scipy.stats import wilcoxon

    ours, theirs = first.metrics[metric], other.metrics[metric]
    if not ours or not theirs or not len(ours.values) == len(theirs.values) == seeds > 1:
        return None
    differences = np.subtract(ours.values, theirs.values)
    return Comparison(
        other=other.label,
        metric=metric,
        difference=float(differences.mean()),
        wins=int((differences < 0 if metric in LOWER_IS_BETTER else differences > 0).sum()),
        pairs=seeds,
        p=float(wilcoxon(differences).pvalue) if differences.any() else 1.0,
    )


def _mean(values: Iterable[float | None]) -> float | None:
    spread = Spread.of(values)
    return spread.mean if spread else None


def _spreads(seeds: Sequence[Measures]) -> dict[str, Spread | None]:
    return {name: Spread.of(own[name] for own in seeds) for name in METRICS}


def _means(seeds: Sequence[dict[str, Measures]]) -> dict[str, Measures]:
    rows = {name: list(row) for table in seeds for name, row in table.items()}
    return {
        name: {key: _mean(table[name][key] for table in seeds if name in table) for key in keys}
        for name, keys in rows.items()
    }


def _curves(attack: Flags, probability: Floats) -> dict[str, Points]:
    said, seen, flows = reliability(attack, probability)
    curves = {"reliability": _points(said[flows >= LEAST_IN_BAND], seen[flows >= LEAST_IN_BAND])}
    if 0 < attack.sum() < len(attack):
        ranking = Ranking.of(attack, probability)
        curves["pr"] = _points(ranking.recall, ranking.precision)
        # The rate is drawn on a log scale, from one false alarm up.
        rate = ranking.false_alarm_rate.clip(1 / ranking.false[-1])
        steps = np.searchsorted(rate, np.geomspace(rate[0], 1, _CURVE_POINTS), side="right") - 1
        curves["roc"] = _points(rate[np.unique(steps.clip(0))], ranking.recall[np.unique(steps.clip(0))])
    return curves


def _points(x: Floats, y: Floats) -> Points:
    """At most `_CURVE_POINTS`, evenly spaced along the line."""
    if len(x) > _CURVE_POINTS:
        along = np.append(0, np.hypot(np.diff(x), np.diff(y)).cumsum())
        kept = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _CURVE_POINTS)).clip(0, len(x) - 1))
        x, y = x[kept], y[kept]
    return [(float(f"{across:.5g}"), float(f"{up:.5g}")) for across, up in zip(x, y, strict=True)]
