"""Community ID: the flow hash by which Zeek, Suricata and SIEMs find one another's records."""

import hashlib

import polars as pl

from tocsin.flows.cells import by_distinct, hex_address
from tocsin.flows.protocols import ICMP_REPLIES, PROTOCOL_NUMBERS

_WITH_PORTS = ("icmp", "tcp", "udp", "ipv6-icmp", "sctp")


def with_community_id(flows: pl.DataFrame) -> pl.DataFrame:
    """Add `community_id` (version 1, seed 0), in place of any that a sensor gave. Null without the whole 5-tuple."""
    ends = flows.select(
        "protocol",
        "src_port",
        "dst_port",
        src=by_distinct(flows["src_addr"], hex_address),
        dst=by_distinct(flows["dst_addr"], hex_address),
        number=by_distinct(flows["protocol"], _hex_protocol),
    )
    protocol, kind = pl.col("protocol"), pl.col("src_port")
    # An ICMP message with a counterpart takes that as its other port. One without is never turned round.
    dst_port, turnable = pl.col("dst_port"), ~protocol.is_in(list(ICMP_REPLIES))
    for name, replies in ICMP_REPLIES.items():
        counterparts = replies | {reply: request for request, reply in replies.items()}
        paired = (protocol == name) & kind.is_in(list(counterparts))
        dst_port, turnable = pl.when(paired).then(kind.replace(counterparts)).otherwise(dst_port), turnable | paired
    ends = ends.with_columns(dst_port=dst_port, turnable=turnable)
    ports = [
        pl.when(protocol.is_in(_WITH_PORTS)).then(_hex_ports(ends[name])).otherwise(pl.lit(""))
        for name in ("src_port", "dst_port")
    ]
    src, dst = pl.col("src"), pl.col("dst")
    turned = pl.col("turnable") & (src + ports[0] > dst + ports[1])
    message = (
        pl.when(turned)
        .then(pl.concat_str(pl.lit("0000"), dst, src, "number", ports[1], ports[0]))
        .otherwise(pl.concat_str(pl.lit("0000"), src, dst, "number", *ports))
    )
    same_family = src.str.len_bytes() == dst.str.len_bytes()
    messages = ends.select(pl.when(same_family).then(message).str.decode("hex")).to_series().to_list()
    digests = [message and hashlib.sha1(message, usedforsecurity=False).digest() for message in messages]
    return flows.with_columns(community_id="1:" + pl.Series(digests, dtype=pl.Binary).bin.encode("base64"))


def _hex_protocol(name: str) -> str | None:
    """The protocol's number and a byte of padding."""
    return f"{PROTOCOL_NUMBERS[name]:02x}00" if name in PROTOCOL_NUMBERS else None


def _hex_ports(ports: pl.Series) -> pl.Series:
    octets = pl.Series([f"{octet:02x}" for octet in range(256)])
    return octets.gather(ports // 256) + octets.gather(ports % 256)
