from pathlib import Path
from typing import Annotated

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
    report_threshold,
)
from tocsin.cli.reading import DateOrderOption, FormatOption, InputsArgument, SamplingOption, report_tally
from tocsin.cli.terminal import say

app = typer.Typer()


@app.command()
def score(
    inputs: InputsArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The table to write: .csv or .parquet.")],
    model: ModelOption = None,
    baseline: BaselineOption = None,
    calibrate: CalibrateOption = None,
    home_network: HomeNetworkOption = None,
    alerts_per_day: AlertsOption = None,
    false_alarm_rate: FalseAlarmsOption = None,
    recall_floor: RecallOption = None,
    input_format: FormatOption = None,
    date_order: DateOrderOption = None,
    sampling: SamplingOption = None,
) -> None:
    """Write one row of scores for each flow, in input order."""
    from tocsin.detection import scored_batches
    from tocsin.flows import ReadOptions, Tally, write

    check_output(output, [*inputs, *(baseline or ()), *(calibrate or ()), *([model] if model else ())])
    reading, tally = ReadOptions(format=input_format, date_order=date_order, sampling=sampling), Tally()
    aims = {"alerts_per_day": alerts_per_day, "false_alarm_rate": false_alarm_rate, "recall_floor": recall_floor}
    detector = make_detector(model, baseline, calibrate, reading, home_networks=home_network, **aims)
    write(scored_batches(inputs, detector, reading=reading, tally=tally), output)
    report_tally(tally)
    if any(aims.values()):
        report_threshold(detector)
    say(f"Wrote {tally.flows:,} scores to {output}")
