"""Flow records from Suricata, nfdump, Argus and AWS VPC flow logs."""

import re
from collections.abc import Sequence

import polars as pl

from tocsin.flows.cells import by_distinct, lettered_flags, optional, text
from tocsin.flows.join import one_way
from tocsin.flows.layouts.layout import Layout, is_ipv6, without_link_headers
from tocsin.flows.protocols import ICMP_REPLIES, PROTOCOLS, keyword
from tocsin.flows.tcp import connection_state

_AWS_DEFAULT = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes start end action log-status"
)
_OVER_UDP = ["rtp", "rtcp", "udt"]  # Argus gives these as the protocol
_ARGUS_FLAGS = re.compile(r"([FSRPAUEC]*)_([FSRPAUEC]*)")


def _finish_suricata(flows: pl.DataFrame) -> pl.DataFrame:
    """Suricata counts whole frames, writes flags in hexadecimal, and has its own names for some services."""
    icmp = pl.col("protocol").is_in(list(ICMP_REPLIES))
    link = 14 + 4 * pl.col("_vlan").cast(pl.String).str.count_matches(r"[\d.]+").fill_null(0)
    flows = flows.with_columns(
        without_link_headers("src", link),
        without_link_headers("dst", link),
        pl.col("service").replace({"tls": "ssl", "failed": None, "unknown": None, "dcerpc": "dce_rpc", "krb5": "krb"}),
        *(
            pl.when(icmp).then(pl.col(detail).cast(pl.UInt16, strict=False)).otherwise(port).alias(port)
            for port, detail in (("src_port", "_icmp_type"), ("dst_port", "_icmp_code"))
        ),
        *(
            pl.col(f"_text_{name}").str.to_integer(base=16, strict=False).cast(pl.UInt8, strict=False).alias(name)
            for name in ("src_flags", "dst_flags")
        ),
    )
    return flows.with_columns(state=connection_state())


def _finish_nfdump(flows: pl.DataFrame) -> pl.DataFrame:
    """nfdump writes 0 for the reverse counts of a one-way record, and an ICMP type and code as one port."""
    icmp, port = pl.col("protocol").is_in(list(ICMP_REPLIES)), optional(flows, "_dst_port")
    typed = port != port.floor()
    kind = pl.coalesce(optional(flows, "_icmp_type"), pl.when(typed).then(port.floor()).otherwise(port // 256))
    code = pl.coalesce(optional(flows, "_icmp_code"), pl.when(typed).then(_after_point(port)).otherwise(port % 256))
    ports = {
        "src_port": pl.when(icmp).then(kind).otherwise("src_port"),
        "dst_port": pl.when(icmp).then(code).when(~typed).then(port),
    }
    flows = flows.with_columns(
        pl.when(pl.col("dst_packets") > 0).then(pl.col("dst_packets", "dst_bytes")),
        **{name: value.cast(pl.UInt16, strict=False) for name, value in ports.items()},
    )
    return one_way(flows)


def _after_point(number: pl.Expr) -> pl.Expr:
    return number.cast(pl.String).str.extract(r"\.(\d+)").cast(pl.Float64)


def _finish_argus(flows: pl.DataFrame) -> pl.DataFrame:
    """Argus gives totals and the source's share. `ra -Z b` writes each side's flags as the state: `FSPA_FSA`."""
    protocol = pl.col("protocol")
    flows = flows.with_columns(protocol.replace(_OVER_UDP, "udp"))
    total, sent = optional(flows, "tot_pkts"), pl.col("src_packets")
    # Without SrcPkts, the split is known only when all the bytes went one way. Otherwise it is taken to be even.
    one_sided = optional(flows, "_total_bytes") == pl.col("src_bytes")
    silent = pl.col("src_bytes") == 0
    guess = pl.when(one_sided).then(total).when(silent).then(0).otherwise((total / 2).ceil())
    sent = pl.coalesce(sent, total - pl.col("dst_packets"), guess)
    counts = {
        "src_packets": sent,
        "dst_packets": pl.col("dst_packets").fill_null(total - sent),
        "dst_bytes": pl.col("dst_bytes").fill_null(optional(flows, "_total_bytes") - pl.col("src_bytes")),
    }
    flows = flows.with_columns(**{name: count.clip(0).cast(pl.Int64, strict=False) for name, count in counts.items()})
    icmp = protocol.is_in(list(ICMP_REPLIES))
    states = text(flows["argus_state"]) if "argus_state" in flows else flows["state"]
    flows = flows.with_columns(
        without_link_headers("src"),
        without_link_headers("dst"),
        src_flags=pl.when(protocol == "tcp").then(by_distinct(states, lambda state: _flags(state, 1), pl.UInt8)),
        dst_flags=pl.when(protocol == "tcp").then(by_distinct(states, lambda state: _flags(state, 2), pl.UInt8)),
        # For ICMP over IPv4, Sport holds the code above the type, and Dport the echo's id.
        src_port=pl.when(icmp & ~is_ipv6()).then(pl.col("src_port") % 256).otherwise("src_port"),
        dst_port=pl.when(icmp & ~is_ipv6()).then(pl.col("src_port") // 256).otherwise("dst_port"),
    )
    return flows.with_columns(state=connection_state()).drop("tot_pkts", strict=False)


def _flags(state: str, side: int) -> int | None:
    found = _ARGUS_FLAGS.fullmatch(state)
    return lettered_flags(found[side]) if found else None


def _aws_names(cells: Sequence[str]) -> Sequence[str] | None:
    names = _AWS_DEFAULT.split()
    return names if len(cells) == len(names) and cells[2].startswith("eni-") else None


def _finish_aws(flows: pl.DataFrame) -> pl.DataFrame:
    # AWS writes 0 for the ports of ICMP, which would read as an echo reply.
    icmp = pl.col("protocol").is_in(list(ICMP_REPLIES))
    return one_way(flows.with_columns(pl.when(~icmp).then(pl.col("src_port", "dst_port"))))


SURICATA = Layout(
    name="suricata",
    names={
        "service": "app_proto",
        "src_packets": "pkts_toserver",
        "dst_packets": "pkts_toclient",
        "src_bytes": "bytes_toserver",
        "dst_bytes": "bytes_toclient",
        "_text_src_flags": "tcp_flags_ts",
        "_text_dst_flags": "tcp_flags_tc",
        "_icmp_type": "icmp_type",
        "_icmp_code": "icmp_code",
        "_vlan": "vlan",
    },
    keeps=["flow_id"],
    finish=_finish_suricata,
)

NFDUMP = Layout(
    name="nfdump",
    marks=["sa da ipkt", "first in_packets", "t_first in_packets", "first_seen src_addr packets"],
    names={
        "start": "ts first t_first first_seen",
        "_end": "te last t_last last_seen",
        "duration": "td",
        "src_addr": "sa src4_addr src6_addr",
        "dst_addr": "da dst4_addr dst6_addr",
        "src_port": "sp",
        "_dst_port": "dp dst_port",
        "protocol": "pr",
        "src_flags": "flg tcp_flags flags",
        "src_packets": "ipkt in_packets packets",
        "src_bytes": "ibyt in_bytes bytes",
        "dst_packets": "opkt out_packets",
        "dst_bytes": "obyt out_bytes",
        "src_tos": "stos",
        "exporter": "ra ip4_router ip6_router",
        "_icmp_type": "icmp_type",
        "_icmp_code": "icmp_code",
    },
    # The rest describes the router, not the traffic. nfdump's `label` is the name of a filter.
    keeps=["sampled"],
    trailer=r"^\W*(Summary|flows\W+bytes|\d+(\W+\d+){5}\W*$|No matching flows)",
    finish=_finish_nfdump,
)

ARGUS = Layout(
    name="argus",
    marks=["TotPkts TotBytes", "StartTime SrcAddr Sport"],
    names={
        "argus_state": "State",
        "argus_direction": "Dir",
        "tot_pkts": "TotPkts",
        "_total_bytes": "TotBytes",
        "src_payload": "SAppBytes",
        "dst_payload": "DAppBytes",
        "src_tos": "sTos",
        "dst_tos": "dTos",
    },
    skips={"not IP": ("protocol", lambda name: keyword(name) not in (*PROTOCOLS[1:], *_OVER_UDP, "unas"))},
    finish=_finish_argus,
)

AWS_VPC = Layout(
    name="aws-vpc",
    marks=["srcaddr dstaddr log-status", "srcaddr dstaddr interface-id", "srcaddr dstaddr packets bytes start end"],
    names={
        "src_packets": "packets",
        "src_bytes": "bytes",
        "src_flags": "tcp-flags",
        "exporter": "interface-id",
        "_status": "log-status",
    },
    keeps=["action"],
    unnamed=_aws_names,
    required=["src_packets", "src_bytes"],
    skips={
        "no traffic in the interval (NODATA)": ("_status", lambda status: status.upper() == "NODATA"),
        "AWS dropped records in the interval (SKIPDATA)": ("_status", lambda status: status.upper() == "SKIPDATA"),
    },
    finish=_finish_aws,
)
