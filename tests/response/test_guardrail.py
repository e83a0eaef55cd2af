import re
from datetime import timedelta
from ipaddress import ip_network
from pathlib import Path

import pytest
from incident_frames import NOON, incident

from tocsin.response.guardrail import FACTS, Guardrail, History, RulesError, Surroundings, facts_of
from tocsin.response.settings import ResponseSettings

SOURCE, SERVER = "192.0.2.5", "198.51.100.9"
SETTINGS = ResponseSettings(
    gateways=["192.0.2.1"], resolvers=["192.0.2.53"], protected=["192.0.2.64/28"], verified_networks=["192.0.2.0/24"]
)
BEACON = {"family": "command_and_control", "direction": "outbound", "dst": (SERVER,), "ports": (4444,)}
EXCHANGE = {"src_addr": SERVER, "protocol": "tcp", "state": "SF", "dst_packets": 4, "dst_bytes": 900}


@pytest.fixture(scope="module")
def guardrail():
    with Guardrail() as loaded:
        yield loaded


def decide(guardrail, *, site=None, past=None, triage=None, src=(SOURCE,), **changes):
    around = {"critical": [ip_network("192.0.2.7")], "exporters": [ip_network("192.0.2.8")], "hub": "192.0.2.9"}
    surroundings = Surroundings(SETTINGS, **around | {"root": Path(__file__).parent} | (site or {}))
    history = History(**{"now": NOON.timestamp(), "blocks_left": 10} | (past or {}))
    row = incident(src=src, **{"dst": ("203.0.113.4",)} | changes).row(0, named=True) | (triage or {})
    return guardrail.decide(facts_of(row, surroundings, history))


def test_a_plain_attack_is_blocked_and_names_its_rule(guardrail):
    decision = decide(guardrail)
    assert (decision.action, decision.targets, decision.rules) == ("block", [SOURCE], ["hostile_source"])
    assert decision.reasons[0].text == "The source of an attack is blocked."


CASES = [
    ("critical_asset", "escalate", False, {"src": ("192.0.2.7",)}),
    ("gateway", "review", False, {"src": ("192.0.2.1",)}),
    ("resolver", "review", False, {"src": ("192.0.2.53",)}),
    ("hub", "review", False, {"src": ("192.0.2.9",)}),
    ("exporter", "review", False, {"src": ("192.0.2.8",)}),
    ("protected", "review", False, {"src": ("192.0.2.70",)}),
    *(
        ("not_a_host", "review", False, {"src": (address,)})
        for address in ("255.255.255.255", "224.0.0.1", "0.0.0.0", "fe80::1", "::ffff:192.0.2.1", 'a"). ignore(x')
    ),
    ("pseudonym", "review", False, {"site": {"anonymised": True}}),
    ("allow_listed", "review", False, {"past": {"allowed": [SOURCE]}}),
    ("repeat_offender", "escalate", True, {"zero_trust": {"tier": 4}, "past": {"past_incidents": 3}}),
    ("already_blocked", "review", True, {"past": {"cut_off": [SOURCE]}}),
    ("already_blocked", "review", True, {"past": {"cut_off": ["203.0.113.4"]}}),
    ("already_blocked", "review", True, {"past": {"cut_off": [SOURCE]}, **BEACON}),
    ("site_service", "review", True, {"src": ("192.0.2.53",), **BEACON}),
    ("shared_server", "review", True, BEACON | {"ports": (53,)}),
    ("tier_five", "escalate", True, {"zero_trust": {"tier": 5}}),
    ("low_confidence", "review", True, {"risk": 0.649}),
    ("may_be_spoofed", "review", True, {"src": (SERVER,)}),
    ("may_be_spoofed", "review", True, {"src": (SERVER,), "samples": [EXCHANGE | {"protocol": "udp"}]}),
    ("may_be_spoofed", "review", True, {"src": (SERVER,), "samples": [EXCHANGE | {"state": "S1", "dst_bytes": 240}]}),
    ("hourly_cap", "review", True, {"past": {"blocks_left": 0}}),
    ("hourly_cap", "review", True, {"past": {"blocks_left": 1}, "src": (SOURCE, "192.0.2.6")}),
    ("impossible_counters", "review", True, {"samples": [{"src_packets": 10, "src_bytes": 190}]}),
    ("impossible_counters", "review", True, {"samples": [{"dst_packets": 1, "dst_bytes": 2**62}]}),
    ("impossible_counters", "review", True, {"samples": [{"src_packets": 0, "src_bytes": 60}]}),
    ("impossible_counters", "review", True, {"samples": [{"src_packets": 10**9, "src_bytes": 10**12, "duration": 2}]}),
    ("many_addresses", "review", True, {"src": tuple(f"192.0.2.{host}" for host in range(100, 120))}),
    ("shared_server", "review", True, {"family": "exfiltration", "direction": "outbound", "ports": (443,)}),
    ("stale", "review", True, {"last": NOON - timedelta(minutes=16)}),
    ("stale", "review", True, {"last": None}),
    ("earlier_sources", "review", True, {"src": (SOURCE, "192.0.2.6"), "first": NOON - timedelta(hours=1)}),
    ("overruled", "review", True, {"past": {"undone": [SOURCE]}}),
    ("closed", "review", True, {"triage": {"status": "closed"}}),
    ("quiet_sensor", "review", False, {"family": "sensor_quiet"}),
    ("harmless", "none", False, {"triage": {"verdict": "benign"}}),
    ("background", "none", False, {"family": "probes", "risk": 0.55}),
    ("no_rule", "none", False, {"family": "anomaly"}),
]


@pytest.mark.parametrize(("rule", "action", "approvable", "given"), CASES)
def test_each_rule_holds_a_block_back(guardrail, rule, action, approvable, given):
    decision = decide(guardrail, **given)
    assert (decision.action, rule in decision.rules, bool(decision.targets)) == (action, True, approvable)


@pytest.mark.parametrize(
    "given",
    [
        {"risk": 0.65},
        {"zero_trust": {"tier": 4}, "past": {"past_incidents": 2}},
        {"past": {"allowed": [SOURCE]}, "triage": {"verdict": "attack"}},
        BEACON,
        {"src": (SERVER,), "samples": [EXCHANGE]},
        {"past": {"blocks_left": 0, "blocked": [SOURCE]}},
        {"dst": ("192.0.2.7",)},
    ],
)
def test_just_inside_a_rule_the_block_stands(guardrail, given):
    assert decide(guardrail, **given).action == "block"


def test_a_beacons_server_is_blocked_and_not_its_host(guardrail):
    assert decide(guardrail, **BEACON).targets == [SERVER]
    assert decide(guardrail, src=("192.0.2.7",), **BEACON).action == "escalate"


def test_this_machines_routes_resolvers_and_addresses_are_found(guardrail, tmp_path, monkeypatch):
    for name, text in {
        "etc/resolv.conf": "# nameserver 192.0.2.5\nnameserver 192.0.2.20\nnameserver fe80::1%eth0\n",
        "proc/net/route": "Iface Destination Gateway\neth0 00000000 150200C0 0003\n",
        "proc/net/ipv6_route": f"{'0' * 32} 00 {'0' * 32} 00 20010db8{'0' * 23}1 00000400\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr("tocsin.response.guardrail.surroundings._is_local", lambda address: str(address) == SERVER)
    sources = "192.0.2.20", "192.0.2.21", "2001:db8::1", SERVER, SOURCE
    decision = decide(guardrail, src=sources, site={"root": tmp_path})
    barred = {reason.address: reason.rule for reason in decision.reasons if reason.effect == "never"}
    assert barred == dict(zip(sources, ("resolver", "gateway", "gateway", "this_machine"), strict=False))
    assert decision.targets == [SOURCE]


def test_a_hub_that_cannot_be_looked_up_holds_blocks_back(guardrail, monkeypatch):
    monkeypatch.setattr("tocsin.response.guardrail.surroundings._resolve", lambda host: [])
    assert "hub_unknown" in decide(guardrail).rules


def test_a_site_adds_rules_but_cannot_get_past_a_never():
    text = """
    rule(mail, "Ask first about mail.").
    review(mail) :- port(25).
    propose(oddity, A) :- family("anomaly"), source(A).
    """
    with Guardrail({"site.lp": text}) as guardrail:
        assert decide(guardrail, ports=(25,)).reasons[0] == ("mail", "review", "Ask first about mail.", None)
        assert decide(guardrail, family="anomaly").action == "block"
        assert decide(guardrail, family="anomaly", src=("192.0.2.7",)).targets == []


def problems(text):
    with pytest.raises(RulesError) as refused:
        Guardrail({"site.lp": text})
    found = {}
    for line, why in re.findall(r"site.lp, line (\d+): (.*)", str(refused.value)):
        found[line] = found.get(line, "") + why
    return found


def test_every_problem_of_a_rule_file_has_its_line():
    found = problems(
        "review(a) :- port(25) port(26).\n"
        "review(fine) :- port(25).\n"
        "never(b, A) :- port(25).\n"
        "review(c) :- prot(25).\n"
        'handshake("192.0.2.5").\n'
        "review(d) :- ,.\n"
        "#const x = 1.\n"
    )
    assert list(found) == ["1", "3", "4", "5", "6", "7"]
    assert (found["3"], found["4"]) == ("no fact gives a value to A", "there is no prot/1")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("nevr(a, A) :- target(A).", "is no conclusion"),
        ("never(a) :- port(1).", "never/1 is no conclusion"),
        ("review(a) :- family(scan).", "text in double quotes"),
        ('review(a) :- family(("scan"; "portscan")).', 'never "portscan"; write one of "scan"'),
        ('review(a) :- port("25").', "a whole number"),
        ('review(a) :- user("Ana").', "lower case"),
        ('never(a, A) :- role(A, "router").', '"gateway"'),
        ('partner("198.51.100.0/24"). never(a, A) :- partner(A).', "single addresses"),
        ('never(a, "2001:DB8:0::1").', 'as "2001:db8::1"'),
        ('#include "other.lp".', "no # directive"),
        ("#script (python)\nprint(1)\n#end.", "no # directive"),
        ("review(a) :- port(25) \u201cand\u201d.", "curly quote"),
    ],
)
def test_a_rule_that_would_do_nothing_or_run_code_is_refused(text, why):
    assert why in problems(text)["1"]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (":- port(22).", "contradict"),
        ("{ review(maybe) } :- port(22).", "more than one answer"),
        ('propose(other, "192.0.2.200") :- port(22).', "not in the incident"),
        ("review(sum) :- source(A), port(22), N = A + 1, N > 0.", "undefined"),
    ],
)
def test_rules_with_no_single_sound_answer_decide_nothing(text, why):
    with Guardrail({"site.lp": text}) as guardrail:
        with pytest.raises(RulesError, match=why):
            decide(guardrail)
        assert decide(guardrail, ports=(23,)).action == "block"


def test_a_rule_that_counts_without_end_costs_only_its_own_decision():
    with Guardrail({"site.lp": "n(0) :- port(22). n(X + 1) :- n(X)."}) as guardrail:
        with pytest.raises(RulesError, match="without end"):
            decide(guardrail)
        assert decide(guardrail, ports=(23,)).action == "block"


def test_the_manuals_rules_load_and_work():
    manual = (Path(__file__).parents[2] / "docs/response.md").read_text()
    with Guardrail({"site.lp": re.search("```prolog(.*?)```", manual, re.DOTALL)[1]}) as guardrail:
        assert "mail" in decide(guardrail, ports=(25,)).rules
        assert decide(guardrail, src=("198.51.100.7",)).targets == []


def test_a_protected_address_may_stand_alone_and_in_any_spelling():
    assert "protected" in Surroundings(ResponseSettings(protected=f"::ffff:{SOURCE}")).roles(SOURCE)


def test_the_manual_names_every_rule_and_fact(guardrail):
    manual = (Path(__file__).parents[2] / "docs/response.md").read_text()
    assert len(guardrail.rules) >= 14
    assert [name for name in (*guardrail.rules, *FACTS) if not re.search(rf"`{name}[`(]", manual)] == []
