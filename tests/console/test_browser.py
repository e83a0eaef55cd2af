"""The real command, and real Chromium, on the demo's home."""

import ipaddress
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import polars as pl
import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from incident_frames import incident
from system import need

from tocsin import demo, train
from tocsin.site import Change, Home, Query
from tocsin.site.engine import Engine
from tocsin.site.tokens import Tokens

#: Room for a loaded machine. Nothing waits this long unless it fails.
PATIENCE_MS = 60_000


@contextmanager
def serving(home, *options):
    """Yield the sign-in link that a first start prints."""
    command = [sys.executable, "-m", "tocsin", "console", "--home", home, "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    need("chromium", modules=["playwright"])
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_MS)
    result = demo.run(tmp_path_factory.mktemp("demo"), flows=6000)
    with serving(result.home) as link, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield SimpleNamespace(demo=result, link=link, url=link.partition("/sign-in")[0], browser=browser, expect=expect)


@pytest.fixture
def page(console):
    """Signed in, at the inbox. It fails the test on a script's error, a breach of the policy or a request elsewhere."""
    with console.browser.new_context() as context:
        opened, faults = context.new_page(), []
        opened.set_default_timeout(PATIENCE_MS)
        opened.on("pageerror", faults.append)
        opened.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        opened.on("request", lambda request: request.url.startswith(console.url) or faults.append(request.url))
        opened.goto(console.link)
        yield opened
    assert faults == []


@pytest.fixture
def home(console):
    with Home(console.demo.home) as opened:
        yield opened


def stored(home, name):
    return home.incidents.find(Query(ids=[name])).row(0, named=True)


def test_from_the_inbox_to_a_verdict_that_reaches_the_next_training(console, page, home):
    before = train([home.path], method="logistic").model.card.flows
    page.keyboard.press("/")
    page.keyboard.type("verdict:none")
    with page.expect_navigation(url="**/incidents?q=verdict%3Anone"):
        page.keyboard.press("Enter")
    name = page.locator(".row.cursor").get_attribute("data-id")
    with page.expect_navigation(url=f"**/incidents/{name}"):
        page.keyboard.press("Enter")
    for heading in ("What drove it", "Hosts", "Timeline", "Flows", "Guardrail"):
        console.expect(page.get_by_role("heading", name=heading).last).to_be_visible()
    page.keyboard.press("n")
    page.keyboard.type("the <b>printer</b> again")
    page.keyboard.press("Escape")
    page.keyboard.press("f")
    console.expect(page.locator("blockquote")).to_have_text("the <b>printer</b> again")
    judged = stored(home, name)
    assert (judged["verdict"], judged["status"]) == ("benign", "closed")
    after = train([home.path], method="logistic").model.card.flows
    assert after["benign"] == before.get("benign", 0) + len(judged["samples"])


def test_an_allow_list_entry_is_previewed_and_then_added(console, page, home):
    page.goto(f"{console.url}/incidents?q=scan internal verdict:none")
    row = page.locator(".row.cursor")
    name, title = row.get_attribute("data-id"), row.locator(".what b").inner_text()
    with page.expect_navigation(url="**/allow/preview?*"):
        page.keyboard.press("a")
    console.expect(page.locator("#preview")).to_contain_text(title)
    page.get_by_label("Why it is harmless").fill("our own scanner")
    page.get_by_label("Destination port").fill("1")
    console.expect(page.locator("#preview")).to_contain_text("0 open incidents")
    page.get_by_label("Destination port").fill("")
    console.expect(page.locator("#preview")).to_contain_text(title)
    page.get_by_role("button", name="Add to the allow-list").click()
    console.expect(page.locator("#entries")).to_contain_text("our own scanner")
    assert stored(home, name)["status"] == "allowed"
    page.keyboard.press("u")
    console.expect(page.locator("#entries")).to_contain_text("Nothing is allowed yet")
    assert stored(home, name)["status"] == "open"


def test_a_rollback_and_a_threshold_reach_the_detector(console, page, home):
    previous = home.models.at("previous").id
    with page.expect_navigation(url="**/detector"):
        page.keyboard.type("gd")
    page.get_by_role("button", name="Roll back").click()
    page.get_by_role("dialog").get_by_role("button", name="Roll back").click()
    console.expect(page.locator("#current h2")).to_contain_text(previous)
    page.get_by_role("slider").press("End")
    console.expect(page.locator("#slider dl:visible")).to_contain_text("0.999")
    page.get_by_role("button", name="Use this threshold").click()
    console.expect(page.locator("#notice")).to_contain_text("0.999")
    engine = Engine(home)
    engine.refresh()
    assert (engine.setup.current, engine.detector.threshold.risk) == (previous, 0.999)


def test_quick_keys_each_take_one_incident_and_every_match_can_be_closed(console, page, home):
    home.incidents.record(pl.concat(incident(number, ports=[7]) for number in range(100, 160)))
    page.goto(f"{console.url}/incidents?port=7")
    ids = [row.get_attribute("data-id") for row in page.locator("li.row").all()[:4]]
    page.keyboard.type("etfeu")
    console.expect(page.locator("#notice")).to_contain_text("Undid")
    states = [(row["status"], row["verdict"]) for row in (stored(home, name) for name in ids)]
    assert states == [("closed", None), ("investigating", "attack"), ("closed", "benign"), ("open", None)]
    page.keyboard.type("*e")
    page.get_by_role("dialog").get_by_role("button", name="Close").click()
    console.expect(page.locator("#notice")).to_contain_text("Closed 58 incidents")
    console.expect(page.get_by_text("Nothing matches")).to_be_visible()


def test_a_new_incident_appears_without_moving_the_cursor_or_the_selection(console, page, home):
    home.incidents.record(incident(200, ports=[9]))
    page.goto(f"{console.url}/incidents?port=9")
    page.keyboard.press("x")
    home.incidents.record(incident(201, ports=[9], risk=0.99))
    console.expect(page.locator("li.row")).to_have_count(2)
    console.expect(page.locator(".row.cursor:has(:checked)")).to_have_attribute("data-id", f"{200:016x}")


def test_a_colleagues_verdict_is_shown_and_not_overruled_and_the_note_is_kept(console, page, home):
    home.incidents.record(incident(300))
    name = f"{300:016x}"
    page.goto(f"{console.url}/incidents/{name}")
    home.triage.apply(Query(ids=[name]), Change(verdict="attack"), who="bo")
    page.get_by_label("Note").fill("a backup, I think")
    page.get_by_role("button", name="False").click()
    console.expect(page.locator("#notice")).to_contain_text("has just marked")
    console.expect(page.locator(".history")).to_contain_text("marked true")
    console.expect(page.get_by_label("Note")).to_have_value("a backup, I think")
    assert stored(home, name)["verdict"] == "attack"


def test_a_note_can_be_begun_from_the_inbox(console, page):
    with page.expect_navigation():
        page.keyboard.press("n")
    console.expect(page.get_by_label("Note")).to_be_focused()


def test_a_proposal_says_why_it_waits_and_declining_it_keeps_the_keyboards_place(console, page, home):
    block = home.responses.blocks(states=["proposed"])[0]
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(f"{console.url}/blocks")
    row = page.locator(f"#block-{block.number}")
    console.expect(row).to_contain_text("may have changed hands")
    decline = row.get_by_role("button", name="Decline")
    assert decline.bounding_box()["x"] < 360
    decline.press("Enter")
    console.expect(row).to_contain_text("undone")
    console.expect(row).to_be_focused()


def test_every_page_fits_a_phone_and_follows_the_theme(console, page):
    page.set_viewport_size({"width": 360, "height": 740})
    paths = [link.get_attribute("href") for link in page.locator(".side nav a").all()]
    for path in [*paths, page.locator(".what").first.get_attribute("href"), "/allow/preview?family=scan"]:
        assert page.goto(console.url + path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_label("Light or dark").click()
    page.reload()
    console.expect(page.locator("body")).not_to_have_css("background-color", light)


def test_tls_with_the_certificates_own_names(tmp_path):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=console"),
        datetime.now(UTC),
    )
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, both = serialization.Encoding.PEM, tmp_path / "console.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    both.write_bytes(certificate.public_bytes(pem) + private)
    with serving(tmp_path / "home", "--certificate", both, "--key", both) as link, requests.Session() as client:
        client.trust_env, client.verify = False, str(both)
        api = f"{link.partition('/sign-in')[0]}/api/incidents"
        assert api.startswith("https://127.0.0.1:")
        assert client.get(api).status_code == 401
        assert "No incidents yet" in client.get(link).text
        assert client.get(api).json()["incidents"] == []
        assert client.get(api, headers={"Host": "localhost"}).status_code == 400


def test_no_token_is_printed_into_the_journal(tmp_path):
    reader, journal = os.pipe()
    environment = {**os.environ, "JOURNAL_STREAM": f"{os.fstat(journal).st_dev}:{os.fstat(journal).st_ino}"}
    command = [sys.executable, "-m", "tocsin", "console", "--home", tmp_path, "--port", "0"]
    with (
        os.fdopen(reader) as log,
        subprocess.Popen(command, stdout=journal, stderr=journal, env=environment) as process,
    ):
        os.close(journal)
        try:
            assert "console token issue" in next(line for line in log if "--role" in line or "token=" in line)
        finally:
            process.terminate()
    with Home(tmp_path) as home:
        assert not Tokens(home.store).issued()
