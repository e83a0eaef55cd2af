"""NS-ZTFedIDS: its comparison, its table by family and its ablations.

Each file is one site's labelled flows, with hosts and times. The synthetic SDN scenario is run after them, apart.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tocsin.errors import InputError
from tocsin.evaluation.contenders import Outcome, Pooled, Trial
from tocsin.evaluation.experiment import Entry
from tocsin.evaluation.metrics import METRICS
from tocsin.evaluation.peers import peers
from tocsin.evaluation.report import Report
from tocsin.evaluation.results import Result, Table
from tocsin.evaluation.studies import Study
from tocsin.features import Examples
from tocsin.features.zero_trust import ZERO_TRUST, with_zero_trust
from tocsin.flows import ReadOptions, read
from tocsin.methods.graph import Graph
from tocsin.methods.graph.shape import require_torch
from tocsin.synthetic import sdn

SEEDS = (42, 123, 456, 789, 1024)
_MEASURES = ("accuracy", "precision", "recall", "f1", "roc_auc", "false_alarm_rate")
_QUICK = {"rounds": 20, "epoch_flows": 128}
_QUICK_EPOCHS = 8
_SDN_FLOWS = 30_000

_NO_TRUST, _NO_GRAPH, _NO_SEQUENCE, _NEITHER, _POOLED = (
    f"graph, {change}" for change in ("no zero trust", "no GAT", "no CNN-LSTM", "neither encoder", "pooled")
)
#: Each row's label, and the accuracy in the paper's table 1 or table 3.
_COMPARED = {
    "graph": 0.973,
    "random-forest": 0.914,
    "xgboost": 0.928,
    "autoencoder": 0.886,
    "cnn-lstm": 0.937,
    "gat": 0.941,
    "boosted": None,
    "direction alone": None,
}
_ABLATED = {"graph": 0.973, _NO_TRUST: 0.956, _NO_GRAPH: 0.949, _NO_SEQUENCE: None, _NEITHER: None, _POOLED: 0.961}
_PEERS = tuple(_COMPARED)[1:6]


@dataclass(frozen=True)
class Centralised:
    """The network under plain SGD in one place, shown as many flows a round as all the sites were together."""

    method: Graph
    label = _POOLED

    def contend(self, trial: Trial) -> Iterator[Outcome]:
        flows = int(np.bincount(trial.train.site).clip(max=self.method.epoch_flows).sum())
        method = self.method.model_copy(update={"epoch_flows": flows, "hub_optimiser": "average", "hub_rate": 1.0})
        return Pooled(Entry(method=method)).contend(trial)


def conduct(study: Study) -> Report:
    require_torch()
    for path in study.files:
        flows, _ = study.read(path)
        if not all(flows[column].count() for column in ("start", "src_addr", "dst_addr")):
            raise InputError(
                f"{path} has no hosts or no times, so it makes no graph; the baselines that need none run with "
                "--peer random-forest --peer xgboost --peer autoencoder"
            )
    method = Graph.model_validate(_QUICK if study.quick else {})
    given = _run(study, method, [], title="The given files")
    simulated = _run(
        replace(study, reading=ReadOptions()),
        method,
        [Entry(method=method, label=_NO_TRUST, baselines=False, prepare=(_without_zero_trust,))],
        title="The SDN scenario (synthetic)",
        sites={"sdn": _scenario()},
        deal={"kind": "dirichlet", "sites": 10, "alpha": 0.5},
    )
    report = Report(title="A graph and sequence model", results=[given, simulated])
    for result in report.results:
        report.tables += [
            _scores(result, "comparison", _COMPARED),
            _families(result),
            _scores(result, "ablations", _ABLATED),
        ]
    report.tables.append(_upload(report.results, method))
    report.notes = [
        "The last fifth of each input by time is tested. The paper's figures are from other data, split at random.",
        "The guardrail and the explanations act on incidents, so leaving them out changes no flow's score.",
    ]
    if study.quick:
        report.notes.append(
            f"A quick run: {method.rounds} rounds of {method.epoch_flows} flows a site, and {_QUICK_EPOCHS} epochs for "
            "the cnn-lstm and gat baselines."
        )
    return report


def _run(study: Study, method: Graph, more: list[Entry], **design: Any) -> Result:
    variants = {
        "graph": {},
        _NO_GRAPH: {"graph": False},
        _NO_SEQUENCE: {"sequence": False},
        _NEITHER: {"graph": False, "sequence": False},
    }
    entries = [
        Entry(method=method.model_copy(update=own), label=label, baselines=False) for label, own in variants.items()
    ]
    return study.run(
        methods=[*entries, *more, {"method": "boosted", "baselines": False}],
        also=[Centralised(method), *(peers(_PEERS, epochs=_QUICK_EPOCHS) if study.quick else peers(_PEERS))],
        split={"kind": "time"},
        seeds=SEEDS,
        metrics=_MEASURES,
        **design,
    )


def _scenario() -> pl.DataFrame:
    scenario = sdn(_SDN_FLOWS)
    return pl.concat(with_zero_trust([read(scenario.log)], scenario.zero_trust()))


def _without_zero_trust(examples: Examples, rng: np.random.Generator) -> Examples:
    return replace(examples, codes={name: codes for name, codes in examples.codes.items() if name not in ZERO_TRUST})


def _scores(result: Result, subject: str, papers: Mapping[str, float | None]) -> Table:
    return Table(
        title=f"{result.title}: {subject}",
        headings=["Model", *(METRICS[measure] for measure in _MEASURES), "Paper's accuracy"],
        rows=[
            [label, *(result.spread(label, measure) for measure in _MEASURES), paper]
            for label, paper in papers.items()
            if label in result.scores
        ],
    )


def _families(result: Result) -> Table:
    scores = [result.scores[label] for label in _COMPARED if label in result.scores and label != "direction alone"]
    table = Table(
        title=f"{result.title}: share flagged, and F1 of the name, by family",
        headings=["Family", "Test flows", *(score.label for score in scores)],
        rows=[],
        note="The autoencoder names no family, and attacks whose label names none have no F1.",
    )
    for family in scores[0].families:
        measures = [score.families[family].values() for score in scores]
        cells = [" / ".join(f"{value:.3f}" for value in own if value is not None) for own in measures]
        table.rows.append([family, sum(scores[0].confusion.get(family, {}).values()), *cells])
    return table


def _upload(results: list[Result], method: Graph) -> Table:
    uploads = {
        result.title: result.scores["graph"].upload_bytes_per_site for result in results if "graph" in result.scores
    }
    return Table(
        title="What a site sends in a round",
        headings=["Data", "MB", "Paper"],
        rows=[[title, f"{(sent or 0) / method.rounds / 1e6:.2f}", "2.3"] for title, sent in uploads.items()],
        note="All that the busiest site sent, keys, bins and validation included, over the number of rounds.",
    )
