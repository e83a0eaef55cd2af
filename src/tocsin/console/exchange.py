"""What a request gives and gets. Each view serves a page, and the same data as JSON under /api/."""

from typing import Any

import polars as pl
from flask import abort, current_app, flash, g, jsonify, redirect, render_template, request
from werkzeug import Response

from tocsin.errors import TocsinError
from tocsin.site import Home
from tocsin.site.tokens import Holder


def home() -> Home:
    """This request's own connection."""
    if "home" not in g:
        g.home = Home(current_app.config["HOME"], create=False)
    opened: Home = g.home
    return opened


def holder() -> Holder:
    known: Holder = g.holder
    return known


def is_api() -> bool:
    return request.path.startswith("/api/")


def asked() -> dict[str, str]:
    """The URL's parameters. A field that was left empty counts as not given."""
    if twice := [name for name, values in request.args.lists() if len(values) > 1]:
        raise TocsinError(f"{twice[0]} is given twice")
    return {name: value for name, value in request.args.items() if value.strip()}


def given() -> dict[str, Any]:
    """The fields of a script's JSON object, or of a page's form."""
    if not is_api():
        return {name: value for name, value in request.form.items() if value.strip() and name != "csrf"}
    body = request.get_json(force=True, silent=True) if request.get_data() else {}
    if not isinstance(body, dict):
        abort(400, "send a JSON object")
    return body


def answer(template: str, data: dict[str, Any], **for_the_page: Any) -> Response | str:
    return jsonify(data) if is_api() else render_template(template, **data, **for_the_page)


def done(message: str, result: dict[str, Any], *, undo: str | None = None, to: str | None = None) -> Response:
    """Report a change. A browser goes `to` a page, or back to where it was; posting to `undo` takes it back."""
    if is_api():
        return jsonify(result)
    flash(message, undo or "")
    came_from = request.referrer if (request.referrer or "").startswith(request.host_url) else "/"
    return redirect(to or came_from or "/", 303)


def summaries(incidents: pl.DataFrame) -> list[dict[str, Any]]:
    """Incidents for a list, which has no use for their flows."""
    return incidents.drop("samples").to_dicts()
