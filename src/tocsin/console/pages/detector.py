"""The detector: its models, its threshold, and how well its risks have held."""

from typing import Any

from flask import Blueprint
from werkzeug import Response

from tocsin.console.exchange import answer, done, given, holder, home
from tocsin.detection import Threshold
from tocsin.evaluation.results import Plot, Series
from tocsin.settings import check
from tocsin.site.adoption import Evidence
from tocsin.site.aim import Aim, chosen_aim, saved_outlook, set_aim
from tocsin.site.drift import RISK_EDGES, SHIFTED, Profile, profiles, stability_index
from tocsin.site.engine import saved_threshold
from tocsin.site.models import ON_TRIAL, Held
from tocsin.site.reliability import Reliability, verdict_reliability

page = Blueprint("detector", __name__)


@page.get("/detector")
def detector() -> Response | str:
    site = home()
    held, deciding = site.models.held(), site.models.deciding()
    outlook, reliability = saved_outlook(site.store), verdict_reliability(site.store)
    reference, today = (profile if profile and profile.has_risks else None for profile in profiles(site.store))
    data = {
        "models": [{name: value for name, value in model._asdict().items() if name != "evidence"} for model in held],
        "deciding": deciding and deciding.id,
        "trial": next((_trial(model) for model in held if model.stage in ON_TRIAL), None),
        "threshold": saved_threshold(site),
        "aim": chosen_aim(site.store),
        "outlook": outlook,
        "reliability": reliability and reliability._asdict(),
        "drift": {
            "reference": reference,
            "today": today,
            "stability_index": stability_index(reference.risks, today.risks) if reference and today else None,
            "reports": [dict(action) for action in site.store.actions("drift", 5)],
        },
    }
    plots = {
        "outlook": _outlook_plot(outlook),
        "reliability": reliability and _reliability_plot(reliability),
        "drift": _drift_plot({"Today": today, "Reference day": reference}),
    }
    return answer("detector.html", data, plots=plots, shifted=SHIFTED)


@page.post("/detector/threshold")
def threshold() -> Response:
    aim = check(Aim, given(), "the threshold")
    set_aim(home().store, aim, who=holder().name)
    return done(f"Set the threshold to {aim}", dict(aim))


@page.post("/models/<model>/adopt")
def adopt(model: str) -> Response:
    current = home().models.adopt(model, who=holder().name)
    return done(f"Model {current} is in use", {"current": current})


@page.post("/models/<model>/reject")
def reject(model: str) -> Response:
    dropped = home().models.reject(model, who=holder().name)
    return done(f"Model {dropped} is dropped", {"dropped": dropped})


@page.post("/models/<model>/rollback")
def roll_back(model: str) -> Response:
    dropped, current = home().models.roll_back(model, who=holder().name)
    now = f"model {current} is in use" if current else "the local baseline decides alone"
    return done(f"Rolled back: {now}", {"dropped": dropped, "current": current})


def _trial(model: Held) -> dict[str, Any]:
    evidence = Evidence.model_validate_json(model.evidence) if model.evidence else None
    if not evidence or not evidence.flows:
        return {"id": model.id, "flows": 0}
    sides = {"current": evidence.current, "trial": evidence.trial}
    return {
        "id": model.id,
        "flows": evidence.flows,
        "warning": evidence.change_in_volume(),
        **{side: {"flows": alerts.flows, "hosts": len(alerts.hosts)} for side, alerts in sides.items()},
    }


def _outlook_plot(outlook: list[Threshold]) -> Plot | None:
    points = [(each.risk, each.alerts_per_day) for each in outlook if each.alerts_per_day is not None]
    series = [Series(name="Alerts a day", points=points)]
    return (
        Plot(title="Alerts a day", x="Threshold", y="Alerts a day", series=series, style="marked", from_zero=True)
        if points
        else None
    )


def _reliability_plot(reliability: Reliability) -> Plot:
    series = [Series(name="Verdicts", points=[(row["predicted"], row["observed"]) for row in reliability.curve])]
    return Plot(title="Reliability", x="Risk", y="Share marked true", series=series, style="dots", diagonal=True)


def _drift_plot(days: dict[str, Profile | None]) -> Plot | None:
    tops = [*RISK_EDGES.tolist(), 1]
    series = [
        Series(
            name=name,
            points=[(top, 100 * count / sum(day.risks)) for top, count in zip(tops, day.risks, strict=True) if count],
        )
        for name, day in days.items()
        if day
    ]
    plot = Plot(title="Risks", x="Risk, up to", y="% of flows", series=series, style="marked", log_x=True, log_y=True)
    return plot if series else None
