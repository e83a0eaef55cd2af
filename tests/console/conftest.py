import re

import polars as pl
import pytest
from incident_frames import incident

from tocsin.console.app import create_app
from tocsin.site import Home
from tocsin.site.tokens import Tokens


@pytest.fixture
def home(tmp_path):
    with Home(tmp_path / "home") as opened:
        yield opened


@pytest.fixture
def stocked(home):
    """Three incidents, whose ids are the numbers 1 to 3, the riskiest last."""
    rows = [
        incident(1, risk=0.6),
        incident(2, risk=0.7, family="password_guessing", src=["10.0.1.7"], direction="inbound"),
        incident(3, risk=0.8, severity="critical", src=["2001:db8::1"], dst=["fd00::1"], ports=[443]),
    ]
    home.incidents.record(pl.concat(rows))
    return home


@pytest.fixture
def app(home):
    made = create_app(home.path)
    made.testing = True
    return made


@pytest.fixture
def script(app, home):
    """Make a client that sends a new token with each request."""

    def make(name="ada", role="responder"):
        client = app.test_client()
        client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {Tokens(home.store).issue(name, role, who='root')}"
        return client

    return make


@pytest.fixture
def ada(script):
    return script()


@pytest.fixture
def signed_in(app, home):
    """A client with a cookie, and its forms' value in `csrf`."""
    client = app.test_client()
    client.token = Tokens(home.store).issue("bo", "responder", who="root")
    page = client.get(f"/sign-in?token={client.token}", follow_redirects=True)
    client.csrf = re.search(r'name="csrf" value="(\w+)"', page.text)[1]
    return client
