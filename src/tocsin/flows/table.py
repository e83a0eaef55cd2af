"""The flow table: its standard columns and what each means. Absent is null, never zero."""

from typing import NamedTuple

import polars as pl


class Column(NamedTuple):
    dtype: pl.DataType
    meaning: str


TIME = pl.Datetime("us", "UTC")

COLUMNS = {
    "start": Column(TIME, "Time of the first packet. A time without a zone is taken as UTC."),
    "duration": Column(pl.Float64(), "Seconds from the first packet to the last."),
    "src_addr": Column(pl.String(), "Address of the side that opened the flow. IPv6 is in its short form."),
    "src_port": Column(pl.UInt16(), "Its port. For ICMP, the message type where the source gives it."),
    "dst_addr": Column(pl.String(), "Address of the other side."),
    "dst_port": Column(pl.UInt16(), "Its port. For ICMP, the message code where the source gives it."),
    "protocol": Column(pl.String(), "IANA keyword in lower case, such as `tcp` or `ipv6-icmp`."),
    "src_packets": Column(pl.Int64(), "Packets that `src` sent."),
    "dst_packets": Column(pl.Int64(), "Packets that `dst` sent."),
    "src_bytes": Column(pl.Int64(), "IP bytes that `src` sent: IP header included, link header not."),
    "dst_bytes": Column(pl.Int64(), "IP bytes that `dst` sent."),
    "src_payload": Column(pl.Int64(), "Bytes above TCP or UDP that `src` sent, where the source counts them."),
    "dst_payload": Column(pl.Int64(), "Bytes above TCP or UDP that `dst` sent."),
    "src_flags": Column(pl.UInt8(), "TCP flags that `src` sent, ORed: FIN 1, SYN 2, RST 4, PSH 8, ACK 16, URG 32."),
    "dst_flags": Column(pl.UInt8(), "TCP flags that `dst` sent."),
    "state": Column(pl.String(), "How the connection went, in upper case. Sensors use Zeek's codes, such as `SF`."),
    "service": Column(pl.String(), "Application protocol in lower case, such as `dns`."),
    "label": Column(pl.String(), "`attack` or `benign`; null when nobody knows."),
    "family": Column(pl.String(), "The attack's family; null for other flows and for an attack with no name."),
    "attack_name": Column(pl.String(), "The source's own name for the attack."),
    "label_weight": Column(pl.Float32(), "How far to trust the label, from 0 to 1; null means 1."),
}
SCHEMA = pl.Schema({name: column.dtype for name, column in COLUMNS.items()})


def conform(frame: pl.DataFrame) -> pl.DataFrame:
    """Put the standard columns first, in their types, adding the absent ones as nulls. Values are not checked."""
    given = {column.name: column for column in frame}
    standard = [
        given.pop(name).cast(dtype) if name in given else pl.Series(name, [], dtype).clear(frame.height)
        for name, dtype in SCHEMA.items()
    ]
    return pl.DataFrame([*standard, *given.values()])


def is_flow_table(frame: pl.DataFrame) -> bool:
    schema = frame.schema
    return all(schema.get(name) == dtype for name, dtype in SCHEMA.items())
