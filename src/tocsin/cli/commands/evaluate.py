from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tocsin.cli.reading import reads_flows
from tocsin.cli.terminal import print_table, progress, say
from tocsin.cli.training import (
    BadOption,
    EpsilonOption,
    OverOption,
    RuleOption,
    SetOption,
    UnitOption,
    parse_defence,
    parse_settings,
)
from tocsin.errors import TocsinError

if TYPE_CHECKING:
    from tocsin.evaluation import Report
    from tocsin.flows import ReadOptions

app = typer.Typer()

SplitKind = Literal["random", "folds", "time", "official", "leave-one-site-out"]
_BRIEF = ("f1", "accuracy", "mcc", "pr_auc", "false_alarm_rate")


@app.command()
@reads_flows
def evaluate(
    reading: "ReadOptions",
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="SITE...", help="One file or folder of labelled flows a site; or one .toml experiment."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .html report; the JSON goes beside it.")] = Path(
        "report.html"
    ),
    method: Annotated[
        list[str] | None,
        typer.Option(help="A method to try, or NAME:paper for its preset. Repeatable.", show_default="boosted"),
    ] = None,
    settings: SetOption = None,
    baselines: Annotated[bool, typer.Option(help="Also train each method pooled, and at each site alone.")] = True,
    peer: Annotated[
        list[str] | None,
        typer.Option(help="Add a baseline: random-forest, xgboost, autoencoder, cnn-lstm or gat. Repeatable."),
    ] = None,
    study: Annotated[str | None, typer.Option(help="Rerun a paper's experiments on the files.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Lighten a study; its report says how.")] = False,
    sites: Annotated[int | None, typer.Option(help="Pool the flows and deal them evenly to this many sites.")] = None,
    dirichlet: Annotated[float | None, typer.Option(metavar="ALPHA", help="Deal each class unevenly.")] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="Make a site of each value of a column.")] = None,
    split: Annotated[
        SplitKind | None, typer.Option(help="How to choose the test flows.", show_default="random")
    ] = None,
    test: Annotated[list[Path] | None, typer.Option(help="The test flows of an official split. Repeatable.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="How many seeds to run.", show_default="3")] = None,
    rows: Annotated[int | None, typer.Option(min=1, help="Sample at most this many flows of each input.")] = None,
    epsilon: EpsilonOption = None,
    unit: UnitOption = "flow",
    rule: RuleOption = None,
    bad_sites: BadOption = 1,
    over: OverOption = "groups",
    poison: Annotated[int | None, typer.Option(metavar="N", help="This many sites flip their labels.")] = None,
    metric: Annotated[list[str] | None, typer.Option(help="Show this measure, not all. Repeatable.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Compare methods with each other and with honest baselines, and write a report."""
    from tocsin import evaluation
    from tocsin.evaluation.report import report_paths

    if by and (sites is not None or dirichlet is not None):
        raise TocsinError("--by makes its own sites, so it cannot go with --sites or --dirichlet")
    if unit != "flow" and epsilon is None:
        raise TocsinError("--unit says what --epsilon protects; give both")
    deal = _given(sites=sites, alpha=dirichlet, column=by)
    for_each = _given(
        settings=parse_settings(settings) or None,
        privacy=None if epsilon is None else {"epsilon": epsilon, "unit": unit},
        defence=parse_defence(rule, bad_sites, over),
        baselines=None if baselines else False,
    )
    design = _given(
        methods=[{"method": name, **for_each} for name in method or ["boosted"]] if method or for_each else None,
        deal={"kind": "column" if by else "even" if dirichlet is None else "dirichlet", **deal} if deal else None,
        split=split and {"kind": split},
        peers=peer,
        test=test,
        poison=None if poison is None else {"sites": poison},
        metrics=metric,
    )
    is_file = any(path.suffix.lower() == ".toml" for path in inputs)
    if (study or is_file) and design:
        raise TocsinError("a study or a .toml file sets its own design; add only --seeds, --rows or reading options")
    if quick and not study:
        raise TocsinError("--quick goes with --study; to lighten any other run, use --rows and --seeds")
    if is_file and (study or len(inputs) > 1):
        raise TocsinError("give a .toml experiment by itself: it names its own files")
    experiment = evaluation.Experiment.read(inputs[0]) if is_file else None
    if experiment:
        reading = replace(experiment.reading, **{name: value for name, value in vars(reading).items() if value})
    shared = _given(seeds=seeds, rows=rows, reading=reading)
    files = [*inputs, *(test or ()), *(experiment.paths if experiment else ()), reading.incidents]
    written = report_paths(output, tuple(Path(file) for file in files if file))
    with progress() as tell:
        if study:
            report = evaluation.run_study(study, inputs, quick=quick, progress=tell, **shared)
        else:
            report = evaluation.evaluate(experiment or inputs, progress=tell, **shared, **design)
    report.save(output)
    if as_json:
        print(report.to_json())
    else:
        _print_summary(report)
    say(f"Wrote {written[0]} and {written[1]}")
    failures = [(name, why) for result in report.results for name, why in result.failures.items()]
    for name, why in failures:
        say(f"{name} failed under {why}")
    if failures and not any(own.kind == "federated" for result in report.results for own in result.scores.values()):
        raise typer.Exit(1)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _print_summary(report: "Report") -> None:
    from tocsin.evaluation.views import View, written

    views = [] if report.tables else [View(result) for result in report.results]
    briefs = [
        view.summary(
            [name for name in view.metrics if name in (view.lead, *_BRIEF) or len(view.metrics) <= len(_BRIEF)]
        )
        for view in views
    ]
    for table in report.tables or briefs:
        print_table(
            table.headings, ([*map(written, row)] for row in table.rows), right=table.headings[1:], title=table.title
        )
        print()
    for note in [*report.notes, *(note for view in views for note in view.result.notes)]:
        say(note)
