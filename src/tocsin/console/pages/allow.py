"""The allow-list. An entry is previewed before it is added."""

from typing import Any

from flask import Blueprint, render_template, url_for
from werkzeug import Response

from tocsin.console.access import needs
from tocsin.console.exchange import answer, asked, done, given, holder, home, is_api, summaries
from tocsin.console.wording import counted
from tocsin.errors import TocsinError
from tocsin.settings import Strict, check
from tocsin.site import Entry
from tocsin.site.query import read_moment

page = Blueprint("allow", __name__)


class _View(Strict):
    #: Count every match, however long that takes.
    exact: bool


def _entry(fields: dict[str, Any]) -> Entry:
    if isinstance(fields.get("expires"), str):
        fields = fields | {"expires": read_moment(fields["expires"], 1)}
    return check(Entry, fields, "the entry")


@page.get("/allow")
def entries() -> Response | str:
    allow, now = home().allow, home().store.clock()
    listed = [
        each._asdict() | {"active": not each.entry.expires or each.entry.expires.timestamp() > now}
        for each in reversed(allow.entries())
    ]
    return answer("allow.html", {"entries": listed})


@page.get("/allow/preview")
def preview() -> Response | str | tuple[str, int]:
    fields = asked()
    if not fields and not is_api():
        return render_template("allow_preview.html", problem=None, entry=None)
    quick = not check(_View, {"exact": fields.pop("exact", False)}, "the preview").exact
    try:
        entry = _entry({"reason": "a preview"} | fields)
    except TocsinError as error:
        if is_api():
            raise
        return render_template("allow_preview.html", problem=str(error), entry=None), 400
    effect = home().allow.preview(entry, quick=quick)
    return answer(
        "allow_preview.html", effect._asdict() | {"examples": summaries(effect.examples)}, problem=None, entry=entry
    )


@page.post("/allow")
@needs("analyst")
def add() -> Response:
    number, hidden = home().allow.add(_entry(given()), who=holder().name)
    return done(
        f"Added entry {number}, which hides {counted(hidden, 'incident')}",
        {"number": number, "hidden": hidden},
        undo=url_for("allow.remove", number=number),
        to=url_for("allow.entries"),
    )


@page.post("/allow/<int:number>/remove")
@needs("analyst")
def remove(number: int) -> Response:
    reopened = home().allow.remove(number, who=holder().name)
    return done(f"Removed entry {number}, and reopened {counted(reopened, 'incident')}", {"reopened": reopened})
