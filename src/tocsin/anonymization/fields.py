"""The flow table as a policy sees it: groups of sensitive columns, and the columns that give others away."""

import re

from tocsin.anonymization.techniques import Kind
from tocsin.flows import SCHEMA
from tocsin.flows.networks import SCOPE_COLUMNS

#: The columns that record a policy: its digest on every row, and the whole of it on the first row of a file.
POLICY_ID, POLICY_TEXT = "policy_id", "policy"
ADDED = (POLICY_ID, POLICY_TEXT, *SCOPE_COLUMNS.values())

_PACKETS = ("src_packets", "dst_packets")
_BYTES = ("src_bytes", "dst_bytes", "src_payload", "dst_payload")
#: What each name in a policy covers. A later name outranks an earlier one.
FIELDS: dict[str, tuple[str, ...]] = {
    "mac": ("mac",),
    "addresses": ("src_addr", "dst_addr"),
    "ports": ("src_port", "dst_port"),
    "times": ("start", "duration"),
    "counters": (*_PACKETS, *_BYTES),
    "packets": _PACKETS,
    "bytes": _BYTES,
    **{name: (name,) for name in SCHEMA},
    "src_bytes": ("src_bytes", "src_payload"),
    "dst_bytes": ("dst_bytes", "dst_payload"),
}
KINDS: dict[str, Kind] = {
    **dict.fromkeys(SCHEMA, "text"),
    **dict.fromkeys(FIELDS["addresses"], "address"),
    **dict.fromkeys(FIELDS["ports"], "port"),
    **dict.fromkeys(("duration", *FIELDS["counters"]), "number"),
    "mac": "mac",
    "protocol": "protocol",
    "start": "time",
}
_LABELS = ("label", "family", "attack_name", "label_weight")
#: Left out when records are compared. Every other column that a policy lets through counts as sensitive.
INSENSITIVE = ("src_flags", "dst_flags", "state", *_LABELS, POLICY_ID, POLICY_TEXT)

#: Kept as they are, these show something of the columns named. Bytes less payload is a multiple of the packets.
TELLS = {
    "service": ("dst_port", "protocol"),
    "src_flags": ("protocol",),
    "dst_flags": ("protocol",),
    "state": ("protocol",),
    "src_payload": ("src_packets", "src_bytes"),
    "dst_payload": ("dst_packets", "dst_bytes"),
    "family": ("label",),
    "attack_name": ("label", "family"),
}
#: A source's own columns that are worked out from standard ones, by a pattern for their names.
_DERIVED = {
    r"^(community|flow)_id$": (*FIELDS["addresses"], *FIELDS["ports"], "protocol"),
    r"^context_(?!(from|to)_home|zt_)": ("start", "dst_port", "src_bytes"),
    r"duration|flow_time|_iat_": ("duration",),
    r"^(tcp_flags|argus_state)$": ("protocol",),
    r"^l7_proto$": ("dst_port",),
    r"packet_length|segment_size|^subflow_.*bytes$|pkt_len$|_flow_pkt$": ("src_bytes", "dst_bytes"),
    r"^subflow_.*packets$|_flag_count$|_header_length$": _PACKETS,
    r"(packet_size|reply_ratio|throughput|second_bytes|bytes_s|^[sd](load|mean))$": ("src_bytes", "dst_bytes"),
    r"(packet_gap|packets_s|^rate)$|^num_pkts|^history$": _PACKETS,
}
_MAC = re.compile(r"(^|_)[sd]?macs?(_|$)|l2_addr")


def derived_from(column: str) -> list[str]:
    return [source for pattern, sources in _DERIVED.items() if re.search(pattern, column) for source in sources]


def is_mac(column: str) -> bool:
    return _MAC.search(column) is not None
