import json
import re
import socket
import time

import pytest

from tocsin.console.app import create_app
from tocsin.site import Query
from tocsin.site.tokens import SIGN_IN_SECONDS, Tokens

ONE = f"{1:016x}"


def routes(app, method):
    rules = (rule for rule in app.url_map.iter_rules() if method in rule.methods)
    return [re.sub("<.*?>", "1", rule.rule) for rule in rules if not rule.endpoint.startswith(("static", "access"))]


def test_no_route_answers_without_a_valid_token(app, stocked):
    client = app.test_client()
    for headers in (
        {},
        {"Authorization": "Bearer wrong"},
        {"Authorization": "Bearer"},
        {"Authorization": "Basic eDp5"},
    ):
        for path in [*routes(app, "GET"), "/api/nothing"]:
            reply = client.get(path, headers=headers)
            if path.startswith("/api/"):
                assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
            else:
                assert reply.location.startswith("/sign-in")
        assert {client.post(path, headers=headers).status_code for path in routes(app, "POST")} == {401}


def test_each_role_changes_only_what_it_may(app, script, stocked):
    viewer, analyst = script("vi", "viewer"), script("an", "analyst")
    for path in routes(app, "POST"):
        assert viewer.post(path).status_code == 403
        is_triage = path.removeprefix("/api").startswith(("/incidents", "/actions", "/allow"))
        assert (analyst.post(path).status_code != 403) == is_triage
    assert viewer.get("/api/incidents").json["total"] == 3
    assert 'name="do"' not in viewer.get("/incidents").text + viewer.get(f"/incidents/{ONE}").text


def test_a_form_needs_its_secret_and_its_own_origin(app, signed_in, stocked):
    assert {signed_in.post(path).status_code for path in routes(app, "POST")} == {403}
    form, path = {"do": "close", "csrf": signed_in.csrf}, f"/incidents/{ONE}"
    assert signed_in.post(path, data=form | {"csrf": "é"}).status_code == 403
    for origin in ("http://localhost:9", "https://example.org", "null"):
        assert signed_in.post(path, data=form, headers={"Origin": origin}).status_code == 403
    assert stocked.incidents.count(Query(status=["closed"])) == 0
    assert signed_in.post(path, data=form, headers={"Origin": "http://localhost"}).status_code == 303
    assert stocked.incidents.count(Query(status=["closed"])) == 1


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("127.0.0.1:1", 200),
        ("[::1]:1", 200),
        ("LOCALHOST", 200),
        ("example.org", 400),
        ("localhost.example.org", 400),
        ("[", 400),
    ],
)
def test_only_its_own_host_names_are_answered(ada, host, status):
    assert ada.get("/api/incidents", environ_overrides={"HTTP_HOST": host}).status_code == status


def test_every_answer_forbids_inline_and_foreign_content(app, ada):
    for reply in (ada.get("/incidents"), ada.get("/nothing"), app.test_client().get("/sign-in")):
        policy = reply.headers["Content-Security-Policy"]
        assert set(re.findall("'.*?'", policy)) == {"'none'", "'self'"}
        assert "frame-ancestors 'none'" in policy
        assert reply.headers["Cache-Control"] == "no-store"


def test_revoking_or_replacing_a_token_signs_its_browsers_out(signed_in, home):
    assert signed_in.get("/api/incidents").status_code == 200
    Tokens(home.store).revoke("bo", who="root")
    assert signed_in.get("/api/incidents").status_code == 401
    Tokens(home.store).issue("bo", "viewer", who="root")
    assert signed_in.get("/api/incidents").status_code == 401
    assert signed_in.post("/sign-in", data={"token": signed_in.token}).status_code == 401


def test_signing_out_ends_the_cookie_at_the_server(app, signed_in, home):
    secret = signed_in.get_cookie(f"{app.config['SESSION_COOKIE_NAME']}-key").value
    assert Tokens(home.store).signed_in(secret)
    signed_in.post("/sign-out", data={"csrf": signed_in.csrf})
    assert not Tokens(home.store).signed_in(secret)


def test_tokens_and_sign_ins_expire_and_are_not_stored(home):
    tokens, now = Tokens(home.store), time.time()
    lasting, brief = tokens.issue("a", "viewer", who="root"), tokens.issue("b", "viewer", who="root", expires=now + 60)
    secrets = tokens.sign_in(lasting), tokens.sign_in(brief)
    stored = b"".join(path.read_bytes() for path in home.path.glob("*-wal"))
    assert b"issued a token" in stored
    assert not any(secret.encode() in stored for secret in (lasting, *secrets))
    home.store.clock = lambda: now + 61
    assert [bool(tokens.holder(brief)), *(bool(tokens.signed_in(secret)) for secret in secrets)] == [False, True, False]
    home.store.clock = lambda: now + SIGN_IN_SECONDS + 60
    assert (tokens.holder(lasting).name, tokens.signed_in(secrets[0])) == ("a", None)


@pytest.mark.parametrize("to", ["//example.org", "https://example.org", "\\example.org", "/a\nb", "@example.org"])
def test_signing_in_leads_nowhere_else(signed_in, to):
    location = signed_in.post("/sign-in", data={"token": signed_in.token, "to": to}).location
    assert location == "/" or location.startswith("http://localhost/")


def test_a_link_from_another_site_signs_nobody_in(app, signed_in):
    reply = app.test_client().get(f"/sign-in?token={signed_in.token}", headers={"Sec-Fetch-Site": "cross-site"})
    assert (reply.status_code, reply.headers.get("Set-Cookie")) == (200, None)


def test_the_cookie_is_kept_from_scripts_and_from_plain_http(home):
    token = Tokens(home.store).issue("ada", "viewer", who="root")
    client = create_app(home.path, hosts=["soc.example.org"], tls=True).test_client()
    cookie = client.get(f"https://soc.example.org/sign-in?token={token}").headers["Set-Cookie"]
    assert cookie.startswith("__Host-")
    assert all(part in cookie for part in ("Secure", "HttpOnly", "SameSite=Lax"))
    assert token not in cookie


def test_the_token_commands(tocsin, app, home):
    issued = tocsin("console", "--home", home.path, "token", "issue", "siem", "--role", "viewer", "--expires", "90d")
    headers = {"Authorization": f"Bearer {issued.out.strip()}"}
    assert app.test_client().get("/api/incidents", headers=headers).status_code == 200
    for name in ("siem", "watch", "Two Words"):
        assert tocsin("console", "token", "issue", name, "--home", home.path).code == 1
    assert tocsin("console", "token", "revoke", "siem", "--home", home.path).code == 0
    assert app.test_client().get("/api/incidents", headers=headers).status_code == 401
    (listed,) = json.loads(tocsin("console", "token", "list", "--json", "--home", home.path).out)
    assert (listed["name"], listed["role"], listed["state"]) == ("siem", "viewer", "revoked")
    assert len(home.store.actions("access")) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--listen", "192.0.2.1"), "needs TLS"),
        (("--listen", "example.org"), "not an IP address"),
        (("--certificate", __file__), "both"),
        (("--certificate", __file__, "--key", __file__), "not a PEM certificate"),
        ((), "choose another with --port"),
    ],
)
def test_a_start_that_cannot_work_spends_no_first_token(tocsin, home, options, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = tocsin("console", "--home", home.path, "--port", taken.getsockname()[1], *options)
    assert (ran.code, ran.out, Tokens(home.store).issued()) == (1, "", [])
    assert message in ran.err
