from pathlib import Path
from typing import Annotated

import typer

from tocsin.atomic import check_output
from tocsin.cli.reading import (
    BenignOption,
    DateOrderOption,
    FormatOption,
    IncidentsOption,
    InputsArgument,
    LabelOption,
    SamplingOption,
    report_tally,
)
from tocsin.cli.terminal import print_json, say

app = typer.Typer()


@app.command()
def flows(
    inputs: InputsArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The table to write: .csv or .parquet.")],
    input_format: FormatOption = None,
    label: LabelOption = None,
    benign: BenignOption = None,
    date_order: DateOrderOption = None,
    incidents: IncidentsOption = None,
    sampling: SamplingOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON.")] = False,
) -> None:
    """Write any input as the flow table: the same columns and units, whatever the sensor."""
    from tocsin.flows import ReadOptions, Tally, stream, with_community_id, write

    check_output(output, [*inputs, incidents])
    options = ReadOptions(
        format=input_format,
        label=label,
        benign=benign or (),
        date_order=date_order,
        incidents=incidents,
        sampling=sampling,
    )
    tally = Tally()
    write(map(with_community_id, stream(inputs, options, tally)), output)
    report_tally(tally)
    if as_json:
        print_json({name: getattr(tally, name) for name in ("records", "flows", "skipped", "nulled", "ignored")})
    else:
        say(f"Wrote {tally.flows:,} flows to {output}")
