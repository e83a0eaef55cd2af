from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tocsin.cli.detecting import (
    AlertsOption,
    BaselineOption,
    CalibrateOption,
    FalseAlarmsOption,
    HomeNetworkOption,
    ModelOption,
    RecallOption,
    make_detector,
    report_context,
    report_threshold,
)
from tocsin.cli.incidents import print_incidents
from tocsin.cli.reading import InputsArgument, reads_flows, report_tally
from tocsin.cli.terminal import counted, say
from tocsin.cli.zero_trust import AuthLogOption, PolicyOption, load_zero_trust

if TYPE_CHECKING:
    from tocsin.flows import ReadOptions

app = typer.Typer()


@app.command()
@reads_flows
def detect(
    reading: "ReadOptions",
    inputs: InputsArgument,
    output_format: Annotated[
        Literal["table", "eve", "ocsf"], typer.Option(help="A table, or JSON lines: Suricata EVE or OCSF findings.")
    ] = "table",
    model: ModelOption = None,
    baseline: BaselineOption = None,
    calibrate: CalibrateOption = None,
    home_network: HomeNetworkOption = None,
    alerts_per_day: AlertsOption = None,
    false_alarm_rate: FalseAlarmsOption = None,
    recall_floor: RecallOption = None,
    explainer: Annotated[
        Literal["shap", "lime"], typer.Option(help="How a model's part in an incident is explained.")
    ] = "shap",
    policy: PolicyOption = None,
    auth_log: AuthLogOption = None,
) -> None:
    """List the incidents in some flows, the most pressing first."""
    from tocsin import detection
    from tocsin.flows import Tally

    tally = Tally()
    zero_trust = load_zero_trust(policy, auth_log, reading.date_order)
    aims = {"alerts_per_day": alerts_per_day, "false_alarm_rate": false_alarm_rate, "recall_floor": recall_floor}
    detector = make_detector(
        model, baseline, calibrate, reading, zero_trust, home_networks=home_network, explainer=explainer, **aims
    )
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
