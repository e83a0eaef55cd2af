"""The tables and plots that show a result."""

from collections.abc import Callable, Sequence

from tocsin.evaluation.audit import GIVES_AWAY
from tocsin.evaluation.metrics import METRICS, Measures
from tocsin.evaluation.results import Plot, Result, Score, Series, Spread, Table
from tocsin.evaluation.scoring import LEAST_IN_BAND

_MOST_COLUMNS_AUDITED = 8


def written(cell: Spread | str | float | None) -> str:
    """A table's cell as text."""
    if isinstance(cell, Spread):
        return written(cell.mean) + ("" if cell.deviation is None else f" ± {cell.deviation:.4f}")
    if isinstance(cell, int | float):
        return f"{cell:,}" if isinstance(cell, int) else f"{cell:.4f}"
    return "-" if cell is None else cell


class View:
    def __init__(self, result: Result) -> None:
        self.result, self.scores = result, list(result.scores.values())
        self.metrics = [name for name in result.experiment["metrics"] if any(own.metrics[name] for own in self.scores)]
        self.lead = (self.metrics or ["accuracy"])[0]
        self.trained = [score for score in self.scores if score.kind != "trivial"]
        self.carded = [score for score in self.scores if score.card]

    def heading(self, metric: str) -> str:
        rate = self.result.experiment["false_alarm_rate"]
        return f"Recall at {100 * rate:g}% false" if metric == "recall_at_rate" else METRICS[metric]

    def design(self) -> str:
        experiment = self.result.experiment
        deal, split, seeds = experiment["deal"], experiment["split"], len(experiment["seeds"])
        dealt = deal and {
            "even": ", dealt evenly",
            "dirichlet": f", dealt by Dirichlet({deal['alpha']:g})",
            "column": f", one for each {deal['column']}",
        }.get(deal["kind"])
        tested = {
            "random": f"a random {split['test_share']:.0%}",
            "folds": f"each of {split['folds']} folds in turn",
            "time": f"the latest {split['test_share']:.0%} of each input",
            "official": ", ".join(experiment["test"]),
            "leave-one-site-out": "each site in turn, left out of training",
        }[split["kind"]]
        sites = len(self.result.sites)
        return (
            f"{self.result.audit.flows:,} labelled flows from {', '.join(experiment['sites'])}, at {sites} "
            f"site{'s' * (sites > 1)}{dealt or ''}. Tested on {tested}, with {seeds} seed{'s' * (seeds > 1)}."
        )

    def summary(self, metrics: Sequence[str]) -> Table:
        """The scores in brief, with the first of them again without duplicates."""
        return Table(
            title=self.result.title,
            headings=["Contender", *map(self.heading, metrics), f"{self.heading(self.lead)}, no duplicates"],
            rows=[
                [score.label, *(score.metrics[name] for name in metrics), score.deduplicated[self.lead]]
                for score in self.scores
            ],
        )

    def curves(self) -> list[Plot]:
        def lines(curve: str) -> list[Series]:
            return [Series(name=own.label, points=own.curves[curve]) for own in self.trained if own.curves.get(curve)]

        plots = [
            Plot(title="Precision and recall", x="Recall", y="Precision", series=lines("pr")),
            Plot(title="ROC", x="False-alarm rate", y="Recall", series=lines("roc"), log_x=True),
            Plot(
                title="Reliability",
                x="Probability given",
                y="Share of attacks",
                series=lines("reliability"),
                style="marked",
                diagonal=True,
                note=f"Ten bands of probability, less those with under {LEAST_IN_BAND} flows.",
            ),
            Plot(title="Learning", x="Sums", y="Log loss on test flows", series=lines("learning"), style="marked"),
        ]
        return [plot for plot in plots if plot.series]

    def breakdowns(self) -> list[Plot]:
        plots = [
            self._dots("Each site", self.heading(self._site_metric), lambda own: own.sites, self._site_metric),
            self._dots("Each class", "Share flagged as attacks", lambda own: own.families, "flagged"),
        ]
        return [plot for plot in plots if len(plot.rows) > 1]

    def details(self) -> list[Table]:
        metric = self._site_metric
        flagged = "The share flagged as attacks: false alarms for benign, and recall for the others."
        tables = [
            self._across(f"{self.heading(metric)} at each site", "Site", lambda own: own.sites, metric),
            self._across("Each class", "Class", lambda own: own.families, "flagged", flagged),
            self._across("F1 of naming each class", "Class", lambda own: own.families, "f1"),
            self._across(f"{self.heading(metric)} of each site's own model on all test flows", "Site", _alone, metric),
        ]
        return [table for table in tables if len(table.rows) > 1]

    def significance(self) -> Table:
        compared = [own for own in self.result.comparisons if own.metric == self.lead]
        return Table(
            title=f"{self.heading(self.lead)} of {self.result.experiment['methods'][0]['label']} against the others",
            headings=["Against", "Difference", "Seeds won", "p"],
            rows=[[own.other, f"{own.difference:+.4f}", f"{own.wins} of {own.pairs}", own.p] for own in compared],
            note="Wilcoxon's signed-rank test, paired by seed, two-sided, not corrected for the number of comparisons.",
        )

    def costs(self) -> Table:
        return Table(
            title="Cost of one training",
            headings=["Contender", "Seconds", "Sums", "MB sent by a site"],
            rows=[
                [
                    score.label,
                    f"{score.seconds:.1f}",
                    round(score.sums) if score.sums else None,
                    f"{score.upload_bytes_per_site / 1e6:.2f}" if score.upload_bytes_per_site else None,
                ]
                for score in self.trained
            ],
            note="Seconds are for all the sites on one machine. Sums and bytes are for the attack/benign model.",
        )

    def data(self) -> list[Table]:
        audit = self.result.audit
        counts = [
            ("Flows that repeat an earlier flow", audit.duplicates, audit.flows),
            ("Test flows that repeat a training flow", audit.across_split, audit.tested),
            ("Flows that also occur under the other label", audit.conflicting, audit.flows),
            ("Errors that those force on a model without context", audit.forced_errors, audit.flows),
        ]
        columns = audit.columns[: max(_MOST_COLUMNS_AUDITED, sum(own.accuracy >= GIVES_AWAY for own in audit.columns))]
        return [
            Table(
                title="Duplicates and conflicts",
                headings=["", "Flows", "Share"],
                rows=[[what, count, f"{count / whole:.2%}"] for what, count, whole in counts],
                note="Flows are the same when every feature of their own is. Addresses, ids and times do not count.",
            ),
            Table(
                title="Columns that tell most by themselves",
                headings=["Column", "Balanced accuracy", "Read by models"],
                rows=[[own.column, own.accuracy, "yes" if own.read else "no"] for own in columns],
                note=f"Of a rule on that column alone. From {GIVES_AWAY} it gives the label away.",
            ),
        ]

    def sites(self) -> Table:
        classes = list(dict.fromkeys(name for own in self.result.sites.values() for name in own))
        return Table(
            title="Labelled flows at each site",
            headings=["Site", *classes],
            rows=[[site, *(own.get(name, 0) for name in classes)] for site, own in self.result.sites.items()],
        )

    def weakest(self, score: Score) -> list[str]:
        """Where a model did worst, for its card."""
        sites = {name: value for name, own in score.sites.items() if (value := own[self._site_metric]) is not None}
        classes = {name: own["flagged"] or 0 for name, own in score.families.items() if name != "benign"}
        worst = []
        if len(sites) > 1:
            low, high = min(sites.values()), max(sites.values())
            worst.append(f"{self.heading(self._site_metric)} runs from {low:.3f} to {high:.3f} across sites.")
        if classes:
            name = min(classes, key=classes.__getitem__)
            worst.append(f"Its lowest recall is {classes[name]:.3f}, on {name}.")
        return worst

    def found(self, score: Score) -> list[str]:
        """What training chose, for its card. Searches and sweeps are too long, and stand only in the JSON."""
        lines = []
        for name, value in score.findings.items():
            parts = [f"{key} ({why})" for key, why in value.items()] if isinstance(value, dict) else value
            parts = parts if isinstance(parts, list) else [parts]
            if parts and not isinstance(parts[0], list | dict):
                shown = (f"{part:.3g}" if isinstance(part, float) else str(part) for part in parts)
                lines.append(f"{name.replace('_', ' ')}: {', '.join(shown)}")
        return lines

    @property
    def _site_metric(self) -> str:
        return {"site_roc_auc": "roc_auc", "family_f1": "f1"}.get(self.lead, self.lead)

    def _across(
        self, title: str, first: str, part: Callable[[Score], dict[str, Measures]], key: str, note: str = ""
    ) -> Table:
        scores = [score for score in self.trained if any(own[key] is not None for own in part(score).values())]
        names = list(dict.fromkeys(name for score in scores for name in part(score)))
        return Table(
            title=title,
            headings=[first, *(score.label for score in scores)],
            rows=[[name, *(part(score).get(name, {}).get(key) for score in scores)] for name in names],
            note=note,
        )

    def _dots(self, title: str, axis: str, part: Callable[[Score], dict[str, Measures]], key: str) -> Plot:
        table = self._across(title, "", part, key)
        series = [
            Series(name=name, points=[(cell, at) for at, cell in enumerate(cells) if isinstance(cell, float)])
            for name, *cells in list(zip(table.headings, *table.rows, strict=True))[1:]
        ]
        return Plot(title=title, x=axis, y="", series=series, style="dots", rows=[str(row[0]) for row in table.rows])


def _alone(score: Score) -> dict[str, Measures]:
    return score.alone
