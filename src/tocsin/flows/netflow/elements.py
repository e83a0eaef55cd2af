"""The information elements that Tocsin reads, by the numbers in IANA's IPFIX registry, which v9 shares."""

REVERSE = 29305
"""The enterprise number under which RFC 5103 gives an element for the other direction."""
_YAF = 6871

_NUMBERS = {
    "bytes": [1],
    "packets": [2],
    "protocol": [4],
    "flags": [6],
    "src_port": [7],
    "dst_port": [11],
    "input": [10],
    "output": [14],
    "next_hop": [15],
    "end_uptime": [21],
    "start_uptime": [22],
    "out_bytes": [23],
    "out_packets": [24],
    "icmp": [32],
    "icmp6": [139],
    "icmp_type": [176],
    "icmp_code": [177],
    "icmp6_type": [178],
    "icmp6_code": [179],
    "rate": [34, 50],
    "sampler": [48, 302],
    "sampled_run": [305],
    "unsampled_run": [306],
    "sample_size": [309],
    "population": [310],
    "direction": [61],
    "total_bytes": [85],
    "total_packets": [86],
    "start_seconds": [150],
    "end_seconds": [151],
    "start_milliseconds": [152],
    "end_milliseconds": [153],
    "start_before": [158],
    "end_before": [159],
    "booted": [160],
    "duration_milliseconds": [161],
    "duration_microseconds": [162],
    "observed": [323],
    "event": [233, 40005],  # the second is Cisco ASA's number from before there was a standard one
    "src_payload": [231],
    "dst_payload": [232],
    "src_packets": [298],
    "dst_packets": [299],
}
NUMBERS = {(0, number): name for name, numbers in _NUMBERS.items() for number in numbers} | {
    (REVERSE, 1): "reverse_bytes",
    (REVERSE, 2): "reverse_packets",
    (REVERSE, 6): "reverse_flags",
    (REVERSE, 85): "reverse_total_bytes",
    (REVERSE, 86): "reverse_total_packets",
    (_YAF, 14): "first_flags",
    (_YAF, 15): "later_flags",
    (_YAF, 0x4000 + 14): "reverse_first_flags",
    (_YAF, 0x4000 + 15): "reverse_later_flags",
}
"""Unsigned numbers of one to eight bytes, by enterprise and element."""

WORDS = {
    8: ["src4"],
    12: ["dst4"],
    27: [f"src6_{word}" for word in range(4)],
    28: [f"dst6_{word}" for word in range(4)],
    **{number: ["start_ntp", "start_fraction"] for number in (154, 156)},
    **{number: ["end_ntp", "end_fraction"] for number in (155, 157)},
}
"""Elements of one size only, read as 32-bit words."""

NAMES = tuple(dict.fromkeys([*NUMBERS.values(), *(name for names in WORDS.values() for name in names)]))

# Version 5's fixed record, as the template that it would have. Element 0 is none.
V5_FIELDS = [(8, 4), (12, 4), (15, 4), (10, 2), (14, 2), (2, 4), (1, 4), (22, 4), (21, 4), (7, 2), (11, 2)]
V5_FIELDS += [(0, 1), (6, 1), (4, 1), (0, 9)]
