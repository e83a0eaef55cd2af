"""Zeek's conn log, whether as TSV, JSON or a CSV made from it."""

import polars as pl

from tocsin.flows.cells import by_distinct, text
from tocsin.flows.layouts.layout import Layout, is_ipv6, with_headers
from tocsin.flows.protocols import keyword
from tocsin.flows.tcp import ACK, FIN, PSH, RST, SYN

# Zeek records events, not flags: data is taken to carry PSH and ACK, and a FIN to carry ACK.
_HISTORY = {"S": SYN, "H": SYN | ACK, "A": ACK, "D": PSH | ACK, "F": FIN | ACK, "R": RST, "I": FIN | RST, "Q": SYN}


def _both_sides(history: str) -> int:
    """The originator's flags in the low byte, the responder's in the high one."""
    flags = 0
    for letter in history:
        flags |= _HISTORY.get(letter.upper(), 0) << (8 if letter.islower() else 0)
    return flags


def _finish(flows: pl.DataFrame) -> pl.DataFrame:
    protocol = pl.col("protocol")
    if "_ip_proto" in flows and flows["protocol"].has_nulls():
        flows = flows.with_columns(protocol.fill_null(by_distinct(text(flows["_ip_proto"]), keyword)))
    changes = {}
    if (flows["protocol"] == "icmp").any():
        changes["protocol"] = pl.when((protocol == "icmp") & is_ipv6()).then(pl.lit("ipv6-icmp")).otherwise(protocol)
    if "history" in flows:
        both = pl.when(protocol == "tcp").then(by_distinct(text(flows["history"]), _both_sides, pl.UInt16))
        changes |= {"src_flags": (both % 256).cast(pl.UInt8), "dst_flags": (both // 256).cast(pl.UInt8)}
    for side in ("src", "dst"):
        if flows[f"{side}_bytes"].has_nulls():
            changes[f"{side}_bytes"] = pl.col(f"{side}_bytes").fill_null(with_headers(side))
    return flows.with_columns(**changes)


ZEEK = Layout(
    name="zeek",
    marks=["conn_state", "orig_pkts", "orig_ip_bytes", "orig_bytes resp_bytes"],
    names={
        "src_packets": "orig_pkts",
        "dst_packets": "resp_pkts",
        "src_bytes": "orig_ip_bytes",
        "dst_bytes": "resp_ip_bytes",
        "src_payload": "orig_bytes",
        "dst_payload": "resp_bytes",
        "state": "conn_state",
        "_ip_proto": "ip_proto",
        "_written": "write_ts",
        "_log": "path stream",
    },
    labels=["det_label"],
    from_zero=True,
    finish=_finish,
)
