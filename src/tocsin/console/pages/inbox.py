"""The list of incidents, and what is done to many at once."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from flask import Blueprint, abort, redirect, render_template, request, url_for
from pydantic import Field
from werkzeug import Response

from tocsin.console.access import needs
from tocsin.console.exchange import answer, asked, done, given, holder, home, is_api, summaries
from tocsin.console.wording import counted
from tocsin.errors import TocsinError
from tocsin.settings import Strict, check
from tocsin.site import Change, Home, Query
from tocsin.site.export import Format, export
from tocsin.site.incidents import Count, Order
from tocsin.site.query import Number
from tocsin.site.search import INBOX, search
from tocsin.site.sensors import sensor_health

page = Blueprint("inbox", __name__)

#: What each button does, and how to say that it did.
_BUTTONS: dict[str, tuple[dict[str, str], str]] = {
    "attack": ({"verdict": "attack", "status": "investigating"}, "Marked {} true"),
    "benign": ({"verdict": "benign", "status": "closed"}, "Marked {} false"),
    "unjudge": ({"verdict": "none"}, "Took the verdict from {}"),
    "take": ({"status": "investigating", "owner": "me"}, "You took {}"),
    "close": ({"status": "closed"}, "Closed {}"),
    "reopen": ({"status": "open"}, "Reopened {}"),
    "assign": ({"owner": ""}, "Changed the owner of {}"),
    "name": ({}, "Named the attack of {}"),
    "note": ({}, "Added a note to {}"),
}
_FILES = {
    "csv": ("text/csv", "csv"),
    "eve": ("application/x-ndjson", "eve.json"),
    "ocsf": ("application/x-ndjson", "ocsf.json"),
}


class View(Strict):
    """The parameters that are not filters."""

    q: str = ""
    order: Order = "risk"
    limit: int = Field(default=50, ge=1, le=1000)
    offset: int = Field(default=0, ge=0, le=100_000)
    #: Count every match, however long that takes.
    exact: bool = False
    format: Format = "csv"


class Chosen(Strict):
    ids: tuple[str, ...] = Field(default=(), max_length=10_000)
    #: Every match of the URL's filter, in place of `ids`.
    all: bool = False
    up_to: Number | None = None


class _Seen(Strict):
    seen: Number | None = None


def _filter() -> tuple[Query, View]:
    filters = asked()
    view = check(View, {name: filters.pop(name) for name in View.model_fields if name in filters}, "the filter")
    return search(view.q, filters, me=holder().name), view


@page.get("/")
def start() -> Response:
    return redirect(url_for(".incidents"))


@page.get("/incidents")
def incidents() -> Response | str | tuple[str, int]:
    site = home()
    # Read before the list, so that they vouch for nothing that it does not show.
    marks = {"revision": site.incidents.revision, "up_to": site.incidents.newest, "seen": site.triage.latest}
    if request.headers.get("X-Revision") == str(marks["revision"]):
        return Response(status=204)
    try:
        query, view = _filter()
    except TocsinError as error:
        if is_api():
            raise
        return render_template("inbox.html", problem=str(error), shown=(), **marks, **_overview()), 400
    found = site.incidents.find(query, order=view.order, limit=view.limit + 1, offset=view.offset)
    rows, more = summaries(found.head(view.limit)), len(found) > view.limit
    if not more and (rows or not view.offset):
        count = Count(view.offset + len(rows), True)
    else:
        count = Count(site.incidents.count(query), True) if view.exact else site.incidents.quick_count(query)
    actions = site.responses.actions([row["id"] for row in rows])
    data = {
        "incidents": [row | {"response": actions.get(row["id"])} for row in rows],
        "total": max(count.incidents, view.offset + len(found) if rows else 0),
        "exact": count.exact,
        "more": more,
    }
    return answer("inbox.html", data | marks, problem=None, view=view, shown=query.status, **_overview())


def _overview() -> dict[str, Any]:
    statuses, severities = Counter[str](), Counter[str]()
    for status, severity, _, count in home().incidents.counts():
        statuses[status] += count
        severities[severity] += count * (status in INBOX)
    return {"statuses": statuses, "severities": severities, "watched": bool(sensor_health(home().store))}


@page.get("/incidents/export")
def export_incidents() -> Response:
    (query, view), path = _filter(), home().path

    def parts() -> Iterator[str]:
        with Home(path) as own:  # the request's connection is closed before the body is sent
            yield from export(own.incidents, query, view.format, order=view.order)

    kind, suffix = _FILES[view.format]
    return Response(parts(), mimetype=kind, headers={"Content-Disposition": f"attachment; filename=incidents.{suffix}"})


@page.post("/incidents/triage")
@needs("analyst")
def triage_many() -> Response:
    fields = given() | ({} if is_api() else {"ids": request.form.getlist("ids")})
    chosen = check(Chosen, {name: fields.pop(name) for name in Chosen.model_fields if name in fields}, "the choice")
    if not chosen.all and not chosen.ids:
        raise TocsinError("choose some incidents: give their ids, or all")
    if chosen.all and chosen.ids and is_api():
        raise TocsinError("give ids or all, not both")
    if not chosen.all:
        return triage(Query(ids=tuple(map(home().incidents.resolve, chosen.ids))), fields)
    # A script's unset variable must not widen a change to every incident.
    if is_api() and (empty := request.args.keys() - asked().keys()):
        raise TocsinError(f"{min(empty)} is empty; give it a value, or leave it out")
    query, _ = _filter()
    return triage(query.model_copy(update={"up_to": chosen.up_to}), fields)


def triage(query: Query, fields: dict[str, Any]) -> Response:
    """`fields` are those of a `Change`, or a button's name in `do`; and `seen`, as the page or the list gave it."""
    button = str(fields.pop("do", "note"))
    if button not in _BUTTONS:
        abort(400, f"there is no action {button!r}")
    preset, message = _BUTTONS[button]
    seen = check(_Seen, {"seen": fields.pop("seen", None)}, "the change").seen
    fields = preset | fields
    if fields.get("owner") == "me":
        fields["owner"] = holder().name
    change = check(Change, fields, "the change")
    result = home().triage.apply(query, change, who=holder().name, seen=seen)
    undo = url_for("inbox.undo", action=result.action) if change.columns() else None
    return done(message.format(counted(result.incidents, "incident")), result._asdict(), undo=undo)


@page.post("/actions/<int:action>/undo")
@needs("analyst")
def undo(action: int) -> Response:
    count = home().triage.undo(action, who=holder().name)
    return done(f"Undid the change in {counted(count, 'incident')}", {"incidents": count})
