"""The frames that detection gives: scores, a row a flow, and incidents."""

from typing import NamedTuple

import polars as pl

from tocsin.features.zero_trust import SHOWN
from tocsin.flows import SCHEMA
from tocsin.flows.table import TIME, Column

SCORE_SCHEMA = pl.Schema({"probability": pl.Float32, "family": pl.String, "novelty": pl.Float32, "risk": pl.Float32})

SEVERITIES = ("low", "medium", "high", "critical")
DIRECTIONS = ("inbound", "outbound", "internal", "external")

SAMPLE_COLUMNS = (
    *("start", "duration", "src_addr", "src_port", "dst_addr", "dst_port", "protocol", "service", "state"),
    *("src_packets", "dst_packets", "src_bytes", "dst_bytes"),
)
SAMPLE = pl.Struct({name: SCHEMA[name] for name in SAMPLE_COLUMNS})
DRIVER = pl.Struct({"feature": pl.String, "text": pl.String, "weight": pl.Float32})

INCIDENT_COLUMNS = {
    "id": Column(
        pl.String(), "16 hex digits. It stays the same as the incident grows, and when its log is read again."
    ),
    "family": Column(pl.String(), "An attack family, or `anomaly`, `probes` or `sensor_quiet`."),
    "title": Column(pl.String(), "What happened, in one line."),
    "technique": Column(pl.String(), "MITRE ATT&CK technique, such as `T1046`; null where none fits."),
    "technique_name": Column(pl.String(), "The technique's name."),
    "tactic": Column(pl.String(), "Its tactic, such as `TA0007`."),
    "tactic_name": Column(pl.String(), "The tactic's name."),
    "severity": Column(pl.String(), "`low`, `medium`, `high` or `critical`."),
    "risk": Column(pl.Float32(), "The highest risk of any of its flows."),
    "flows": Column(pl.Int64(), "Flagged flows so far."),
    "first": Column(TIME, "Start of the earliest flow; null if the flows have no times."),
    "last": Column(TIME, "Start of the latest."),
    "src_addr": Column(pl.String(), "Source of the riskiest flow."),
    "dst_addr": Column(pl.String(), "Its destination."),
    "dst_port": Column(pl.UInt16(), "Its destination port."),
    "protocol": Column(pl.String(), "Its protocol."),
    "direction": Column(pl.String(), "Its direction: `inbound`, `outbound`, `internal` or `external`."),
    "sources": Column(pl.Int64(), "Distinct source addresses."),
    "targets": Column(pl.Int64(), "Distinct destination addresses."),
    "ports": Column(pl.Int64(), "Distinct destination ports."),
    "src_addrs": Column(pl.List(pl.String), "The first eight sources: all of them if `sources` is no more."),
    "dst_addrs": Column(pl.List(pl.String), "The first eight destinations."),
    "dst_ports": Column(pl.List(pl.UInt16), "The first eight ports."),
    "samples": Column(pl.List(SAMPLE), "Up to five of its flows, the riskiest first."),
    "drivers": Column(pl.List(DRIVER), "Up to five features that raised the riskiest flow's risk, strongest first."),
    "zero_trust": Column(SHOWN, "The riskiest flow's zero-trust context; null with no policy."),
}
INCIDENT_SCHEMA = pl.Schema({name: column.dtype for name, column in INCIDENT_COLUMNS.items()})


class Technique(NamedTuple):
    technique: str | None = None
    technique_name: str | None = None
    tactic: str | None = None
    tactic_name: str | None = None


class Kind(NamedTuple):
    title: str
    #: Place in `SEVERITIES` when one of the site's own hosts does it. From outside it is one lower.
    severity: int
    inside: Technique = Technique()
    #: Where the same act from outside is another technique.
    outside: Technique | None = None


_ACTIVE_SCANNING = Technique("T1595", "Active Scanning", "TA0043", "Reconnaissance")
_PUBLIC_EXPLOIT = Technique("T1190", "Exploit Public-Facing Application", "TA0001", "Initial Access")
_CONTROL = "TA0011", "Command and Control"
_CREDENTIALS = "TA0006", "Credential Access"
_LATERAL = "TA0008", "Lateral Movement"

#: Every value of an incident's `family`.
KINDS = {
    "scan": Kind("Scan", 1, Technique("T1046", "Network Service Discovery", "TA0007", "Discovery"), _ACTIVE_SCANNING),
    "flood": Kind("Flood", 2, Technique("T1498", "Network Denial of Service", "TA0040", "Impact")),
    "password_guessing": Kind("Password guessing", 2, Technique("T1110", "Brute Force", *_CREDENTIALS)),
    "command_and_control": Kind("Command and control", 2, Technique("T1071", "Application Layer Protocol", *_CONTROL)),
    "exfiltration": Kind(
        "Unusual transfer", 2, Technique("T1048", "Exfiltration Over Alternative Protocol", "TA0010", "Exfiltration")
    ),
    "web_attack": Kind("Web attack", 2, _PUBLIC_EXPLOIT),
    "exploit": Kind("Exploit", 2, Technique("T1210", "Exploitation of Remote Services", *_LATERAL), _PUBLIC_EXPLOIT),
    "malware": Kind("Malware traffic", 2, Technique("T1105", "Ingress Tool Transfer", *_CONTROL)),
    "spoofing": Kind("Spoofing", 2, Technique("T1557", "Adversary-in-the-Middle", *_CREDENTIALS)),
    "lateral_movement": Kind("Lateral movement", 2, Technique("T1021", "Remote Services", *_LATERAL)),
    "other": Kind("Attack traffic", 1),
    "anomaly": Kind("Unusual traffic", 0),
    "probes": Kind("Unanswered probes", 0, _ACTIVE_SCANNING),
    "sensor_quiet": Kind("The sensor has gone quiet", 1),
}
