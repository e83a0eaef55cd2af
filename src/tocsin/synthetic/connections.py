"""From what two hosts meant to say to what a sensor counts.

Benign and hostile traffic share this one model of TCP, UDP and ICMP, so no quirk of it gives a label away.
"""

from enum import IntEnum

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from tocsin.synthetic.network import Floats, Integers, is_inside


class Outcome(IntEnum):
    """How a connection went. Data passes in the first four. UDP and ICMP are only answered or not."""

    CLOSED = 0
    ABORTED = 1
    RESET = 2
    LEFT_OPEN = 3
    HALF_OPEN = 4
    REFUSED = 5
    UNANSWERED = 6


_TCP = pl.DataFrame(
    [
        ("SF", "Ff", 4, 2),
        ("RSTO", "R", 3, 1),
        ("RSTR", "r", 2, 2),
        ("S1", "", 2, 1),
        ("RSTO", "ShR", 2, 1),
        ("REJ", "Sr", 1, 1),
        ("S0", "S", 1, 0),
    ],
    schema=["conn_state", "ending", "orig_control", "resp_control"],
    orient="row",
)
_SEGMENT = 1_400
_TRAITS = 10_007
_SERVICES = pl.Enum(["dns", "ftp", "http", "ntp", "quic", "rdp", "smb", "smtp", "ssh", "ssl"])
_PROTOCOLS = pl.Enum(["tcp", "udp", "icmp"])


def outcomes(rng: np.random.Generator, count: int, **shares: float) -> Integers:
    """Draw outcomes, as in `outcomes(rng, 100, refused=0.2)`. The rest close normally."""
    codes = [Outcome[name.upper()] for name in shares]
    return rng.choice(np.array([*codes, Outcome.CLOSED]), count, p=[*shares.values(), 1 - sum(shares.values())])


def around(rng: np.random.Generator, count: int, median: ArrayLike, spread: float) -> Floats:
    """Log-normal sizes or times: two in three lie within a factor of e ** `spread` of `median`."""
    return np.asarray(median, np.float64) * rng.lognormal(0, spread, count)


def connections(
    start: Floats,
    src: ArrayLike,
    dst: ArrayLike,
    port: ArrayLike,
    *,
    protocol: str = "tcp",
    service: str | None = None,
    outcome: ArrayLike = Outcome.CLOSED,
    sent: ArrayLike = 0,
    received: ArrayLike = 0,
    turns: ArrayLike = 1,
    hold: ArrayLike = 0,
    tries: ArrayLike = 1,
    src_port: ArrayLike = 0,
    crafted: bool = False,
) -> pl.DataFrame:
    """Plan one connection for each `start`, in seconds since midnight; other arguments are one value or one for each.

    `sent` and `received` bytes pass in `turns` requests and replies, with `hold` seconds of idleness besides. An
    unanswered opening is sent `tries` times. `src_port` 0 leaves the choice to the system, and `crafted` packets come
    from a raw socket, without the system's TCP options.
    """
    whole = {"src": src, "dst": dst, "port": port, "outcome": outcome, "sent": sent, "received": received}
    whole |= {"turns": turns, "tries": tries, "src_port": src_port}
    columns = {name: np.broadcast_to(values, len(start)).astype(np.int64) for name, values in whole.items()}
    return pl.DataFrame(columns).with_columns(
        start=pl.Series(start),
        hold=pl.Series(np.broadcast_to(hold, len(start)).astype(np.float64)),
        proto=pl.lit(protocol, _PROTOCOLS),
        service=pl.lit(service, _SERVICES),
        crafted=pl.lit(crafted),
    )


def observe(plans: pl.DataFrame, rng: np.random.Generator, *, latency: float) -> pl.DataFrame:
    """Add Zeek's counters, state, history and duration to planned connections."""
    count = len(plans)
    src, dst, outcome, tries = (plans[name].to_numpy() for name in ("src", "dst", "outcome", "tries"))
    tcp, icmp = ((plans["proto"] == name).to_numpy() for name in ("tcp", "icmp"))
    crafted = plans["crafted"].to_numpy()
    talked = outcome <= Outcome.LEFT_OPEN
    tcp_rows = _TCP[outcome]

    turns = plans["turns"].to_numpy()
    sent = np.where(talked, plans["sent"], np.where(tcp, 0, plans["sent"].to_numpy().clip(max=_SEGMENT) * tries))
    received = np.where(talked, plans["received"], 0)
    orig_data = np.minimum(sent, sent // _SEGMENT + turns)
    resp_data = np.minimum(received, received // _SEGMENT + turns)
    acked = rng.uniform(0.25, 0.7, count)
    orig_tcp = tcp_rows["orig_control"].to_numpy() + orig_data + (resp_data * acked).astype(np.int64)
    resp_tcp = tcp_rows["resp_control"].to_numpy() + resp_data + np.ceil(orig_data * acked).astype(np.int64)
    attempts = np.where(outcome == Outcome.UNANSWERED, tries, 1)
    orig_pkts = np.where(tcp, orig_tcp + attempts - 1, np.where(talked, np.maximum(orig_data, 1), tries))
    resp_pkts = np.where(tcp, resp_tcp, resp_data)

    # Some systems put a timestamp option in every segment. A SYN carries more options than later segments do.
    stamps = (_trait(src, 1) < 0.6) & ~crafted
    header = np.where(tcp, np.where(stamps, 52, 40), 28)
    syn_options = np.where(crafted, 4 * (_trait(src, 2) < 0.5), np.where(stamps, 8, 12)) * tcp
    orig_ip_bytes = sent + orig_pkts * header + attempts * syn_options
    resp_ip_bytes = np.where(tcp & (outcome == Outcome.REFUSED), 40, received + resp_pkts * header + syn_options)

    local_orig, local_resp = is_inside(src), is_inside(dst)
    local = local_orig & local_resp
    distance = 0.004 * 50 ** _trait(np.where(local_orig, dst, src), 3) * latency
    round_trip = around(rng, count, np.where(local, 0.0005, distance), 0.25)
    transfer = (sent + received) / around(rng, count, np.where(local, 4e7, 3e6), 0.8)
    conversation = round_trip * (turns + 2 * tcp) + transfer + plans["hold"].to_numpy()
    # The sensor sits at the site's edge, so a refusal by one of the site's hosts comes back at once.
    refusal = np.where(local_resp & (outcome == Outcome.REFUSED), around(rng, count, 0.0005, 0.25), round_trip)
    backoff = (2.0 ** (orig_pkts.clip(max=8) - 1) - 1) * rng.uniform(1, 1.03, count)
    duration = np.where(talked, conversation, np.where(resp_pkts > 0, refusal, backoff)).round(6)

    # Zeek leaves the duration and the payload sizes unset for a lone packet.
    timed = pl.lit(pl.Series(orig_pkts + resp_pkts > 1))
    is_tcp, is_icmp = pl.col("proto") == "tcp", pl.col("proto") == "icmp"
    answered, spoke = pl.lit(pl.Series(resp_pkts > 0)), pl.lit(pl.Series(sent > 0))
    server_first = pl.col("service").is_in(["ftp", "smtp", "ssh"])
    opening = (
        pl.when(pl.col("outcome") > Outcome.LEFT_OPEN.value)
        .then(pl.lit(""))
        .when(~spoke)
        .then(pl.lit("ShA"))
        .when(server_first)
        .then(pl.lit("ShAdDa"))
        .otherwise(pl.lit("ShADad"))
    )
    ephemeral = rng.integers(np.where(_trait(src, 1) < 0.6, 32_768, 49_152), 61_000)
    return plans.with_columns(
        src_port=pl.Series(np.where(icmp, 8, np.where(plans["src_port"] > 0, plans["src_port"], ephemeral))),
        service=pl.when(spoke).then("service").cast(pl.String),
        duration=pl.when(timed).then(pl.Series(duration)),
        orig_bytes=pl.when(timed).then(pl.Series(sent)),
        resp_bytes=pl.when(timed).then(pl.Series(received)),
        conn_state=pl.when(is_tcp)
        .then(tcp_rows["conn_state"])
        .when(is_icmp)
        .then(pl.lit("OTH"))
        .when(answered)
        .then(pl.lit("SF"))
        .otherwise(pl.lit("S0")),
        history=pl.when(is_tcp)
        .then(opening + tcp_rows["ending"])
        .when(~is_icmp)
        .then(pl.when(answered).then(pl.lit("Dd")).otherwise(pl.lit("D"))),
        local_orig=pl.Series(local_orig),
        local_resp=pl.Series(local_resp),
        orig_pkts=pl.Series(orig_pkts),
        orig_ip_bytes=pl.Series(orig_ip_bytes),
        resp_pkts=pl.Series(resp_pkts),
        resp_ip_bytes=pl.Series(resp_ip_bytes * (resp_pkts > 0)),
    )


def _trait(addresses: Integers, which: int) -> Floats:
    """A number in [0, 1) that belongs to each address for good, such as its system or its distance."""
    return np.random.default_rng(which).random(_TRAITS)[addresses % _TRAITS]
