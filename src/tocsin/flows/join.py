"""Join one-way records, as routers and clouds export them, into two-way flows."""

import polars as pl

from tocsin.flows.cells import optional
from tocsin.flows.protocols import ICMP_REPLIES
from tocsin.flows.table import SCHEMA, conform
from tocsin.flows.tcp import ACK, FIN, RST, SYN, connection_state, has

ONE_WAY = "_one_way"
GAP_SECONDS = 60
"""Records further apart than this are different flows. Zeek ends a silent UDP flow after the same time."""

_COUNTS = ("packets", "bytes", "payload")
_TWO_WAY = pl.col("dst_packets").is_not_null() | pl.col("dst_bytes").is_not_null()


def one_way(records: pl.DataFrame) -> pl.DataFrame:
    """Mark a flow table as records to be joined: `src` is the sender, and the `dst_` counts are null.

    A row with `dst_packets` or `dst_bytes` is two-way already, and stays as it is. Records join only if they agree on
    `exporter`, where there is such a column. Counts are multiplied here by `sampling_rate`, where there is one.
    """
    if "sampling_rate" in records:
        records = upscale(records, pl.col("sampling_rate"))
    return records.with_columns(pl.lit(True).alias(ONE_WAY))


def upscale(records: pl.DataFrame, rate: pl.Expr) -> pl.DataFrame:
    """Estimate the true counts from those of one packet in `rate`."""
    counts = pl.col(f"{side}_{count}" for side in ("src", "dst") for count in _COUNTS)
    rate = rate.cast(pl.Float64, strict=False).fill_null(1).clip(1)
    return records.with_columns((counts * rate).round().cast(pl.Int64, strict=False))


class Joiner:
    """Holds records marked by `one_way` until their other direction has had time to come.

    A flow leaves when `window` later records have come, or when `release` finds that its first record is old enough.
    Neither trusts an exporter's clock. Flows leave in the order of their first records. At most twice `window`
    records are held between calls.
    """

    def __init__(self, window: int = 100_000, *, sampling: int | None = None) -> None:
        """`sampling` is the rate of records that state none, in `sampling_rate` or in nfdump's `sampled`."""
        self._sampling = sampling
        self._window = window
        self._held: list[pl.DataFrame] = []
        self._count = 0

    def push(self, batch: pl.DataFrame, now: float = 0.0) -> list[pl.DataFrame]:
        """Take a batch that arrived at `now`, and give what is ready. An unmarked batch comes straight back."""
        if batch.is_empty():
            return []
        if ONE_WAY not in batch:
            return [*self.flush(), batch]
        if self._sampling:
            stated = (optional(batch, "sampling_rate") > 1) | (optional(batch, "sampled") > 0)
            rate = pl.when(stated).then(1).otherwise(self._sampling)
            batch = upscale(batch, rate).with_columns(
                sampling_rate=pl.when(stated).then(optional(batch, "sampling_rate")).otherwise(self._sampling)
            )
        self._held.append(batch.with_columns(_arrived=pl.lit(now, pl.Float64)))
        self._count += batch.height
        if self._count <= 2 * self._window:
            return []
        return self._emit(pl.col("_row") < self._count - self._window)

    def release(self, before: float) -> list[pl.DataFrame]:
        """The flows whose first record arrived before this time. It sorts all that is held: call it once a second."""
        if not self._held or self._held[0]["_arrived"][0] >= before:
            return []
        return self._emit(pl.col("_arrived") < before)

    def flush(self) -> list[pl.DataFrame]:
        return self._emit(pl.col("_row") >= 0) if self._held else []

    def pending(self) -> pl.DataFrame:
        """What is held. Save it with the read position, and `push` it to a new joiner after a restart."""
        return pl.concat(self._held, how="diagonal_relaxed").drop("_arrived") if self._held else SCHEMA.to_frame()

    def _emit(self, due: pl.Expr) -> list[pl.DataFrame]:
        records = pl.concat(self._held, how="diagonal_relaxed", rechunk=True)
        grouped = _grouped(records).with_columns(_due=due.any().over("_flow"))
        kept = records[grouped.filter(~pl.col("_due"))["_row"].sort()]
        self._held, self._count = [kept] if kept.height else [], kept.height
        return [_merged(grouped.filter("_due"), records.drop(ONE_WAY, "_arrived"))]


def _grouped(records: pl.DataFrame) -> pl.DataFrame:
    """Number each record's flow, and say which of its two ways the record goes."""
    src, dst, protocol = pl.col("src_addr"), pl.col("dst_addr"), pl.col("protocol")
    src_port, dst_port, request = pl.col("src_port"), pl.col("dst_port"), pl.lit(False)
    for name, replies in ICMP_REPLIES.items():
        # A request and its reply share a key: the reply's type, with the code.
        icmp, kind = protocol.eq_missing(name), pl.col("src_port").replace(replies) * 256 + pl.col("dst_port")
        src_port, dst_port = (pl.when(icmp).then(kind).otherwise(port) for port in (src_port, dst_port))
        request = request | (icmp & pl.col("src_port").is_in(list(replies)))
    forward = ((src < dst) | ((src == dst) & (src_port <= dst_port))).fill_null(True)
    ends = [(src, dst), (dst, src), (src_port, dst_port), (dst_port, src_port)]
    key = [pl.when(forward).then(a).otherwise(b).alias(f"_key{place}") for place, (a, b) in enumerate(ends)]
    alone = _TWO_WAY | src.is_null() | dst.is_null()
    key += [protocol, pl.when(alone).then(pl.col("_row")).alias("_alone")]
    key += [pl.col("exporter")] if "exporter" in records else []

    begin = pl.col("start").dt.epoch("us")
    grouped = (
        records.lazy()
        .with_row_index("_row")
        .select(
            *("_row", "_arrived", "src_port", "src_flags", *(f"src_{count}" for count in _COUNTS), "duration"),
            _key=pl.col("_row").min().over(key),
            _forward=forward,
            _begin=begin,
            _finish=begin + (pl.col("duration").fill_null(0).clip(0, 1e9) * 1e6).round().cast(pl.Int64),
            _opens=(request | (has("src_flags", SYN) & ~has("src_flags", ACK))).fill_null(False),
        )
        .sort("_key", "_begin", "_row")
        .collect()
    )
    new_key = pl.col("_key").ne_missing(pl.col("_key").shift())
    # Lifting each key above the last gives a running maximum within keys, many times as fast as `over`.
    lift = pl.col("_key").cast(pl.Int128) * pl.lit(1 << 64, pl.Int128)
    latest = ((lift + pl.col("_finish")).cum_max() - lift).cast(pl.Int64)
    paused = pl.col("_begin") - latest.shift() > GAP_SECONDS * 1_000_000
    grouped = grouped.with_columns(_burst=(new_key | paused.fill_null(False)).cum_sum())

    # Within a burst, a SYN that follows the same side's FIN or RST opens a new connection on the same ports.
    grouped = grouped.sort("_burst", "_forward", maintain_order=True)
    way = pl.col("_burst").cast(pl.Int64) * 2 + pl.col("_forward")
    new_way = way.ne_missing(way.shift())
    reopened = (~new_way & has("src_flags", SYN) & has("src_flags", FIN | RST).shift()).fill_null(False).cum_sum()
    connection = reopened - pl.when(new_way).then(reopened).forward_fill()
    return grouped.with_columns(_flow=pl.col("_burst").cast(pl.Int64) * (1 << 32) + connection)


def _merged(grouped: pl.DataFrame, records: pl.DataFrame) -> pl.DataFrame:
    sums = [f"src_{count}" for count in _COUNTS]
    ways = grouped.group_by("_flow", "_forward").agg(
        pl.col("_row", "_begin").min(),
        pl.col("_finish", "duration").max(),
        pl.col("_opens").any(),
        pl.col("src_port").first(),
        pl.col("src_flags").bitwise_or(),
        pl.col(sums).sum(),
        pl.col(sums).count().name.suffix("_given"),
    )
    ways = ways.with_columns(pl.when(pl.col(f"{name}_given") > 0).then(name) for name in sums)
    # The opener sent a bare SYN or a request. Failing that it spoke first, if the flow's beginning was seen at all.
    # Failing that it has the higher port.
    begun = pl.col("_flow").filter(has("src_flags", SYN)).implode()
    midway = ~pl.col("_flow").is_in(begun) & pl.col("src_flags").is_not_null()
    ways = ways.sort(
        ["_flow", "_opens", pl.when(~midway).then("_begin").alias("_spoke"), "src_port", "_row"],
        descending=[False, True, False, True, False],
    )
    replied = pl.col("_flow").eq_missing(pl.col("_flow").shift(-1))

    def reply(name: str) -> pl.Expr:
        return pl.when(replied).then(pl.col(name).shift(-1))

    begin = pl.min_horizontal("_begin", reply("_begin"))
    elapsed = (pl.max_horizontal("_finish", reply("_finish")) - begin) / 1e6
    flows = (
        ways.select(
            "_row",
            *sums,
            "src_flags",
            *(
                pl.coalesce(reply(name), pl.col(name) * 0).alias(name.replace("src", "dst"))
                for name in (*sums, "src_flags")
            ),
            start=begin.cast(SCHEMA["start"]),
            duration=pl.when(pl.col("duration").is_not_null()).then(elapsed.fill_null(pl.col("duration"))),
            _first=pl.min_horizontal("_row", reply("_row")),
            _opener=pl.col("_flow").ne_missing(pl.col("_flow").shift()),
        )
        .filter("_opener")
        .sort("_first")
    )
    openers = records[flows["_row"]]
    joined = (pl.when(_TWO_WAY).then(column.name).otherwise(column) for column in flows if column.name in SCHEMA)
    return conform(openers.with_columns(joined)).with_columns(pl.col("state").fill_null(connection_state()))
