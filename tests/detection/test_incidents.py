import re
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from made_flows import UNANSWERED, day_of, flows_at, hosts

from tocsin import detect, read_flows
from tocsin.detection import DetectionSettings, Detector
from tocsin.features.definitions import phrase
from tocsin.synthetic import ATTACKS

INBOUND = {"dst_addr": "10.0.0.9", **UNANSWERED}


def port_scan(ports, after=0, **columns):
    return flows_at(after + np.arange(ports) / 100, dst_port=np.arange(1, ports + 1), **INBOUND | columns)


@pytest.mark.parametrize(
    ("source", "technique", "direction"), [("10.0.0.5", "T1046", "internal"), ("198.18.0.1", "T1595", "inbound")]
)
def test_a_scan_of_60000_ports_is_one_incident(source, technique, direction):
    (incident,) = detect(port_scan(60_000, src_addr=source)).to_dicts()
    assert (incident["family"], incident["technique"], incident["direction"]) == ("scan", technique, direction)
    assert 59_900 < incident["flows"] == incident["ports"] <= 60_000
    assert incident["title"] == f"Scan from {source} to 10.0.0.9 on {incident['ports']:,} ports"
    assert 0 < len(incident["samples"]) <= 5
    assert incident["drivers"][0]["text"].startswith("closed ports tried in an hour: 5")


def test_drivers_say_what_is_usual(model):
    (incident,) = detect(port_scan(500, 86400), model, baseline=day_of(3000, attacks=())).to_dicts()
    weights = [driver["weight"] for driver in incident["drivers"]]
    assert len(weights) == 5
    assert weights == sorted(weights, reverse=True)
    assert any("; usual here: " in driver["text"] for driver in incident["drivers"])


def test_no_driver_is_a_value_that_is_usual_here(model):
    texts = [
        driver["text"] for drivers in detect(day_of(6000, attack_share=0.2), model)["drivers"] for driver in drivers
    ]
    compared = [text.split("; usual here: ") for text in texts if "usual here" in text]
    assert compared
    assert not [own for own, usual in compared if own.startswith(f"{usual} ") or own.endswith(f": {usual}")]
    assert not [text for text in texts if re.search(r"seen in \d\d+%", text)]


@pytest.mark.parametrize(
    ("feature", "value", "words"),
    [
        ("src_packets", 1, "1 packet sent"),
        ("src_packets", 1001, "1,001 packets sent"),
        ("context_dst_surge", 2.1, "2.1 times the destination's usual traffic"),
        ("dst_port", None, "no destination port"),
        ("state:text", "REJ", "connection state REJ (refused)"),
    ],
)
def test_values_are_put_in_plain_words(feature, value, words):
    assert phrase(feature, value) == words


def test_an_id_holds_as_the_incident_grows_and_when_the_log_is_read_again():
    scan, detector = port_scan(400), Detector()
    first, second = (detector.push(part).incidents.row(0, named=True) for part in (scan[:200], scan[200:]))
    assert first["id"] == second["id"] == detect(scan)[0, "id"]
    assert second["flows"] == first["flows"] + 200
    assert detector.push(flows_at([10])).incidents.is_empty()


def test_another_source_or_a_days_silence_makes_another_incident():
    scans = [port_scan(100), port_scan(100, src_addr="10.0.0.6"), port_scan(100, 3600), port_scan(100, 3 * 86400)]
    assert detect(pl.concat(scans))["id"].n_unique() == 3


def test_probes_roll_up_into_one_low_incident_a_day():
    knocks = flows_at(np.arange(3000) * 57.6, src_addr=hosts(3000), dst_port=np.resize([22, 23, 445], 3000), **INBOUND)
    assert detect(knocks).select("family", "severity", "sources").rows() == [("probes", "low", 1500)] * 2


def test_a_title_leaves_out_what_the_riskiest_flow_lacks():
    flows = flows_at([0, 1], dst_port=[80, None], **UNANSWERED | {"src_packets": [10**5, 10**6]})
    assert detect(flows)["title"].to_list() == ["Flood from 10.0.0.5 to 203.0.113.9"]


def test_exempt_flows_join_no_incident():
    scans = pl.concat([port_scan(100), port_scan(100, src_addr="10.0.0.6")])
    incidents = Detector().push(scans, exempt=lambda flows: flows["src_addr"] == "10.0.0.5").incidents
    assert incidents["src_addr"].to_list() == ["10.0.0.6"]


def test_a_quiet_sensor_raises_one_incident():
    detector, since = Detector(None, DetectionSettings(quiet_minutes=10)), datetime(2026, 3, 2, tzinfo=UTC)
    early, due, later = (detector.quiet(since, since + timedelta(minutes=minutes)) for minutes in (9, 10, 600))
    assert early.is_empty()
    assert due.select("id", "family").rows() == [(later[0, "id"], "sensor_quiet")]


CASES = {
    "sweep": ("scan", flows_at(np.arange(200), dst_addr=hosts(200), dst_port=23, **UNANSWERED)),
    "spoofed flood": ("flood", flows_at(np.arange(9000) / 1000, src_addr=hosts(9000), **INBOUND)),
    "request flood": (
        "flood",
        flows_at(
            np.append(np.arange(100) * 300, 30_000 + np.arange(4000) / 100),
            src_addr=np.resize(hosts(100), 4100),
            dst_addr="10.0.0.9",
        ),
    ),
    "guessing": ("password_guessing", flows_at(np.arange(100) * 3, dst_port=22)),
    "beacon": ("command_and_control", flows_at(np.arange(100) * 60)),
    "beacon on an odd port": ("command_and_control", flows_at(np.arange(24) * 3600, dst_port=4444)),
    "upload": ("exfiltration", flows_at([0], src_bytes=2 * 10**9, src_packets=10**6, duration=600.0)),
    "clock": (None, flows_at(np.arange(500) * 64, protocol="udp", dst_port=123)),
    "updates": (None, flows_at(np.arange(2000) * 6, src_addr=np.resize(hosts(10, "10.0"), 2000))),
    "download": (None, flows_at([0], dst_bytes=2 * 10**9, src_bytes=5 * 10**7)),
}


@pytest.mark.parametrize(("family", "flows"), CASES.values(), ids=CASES)
def test_rules_need_no_model(family, flows):
    assert [name for name in detect(flows)["family"] if name != "probes"] == ([family] if family else [])


def test_with_no_model_every_synthetic_attack_is_found():
    flows = day_of(40_000, seed=7, attack_share=0.15)
    attacks = flows.filter(label="attack").select("family", "src_addr", "dst_addr").unique()
    incidents = detect(flows)
    assert set(incidents.join(attacks, ["family", "src_addr", "dst_addr"])["family"]) == set(ATTACKS)
    assert len(incidents) < 30


@pytest.mark.parametrize(
    ("name", "most"), [("Honeypot-Capture-4", 3), ("Honeypot-Capture-5", 3), ("008-", 30), ("010-", 30), ("011-", 30)]
)
def test_real_captures_give_few_incidents(samples, name, most):
    assert len(detect(next(samples.glob(f"data/*/*{name}*")))) <= most


@pytest.mark.parametrize("name", ["Capture-8-1", "Capture-34-1", "njrat"])
def test_real_command_and_control_is_near_the_top(samples, name):
    flows = read_flows(next(samples.glob(f"data/*/*{name}*")))
    servers = flows.filter(family="command_and_control")["dst_addr"].mode().to_list()
    assert set(servers) & set(detect(flows).head(5).filter(family="command_and_control")["dst_addr"])
