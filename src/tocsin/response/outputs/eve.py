"""Incidents as alerts in Suricata's EVE format, for EveBox, Wazuh and Elastic."""

import zlib
from datetime import UTC, datetime
from typing import Any

import polars as pl

from tocsin.detection import KINDS
from tocsin.flows.protocols import ICMP_REPLIES
from tocsin.response.outputs.records import line, records, response_of
from tocsin.response.summary import template

_SEVERITIES = {"critical": 1, "high": 1, "medium": 2, "low": 3}


def eve(incidents: pl.DataFrame, now: datetime | None = None) -> list[str]:
    """`now` stands in for the time of an incident whose flows have none."""
    now = now or datetime.now(UTC)
    return [line(_alert(incident, now)) for incident in records(incidents)]


def signature_id(family: str) -> int:
    """In the range that is kept for local rules, and the same whatever families are added."""
    return 1_950_000 + zlib.crc32(family.encode()) % 10_000


def _alert(incident: dict[str, Any], now: datetime) -> dict[str, Any]:
    family, protocol = incident["family"], incident["protocol"]
    sample: dict[str, Any] = next(iter(incident["samples"]), {})
    ports = ("icmp_type", "icmp_code") if protocol in ICMP_REPLIES else ("src_port", "dest_port")
    return {
        "timestamp": _time(incident["last"] or now),
        "event_type": "alert",
        "src_ip": incident["src_addr"],
        "dest_ip": incident["dst_addr"],
        ports[0]: sample.get("src_port"),
        ports[1]: incident["dst_port"],
        "proto": protocol and protocol.upper().replace("IPV6", "IPv6"),
        "app_proto": sample.get("service"),
        "community_id": sample.get("community_id"),
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": signature_id(family),
            "rev": 1,
            "signature": f"TOCSIN {KINDS[family].title}",
            "category": incident["tactic_name"] or KINDS[family].title,
            "severity": _SEVERITIES[incident["severity"]],
            "metadata": {
                "incident": [incident["id"]],
                "summary": [incident["title"]],
                "mitre_technique_id": [incident["technique"]],
                "mitre_technique_name": [incident["technique_name"]],
                "mitre_tactic_id": [incident["tactic"]],
                "mitre_tactic_name": [incident["tactic_name"]],
            },
        },
        "tocsin": {
            **{key: incident[key] for key in ("id", "title", "family", "severity", "direction")},
            **{key: incident[key] for key in ("flows", "sources", "targets", "ports")},
            "risk": round(incident["risk"], 4),
            "first": incident["first"] and _time(incident["first"]),
            "drivers": [driver["text"] for driver in incident["drivers"]],
            "summary": template(incident),
            **response_of(incident),
        },
    }


def _time(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%f%z")
