"""TCP's flags, and what they say of a connection."""

import polars as pl

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16


def has(column: str, flag: int) -> pl.Expr:
    return (pl.col(column) & flag) != 0


def connection_state() -> pl.Expr:
    """Zeek's `conn_state`, as far as flags and packet counts show it, for sensors that have no such field."""
    answered = pl.col("dst_packets") > 0
    src_syn, src_fin, src_rst = (has("src_flags", flag) for flag in (SYN, FIN, RST))
    dst_syn, dst_fin, dst_rst = (has("dst_flags", flag) for flag in (SYN, FIN, RST))
    tcp, udp = pl.col("protocol") == "tcp", pl.col("protocol") == "udp"
    unanswered = src_syn & ~answered & (pl.col("src_flags") != SYN | ACK)
    established = src_syn & dst_syn
    first_that_holds = [
        (udp & answered, "SF"),
        (udp & ~answered, "S0"),
        (~tcp & ~udp, "OTH"),
        (unanswered & src_rst, "RSTOS0"),
        (unanswered & src_fin, "SH"),
        (unanswered, "S0"),
        (src_syn & ~dst_syn & dst_rst, "REJ"),
        (src_fin & dst_fin, "SF"),
        (src_rst & answered, "RSTO"),
        (dst_rst, "RSTR"),
        (established & src_fin, "S2"),
        (established & dst_fin, "S3"),
        (established, "S1"),
        (tcp & pl.col("src_flags").is_not_null(), "OTH"),
    ]
    return pl.coalesce(pl.when(holds).then(pl.lit(state)) for holds, state in first_that_holds)
