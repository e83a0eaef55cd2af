import json
import re
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import polars as pl
import pytest
from incident_frames import NOON, incident
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from tocsin.detection import INCIDENT_SCHEMA, KINDS, SEVERITIES
from tocsin.response.outputs import eve, ocsf
from tocsin.response.outputs.destinations import chat, syslog
from tocsin.response.outputs.eve import signature_id
from tocsin.response.outputs.ocsf import VERSION

ABSENT = dict.fromkeys(["first", "last", "src_addr", "dst_addr", "dst_port", "protocol", "direction"])
ODD = pl.concat(
    [
        incident(family="sensor_quiet", flows=0, samples=[], drivers=[], **ABSENT),
        incident(samples=[{"src_bytes": 5}], **ABSENT),
        incident(src=["2001:db8::1"], dst=["2001:db8::2"], direction="external", severity="critical"),
        *(incident(family=family) for family in KINDS),
    ]
)


def test_every_finding_is_valid_ocsf():
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(VERSION)).get_class_schema("detection_finding", [])
    validator = jsonschema.Draft202012Validator(schema)
    findings = [json.loads(line) for line in ocsf(ODD) + ocsf(incident().with_columns(update=True))]
    for finding in findings:
        validator.validate(finding)
    assert (findings[-1]["type_uid"], findings[-1]["time"]) == (200402, 1772452800000)
    assert not validator.is_valid(findings[-1] | {"severity_id": 42})


def test_an_alert_is_as_suricata_writes_it():
    # The flow is an example of the Community ID specification's.
    flow = {"src_addr": "128.232.110.120", "src_port": 34855, "dst_addr": "66.35.250.204", "dst_port": 80}
    one = incident(src=[flow["src_addr"]], dst=[flow["dst_addr"]], ports=[80], samples=[flow | {"protocol": "tcp"}])
    alert = json.loads(eve(pl.concat([ODD, one]))[-1])
    assert alert["timestamp"] == "2026-03-02T12:00:00.000000+0000"
    assert (alert["event_type"], alert["proto"], alert["src_port"], alert["dest_port"]) == ("alert", "TCP", 34855, 80)
    assert alert["community_id"] == "1:LQU9qZlK+B5F3KDmev6m5PMibrg="
    assert alert["alert"]["metadata"]["mitre_technique_id"] == ["T1046"]


def test_each_family_has_a_signature_of_its_own():
    assert len(set(map(signature_id, KINDS))) == len(KINDS)


@pytest.mark.parametrize("form", [eve, ocsf])
def test_no_line_holds_a_null_and_no_incident_gives_no_line(form):
    assert not any(":null" in line for line in form(ODD))
    assert form(INCIDENT_SCHEMA.to_frame()) == []


def test_text_from_traffic_stays_text():
    hostile = incident(title="x\n<134>1 forged <!channel> @all \x1b[2J")
    (message,) = syslog(hostile, "eve", "a host", NOON)
    assert re.fullmatch(rb"<132>1 2026-03-02T12:00:00.000\+00:00 ahost tocsin - incident - \{[ -~]*\}", message)
    assert not re.search("<|@all", json.loads(chat(hostile)[0])["text"])


@pytest.mark.parametrize("severity", SEVERITIES)
def test_one_wazuh_rule_matches_each_severity(severity):
    alert = json.loads(eve(incident(severity=severity))[0])
    fields = ElementTree.parse(Path(__file__).parents[3] / "deploy" / "wazuh-tocsin-rules.xml").iter("field")
    values = ((field.text, field.get("name").split(".")) for field in fields)
    assert sum(bool(re.search(pattern, alert[outer][inner])) for pattern, (outer, inner) in values) == 1
