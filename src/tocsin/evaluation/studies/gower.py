"""GöwFed: A novel Federated Network Intrusion Detection System (Belenguer, Pascual and Navaridas).

The files are pooled, as one data set: TON_IoT's network flows in the paper.
"""

import statistics
from typing import Any

import polars as pl

from tocsin.errors import InputError
from tocsin.evaluation.report import Report
from tocsin.evaluation.results import Result, Table
from tocsin.evaluation.studies import Study

#: Sites, and the paper's median accuracy with so many. Each has 3,000 flows to train on and 500 to test.
PAPER = {10: 0.829, 20: 0.955, 40: 0.922}
#: Flows to train one central model on, and its accuracy in the paper. A fifth as many test it.
PAPER_CENTRAL = {10_000: 0.931, 20_000: 0.989, 40_000: 0.993}
_SITE_FLOWS, _TEST_SHARE = 3500, 1 / 7
_ATTENTION = (0.2, 0.8)
#: One site, whose rounds are the epochs of the paper's table 2.
_CENTRAL = {"site_share": 1, "local_epochs": 1, "batch": 64, "learning_rate": 1e-4, "patience": 2}
_CENTRAL_HUB = {"hub_optimiser": "average", "hub_rate": 1}
#: A sixth of the inputs move a unit a sixth as far in a step, so the hub's steps are six times as long.
_QUICK = {"landmarks": 500, "local_epochs": 1, "epoch_flows": 512, "hub_rate": 6e-4}
_DESIGN: dict[str, Any] = {
    "context": False,
    "metrics": ["accuracy", "precision", "recall", "f1", "roc_auc", "false_alarm_rate"],
}


def conduct(study: Study) -> Report:
    report, parts = Report(title="GöwFed"), []
    for path in study.files:
        flows, notes = study.read(path)
        parts.append(flows.drop_nulls("label"))
        report.notes += notes
    flows = pl.concat(parts, how="diagonal_relaxed").sample(fraction=1, shuffle=True, seed=0)
    flows = flows.head(study.rows) if study.rows else flows
    if flows["label"].n_unique() < 2:
        raise InputError("this study needs benign flows and attacks; if a column holds labels, name it with --label")
    federated = [
        (sites, _federated(study, flows, sites, balanced=balanced)) for sites in PAPER for balanced in (False, True)
    ]
    central = [(count, _central(study, _sample(flows, count * 6 // 5, balanced=False))) for count in PAPER_CENTRAL]
    report.results = [result for _, result in federated + central]
    report.tables = [_side_by_side(federated), _attention(federated), _centralised(central)]
    report.notes.append(
        "The paper's distances take in addresses and source ports, and no model here does. Its figures are medians "
        "over its balanced and unbalanced runs, on a release of TON_IoT in which 35% of the flows are attacks; "
        f"here {(flows['label'] == 'attack').sum() / len(flows):.0%} are."
    )
    if study.quick:
        cuts = ", ".join(f"{name} = {value:g}" for name, value in _QUICK.items())
        report.notes.append(
            f"A quick run: the preset has {cuts}; attention is tried on {min(PAPER)} sites only; "
            "and no site trains alone."
        )
    return report


def _sample(flows: pl.DataFrame, count: int, *, balanced: bool) -> pl.DataFrame:
    """The first of some shuffled flows. A balanced sample is smaller if one class runs out."""
    if not balanced:
        return flows.head(count)
    each = min(count // 2, *flows["label"].value_counts()["count"])
    return flows.filter(pl.int_range(pl.len()).over("label") < each)


def _entry(method: str, suffix: str = "", /, **settings: Any) -> dict[str, Any]:
    return {"method": method, "label": method + suffix, "settings": settings, "baselines": False}


def _federated(study: Study, flows: pl.DataFrame, sites: int, *, balanced: bool) -> Result:
    lighter = _QUICK if study.quick else {}
    methods = [{"method": "gower", "baselines": not study.quick}, _entry("gower:paper", **lighter), _entry("boosted")]
    for share in _ATTENTION if sites == min(PAPER) or not study.quick else ():
        suffix = f", attention {share}"
        methods += [_entry("gower", suffix, attention=share), _entry("gower:paper", suffix, attention=share, **lighter)]
    return study.run(
        **_DESIGN,
        title=f"{sites} sites, {'balanced' if balanced else 'unbalanced'}",
        sites={"the sample": _sample(flows, sites * _SITE_FLOWS, balanced=balanced)},
        deal={"sites": sites},
        split={"test_share": _TEST_SHARE},
        methods=methods,
        seeds=1,
    )


def _central(study: Study, flows: pl.DataFrame) -> Result:
    lighter = {"landmarks": _QUICK["landmarks"]} if study.quick else {}
    return study.run(
        **_DESIGN,
        title=f"Centralised, {len(flows) * 5 // 6:,} training flows",
        sites={"the sample": flows},
        split={"test_share": 1 / 6},
        methods=[_entry("gower"), _entry("gower:paper", **_CENTRAL, **_CENTRAL_HUB, **lighter)],
        seeds=1,
    )


def _median_site(result: Result, label: str) -> float | None:
    """As in the paper: the median, over the sites, of accuracy on a site's own test flows."""
    if label not in result.scores:
        return None
    return statistics.median(own["accuracy"] or 0.0 for own in result.scores[label].sites.values())


def _side_by_side(results: list[tuple[int, Result]]) -> Table:
    labels = ["gower:paper", "gower", "boosted"]
    return Table(
        title="The median site's accuracy",
        headings=["Run", "Flows", "Paper", *labels, "gower, no duplicates"],
        rows=[
            [
                *(result.title, result.audit.flows, PAPER[sites]),
                *(_median_site(result, label) for label in labels),
                result.spread("gower", "accuracy", deduplicated=True),
            ]
            for sites, result in results
        ],
        note="The last column is over all the test flows that repeat no other flow.",
    )


def _attention(results: list[tuple[int, Result]]) -> Table:
    labels = [f"{method}, attention {share}" for method in ("gower:paper", "gower") for share in _ATTENTION]
    return Table(
        title="The median site's accuracy when only the best sites are averaged",
        headings=["Run", *labels],
        rows=[
            [result.title, *(_median_site(result, label) for label in labels)]
            for _, result in results
            if any(label in result.scores for label in labels)
        ],
    )


def _centralised(results: list[tuple[int, Result]]) -> Table:
    labels = ["gower:paper", "gower"]
    return Table(
        title="Accuracy with every flow in one place",
        headings=["Run", "Paper", *labels],
        rows=[
            [result.title, PAPER_CENTRAL[count], *(result.spread(label, "accuracy") for label in labels)]
            for count, result in results
        ],
        note="The paper measures against every training flow; the preset against 3,000 of them at most.",
    )
