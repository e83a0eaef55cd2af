"""Who did what."""

import sqlite3
from typing import Any

from flask import Blueprint
from werkzeug import Response

from tocsin.console.exchange import answer, asked, home
from tocsin.settings import Strict, check
from tocsin.site import Change
from tocsin.site.query import Number

page = Blueprint("activity", __name__)
_PAGE, _NAMED = 100, 3


class _View(Strict):
    kind: str | None = None
    before: Number = 1 << 62


def described(action: sqlite3.Row) -> dict[str, Any]:
    change = Change.model_validate_json(action["what"]) if action["kind"] == "triage" else None
    return dict(action) | {"what": str(change or action["what"]), "change": change}


@page.get("/actions")
def actions() -> Response | str:
    site, view = home(), check(_View, asked(), "the filter")
    found = site.store.actions(view.kind, _PAGE + 1, before=view.before)
    listed = [described(action) | {"incidents": site.triage.touched(action["n"], limit=_NAMED)} for action in found]
    return answer("activity.html", {"actions": listed[:_PAGE], "more": len(found) > _PAGE}, view=view, named=_NAMED)
