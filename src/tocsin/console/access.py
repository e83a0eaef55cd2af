"""Who may ask for what. Every request passes these checks, in this order: host, origin, token, role."""

import hmac
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, TypeVar
from urllib.parse import urlsplit

from flask import Blueprint, abort, current_app, g, redirect, render_template, request, url_for
from werkzeug import Response

from tocsin.console.exchange import home, is_api
from tocsin.site.tokens import SIGN_IN_SECONDS, Role, Tokens

access = Blueprint("access", __name__)
View = TypeVar("View", bound=Callable[..., Any])

_READING = ("GET", "HEAD", "OPTIONS")
_OPEN = ("static", "access.sign_in")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def needs(role: Role) -> Callable[[View], View]:
    """The least role for a view. Without this, reading takes a viewer and any change a responder."""

    def mark(view: View) -> View:
        vars(view)["role"] = role
        return view

    return mark


@access.before_app_request
def _admit() -> Response | None:
    _check_host()
    changing = request.method not in _READING
    if changing and request.origin not in (None, request.host_url.rstrip("/")):
        abort(403, "the request came from another site")
    if request.endpoint in _OPEN:
        return None
    if not _identify():
        if is_api() or changing:
            abort(401, "sign in, or send a valid token as `Authorization: Bearer TOKEN`")
        return redirect(url_for("access.sign_in", to=request.full_path.rstrip("?")))
    if changing and "csrf" in g and not hmac.compare_digest(g.csrf.encode(), _sent_csrf().encode()):
        abort(403, "the form is out of date; load the page again")
    if view := current_app.view_functions.get(request.endpoint or ""):
        role = getattr(view, "role", "responder" if changing else "viewer")
        if not g.holder.may(role):
            abort(403, f"this needs the role {role}, and {g.holder.name} has the role {g.holder.role}")
    return None


@access.after_app_request
def _protect(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if request.endpoint != "static":
        response.headers["Cache-Control"] = "no-store"
    if response.status_code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


@access.route("/sign-in", methods=["GET", "POST"])
def sign_in() -> Response | tuple[str, int]:
    token, to = request.values.get("token", "").strip(), request.values.get("to", "")
    # A link on another site must not sign a person in under a name that is not theirs, so it only fills the form.
    trusted = request.method == "POST" or request.headers.get("Sec-Fetch-Site", "none") == "none"
    if not token or not trusted:
        return render_template("sign_in.html", token=token, to=to, refused=False), 200
    if not (secret := Tokens(home().store).sign_in(token)):
        return render_template("sign_in.html", token="", to=to, refused=True), 401
    response = redirect(request.host_url + to.lstrip("/") if to.isprintable() else "/", 303)
    response.set_cookie(_cookie(), secret, SIGN_IN_SECONDS, secure=_tls(), httponly=True, samesite="Lax")
    return response


@access.post("/sign-out")
@needs("viewer")
def sign_out() -> Response:
    Tokens(home().store).sign_out(request.cookies.get(_cookie(), ""))
    response = redirect(url_for("access.sign_in"), 303)
    response.delete_cookie(_cookie(), secure=_tls())
    return response


def _check_host() -> None:
    """A page elsewhere can point its own name at this machine, but its requests then carry that name."""
    try:
        host = urlsplit(f"//{request.host}").hostname or ""
    except ValueError:
        host = ""
    if not any(fnmatchcase(host, name) for name in current_app.config["HOSTS"]):
        abort(400, "the console does not answer to that host name")


def _identify() -> bool:
    tokens, secret = Tokens(home().store), request.cookies.get(_cookie())
    if credentials := request.authorization:
        g.holder = tokens.holder(credentials.token or "") if credentials.type == "bearer" else None
    elif secret:
        g.holder, g.csrf = tokens.signed_in(secret), hmac.digest(secret.encode(), b"csrf", "sha256").hex()
    return bool(g.get("holder"))


def _sent_csrf() -> str:
    return request.headers.get("X-CSRF-Token") or request.form.get("csrf", "")


def _tls() -> bool:
    return bool(current_app.config["SESSION_COOKIE_SECURE"])


def _cookie() -> str:
    """Browsers share cookies between ports, so each home has a name of its own."""
    return f"{current_app.config['SESSION_COOKIE_NAME']}-key"
