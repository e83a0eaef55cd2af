"""Build NetFlow and IPFIX messages. A field is an element and a size, and for IPFIX perhaps an enterprise."""

import ipaddress
import struct

import polars as pl

from tocsin.flows import Tally
from tocsin.flows.netflow.decoder import Decoder

SENT = 1_700_000_000
VARIABLE = 0xFFFF
BASIC = [(8, 4), (12, 4), (7, 2), (11, 2), (4, 1), (2, 4), (1, 4)]


def basic(port=40000, packets=3, size=300):
    return ["192.0.2.1", "198.51.100.2", port, 53, 17, packets, size]


def flow_set(number, body):
    return struct.pack(">HH", number, 4 + len(body)) + body


def specifiers(fields):
    return b"".join(
        struct.pack(">HHI", field[0] | 0x8000, *field[1:]) if len(field) == 3 else struct.pack(">HH", *field)
        for field in fields
    )


def template(version, fields, number=256):
    return flow_set(0 if version == 9 else 2, struct.pack(">HH", number, len(fields)) + specifiers(fields))


def options_template(version, scope, fields, number=300):
    counts = (4 * len(scope), 4 * len(fields)) if version == 9 else (len(scope + fields), len(scope))
    return flow_set(
        1 if version == 9 else 3, struct.pack(">HHH", number, *counts) + specifiers(scope + fields) + b"\0\0"
    )


def encode(size, value):
    if size == VARIABLE:
        return (bytes([len(value)]) if len(value) < 255 else struct.pack(">BH", 255, len(value))) + value
    return ipaddress.ip_address(value).packed if isinstance(value, str) else value.to_bytes(size)


def data(fields, *rows, number=256, padding=0):
    cells = (encode(field[1], value) for row in rows for field, value in zip(fields, row, strict=True))
    return flow_set(number, b"".join(cells) + bytes(padding))


def message(version, *sets, domain=0, uptime=100_000, sent=SENT):
    body = b"".join(sets)
    if version == 9:
        return struct.pack(">HHIIII", 9, len(sets), uptime, sent, 0, domain) + body
    return struct.pack(">HHIII", 10, 16 + len(body), sent, 0, domain) + body


def whole(version, fields, *rows, **header):
    return message(version, template(version, fields), data(fields, *rows), **header)


def v5(*rows, uptime=100_000, first=90_000, last=95_000, engine=0, sampling=0):
    parts = [struct.pack(">HHIIIIHH", 5, len(rows), uptime, SENT, 0, 0, engine, sampling)]
    for src, dst, src_port, dst_port, protocol, packets, size in rows:
        counts = struct.pack(">8xIIIIHHxxB9x", packets, size, first, last, src_port, dst_port, protocol)
        parts.append(encode(4, src) + encode(4, dst) + counts)
    return b"".join(parts)


def decode(*datagrams, decoder=None):
    """The unjoined records, or None, and the tally. A datagram may be paired with its exporter."""
    decoder = decoder or Decoder(Tally())
    for datagram in datagrams:
        decoder.add(*(datagram if isinstance(datagram, tuple) else (datagram, "192.0.2.254")))
    batches = list(decoder.take())
    return (pl.concat(batches, how="diagonal") if batches else None), decoder.tally
