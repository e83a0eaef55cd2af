"""One incident."""

from typing import Any

from flask import Blueprint
from werkzeug import Response

from tocsin.console.access import needs
from tocsin.console.exchange import answer, given, home, summaries
from tocsin.console.pages.activity import described
from tocsin.console.pages.inbox import triage
from tocsin.features import zero_trust
from tocsin.response.outputs.records import records
from tocsin.site import Query

page = Blueprint("incident", __name__)


def one(start: str) -> Query:
    return Query(ids=(home().incidents.resolve(start),))


@page.get("/incidents/<start>")
def incident(start: str) -> Response | str:
    site = home()
    seen = site.triage.latest
    (row,) = records(site.incidents.find(one(start)))
    # The site's own end of it is the host whose other incidents matter.
    host = row["dst_addr" if row["direction"] == "inbound" else "src_addr"]
    decision = site.responses.decision(row["id"])
    data = {
        "incident": row,
        "summary": site.summaries.of(row)._asdict(),
        "decision": decision and {"action": decision.action, "reasons": [each._asdict() for each in decision.reasons]},
        "blocks": [block._asdict() for block in site.responses.blocks(incident=row["id"])],
        "host": host,
        "related": summaries(site.incidents.related(row, host)) if host else [],
        "history": [described(action) for action in site.triage.history(row["id"])],
        "seen": seen,
    }
    context: list[tuple[str, Any]] = zero_trust.describe(row["zero_trust"]) if row.get("zero_trust") else []
    return answer("incident.html", data, context=context)


@page.post("/incidents/<start>")
@needs("analyst")
def triage_one(start: str) -> Response:
    return triage(one(start), given())
