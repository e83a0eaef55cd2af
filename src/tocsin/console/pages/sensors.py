"""Where flows come from, and where incidents go."""

from flask import Blueprint
from werkzeug import Response

from tocsin.console.exchange import answer, home
from tocsin.site.sensors import is_watching, sensor_health

page = Blueprint("sensors", __name__)


@page.get("/sensors")
def sensors() -> Response | str:
    site = home()
    now, backlog = site.store.clock(), site.outbox.backlog()
    patience = 60 * site.settings.detection.quiet_minutes
    data = {
        "watching": is_watching(site.store),
        "sensors": [
            # The rate is over the minute before the sensor was last heard.
            {
                "name": name,
                **dict(health),
                "quiet": now - health.heard >= patience,
                "rate": health.rate * (now - health.heard < 60),
            }
            for name, health in sorted(sensor_health(site.store).items())
        ],
        "outputs": [
            {"name": name, "waiting": 0, "error": None} | (backlog[name]._asdict() if name in backlog else {})
            for name in sorted({*site.settings.outputs, *backlog})
        ],
    }
    return answer("sensors.html", data)
