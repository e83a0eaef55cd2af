"""Incidents as OCSF Detection Findings."""

from datetime import UTC, datetime
from typing import Any

import polars as pl

from tocsin.detection import SEVERITIES
from tocsin.flows.protocols import ICMP_REPLIES, PROTOCOL_NUMBERS
from tocsin.response.outputs.records import line, records, response_of
from tocsin.response.summary import template

VERSION = "1.5.0"

_CLASS = 2004
_DIRECTIONS = {"inbound": 1, "outbound": 2, "internal": 3, "external": 99}


def ocsf(incidents: pl.DataFrame, now: datetime | None = None) -> list[str]:
    """`now` stands in for a missing time. A row with a true `update` column updates a finding that was sent before."""
    now = now or datetime.now(UTC)
    return [line(_finding(incident, now)) for incident in records(incidents)]


def _finding(incident: dict[str, Any], now: datetime) -> dict[str, Any]:
    activity, activity_name = (2, "Update") if incident.get("update") else (1, "Create")
    first, last = _milliseconds(incident["first"]), _milliseconds(incident["last"])
    attack = {part: {"uid": incident[part], "name": incident[f"{part}_name"]} for part in ("technique", "tactic")}
    return {
        "category_uid": 2,
        "category_name": "Findings",
        "class_uid": _CLASS,
        "class_name": "Detection Finding",
        "activity_id": activity,
        "activity_name": activity_name,
        "type_uid": _CLASS * 100 + activity,
        "type_name": f"Detection Finding: {activity_name}",
        "time": _milliseconds(incident["last"] or now),
        "start_time": first,
        "end_time": last,
        "count": incident["flows"] or None,
        "message": incident["title"],
        "is_alert": True,
        "severity_id": SEVERITIES.index(incident["severity"]) + 2,
        "severity": incident["severity"].title(),
        "risk_score": round(100 * incident["risk"]),
        "metadata": {"version": VERSION, "product": {"name": "Tocsin", "vendor_name": "Tocsin"}},
        "finding_info": {
            "uid": incident["id"],
            "title": incident["title"],
            "desc": template(incident),
            "types": [incident["family"]],
            "first_seen_time": first,
            "last_seen_time": last,
            "attacks": [attack],
        },
        "evidences": [_evidence(sample, incident["direction"]) for sample in incident["samples"]],
        "unmapped": {key: incident[key] for key in ("sources", "targets", "ports")} | response_of(incident),
    }


def _evidence(flow: dict[str, Any], direction: str | None) -> dict[str, Any]:
    def endpoint(side: str) -> dict[str, Any] | None:
        port = None if flow["protocol"] in ICMP_REPLIES else flow[f"{side}_port"]
        return {"ip": flow[f"{side}_addr"], "port": port} if flow[f"{side}_addr"] else None

    return {
        "src_endpoint": endpoint("src"),
        "dst_endpoint": endpoint("dst"),
        "connection_info": {
            "direction_id": _DIRECTIONS.get(direction or "", 0),
            "direction": "External" if direction == "external" else None,
            "protocol_name": flow["protocol"],
            "protocol_num": PROTOCOL_NUMBERS.get(flow["protocol"]),
            "community_uid": flow["community_id"],
        },
        "data": {
            "start_time": _milliseconds(flow["start"]),
            **{key: flow[key] for key in ("duration", "src_packets", "dst_packets", "src_bytes", "dst_bytes")},
        },
    }


def _milliseconds(moment: datetime | None) -> int | None:
    return None if moment is None else round(moment.timestamp() * 1000)
