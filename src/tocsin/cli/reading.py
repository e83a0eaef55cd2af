"""Options and messages that every command which reads flows shares."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tocsin.cli.groups import option_group
from tocsin.cli.terminal import say

if TYPE_CHECKING:
    from tocsin.flows import ReadOptions, Tally

_PANEL = "Reading"

InputsArgument = Annotated[
    list[Path], typer.Argument(metavar="INPUT...", help="Sensor logs, flow exports, captures or tables; or folders.")
]
FormatOption = Annotated[
    str | None,
    typer.Option("--format", help="The input's format, if its content does not show it.", rich_help_panel=_PANEL),
]
LabelOption = Annotated[
    str | None,
    typer.Option("--label", metavar="COLUMN", help="The column that says which are attacks.", rich_help_panel=_PANEL),
]
BenignOption = Annotated[
    list[str] | None,
    typer.Option("--benign", metavar="VALUE", help="A label that means benign. Repeatable.", rich_help_panel=_PANEL),
]
DateOrderOption = Annotated[
    Literal["dmy", "mdy"] | None,
    typer.Option("--date-order", help="How to read a date such as 01/02/2024.", rich_help_panel=_PANEL),
]
IncidentsOption = Annotated[
    Path | None,
    typer.Option("--incidents", metavar="FILE", help="Label flows from known incidents.", rich_help_panel=_PANEL),
]
SamplingOption = Annotated[
    int | None,
    typer.Option(
        "--sampling",
        metavar="N",
        help="The exporter counts 1 packet in N, and does not say so.",
        rich_help_panel=_PANEL,
    ),
]


def _reading(
    input_format: FormatOption = None,
    label: LabelOption = None,
    benign: BenignOption = None,
    incidents: IncidentsOption = None,
    date_order: DateOrderOption = None,
    sampling: SamplingOption = None,
) -> "ReadOptions":
    from tocsin.flows import ReadOptions

    return ReadOptions(
        format=input_format,
        label=label,
        benign=benign or (),
        date_order=date_order,
        incidents=incidents,
        sampling=sampling,
    )


reads_flows = option_group("reading", _reading)


def report_tally(tally: "Tally", source: str | None = None) -> None:
    """Say on standard error what was left out, if anything was. `source` names what was read, such as a site."""
    from tocsin.flows.tally import listed

    prefix = f"{source}: " if source else ""
    for cause, count in tally.skipped.most_common():
        say(f"{prefix}skipped {count:,} of {tally.records:,} records: {cause}")
    for column, count in tally.nulled.most_common():
        say(f"{prefix}could not read {column} in {count:,} of {tally.records:,} records; left it empty")
    for kind, count in tally.ignored.most_common():
        say(f"{prefix}ignored {count:,}: {kind}")
    if tally.guessed:
        say(f"{prefix}took {listed(tally.guessed)} for attacks; name any label that means benign with --benign")
    for reason in tally.passed_over[:3]:
        say(f"{prefix}passed over {reason}")
    if len(tally.passed_over) > 3:
        say(f"{prefix}passed over {len(tally.passed_over) - 3:,} more files that hold no flows")
