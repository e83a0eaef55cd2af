from pathlib import Path
from typing import Annotated

import typer

from tocsin.atomic import check_output
from tocsin.cli.reading import DateOrderOption, FormatOption, InputsArgument, report_tally
from tocsin.cli.terminal import say

app = typer.Typer()


@app.command()
def score(
    inputs: InputsArgument,
    model: Annotated[Path, typer.Option(help="A model from `tocsin train`.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The table to write: .csv or .parquet.")],
    input_format: FormatOption = None,
    date_order: DateOrderOption = None,
) -> None:
    """Write one row of scores for each flow, in input order."""
    from tocsin.detection import scored_batches
    from tocsin.flows import ReadOptions, Tally, write

    check_output(output, [*inputs, model])
    tally = Tally()
    batches = scored_batches(
        inputs, model, reading=ReadOptions(format=input_format, date_order=date_order), tally=tally
    )
    write((scores for _, scores in batches), output)
    report_tally(tally)
    say(f"Wrote {tally.flows:,} scores to {output}")
