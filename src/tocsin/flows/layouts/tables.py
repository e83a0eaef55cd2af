"""Tocsin's own table, and any table at all."""

from tocsin.flows.layouts.layout import Layout

FLOW_TABLE = Layout(name="tocsin", marks=["src_addr dst_addr src_payload dst_payload src_flags dst_flags"])

# Every source understands these spellings; its own take precedence.
TABLE = Layout(
    name="table",
    names={
        "start": "start_time ts timestamp stime time datetime date_time",
        "_end": "end end_time ltime last_time",
        "duration": "dur",
        "src_addr": "src_ip source_ip source_address src_address saddr src source id.orig_h",
        "dst_addr": "dst_ip dest_ip destination_ip destination_address dst_address daddr dst destination id.resp_h",
        "src_port": "sport source_port id.orig_p",
        "dst_port": "dport dest_port destination_port id.resp_p",
        "protocol": "proto",
        "src_packets": "src_pkts packets_sent",
        "dst_packets": "dst_pkts packets_received",
        "src_bytes": "bytes_sent",
        "dst_bytes": "bytes_received",
    },
)

# The first of these that a table has is its verdict; the others may name the attack. None rides along.
LABELS = (
    *("label", "labels", "is_attack", "is_malicious", "malicious", "attack", "class"),
    *("attack_name", "attack_cat", "attack_category", "attack_type", "attack_label", "detailed_label"),
)
