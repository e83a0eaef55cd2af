from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from tocsin import flows
from tocsin.errors import InputError
from tocsin.features import encode
from tocsin.features.zero_trust import ZERO_TRUST, AuthLog, Memory, Policy, ZeroTrust, shown, with_zero_trust
from tocsin.features.zero_trust.events import EVENT_SCHEMA
from tocsin.synthetic import sdn

POLICY = Policy.parse("""
time_zone = "Europe/Oslo"
segments.office = { networks = ["10.0.0.0/16", "2001:db8::/48"], sensitivity = 0.3 }
segments.vault = { networks = "10.0.9.0/24", sensitivity = 1 }
groups.admins = ["Ana"]

[[access]]
from = "office"
to = "vault"
groups = "admins"
protocols = "TCP"
ports = [22, "8000-8099"]
days = "mon-fri"
hours = "08:00-18:00"
megabytes_per_hour = 1

[[access]]
from = "any"
to = "10.0.9.7"
days = "sun"
hours = "22:00-02:00"
""")
MONDAY_NOON = datetime(2026, 3, 2, 11, tzinfo=UTC)


def at(minutes):
    return MONDAY_NOON + timedelta(minutes=minutes)


def event(minutes, result="success", user="ana", **proofs):
    return {"time": at(minutes), "user": user, "address": "10.0.0.5", "result": result, **proofs}


def contexts(*changes, events=None):
    usual = {"start": at(0), "src_addr": "10.0.0.5", "dst_addr": "10.0.9.1", "protocol": "tcp", "dst_port": 22}
    table = pl.DataFrame([usual | change for change in changes], flows.SCHEMA)
    log = AuthLog(pl.DataFrame(events or [event(-300)], EVENT_SCHEMA))
    return shown(ZeroTrust(POLICY, log).see(table, Memory())).to_list()


@pytest.mark.parametrize(
    ("change", "compliance"),
    [
        ({}, 1),
        ({"dst_port": 8099}, 1),
        ({"dst_port": None}, 1),
        ({"dst_port": 8100}, 0.75),
        ({"dst_port": 53, "protocol": "udp"}, 0.5),
        ({"start": at(359)}, 1),
        ({"start": at(360)}, 0.75),
        ({"src_bytes": 600_000, "dst_bytes": 600_000}, 0.75),
        ({"src_addr": "10.0.0.6"}, 0),
        ({"dst_addr": "10.0.1.1"}, 0),
        ({"src_addr": "192.0.2.1", "dst_addr": "10.0.9.7", "start": at(-11 * 60)}, 1),
        ({"src_addr": "192.0.2.1", "dst_addr": "10.0.9.7", "start": at(-10 * 60)}, 0.75),
    ],
)
def test_compliance_is_the_share_of_the_closest_rule_that_is_met(change, compliance):
    assert contexts(change)[0]["compliance"] == compliance


def test_volume_adds_up_within_an_hour():
    found = contexts(*({"start": at(minute), "src_bytes": 400_000} for minute in (0, 10, 20, 60)))
    assert [each["compliance"] for each in found] == [1, 1, 0.75, 1]


def test_a_crossing_is_as_severe_as_the_narrowest_segment_that_it_enters():
    found = contexts({}, {"dst_addr": "2001:db8::1"}, {"dst_addr": "192.0.2.1"})
    assert [(each["path"], each["crossing"], round(each["severity"], 2)) for each in found] == [
        ("office to vault", True, 1),
        ("office to office", False, 0),
        ("office to outside", True, 0.2),
    ]


def test_flows_that_no_policy_speaks_of_have_no_context():
    changes = {"dst_addr": "224.0.0.251"}, {"src_addr": None}, {"src_addr": "host-7"}
    assert contexts(*changes, {"src_addr": "192.0.2.1", "dst_addr": "192.0.2.2"}) == [None] * 4


@pytest.mark.parametrize(
    ("events", "user", "confidence"),
    [
        ([event(0)], "ana", 0.4),
        ([event(-5, mfa=True, certificate=True, similarity=1.0)], "ana", 1),
        ([event(-6, "failure"), event(-5.5, "failure", "root"), event(-5, mfa=True)], "ana", 0.7 * 0.85**2),
        ([event(-60, "failure"), event(-5), event(-1, "failure")], "ana", 0.4),
        ([event(-9), event(-5, user="bo")], "bo", 0.4),
        ([event(-9), event(-5, "logout", "bo")], "ana", 0.4),
        ([event(-9), event(-5, "logout")], None, 0),
        ([event(-5, "failure")], None, 0),
        ([event(-721)], None, 0),
        ([event(0.01)], None, 0),
    ],
)
def test_confidence_comes_from_the_last_login_before_the_flow(events, user, confidence):
    [found] = contexts({}, events=events)
    assert (found["user"], found["confidence"]) == (user, pytest.approx(confidence))


def test_past_breaches_raise_the_tier_and_fade():
    breach = {"src_addr": "10.0.0.6", "dst_addr": "192.0.2.1"}
    burst = contexts(*[breach] * 100)
    habit = contexts(*(breach | {"start": at(minute)} for minute in [*range(60), 7 * 24 * 60]))
    assert (burst[-1]["tier"], habit[0]["tier"], habit[-2]["tier"], habit[-1]["tier"]) == (4, 4, 5, 4)


def test_a_policy_that_names_users_needs_a_log():
    with pytest.raises(InputError, match="authentication log"):
        ZeroTrust(POLICY)


@pytest.fixture(scope="module")
def day():
    scenario = sdn(4000, seed=1)
    table, trust = flows.read(scenario.log), scenario.zero_trust()
    return table, trust, trust.see(table, Memory())


def test_batches_restarts_later_flows_and_labels_change_nothing(day):
    table, trust, whole = day
    memory, parts = Memory(), []
    for part in [table[:0], *table.iter_slices(397)]:
        parts.append(trust.see(part, memory))
        memory = Memory.from_bytes(memory.to_bytes())
    assert pl.concat(parts).equals(whole)
    unlabelled = table.with_columns(pl.lit(None, pl.String).alias(name) for name in ("label", "family", "attack_name"))
    assert trust.see(unlabelled, Memory()).select(ZERO_TRUST).equals(whole.select(ZERO_TRUST))


def test_a_model_reads_the_scores_and_no_name(day):
    table, _, whole = day
    assert set(encode(whole)) - set(encode(table)) == set(ZERO_TRUST)
    assert next(with_zero_trust([table], None)) is table


def test_the_scenarios_policy_alone_does_not_give_the_label(day):
    broke = dict(day[2].group_by("family").agg((pl.col("context_zt_compliance") < 1).mean()).rows())
    assert set(broke) == {None, "lateral_movement", "spoofing", "flood"}
    assert all(0.02 < share < 0.95 for share in broke.values())
    assert day[2].filter(label="benign")["context_zt_crossing"].mean() > 0.3
