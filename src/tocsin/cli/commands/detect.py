from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tocsin.cli.detecting import Detecting, detects, report_context, report_threshold
from tocsin.cli.incidents import print_incidents
from tocsin.cli.reading import InputsArgument, reads_flows, report_tally
from tocsin.cli.terminal import counted, say

if TYPE_CHECKING:
    from tocsin.flows import ReadOptions

app = typer.Typer()


@app.command()
@reads_flows
@detects
def detect(
    reading: "ReadOptions",
    detecting: Detecting,
    inputs: InputsArgument,
    output_format: Annotated[
        Literal["table", "eve", "ocsf"], typer.Option(help="A table, or JSON lines: Suricata EVE or OCSF findings.")
    ] = "table",
    explainer: Annotated[
        Literal["shap", "lime"], typer.Option(help="How a model's part in an incident is explained.")
    ] = "shap",
) -> None:
    """List the incidents in some flows, the most pressing first."""
    from tocsin import detection
    from tocsin.flows import Tally

    tally = Tally()
    detector, zero_trust = detecting.prepare(reading, explainer=explainer)
    found = detection.detect(inputs, detector, reading=reading, zero_trust=zero_trust, tally=tally)
    report_tally(tally)
    report_context(detector)
    if output_format != "table":
        from tocsin.response.outputs import eve, ocsf

        for line in (eve if output_format == "eve" else ocsf)(found):
            print(line)
    elif len(found):
        print_incidents(found)
    say(f"{counted(len(found), 'incident')} in {counted(tally.flows, 'flow')}")
    report_threshold(detector)
