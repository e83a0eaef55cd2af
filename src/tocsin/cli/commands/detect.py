from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.incidents import print_incidents
from tocsin.cli.reading import DateOrderOption, FormatOption, InputsArgument, report_tally
from tocsin.cli.terminal import say

app = typer.Typer()


@app.command()
def detect(
    inputs: InputsArgument,
    model: Annotated[Path, typer.Option(help="A model from `tocsin train`.")],
    input_format: FormatOption = None,
    date_order: DateOrderOption = None,
) -> None:
    """List the incidents in some flows, the riskiest first."""
    from tocsin import detection
    from tocsin.flows import ReadOptions, Tally

    tally = Tally()
    incidents = detection.detect(
        inputs, model, reading=ReadOptions(format=input_format, date_order=date_order), tally=tally
    )
    report_tally(tally)
    if len(incidents):
        print_incidents(incidents)
    say(f"{len(incidents):,} incidents in {tally.flows:,} flows")
