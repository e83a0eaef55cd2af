"""Incidents made to order, for tests of what stores and sends them."""

from datetime import UTC, datetime

import polars as pl

from tocsin.detection import INCIDENT_SCHEMA, KINDS

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


def incident(number=1, *, family="scan", src=("10.0.0.5",), dst=("10.0.0.9",), ports=(22,), **changes):
    """One row. As the detector does, it lists the first eight of `src`, `dst` and `ports`, and counts them all."""
    ends = {"src_addr": src[0], "dst_addr": dst[0], "dst_port": ports[0], "protocol": "tcp"}
    row = {
        "id": f"{number:016x}",
        "family": family,
        "title": f"{KINDS[family].title} from {src[0]}",
        **KINDS[family].inside._asdict(),
        **ends,
        "severity": "medium",
        "risk": 0.75,
        "flows": 400,
        "first": NOON,
        "last": NOON,
        "direction": "internal",
        "sources": len(src),
        "targets": len(dst),
        "ports": len(ports),
        "src_addrs": list(src[:8]),
        "dst_addrs": list(dst[:8]),
        "dst_ports": list(ports[:8]),
        "samples": [{"start": NOON, "src_port": 40000, "src_bytes": 60, **ends}],
        "drivers": [{"feature": "ports", "text": "412 ports in a minute; usual here: 3", "weight": 2.0}],
    }
    return pl.DataFrame([row | changes], INCIDENT_SCHEMA)
