"""CALM-FedIDS: Robust Federated Intrusion Detection on Heterogeneous Data (Soomro and Siddiqui).

Each file or folder is a site. Their columns may differ, and a site may have one class or no label column.
"""

import re
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from tocsin.errors import InputError
from tocsin.evaluation.metrics import METRICS
from tocsin.evaluation.report import Report
from tocsin.evaluation.results import Result, Table
from tocsin.evaluation.studies import Study
from tocsin.flows import read
from tocsin.methods.logistic import Logistic

PAPER = {"roc_auc": 0.913, "pr_auc": 0.829, "macro_f1": 0.80}
FLOOR = Logistic.paper["floor"]
_METRICS = {name: METRICS[name] for name in ("roc_auc", "pr_auc", "site_roc_auc", "macro_f1", "brier", "ece")}
_LOSS = re.compile(r"(^|_)(loss|amount|cost|damage)(es|s)?($|_)")
_KINDS = ("category", "type")
_QUICK_ROWS = 4000


def conduct(study: Study) -> Report:
    if len(study.files) < 2:
        raise InputError("this study needs two sites or more: name a file or folder for each")
    report, sites = Report(title="CALM-FedIDS"), {}
    names = [path.name for path in study.files]
    for path in study.files:
        flows, notes = study.read(path)
        sites[path.name if names.count(path.name) == 1 else str(path)], derived = labelled(flows, path)
        report.notes += notes + derived
    design: dict[str, Any] = {"sites": sites, "context": False, "metrics": list(_METRICS)}
    # The study holds the sites to the floor itself, so the preset need not train again without each.
    preset = {"preset": "paper", "floor": 0}
    compared = [_entry("logistic"), _entry("logistic:paper", **preset), {"method": "boosted", "baselines": False}]
    ablations = [
        _entry("logistic, intersection", columns="intersection"),
        _entry("logistic:paper, intersection", **preset, columns="intersection"),
        _entry("logistic:paper, uncalibrated", **preset, calibrate=False),
        _entry("logistic, mu from a grid", mu=Logistic.paper["mu"]),
    ]
    methods = [{**compared[0], "baselines": True}, *compared[1:], *ablations]
    pooled = study.run(**design, title="Test flows of every site, pooled", methods=methods)
    if study.quick:
        study = replace(study, seeds=1, rows=min(study.rows or _QUICK_ROWS, _QUICK_ROWS))
        report.notes.append(f"A quick run: sites are left out under one seed, with {study.rows:,} flows a site.")
    split = {"kind": "leave-one-site-out"}
    left_out = study.run(**design, title="Each site left out", split=split, methods=compared + ablations[:1], seeds=1)
    report.results = [pooled, left_out]
    report.tables = [
        _side_by_side(pooled),
        _sweep(pooled),
        *(_by_site(left_out, own) for own in ("macro_f1", "roc_auc")),
    ]
    report.notes.append("The paper's figures are on its own draw of three CIC data sets, not on these files.")
    return report


def labelled(flows: pl.DataFrame, path: Path) -> tuple[pl.DataFrame, list[str]]:
    """The paper's rules for a table with no label: a loss above zero is an attack, as is any kind but benign.

    The column that gives the label is no longer a feature.
    """
    if flows["label"].count():
        return flows, []
    flows = flows.drop("label", "family", "attack_name")
    if losses := [column.name for column in flows if column.dtype.is_numeric() and _LOSS.search(column.name)]:
        derived = flows.with_columns(label=pl.any_horizontal(pl.col(losses) > 0).fill_null(False).cast(pl.Int8))
        known = pl.any_horizontal(pl.col(losses).is_not_null())
        rule = f"a row is an attack if {' or '.join(losses)} is above zero"
        return read(derived.filter(known).drop(losses)), [f"{path.name} has no labels, so {rule}."]
    if kinds := [name for name in _KINDS if name in flows.columns]:
        rule = f"a row is an attack unless its {kinds[0]} is benign or normal"
        return read(flows.rename({kinds[0]: "label"})), [f"{path.name} has no labels, so {rule}."]
    raise InputError(f"{path} has no label, loss or category column; name one with --label")


def _entry(label: str, **settings: Any) -> dict[str, Any]:
    return {"method": "logistic", "label": label, "settings": settings, "baselines": False}


def _side_by_side(result: Result) -> Table:
    return Table(
        title=result.title,
        headings=["Contender", *_METRICS.values()],
        rows=[
            ["Paper", *map(PAPER.get, _METRICS)],
            *([label, *(result.spread(label, name) for name in _METRICS)] for label in result.scores),
        ],
    )


def _sweep(result: Result) -> Table:
    table = Table(
        title="FedProx's mu",
        headings=["Contender", "mu", "Macro F1", "PR-AUC", "Chosen"],
        rows=[],
        note="On the sites' held-out training flows, under the first seed.",
    )
    for label in ("logistic:paper", "logistic, mu from a grid"):
        findings = result.scores[label].findings if label in result.scores else {}
        for trial in findings.get("sweep", []):
            chosen = "yes" if trial["mu"] == findings["mu"] else ""
            table.rows.append([label, f"{trial['mu']:g}", trial["macro_f1"], trial["pr_auc"], chosen])
    return table


def _by_site(result: Result, metric: str) -> Table:
    scores = [score for score in result.scores.values() if score.kind in ("federated", "pooled")]
    columns = [[value for own in score.sites.values() if (value := own[metric]) is not None] for score in scores]
    table = Table(
        title=f"{_METRICS[metric]} at a site that was left out of training",
        headings=["Site", *(score.label for score in scores)],
        rows=[[site, *(score.sites[site][metric] for score in scores)] for site in result.sites],
    )
    table.rows.append(["Mean", *(statistics.fmean(values) if values else None for values in columns)])
    if metric == "macro_f1":
        below = [sum(value < FLOOR for value in values) for values in columns]
        table.rows.append([f"Floor of {FLOOR:.2f}", *(f"{count} below" if count else "signed off" for count in below)])
    return table
