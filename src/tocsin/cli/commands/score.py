from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.atomic import check_output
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
from tocsin.cli.reading import InputsArgument, reads_flows, report_tally
from tocsin.cli.terminal import say
from tocsin.cli.zero_trust import AuthLogOption, PolicyOption, load_zero_trust

if TYPE_CHECKING:
    from tocsin.flows import ReadOptions

app = typer.Typer()


@app.command()
@reads_flows
def score(
    reading: "ReadOptions",
    inputs: InputsArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The table to write: .csv or .parquet.")],
    model: ModelOption = None,
    baseline: BaselineOption = None,
    calibrate: CalibrateOption = None,
    home_network: HomeNetworkOption = None,
    alerts_per_day: AlertsOption = None,
    false_alarm_rate: FalseAlarmsOption = None,
    recall_floor: RecallOption = None,
    policy: PolicyOption = None,
    auth_log: AuthLogOption = None,
) -> None:
    """Write one row of scores for each flow, in input order."""
    from tocsin.detection import scored_batches
    from tocsin.flows import Tally, write

    check_output(output, [*inputs, *(baseline or ()), *(calibrate or ()), model, reading.incidents, policy, auth_log])
    tally = Tally()
    zero_trust = load_zero_trust(policy, auth_log, reading.date_order)
    aims = {"alerts_per_day": alerts_per_day, "false_alarm_rate": false_alarm_rate, "recall_floor": recall_floor}
    detector = make_detector(model, baseline, calibrate, reading, zero_trust, home_networks=home_network, **aims)
    write(scored_batches(inputs, detector, reading=reading, zero_trust=zero_trust, tally=tally), output)
    report_tally(tally)
    report_context(detector)
    if any(aims.values()):
        report_threshold(detector)
    say(f"Wrote {tally.flows:,} score{'s' * (tally.flows != 1)} to {output}")
