"""Random Forest based on Federated Learning for Intrusion Detection (Markovic, Leon, Buffoni and Punnekkat).

Each file or folder is one of the paper's data sets: KDD99, NSL-KDD, UNSW-NB15 or CIC-IDS2017.
"""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from tocsin.errors import InputError
from tocsin.evaluation.contenders import Outcome, Trial
from tocsin.evaluation.report import Report
from tocsin.evaluation.results import Plot, Result, Series, Table
from tocsin.evaluation.studies import Study
from tocsin.federation import Site, in_process
from tocsin.methods.forest import MergedForest

#: The paper drops a kind of attack that has fewer flows than the first, and a site with fewer of either class.
LEAST_OF_A_KIND, LEAST_AT_A_SITE = 800, 50
#: For a sample that would otherwise make fewer than three sites.
_LEAST_IN_A_SAMPLE = 5
_QUICK_TREE_FLOWS = 30_000
_MERGES = {
    ("per-forest", "accuracy"): "Per forest, A",
    ("per-forest", "weighted-accuracy"): "Per forest, WA",
    ("overall", "accuracy"): "Overall, A",
    ("overall", "weighted-accuracy"): "Overall, WA",
}
#: Its score also holds what each site's forest does by itself.
_FIRST = next(iter(_MERGES))


@dataclass(frozen=True)
class DataSet:
    """From the paper's tables 1 to 3."""

    name: str
    column: str
    trees: int
    criterion: str
    voting: str
    merge: str
    measure: str
    #: Accuracy: of the merged forest, and of the best single site's.
    merged: float
    best_site: float


KDD99 = DataSet("KDD99", "protocol", 65, "entropy", "simple", "per-forest", "accuracy", 0.8477, 0.74)
NSL_KDD = DataSet("NSL-KDD", "protocol", 65, "gini", "simple", "per-forest", "accuracy", 0.9351, 0.9176)
UNSW = DataSet("UNSW-NB15", "service", 93, "entropy", "weighted", "overall", "weighted-accuracy", 0.7913, 0.8065)
CIC = DataSet("CIC-IDS2017", "dst_port", 77, "entropy", "weighted", "overall", "accuracy", 0.7326, 0.9115)
#: The first of these columns that a file has tells which it is.
_MARKS = {"difficulty": NSL_KDD, "dst_host_srv_count": KDD99, "ct_srv_src": UNSW, "flow_iat_mean": CIC}


@dataclass(frozen=True)
class Merges:
    """Grows the sites' forests once, then tries each site's by itself and the four ways to merge them."""

    method: MergedForest
    label = "forest:paper"

    def contend(self, trial: Trial) -> Iterator[Outcome]:
        sites, test = sorted(trial.sites(), key=lambda site: site.name), trial.test.examples
        federation = in_process(sites, self.method.steps)
        bins, forests = self.method.grown(federation, trial.seed)
        whole = self.method.model_copy(update={"keep": "all"})
        alone = {
            site.name: whole.merged(federation, bins, [forest]).probability(test.codes, len(test))
            for site, forest in zip(sites, forests, strict=True)
        }
        for merge, measure in _MERGES:
            variant = self.method.model_copy(update={"merge": merge, "measure": measure})
            voters = variant.merged(federation, bins, forests)
            probability = voters.probability(test.codes, len(test))
            own = alone if (merge, measure) == _FIRST else {}
            yield Outcome(_label(merge, measure), "federated", probability, findings=voters.findings, alone=own)


def conduct(study: Study) -> Report:
    prepared = [_prepared(study, path) for path in study.files]
    report = Report(title="A merged random forest")
    rows = []
    for data, design, notes in prepared:
        preset = {"preset": "paper", "trees": data.trees, "criterion": data.criterion, "voting": data.voting}
        method = MergedForest.model_validate(preset | ({"tree_flows": _QUICK_TREE_FLOWS} if study.quick else {}))
        methods = [{"method": "forest", "baselines": not study.quick}, {"method": "boosted", "baselines": False}]
        result = study.run(**design, methods=methods, also=[Merges(method)])
        report.results.append(result)
        report.notes += notes
        report.plots += [_pooled_search(study.trial(**design), method, result.title), _merged_search(result)]
        rows.append((data, result))
    report.tables = [_side_by_side(rows), _each_merge(rows)]
    report.notes.append(
        "The preset's trees have 256 leaves at most and read binned values. It chooses the number of trees on "
        "held-out training flows, where the paper chose it on the test flows. No model reads TTLs or ids."
    )
    if study.quick:
        report.notes.append(
            f"A quick run: each of the preset's trees draws {_QUICK_TREE_FLOWS:,} flows at most, and the default "
            "is not also trained pooled and at each site alone."
        )
    return report


def _prepared(study: Study, path: Path) -> tuple[DataSet, dict[str, Any], list[str]]:
    flows, notes = study.read(path)
    data = next((data for mark, data in _MARKS.items() if mark in flows.columns), None)
    if data is None:
        raise InputError(f"{path} has the columns of none of {', '.join(own.name for own in _MARKS.values())}")
    flows = flows.filter(pl.col("label").is_not_null(), pl.len().over("label", "attack_name") >= LEAST_OF_A_KIND)
    if flows["label"].n_unique() < 2:
        raise InputError(f"{path} needs {LEAST_OF_A_KIND} benign flows, and as many of one kind of attack")
    attack = pl.col("label") == "attack"
    rarer = flows.group_by(data.column).agg(rarer=pl.min_horizontal(attack.sum(), (~attack).sum()))["rarer"]
    least, sampled = LEAST_AT_A_SITE, min(1, (study.rows or len(flows)) / len(flows))
    if (rarer * sampled >= least).sum() < 3:
        least = _LEAST_IN_A_SAMPLE
        notes.append(f"{path.name} is small, so a site needs {least} flows of each class, not {LEAST_AT_A_SITE}.")
    design = {
        "title": f"{data.name} ({path.name})",
        "sites": {path.name: flows},
        "deal": {"kind": "column", "column": data.column, "least": least},
        "drop": [data.column],
        "context": False,
        "seeds": 5,
        "metrics": ["accuracy", "f1", "mcc", "roc_auc", "pr_auc", "false_alarm_rate", "brier"],
    }
    return data, design, notes


def _label(merge: str, measure: str) -> str:
    return f"forest:paper, {merge} by {measure}"


def _side_by_side(rows: list[tuple[DataSet, Result]]) -> Table:
    return Table(
        title="Accuracy on all the test flows",
        headings=["Data", "Flows", "Sites", "Paper", "forest:paper", "forest", "boosted", "forest, no duplicates"],
        rows=[
            [
                *(data.name, result.audit.flows, len(result.sites), data.merged),
                result.spread(_label(data.merge, data.measure), "accuracy"),
                *(result.spread(label, "accuracy") for label in ("forest", "boosted")),
                result.spread("forest", "accuracy", deduplicated=True),
            ]
            for data, result in rows
        ],
        note="forest:paper has the trees, splitting rule, voting and merge that the paper chose for each data set.",
    )


def _each_merge(rows: list[tuple[DataSet, Result]]) -> Table:
    table = Table(
        title="Accuracy of the preset's four merges, and of each site's forest by itself",
        headings=["Data", *_MERGES.values(), "Best site", "Mean site", "Worst site", "Paper's best"],
        rows=[],
        note="Trees are ranked by accuracy (A) or weighted accuracy (WA). The last column is the paper's best site.",
    )
    for data, result in rows:
        if first := result.scores.get(_label(*_FIRST)):
            alone = [own["accuracy"] or 0.0 for own in first.alone.values()]
            merges = [result.spread(_label(*merge), "accuracy") for merge in _MERGES]
            table.rows.append([data.name, *merges, max(alone), statistics.fmean(alone), min(alone), data.best_site])
    return table


def _pooled_search(trial: Trial, method: MergedForest, title: str) -> Plot:
    """The paper's first experiment: one forest on all the training flows, by its number of trees."""
    federation, series = in_process([Site("pooled", trial.pooled())], method.steps), []
    for criterion in ("gini", "entropy"):
        grown = method.model_copy(update={"criterion": criterion}).grown(federation, trial.seed)
        for voting in ("simple", "weighted"):
            voters = method.model_copy(update={"voting": voting}).merged(federation, *grown)
            # An even number of trees can tie.
            series.append(Series(name=f"{criterion}, {voting}", points=voters.findings["search"][::2]))
    return Plot(title=f"{title}: one pooled forest", x="Trees", y="Held-out accuracy", series=series)


def _merged_search(result: Result) -> Plot:
    series = [
        Series(name=" by ".join(merge), points=score.findings["search"])
        for merge in _MERGES
        if (score := result.scores.get(_label(*merge)))
    ]
    return Plot(title=f"{result.title}: the merged forest", x="Trees kept", y="Held-out accuracy", series=series)
