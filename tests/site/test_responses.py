"""Decisions, blocks and summaries in a home, with a firewall that only takes notes."""

import json
import threading
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from chat_server import chat_server
from incident_frames import NOON, incident

from tocsin.errors import TocsinError
from tocsin.response.enforcers import EnforcerError, Nftables
from tocsin.response.summary import LanguageModel, UnfaithfulError, template
from tocsin.site import Change, Entry, Query
from tocsin.site.responder import Rounds
from tocsin.site.watch import Watcher

SOURCE, ID = "192.0.2.5", f"{1:016x}"
PROPOSING = '[response]\nverified_networks = ["192.0.2.0/24"]\nnftables = {}\n'
ENFORCING = PROPOSING + "enforce = true\n"
POLICY = 'segments.lab.networks = "192.0.2.0/24"\n'


@pytest.fixture(autouse=True)
def firewall(monkeypatch):
    notes = SimpleNamespace(blocks={}, broken=False, free=threading.Event())
    notes.free.set()

    def replace(_, blocks):
        notes.free.wait()
        if notes.broken:
            raise EnforcerError("nft refused: not permitted")
        notes.blocks = {str(address): seconds for address, seconds in blocks.items()}

    monkeypatch.setattr(Nftables, "replace", replace)
    yield notes
    notes.free.set()


@pytest.fixture
def respond(home, clock):
    """Set the home up, and return a call that records scans from some sources and runs the responder on them."""
    with ExitStack() as stack:

        def set_up(settings):
            (home.path / "settings.toml").write_text(settings)
            said = []
            rounds = stack.enter_context(closing(Rounds(home.store, home.settings, said.append)))

            def run(*sources):
                for number, source in enumerate(sources, 1):
                    last = datetime.fromtimestamp(clock.now, UTC)
                    home.incidents.record(incident(number, src=(source,), dst=("203.0.113.4",), last=last))
                while rounds.run():
                    pass
                return said

            return run

        yield set_up


def states(home):
    return [block.state for block in home.responses.blocks()][::-1]


def test_by_default_a_block_is_only_proposed_until_a_person_approves_it(home, respond, firewall):
    said = respond(PROPOSING)(SOURCE)
    assert (states(home), firewall.blocks, home.responses.actions([ID])) == (["proposed"], {}, {ID: "block"})
    assert "tocsin response approve 1" in said[0]
    block = home.responses.approve(1, who="ana")
    assert (block.state, block.approved_by, firewall.blocks) == ("active", "ana", {SOURCE: 3600})
    assert (home.responses.undo(1, who="bo").state, firewall.blocks) == ("undone", {})
    log = [(action["who"], action["what"].split()[-1]) for action in home.store.actions("response")][::-1]
    assert [entry for entry in log if entry[0] != "the guardrail"] == [("ana", "approved"), ("bo", "lifting")]
    with pytest.raises(TocsinError, match="undone already"):
        home.responses.undo(1, who="ana")
    assert (home.responses.approve(1, who="ana").number, firewall.blocks) == (2, {SOURCE: 3600})
    with pytest.raises(TocsinError, match="active already"):
        home.responses.approve(1, who="ana")


def test_a_block_expires_and_only_later_flows_bring_another(home, respond, clock, firewall):
    run = respond(ENFORCING)
    run(SOURCE)
    run(SOURCE)
    assert (states(home), firewall.blocks) == (["active"], {SOURCE: 3600})
    clock.now += 3601
    assert states(home) == ["expired"]
    home.triage.apply(Query(), Change(owner="ana"), who="ana")
    run()
    assert states(home) == ["expired"]
    run(SOURCE)
    assert states(home) == ["expired", "active"]


def test_an_undone_block_does_not_come_back_by_itself(home, respond, clock, firewall):
    run = respond(ENFORCING)
    run(SOURCE, SOURCE)
    home.responses.approve(2, who="ana")
    home.responses.undo(1, who="ana")
    assert (states(home), firewall.blocks) == (["undone", "undone"], {})
    clock.now += 60
    run(SOURCE, SOURCE, SOURCE)
    assert (states(home), firewall.blocks) == (["undone", "undone", "proposed"], {})
    assert "overruled" in home.responses.decision(ID).rules


def test_what_a_blocked_host_goes_on_trying_does_not_prolong_its_block(home, respond, clock, firewall):
    run = respond(ENFORCING)
    run(SOURCE)
    clock.now += 3500
    run(SOURCE, SOURCE)
    assert states(home) == ["active", "proposed"]
    clock.now += 200
    home.triage.apply(Query(), Change(owner="ana"), who="ana")
    run()
    assert states(home) == ["expired", "proposed"]


def test_a_clock_that_is_set_back_does_not_make_a_block_endless(home, respond, clock, firewall):
    run = respond(ENFORCING)
    run(SOURCE)
    clock.now -= 365 * 86_400
    run()
    assert (states(home), firewall.blocks) == (["expired"], {})


@pytest.mark.parametrize(("ports", "freed"), [((22,), True), ((22, 23), False), ((22,) * 9, False)])
def test_an_allowed_host_is_freed_though_its_incident_stays_open(home, respond, firewall, ports, freed):
    home.incidents.record(incident(src=(SOURCE, "192.0.2.6"), ports=ports))
    run = respond(ENFORCING)
    run()
    assert len(firewall.blocks) == 2
    home.allow.add(Entry(source=SOURCE, port=22, reason="our scanner"), who="ana")
    run()
    assert (SOURCE not in firewall.blocks, "192.0.2.6" in firewall.blocks) == (freed, True)


def test_an_identitys_past_incidents_raise_tier_four_to_an_escalation(home, respond):
    def record(number, days_ago, user="ana"):
        when, context = NOON - timedelta(days_ago), {"tier": 4, "user": user}
        home.incidents.record(incident(number, src=(SOURCE,), first=when, last=when, zero_trust=context))

    run = respond(PROPOSING)
    for past in ((2, 8), (3, 3, "bo"), (4, 2), (5, 1), (1, 0)):
        record(*past)
    run()
    assert home.responses.escalated() == []
    record(6, 4)
    record(1, 0)
    run()
    assert home.responses.escalated() == [ID]


def test_the_cap_holds_within_one_batch(home, respond, firewall):
    respond(ENFORCING + "blocks_per_hour = 2")(*(f"192.0.2.{host}" for host in range(10, 15)))
    assert (states(home), len(firewall.blocks)) == (["active"] * 2 + ["proposed"] * 3, 2)


def test_a_benign_verdict_lifts_the_block(home, respond, firewall):
    run = respond(ENFORCING)
    run(SOURCE)
    home.triage.apply(Query(), Change(verdict="benign", status="closed"), who="ana")
    run()
    assert (states(home), firewall.blocks) == (["withdrawn"], {})


def test_a_host_that_becomes_critical_is_freed_and_escalated_once(home, respond, firewall):
    policy = home.path / "policy.toml"
    policy.write_text(POLICY)
    run = respond(f'zero_trust.policy = "policy.toml"\noutputs.a = {{type = "file", path = "a"}}\n{ENFORCING}')
    run(SOURCE)
    policy.write_text(f'critical = ["{SOURCE}"]\n{POLICY}')
    run()
    assert (states(home), firewall.blocks, home.responses.escalated()) == (["withdrawn"], {}, [ID])
    run(SOURCE)
    assert home.outbox.backlog()["a"].waiting == 1


def test_approval_asks_the_rules_again(home, respond, firewall):
    respond(PROPOSING)(SOURCE)
    (home.path / "federation").mkdir()
    (home.path / "federation/membership.toml").write_text(f'hub = "{SOURCE}:8002"')
    with pytest.raises(TocsinError, match="hub is never blocked"):
        home.responses.approve(1, who="ana")
    assert firewall.blocks == {}


@pytest.mark.parametrize("text", ["review(a) :- prot(25).", None])
def test_nothing_is_blocked_until_the_rules_load(home, respond, firewall, text):
    rules = home.path / "site.lp"
    if text:
        rules.write_text(text)
    run = respond(ENFORCING + 'rules = ["site.lp"]')
    [said] = run(SOURCE)
    assert "site.lp" in said
    assert (home.responses.decision(ID).rules, states(home), firewall.blocks) == (["rules_failed"], [], {})
    rules.write_text("review(a) :- port(25).")
    assert "can be used again" in run()[1]
    assert states(home) == ["active"]


def test_a_firewall_that_refuses_or_forgets_is_told_again(home, respond, clock, firewall):
    run, firewall.broken = respond(ENFORCING), True
    run(SOURCE)
    [block] = home.responses.blocks()
    assert (block.state, block.error) == ("approved", "nft refused: not permitted")
    firewall.broken, clock.now = False, clock.now + 10
    run()
    assert (states(home), firewall.blocks) == (["active"], {SOURCE: 3590})
    firewall.blocks, clock.now = {}, clock.now + 30
    run()
    assert firewall.blocks == {SOURCE: 3560}


def test_while_watch_runs_it_carries_out_what_a_person_approves(home, script, firewall, monkeypatch):
    (home.path / "settings.toml").write_text(PROPOSING)
    monkeypatch.setattr("tocsin.site.responses._WAIT_SECONDS", 60)
    home.incidents.record(incident(src=(SOURCE,)))
    with Watcher(home, [script]):
        deadline = time.monotonic() + 60
        while not states(home) and time.monotonic() < deadline:
            time.sleep(0.01)
        with home.responses.enforcing() as held:
            assert not held
        assert (home.responses.approve(1, who="ana").state, list(firewall.blocks)) == ("active", [SOURCE])
        assert (home.responses.undo(1, who="ana").state, firewall.blocks) == ("undone", {})


def test_a_watch_that_enforces_must_name_its_exporters_and_never_blocks_one(home, script, firewall):
    (home.path / "settings.toml").write_text(ENFORCING)
    home.incidents.record(incident(src=(SOURCE,)))
    options = home.settings.watch.overridden(listen=["192.0.2.1:2055"])
    with pytest.raises(TocsinError, match="name the exporters"), Watcher(home, [script], options):
        pass
    with Watcher(home, [script], options.overridden(exporters=[SOURCE])):
        pass
    assert ("exporter" in home.responses.decision(ID).rules, firewall.blocks) == (True, {})


def test_the_commands(home, respond, tocsin, clock):
    clock.now = time.time()
    respond(PROPOSING)(SOURCE)

    def run(*arguments):
        return tocsin("response", *arguments, "--home", home.path)

    assert "hostile_source" in run("list").out
    assert "is blocked until" in run("approve", 1).err
    assert [block["state"] for block in json.loads(run("list", "--json").out)] == ["active"]
    assert "Decision: block" in run("show", ID[:8]).out
    assert json.loads(run("show", ID, "--json").out)["summary"]["model"] is None
    assert "Lifted" in run("undo", 1).err
    assert ("undone" in run("list", "--all").out, run("list").out) == (True, "")
    assert "is approved" in run("log").out
    assert "critical_asset" in run("check").out
    assert "no home" in tocsin("response", "check", "--home", home.path / "mistyped").err
    assert "there is no block" in run("approve", 10**30).err
    (home.path / "settings.toml").write_text('zero_trust.policy = "absent.toml"\nresponse.rules = ["absent.lp"]')
    refused = run("check")
    assert (refused.code, "absent.toml" in refused.err, "absent.lp" in refused.err) == (1, True, True)


@pytest.mark.parametrize(
    ("settings", "why"),
    [("response.enforce = true", "needs a firewall"), (f'anonymize = "default"\n{PROPOSING}', "true addresses")],
)
def test_settings_that_cannot_block_rightly_are_refused(home, settings, why):
    (home.path / "settings.toml").write_text(settings)
    with pytest.raises(TocsinError, match=why):
        _ = home.settings


def test_a_models_summary_stands_until_the_incident_has_doubled(home):
    with chat_server() as server:
        model = LanguageModel(url=server.url, model="small")
        home.incidents.record(first := incident())
        assert home.summaries.of(first.row(0, named=True)).model is None
        assert [home.summaries.write_next(model) for _ in range(2)] == [True, False]
        assert home.summaries.of(first.row(0, named=True)) == (server.text, "small", 400)

        home.incidents.record(grown := incident(flows=801))
        server.text = "It came from 10.6.6.6."
        with pytest.raises(UnfaithfulError):
            home.summaries.write_next(model)
        assert not home.summaries.write_next(model)
        assert home.summaries.of(row := grown.row(0, named=True)) == (template(row), None, 801)


@pytest.mark.parametrize("status", [None, 500])
def test_a_stuck_firewall_and_a_stuck_or_broken_server_delay_no_alert(home, script, day, clock, firewall, status):
    clock.now = day["start"].max().timestamp()
    with chat_server() as server:
        if status:
            server.status = status
        else:
            server.answering.clear()
        settings = f'summaries.url = "{server.url}"\noutputs.a = {{type = "file", path = "alerts"}}\n{ENFORCING}'
        (home.path / "settings.toml").write_text(settings)
        firewall.free.clear()
        home.incidents.record(incident(src=(SOURCE,), last=datetime.fromtimestamp(clock.now, UTC)))
        with Watcher(home, [script]) as watcher:
            deadline = time.monotonic() + 60
            while not (server.asked and states(home) == ["approved"]) and time.monotonic() < deadline:
                time.sleep(0.01)
            script.feed(watcher, day)
            while home.outbox.backlog() and time.monotonic() < deadline:
                time.sleep(0.01)
            assert len((home.path / "alerts").read_text().splitlines()) == watcher.incidents > 0
            assert states(home) == ["approved"]
            firewall.free.set()
    assert len(home.responses.actions(home.incidents.find(limit=1000)["id"].to_list())) == watcher.incidents + 1
