from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.atomic import check_output
from tocsin.cli.detecting import Detecting, detects, report_context, report_threshold
from tocsin.cli.reading import InputsArgument, reads_flows, report_tally
from tocsin.cli.terminal import counted, say

if TYPE_CHECKING:
    from tocsin.flows import ReadOptions

app = typer.Typer()


@app.command()
@reads_flows
@detects
def score(
    reading: "ReadOptions",
    detecting: Detecting,
    inputs: InputsArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The table to write: .csv or .parquet.")],
) -> None:
    """Write one row of scores for each flow, in input order."""
    from tocsin.detection import scored_batches
    from tocsin.flows import Tally, write

    check_output(output, [*inputs, *detecting.files, reading.incidents])
    tally = Tally()
    detector, zero_trust = detecting.prepare(reading)
    write(scored_batches(inputs, detector, reading=reading, zero_trust=zero_trust, tally=tally), output)
    report_tally(tally)
    report_context(detector)
    if any(detecting.aims.values()):
        report_threshold(detector)
    say(f"Wrote {counted(tally.flows, 'score')} to {output}")
