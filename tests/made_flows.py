"""Flow tables made to order, for tests of features and detection."""

from itertools import pairwise

import numpy as np
import polars as pl

from tocsin.flows import SCHEMA, read
from tocsin.flows.tcp import ACK, FIN, PSH, SYN
from tocsin.synthetic import traffic

MIDNIGHT = 1_772_409_600
UNANSWERED = {"state": "S0", "src_flags": SYN, "dst_flags": 0, "src_packets": 1, "src_bytes": 60, "duration": 0.0}
UNANSWERED |= {"dst_packets": 0, "dst_bytes": 0}
_SESSION = {"state": "SF", "src_flags": SYN | ACK | PSH | FIN, "dst_flags": SYN | ACK | PSH | FIN, "duration": 0.2}
_SESSION |= {"src_packets": 8, "src_bytes": 900, "dst_packets": 8, "dst_bytes": 3000, "protocol": "tcp"}
_SESSION |= {"src_addr": "10.0.0.5", "src_port": 40000, "dst_addr": "203.0.113.9", "dst_port": 443}


def flows_at(seconds, **columns):
    """Ordinary web sessions that start this long after midnight, but for `columns`: each a value or one a flow."""
    start = pl.Series("start", np.rint((MIDNIGHT + np.asarray(seconds, float)) * 1e6).astype(np.int64))
    values = dict.fromkeys(SCHEMA) | _SESSION | columns | {"start": start}
    given = {name: pl.Series(value) if np.ndim(value) else pl.lit(value) for name, value in values.items()}
    return start.to_frame().with_columns(**given).select(*values).cast(dict(SCHEMA))


def hosts(count, network="198.18"):
    return [f"{network}.{number >> 8 & 255}.{number & 255}" for number in range(count)]


def day_of(count, **options):
    """Labelled synthetic traffic."""
    return read(traffic(count, **{"seed": 0, **options}))


def cut(flows, places):
    ends = sorted({0, *places, len(flows)})
    return [flows[first:last] for first, last in pairwise(ends)]


def renumbered(flows, seed):
    """The same traffic between other addresses: each host stays in its /16, so inside or outside the site."""
    old = pl.concat([flows["src_addr"], flows["dst_addr"]]).unique().sort()
    old = old.filter(old.str.contains(r"^(10|198)\."))
    ends = np.random.default_rng(seed).permutation(1 << 16)
    new = [
        ".".join([*name.split(".")[:2], str(end >> 8), str(end & 255)]) for name, end in zip(old, ends, strict=False)
    ]
    return flows.with_columns(pl.col("src_addr", "dst_addr").replace(old, new))
