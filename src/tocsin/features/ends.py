"""Who talked to whom, as numbers. This is identity: it groups flows, and reaches no model."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.addresses import AWAY, GROUP, HOME, Hosts, Scopes
from tocsin.features.slots import Keys
from tocsin.flows.networks import SCOPE_COLUMNS
from tocsin.flows.tcp import PSH, RST, SYN

TCP, UDP = 1 << 16, 2 << 16


def _bare_replies() -> pl.Expr:
    """With no flags to go by: a SYN or its repeats, each answered by a bare IPv4 and TCP header, which is a reset."""
    packets = pl.col("src_packets")
    syns = (pl.col("protocol") == "tcp") & (packets <= 3) & pl.col("src_bytes").is_between(40 * packets, 64 * packets)
    return syns & pl.col("state").is_null() & (pl.col("dst_packets") == packets) & (pl.col("dst_bytes") == 40 * packets)


class Ends(NamedTuple):
    src: Hosts
    dst: Hosts
    #: `TCP` or `UDP` plus the destination port. Zero for other protocols, lest ICMP's codes look like a port scan.
    ports: Keys
    #: Seconds since 1970; NaN where absent.
    start: NDArray[np.float64]
    #: The flow got no answer, or was refused.
    failed: NDArray[np.bool_]

    @classmethod
    def of(cls, flows: pl.DataFrame, scopes: Scopes) -> Self:
        src, dst = (
            scopes.of(flows[end], *(flows.get_column(name, default=None) for name in (local, SCOPE_COLUMNS[end])))
            for end, local in (("src_addr", "local_orig"), ("dst_addr", "local_resp"))
        )
        protocol, state = pl.col("protocol"), pl.col("state")
        port = pl.col("dst_port").fill_null(0).cast(pl.UInt64)
        reset = pl.col("dst_flags") & (SYN | RST | PSH) == RST
        if flows["state"].has_nulls():
            reset = reset.fill_null(_bare_replies())
        ports, start, failed = (
            column.to_numpy(writable=True)
            for column in flows.select(
                pl.when(protocol == "tcp").then(port + TCP).when(protocol == "udp").then(port + UDP).otherwise(0),
                pl.col("start").to_physical().cast(pl.Float64),
                ((pl.col("dst_packets") == 0) | (state == "S0") | (state == "REJ") | reset).fill_null(False),
            )
        )
        return cls(src, dst, ports, start / 1e6, failed & (dst.scopes != GROUP))

    @property
    def inbound(self) -> NDArray[np.bool_]:
        return np.asarray((self.src.scopes == AWAY) & (self.dst.scopes == HOME))

    def take(self, rows: slice | NDArray[np.intp]) -> Self:
        src, dst = (Hosts(hosts.keys[rows], hosts.scopes[rows]) for hosts in (self.src, self.dst))
        return type(self)(src, dst, self.ports[rows], self.start[rows], self.failed[rows])
