"""Options and messages that `score` and `detect` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli.groups import option_group
from tocsin.cli.reading import report_tally
from tocsin.cli.terminal import say
from tocsin.cli.zero_trust import AuthLogOption, PolicyOption, load_zero_trust

if TYPE_CHECKING:
    from tocsin.detection import Calibration, Detector
    from tocsin.features.zero_trust import ZeroTrust
    from tocsin.flows import ReadOptions

_PANEL = "Threshold (give at most one)"

ModelOption = Annotated[
    Path | None,
    typer.Option("--model", help="A model from `tocsin train`. Without one, rules and the baseline decide."),
]
BaselineOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--baseline", metavar="INPUT", help="The site's usual flows. Without it, they are learned on the way."
    ),
]
CalibrateOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--calibrate", metavar="INPUT", help="A fair sample of the site's flows, with labels, to calibrate on."
    ),
]
HomeNetworkOption = Annotated[
    list[str] | None,
    typer.Option(
        "--home-network", metavar="CIDR", help="The site's own addresses. Repeatable. Default: private ranges."
    ),
]
AlertsOption = Annotated[
    float | None, typer.Option("--alerts-per-day", help="The most incidents a day.", rich_help_panel=_PANEL)
]
FalseAlarmsOption = Annotated[
    float | None,
    typer.Option("--false-alarm-rate", help="The share of usual flows to flag, such as 0.001.", rich_help_panel=_PANEL),
]
RecallOption = Annotated[
    float | None,
    typer.Option(
        "--recall-floor", help="The share of attack flows to flag; needs --calibrate.", rich_help_panel=_PANEL
    ),
]


@dataclass(frozen=True)
class Detecting:
    """The options that set up a detector."""

    model: ModelOption = None
    baseline: BaselineOption = None
    calibrate: CalibrateOption = None
    home_network: HomeNetworkOption = None
    alerts_per_day: AlertsOption = None
    false_alarm_rate: FalseAlarmsOption = None
    recall_floor: RecallOption = None
    policy: PolicyOption = None
    auth_log: AuthLogOption = None

    @property
    def files(self) -> list[Path | None]:
        return [*(self.baseline or ()), *(self.calibrate or ()), self.model, self.policy, self.auth_log]

    @property
    def aims(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in ("alerts_per_day", "false_alarm_rate", "recall_floor")}

    def prepare(self, reading: "ReadOptions", **others: object) -> tuple["Detector", "ZeroTrust | None"]:
        """`others` are further fields of `DetectionSettings`."""
        from tocsin.detection import DetectionSettings, prepare
        from tocsin.flows import Tally
        from tocsin.settings import check

        zero_trust = load_zero_trust(self.policy, self.auth_log, reading.date_order)
        options = {"home_networks": self.home_network, **self.aims, **others}
        given = {name: value for name, value in options.items() if value is not None}
        tally = Tally()
        detector = prepare(
            self.model,
            baseline=self.baseline,
            labelled=self.calibrate,
            settings=check(DetectionSettings, given, "the options"),
            reading=reading,
            zero_trust=zero_trust,
            tally=tally,
        )
        report_tally(tally, "baseline" if self.baseline else "calibration")
        self._report_fit(detector)
        return detector, zero_trust

    def _report_fit(self, detector: "Detector") -> None:
        from tocsin.features.zero_trust import ZERO_TRUST

        scorer = detector.scorer
        if scorer.model and not self.policy and any(name in ZERO_TRUST for name in scorer.model.predictor.reads):
            say("The model was trained with zero-trust context; give --zero-trust, or it will judge without it.")
        if self.baseline and not scorer.baseline:
            say("The baseline has too few usual flows to learn from.")
        if self.model and scorer.trust < 1:
            weight = "less" if scorer.trust else "nothing"
            say(f"The model flags {scorer.flags:.0%} of the baseline, so it counts for {weight} in the risk.")
        _report_calibration(scorer.risk_calibration)


detects = option_group("detecting", Detecting)


def _report_calibration(calibration: "Calibration") -> None:
    from tocsin.detection import brier, ece, reliability

    if held := calibration.validation:
        say(
            f"Calibration: {calibration.method}, on {len(held[0]):,} flows. "
            f"Cross-validated Brier score {brier(*held):.4f}, ECE {ece(*held):.4f}"
        )
        for predicted, observed, flows in reliability(*held, bins=5).rows():
            say(f"  mean risk {predicted:.2f}: {observed:.0%} of {flows:,} flows were attacks")


def report_context(detector: "Detector") -> None:
    """Say if the detector had less to go by than it needs."""
    from tocsin.features.context import BEHAVIOUR

    if (habits := detector.scorer.habits).share and detector.scorer.trust:
        say(
            f"The model flags {habits.share:.0%} of this site's flows in services that many hosts use calmly. "
            "It counts there only for rare flows; a model trained with this site's flows would do better."
        )
    for name, columns in detector.foreign_columns().items():
        say(
            f"The {name} flows are of another kind: these lack {len(columns)} of their columns, such as {columns[0]}. "
            "Give flows from the same sensor, or the scores mean little."
        )
    if detector.far_from_home:
        say("Most flows have neither end at home, and so no direction. Name your networks with --home-network.")
    if detector.out_of_order:
        say("The flows are far out of time order, so beacons are missed and floods imagined. Sort them by time.")
    if not detector.without_context:
        return
    lacking = f"{detector.without_context:,} flows lack a time or an address"
    if not detector.model:
        say(f"{lacking}, so the rules cannot judge them; only a model or a --baseline can.")
    elif detector.scorer.needs_context:
        say(f"{lacking}. The model was trained on flows that had them, so it does not count in their risk.")
    elif all(BEHAVIOUR in layout for layout in detector.model.card.layouts):
        say(f"{lacking}. The model was trained on flows that had them, and may miss attacks without.")


def report_threshold(detector: "Detector") -> None:
    threshold = detector.threshold
    expected = [
        phrase.format(value)
        for phrase, value in (
            ("{:,.1f} alerts a day", threshold.alerts_per_day),
            ("{:.2%} of usual flows flagged", threshold.false_alarm_rate),
            ("{:.1%} of attack flows flagged", threshold.recall),
        )
        if value is not None
    ]
    say(f"Threshold {threshold.risk:.4g} ({threshold.basis}){': expect ' * bool(expected)}{', '.join(expected)}")
