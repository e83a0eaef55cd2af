from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.atomic import check_output
from tocsin.cli.reading import (
    InputsArgument,
    reads_flows,
    report_tally,
)
from tocsin.cli.terminal import counted, print_json, say

if TYPE_CHECKING:
    from tocsin.flows import ReadOptions

app = typer.Typer()


@app.command()
@reads_flows
def flows(
    reading: "ReadOptions",
    inputs: InputsArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The table to write: .csv or .parquet.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the counts as JSON.")] = False,
) -> None:
    """Write any input as the flow table: the same columns and units, whatever the sensor."""
    from tocsin.flows import Tally, stream, with_community_id, write

    check_output(output, [*inputs, reading.incidents])
    tally = Tally()
    write(map(with_community_id, stream(inputs, reading, tally)), output)
    report_tally(tally)
    if as_json:
        print_json({name: getattr(tally, name) for name in ("records", "flows", "skipped", "nulled", "ignored")})
    else:
        say(f"Wrote {counted(tally.flows, 'flow')} to {output}")
