"""Voorham (2022), "Impact of Flow Anonymization on Cyberattack Detection in IoT", and a searched policy beside it."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from tocsin.anonymization import Anonymizer, Policy, freeze, load_policy
from tocsin.anonymization.search import search_bins
from tocsin.anonymization.suppression import blanked
from tocsin.errors import InputError
from tocsin.evaluation.privacy import BINARY, MODELS, MULTI_CLASS, TASKS, Fold, Marks, Rows, stratified
from tocsin.evaluation.report import Report
from tocsin.evaluation.results import Plot, Series, Spread, Table
from tocsin.evaluation.studies import Study
from tocsin.flows import FAMILIES

_FOLDS, _QUICK_FOLDS, _QUICK_ROWS = 10, 1, 2000
_GROUPS = {
    "ports": ("src_port", "dst_port"),
    "protocol": ("protocol",),
    "bytes": ("src_bytes", "dst_bytes"),
    "packets": ("src_packets", "dst_packets"),
}
_SENSITIVE = [column for columns in _GROUPS.values() for column in columns]
_NONE, _DEFAULT = "none", "default preset"
_TECHNIQUES = ("binning", "black-marker")
_SEARCHES = {f"searched, k = {k}": k for k in (10, 100)}
_WHOLE = (*_TECHNIQUES, _DEFAULT, *_SEARCHES)
_ALONE = {f"{technique}: {group}": (technique, group) for technique in _TECHNIQUES for group in _GROUPS}
_EXPLAINED = (_NONE, *_TECHNIQUES, "searched, k = 10")
#: Points of F1 that the paper's best model, KNN, lost to each of `_TECHNIQUES`.
_PAPER = {BINARY: (2.90, 5.46), MULTI_CLASS: (12.46, 22.47)}


def conduct(study: Study) -> Report:
    report = Report(
        title="What anonymisation costs detection",
        notes=[
            "The paper used the first release of NF-ToN-IoT. Figures on other data show the same effects or not; "
            "they do not reproduce the paper's.",
            "As in the paper, models read ports, protocol, bytes, packets, TCP flags and duration, and the last two "
            "do not count as sensitive. Zeek's state stands in where there are no flags.",
            "Medians and searched bins come from the flows outside the test fold. Crowds are counted over the whole "
            "file, with no labels. boosted runs as `tocsin train` does: no SMOTE, and no source port.",
        ],
    )
    for path in study.files:
        run = _Run(study, path)
        run.cross_validate()
        report.notes += run.notes
        report.tables += [*map(run.losses, TASKS), run.privacy(), *map(run.measures, TASKS)]
        report.plots += [*map(run.trade_off, TASKS), *map(run.importance, TASKS)]
    return report


class _Run:
    """The study on one input."""

    def __init__(self, study: Study, path: Path) -> None:
        flows, self.notes = study.read(path)
        flows, self._study, self._name = flows.drop_nulls("label"), study, path.name
        if flows["label"].n_unique() < 2:
            raise InputError(f"{path} needs flows labelled benign and flows labelled as attacks")
        if lacking := [column for column in _SENSITIVE if not flows[column].count()]:
            raise InputError(f"{path} lacks {', '.join(lacking)}, which the study anonymises")
        if "tcp_flags" not in flows:
            flows = flows.with_columns(tcp_flags=pl.col("src_flags") | pl.col("dst_flags").fill_null(0))
        flags = "tcp_flags" if flows["tcp_flags"].count() else "state"
        self._flows, self._flags = flows.select(*_SENSITIVE, "duration"), flows[flags]
        names = flows["attack_name"] if flows["attack_name"].n_unique() <= len(FAMILIES) else flows["family"]
        attacks = names.fill_null("attack").set(flows["label"] == "benign", None)
        self._kinds, classes = attacks.fill_null("benign"), attacks.rank("dense").fill_null(0).clip(0, len(FAMILIES))
        rows = study.rows or (_QUICK_ROWS if study.quick else len(flows))
        self._used = np.sort(np.random.default_rng(0).permutation(len(flows))[:rows])
        self._classes = classes.to_numpy().astype(np.intp)[self._used]
        if np.bincount(self._classes.clip(0, 1), minlength=2).min() < _FOLDS:
            raise InputError(f"{path}: ten folds need ten benign flows and ten attacks")
        self.notes.append(
            f"{path.name}: models were trained and tested on {len(self._used):,} of {len(flows):,} labelled flows, "
            f"in {len(set(self._classes))} classes, over {_QUICK_FOLDS if study.quick else _FOLDS} of {_FOLDS} folds."
        )
        self._marks: dict[tuple[str, str, str], list[Marks]] = defaultdict(list)
        self._shap: dict[tuple[str, str], dict[str, float]] = {}
        #: In the first fold: the size of each flow's crowd, and the flows whose sensitive fields are all empty.
        self._crowds: dict[str, pl.Series] = {}
        self._blank: dict[str, pl.Series] = {}

    def cross_validate(self) -> None:
        kept = _QUICK_FOLDS if self._study.quick else _FOLDS
        seeds = range(self._study.seeds or 1)
        folds = [(seed, *fold) for seed in seeds for fold in stratified(self._classes, _FOLDS, seed)[:kept]]
        for number, (seed, train, test) in enumerate(folds):
            self._study.progress(f"Folds of {self._name}", number, len(folds))
            for name, policy in self._policies(np.delete(np.arange(len(self._flows)), self._used[test])):
                flows = self._released(policy)
                fold = Fold(flows[self._used], self._classes, train, test, seed)
                for model, task, marks in fold.marks():
                    self._marks[name, model, task].append(marks)
                if not number:
                    self._crowds[name] = flows.select(pl.len().over(_SENSITIVE)).to_series()
                    self._blank[name] = flows.select(pl.all_horizontal(pl.col(_SENSITIVE).is_null())).to_series()
                    self._shap |= {(name, task): fold.importance(task) for task in TASKS if name in _EXPLAINED}

    def _policies(self, training: Rows) -> Iterator[tuple[str, Policy]]:
        flows, nothing = self._flows[training], load_policy(dict.fromkeys(self._flows.columns, "keep"))
        yield _NONE, nothing
        papers = {name: freeze(load_policy(name), [flows]) for name in _TECHNIQUES}
        yield from papers.items()
        yield _DEFAULT, load_policy("default")
        numbers, public = [name for name in _SENSITIVE if name != "protocol"], ["duration", self._flags.name]
        for name, k in _SEARCHES.items():
            bins = search_bins(flows.hstack([self._flags[training]]), numbers, public, self._kinds[training], k)
            yield name, nothing.changed(bins, k=k)
        for name, (technique, group) in _ALONE.items():
            yield name, nothing.changed({column: papers[technique].rule(column) for column in _GROUPS[group]}, k=None)

    def _released(self, policy: Policy) -> pl.DataFrame:
        flows = Anonymizer(policy.for_model())(self._flows)
        sensitive = flows.select(_SENSITIVE)
        if policy.k:
            # No flow is left out for too small a crowd of blanks, or the folds would differ between policies.
            sensitive = blanked(sensitive, sensitive.select(pl.len().over(_SENSITIVE) > policy.k).to_series())
        return sensitive.hstack([flows["duration"], self._flags])

    def _f1(self, name: str, model: str, task: str) -> float:
        return float(np.mean([marks.f1 for marks in self._marks[name, model, task]]))

    def losses(self, task: str) -> Table:
        def lost(name: str, model: str) -> str:
            return f"{100 * (self._f1(_NONE, model, task) - self._f1(name, model, task)):.2f}"

        return Table(
            title=f"{self._name}, {task}: points of F1 lost",
            headings=["Anonymisation", *MODELS],
            rows=[
                ["F1 with none", *(self._f1(_NONE, model, task) for model in MODELS)],
                *([name, *(lost(name, model) for model in MODELS)] for name in (*_WHOLE, *_ALONE)),
            ],
            note="The paper's KNN lost {:.2f} to binning and {:.2f} to black-marker.".format(*_PAPER[task]),
        )

    def measures(self, task: str) -> Table:
        return Table(
            title=f"{self._name}, {task}: every measure, over the folds",
            headings=["Anonymisation", "Model", "Precision", "Recall", "F1", "MCC"],
            rows=[
                [name, model, *map(Spread.of, zip(*marks, strict=True))]
                for (name, model, own), marks in self._marks.items()
                if own == task
            ],
        )

    def privacy(self) -> Table:
        def share(flows: pl.Series) -> str:
            return f"{flows.to_numpy().mean():.2%}"

        return Table(
            title=f"{self._name}: flows with the same sensitive fields",
            headings=["Anonymisation", "Unique", "Under 10 others", "Smallest crowd", "Median crowd", "Blank"],
            rows=[
                [name, share(sizes == 1), share(sizes <= 10), *_least_and_median(sizes), share(self._blank[name])]
                for name, sizes in self._crowds.items()
            ],
        )

    def trade_off(self, task: str) -> Plot:
        median = {name: _least_and_median(self._crowds[name])[1] for name in (_NONE, *_WHOLE)}
        return Plot(
            title=f"{self._name}, {task}: privacy against detection",
            x="Flows with the same sensitive fields as the median flow",
            y="F1",
            series=[
                Series(name=name, points=[(crowd, self._f1(name, model, task)) for model in MODELS])
                for name, crowd in median.items()
            ],
            style="dots",
            log_x=True,
            note="A dot for each of the four models.",
        )

    def importance(self, task: str) -> Plot:
        before = self._shap[_NONE, task]
        columns = sorted(before, key=before.__getitem__, reverse=True)
        return Plot(
            title=f"{self._name}, {task}: what the decision tree leans on",
            x="Mean absolute SHAP value",
            y="",
            rows=columns,
            series=[
                Series(name=name, points=[(self._shap[name, task][own], row) for row, own in enumerate(columns)])
                for name in _EXPLAINED
            ],
            style="dots",
            note="In the first fold: 100 test flows against 20 training flows.",
        )


def _least_and_median(sizes: pl.Series) -> tuple[int, int]:
    return int(sizes.to_numpy().min()), int(np.median(sizes))
