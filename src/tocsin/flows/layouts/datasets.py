"""The public data sets: KDD99 and NSL-KDD, UNSW-NB15, TON_IoT and the NF-* sets."""

import re
from collections.abc import Sequence

import polars as pl

from tocsin.flows.cells import canonical_address, optional
from tocsin.flows.layouts.layout import Layout
from tocsin.flows.layouts.zeek import ZEEK

_KDD_COLUMNS = """
    duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot num_failed_logins logged_in
    num_compromised root_shell su_attempted num_root num_file_creations num_shells num_access_files num_outbound_cmds
    is_host_login is_guest_login count srv_count serror_rate srv_serror_rate rerror_rate srv_rerror_rate same_srv_rate
    diff_srv_rate srv_diff_host_rate dst_host_count dst_host_srv_count dst_host_same_srv_rate dst_host_diff_srv_rate
    dst_host_same_src_port_rate dst_host_srv_diff_host_rate dst_host_serror_rate dst_host_srv_serror_rate
    dst_host_rerror_rate dst_host_srv_rerror_rate label difficulty
"""
_UNSW_COLUMNS = """
    srcip sport dstip dsport proto state dur sbytes dbytes sttl dttl sloss dloss service sload dload spkts dpkts swin
    dwin stcpb dtcpb smeansz dmeansz trans_depth res_bdy_len sjit djit stime ltime sintpkt dintpkt tcprtt synack ackdat
    is_sm_ips_ports ct_state_ttl ct_flw_http_mthd is_ftp_login ct_ftp_cmd ct_srv_src ct_srv_dst ct_dst_ltm ct_src_ltm
    ct_src_dport_ltm ct_dst_sport_ltm ct_dst_src_ltm attack_cat label
"""
_WRAP_MILLISECONDS = 2**32 // 1000


def _kdd_names(cells: Sequence[str]) -> Sequence[str] | None:
    if 41 <= len(cells) <= 43 and re.fullmatch(r"[\d.]+", cells[0]) and cells[1].lower() in ("tcp", "udp", "icmp"):
        return _KDD_COLUMNS.split()[: len(cells)]
    return None


def _unsw_names(cells: Sequence[str]) -> Sequence[str] | None:
    if len(cells) in (47, 49) and canonical_address(cells[0]) and canonical_address(cells[2]):
        return _UNSW_COLUMNS.split()[: len(cells)]
    return None


def _finish_nf(flows: pl.DataFrame) -> pl.DataFrame:
    """Many records hold 2^32 microseconds less the duration. The column as written rides along."""
    written = optional(flows, "flow_duration_milliseconds")
    wrapped = written.is_between(_WRAP_MILLISECONDS - 600_000, _WRAP_MILLISECONDS)
    milliseconds = pl.when(wrapped).then(_WRAP_MILLISECONDS - written).when(written >= 0).then(written)
    return flows.with_columns(pl.col("duration").fill_null(milliseconds / 1000))


KDD = Layout(
    name="kdd",
    marks=["protocol_type flag src_bytes", "dst_host_srv_count"],
    names={
        "protocol": "protocol_type",
        "state": "flag",
        "src_payload": "src_bytes",
        "dst_payload": "dst_bytes",
        "difficulty": "difficulty_level level last_flag",
    },
    labels=["outcome", "xattack", "target"],
    unnamed=_kdd_names,
)

UNSW = Layout(
    name="unsw-nb15",
    marks=["sbytes dbytes"],
    names={
        "dst_port": "dsport",
        "src_packets": "spkts",
        "dst_packets": "dpkts",
        "src_bytes": "sbytes",
        "dst_bytes": "dbytes",
        "smean": "smeansz",
        "dmean": "dmeansz",
        "response_body_len": "res_bdy_len",
        "sinpkt": "sintpkt",
        "dinpkt": "dintpkt",
    },
    labels=["subcategory", "category"],
    unnamed=_unsw_names,
)

TON_IOT = Layout(
    name="ton-iot",
    marks=["src_ip_bytes dst_ip_bytes"],
    names={
        "src_bytes": "src_ip_bytes",
        "dst_bytes": "dst_ip_bytes",
        "src_payload": "src_bytes",
        "dst_payload": "dst_bytes",
        "state": "conn_state",
    },
    labels=["type"],
    finish=ZEEK.finish,
)

NF = Layout(
    name="nf",
    marks=["in_bytes in_pkts"],
    names={
        "start": "flow_start_milliseconds",
        "_end": "flow_end_milliseconds",
        "src_addr": "ipv4_src_addr",
        "dst_addr": "ipv4_dst_addr",
        "src_port": "l4_src_port",
        "dst_port": "l4_dst_port",
        "src_packets": "in_pkts",
        "dst_packets": "out_pkts",
        "src_bytes": "in_bytes",
        "dst_bytes": "out_bytes",
        "src_flags": "client_tcp_flags",
        "dst_flags": "server_tcp_flags",
    },
    finish=_finish_nf,
)
