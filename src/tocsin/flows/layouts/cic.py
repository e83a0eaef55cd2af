"""CICFlowMeter's output: CIC-IDS2017, its corrected release, CSE-CIC-IDS2018 and CIC-DDoS2019."""

import polars as pl

from tocsin.flows.cells import optional
from tocsin.flows.layouts.layout import Layout, with_headers

_MINUS_ONE_IS_ABSENT = ("fwd_init_win_bytes", "bwd_init_win_bytes", "icmp_code", "icmp_type")


def _finish(flows: pl.DataFrame) -> pl.DataFrame:
    return flows.with_columns(
        *(
            pl.when(optional(flows, name).ne_missing(-1)).then(name)
            for name in _MINUS_ONE_IS_ABSENT
            if name in flows.columns
        ),
        src_bytes=with_headers("src", optional(flows, "fwd_header_length")),
        dst_bytes=with_headers("dst", optional(flows, "bwd_header_length")),
    )


def _one_way(way: str, word: str) -> dict[str, str]:
    return {
        **{f"{way}_packet_length_{what}": f"{way}_pkt_len_{what}" for what in ("max", "min", "mean", "std")},
        f"{way}_iat_total": f"{way}_iat_tot",
        f"{way}_header_length": f"{way}_header_len",
        f"{way}_packets_s": f"{way}_pkts_s",
        f"{way}_segment_size_avg": f"avg_{way}_segment_size {way}_seg_size_avg",
        f"{way}_bytes_bulk_avg": f"{way}_avg_bytes_bulk {way}_byts_b_avg",
        f"{way}_packet_bulk_avg": f"{way}_avg_packets_bulk {way}_pkts_b_avg",
        f"{way}_bulk_rate_avg": f"{way}_avg_bulk_rate {way}_blk_rate_avg",
        f"subflow_{way}_packets": f"subflow_{way}_pkts",
        f"subflow_{way}_bytes": f"subflow_{way}_byts",
        f"{way}_init_win_bytes": f"init_win_bytes_{word} init_{way}_win_byts init_{way}_win_bytes",
    }


CIC = Layout(
    name="cic",
    marks=["flow_iat_mean", "total_fwd_packets", "total_fwd_packet", "tot_fwd_pkts"],
    names={
        "duration": "flow_duration",
        "src_packets": "total_fwd_packets total_fwd_packet tot_fwd_pkts",
        "dst_packets": "total_backward_packets total_bwd_packets tot_bwd_pkts",
        "src_payload": "total_length_of_fwd_packets total_length_of_fwd_packet totlen_fwd_pkts",
        "dst_payload": "total_length_of_bwd_packets total_length_of_bwd_packet totlen_bwd_pkts",
        **_one_way("fwd", "forward"),
        **_one_way("bwd", "backward"),
        **{f"{flag}_flag_count": f"{flag}_flag_cnt" for flag in ("fin", "syn", "rst", "psh", "ack", "urg", "ece")},
        "cwr_flag_count": "cwe_flag_count",
        "flow_bytes_s": "flow_byts_s",
        "flow_packets_s": "flow_pkts_s",
        "packet_length_min": "min_packet_length pkt_len_min",
        "packet_length_max": "max_packet_length pkt_len_max",
        "packet_length_mean": "pkt_len_mean",
        "packet_length_std": "pkt_len_std",
        "packet_length_variance": "pkt_len_var",
        "average_packet_size": "pkt_size_avg",
        "fwd_act_data_pkts": "act_data_pkt_fwd",
        "fwd_seg_size_min": "min_seg_size_forward",
        "simillar_http": "SimillarHTTP",
        "_repeated": "fwd_header_length_1",
    },
    labels=["attempted_category"],
    duration_unit=1e6,
    date_order="dmy",
    finish=_finish,
)
