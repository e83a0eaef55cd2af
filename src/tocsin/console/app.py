"""The Flask application for one home."""

import hashlib
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flask import Flask, g, jsonify, render_template
from flask.json.provider import DefaultJSONProvider
from jinja2 import ChoiceLoader, PackageLoader, PrefixLoader, StrictUndefined
from pydantic_core import from_json, to_json
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from tocsin.console import wording
from tocsin.console.access import access
from tocsin.console.exchange import is_api
from tocsin.console.launch import LOOPBACK_HOSTS
from tocsin.console.pages import PAGES, navigation
from tocsin.errors import TocsinError
from tocsin.evaluation.drawing import WIDTH, lay_out
from tocsin.features.trail import is_trail
from tocsin.site import StoreError
from tocsin.site.incidents import UnknownIncidentError
from tocsin.site.triage import ConflictError

_MOST_BYTES = 1 << 20
_REFUSALS: dict[type[TocsinError], tuple[int, str]] = {
    StoreError: (503, "The store is busy or unavailable"),
    UnknownIncidentError: (404, "No such incident"),
    ConflictError: (409, "Someone else decided first"),
    TocsinError: (400, "That cannot be done"),
}


class _Json(DefaultJSONProvider):
    def dumps(self, obj: Any, **_: Any) -> str:
        """Pydantic writes its own models, dataclasses and ISO times."""
        return to_json(obj, inf_nan_mode="null").decode()

    def loads(self, s: str | bytes, **_: Any) -> Any:
        """Unlike the standard library's, this parser refuses deep nesting and broken Unicode."""
        return from_json(s)


def create_app(home: Path, *, hosts: Sequence[str] = LOOPBACK_HOSTS, tls: bool = False) -> Flask:
    """`hosts` are the names that it answers to. With `tls`, its cookies travel over TLS alone."""
    app = Flask("tocsin.console")
    app.json = _Json(app)
    app.config.update(
        HOME=home,
        HOSTS=hosts,
        MAX_CONTENT_LENGTH=_MOST_BYTES,
        # Flask's session holds nothing but the notice of the last change.
        SECRET_KEY=secrets.token_bytes(),
        SESSION_COOKIE_NAME=f"{'__Host-' * tls}tocsin-{hashlib.sha256(bytes(home.absolute())).hexdigest()[:8]}",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=tls,
    )
    loaders = [PackageLoader("tocsin.console"), PrefixLoader({"report": PackageLoader("tocsin.evaluation")})]
    app.jinja_options = {
        "loader": ChoiceLoader(loaders),
        "undefined": StrictUndefined,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    app.jinja_env.globals |= {"lay_out": lay_out, "WIDTH": WIDTH, "navigation": navigation, **wording.GLOBALS}
    app.jinja_env.filters |= wording.FILTERS
    app.jinja_env.tests["trail"] = is_trail
    app.register_blueprint(access)
    for page in PAGES:
        app.register_blueprint(page)
        app.register_blueprint(page, name=f"api_{page.name}", url_prefix="/api")
    app.register_error_handler(TocsinError, _refused)
    app.register_error_handler(HTTPException, _failed)
    app.teardown_request(_close)
    return app


def _refused(error: TocsinError) -> tuple[Response | str, int]:
    status, title = next(refusal for kind, refusal in _REFUSALS.items() if isinstance(error, kind))
    return _problem(status, title, str(error))


def _failed(error: HTTPException) -> tuple[Response | str, int]:
    return _problem(error.code or 500, error.name.capitalize(), error.description or error.name)


def _problem(status: int, title: str, message: str) -> tuple[Response | str, int]:
    if is_api():
        return jsonify(error=message), status
    return render_template("problem.html", status=status, title=title, message=message), status


def _close(_: BaseException | None) -> None:
    if opened := g.pop("home", None):
        opened.store.close()
