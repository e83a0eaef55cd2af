"""The features of one flow: its own measures, and a few ratios of them.

A feature bears its column's name. Each cell decides for itself whether it is a number or text, and a column's text is
the separate feature `NAME:text`. So a flow's features never depend on the rows that share its file.
"""

from collections.abc import Collection

import numpy as np
import polars as pl

from tocsin.features.grid import ABSENT, Codes, encode_numbers, encode_text
from tocsin.features.identity import IDENTIFYING_TEXT, is_identity, is_locator
from tocsin.features.slots import Slots, record_type
from tocsin.features.trail import TRAIL, encode_trails, is_trail

TEXT = ":text"
LENGTH = ":length"
_ANSWERS = frozenset({"label", "family", "attack_name", "label_weight"})

#: Name, and the columns whose quotient it is. It is absent where either is, or where the divisor is zero.
RATIOS = {
    "src_packet_size": ("src_bytes", "src_packets"),
    "dst_packet_size": ("dst_bytes", "dst_packets"),
    "reply_ratio": ("dst_bytes", "src_bytes"),
    "src_packet_gap": ("duration", "src_packets"),
}

#: What only some sensors report of the packets that all of them count. A model that read these would fail on NetFlow,
#: so they are features only of flows that have no packet counts.
SENSOR_BOUND = ("src_payload", "dst_payload", "service", "history", "missed_bytes")

#: The features that mean the same whatever the source.
STANDARD = (
    *("duration", "dst_port", "src_packets", "dst_packets", "src_bytes", "dst_bytes", "src_payload", "dst_payload"),
    *("src_flags", "dst_flags", f"protocol{TEXT}", f"state{TEXT}", f"service{TEXT}", *RATIOS),
)


def is_text(feature: str) -> bool:
    return feature.endswith(TEXT)


def columns_of(feature: str) -> tuple[str, ...]:
    """The flow table columns that a feature is made from."""
    return RATIOS.get(feature, (feature.partition(":")[0],))


def encode(flows: pl.DataFrame, only: Collection[str] | None = None) -> dict[str, Codes]:
    """Each feature's grid codes for a batch of flows. A feature that is absent from every flow is left out."""
    wanted = None if only is None else {feature.partition(":")[0] for feature in only}
    ratios = [
        (pl.col(top) / pl.col(bottom).replace(0, None)).alias(name)
        for name, (top, bottom) in RATIOS.items()
        if wanted is None or name in wanted
    ]
    features = encode_trails(flows) if wanted is None or TRAIL in wanted else {}
    for column in _as_any_sensor_sees(flows).with_columns(ratios):
        name = column.name
        if (wanted is not None and name not in wanted) or name in _ANSWERS or column.null_count() == len(column):
            continue
        if is_locator(name) and column.dtype == pl.String:
            named = ~column.str.contains(IDENTIFYING_TEXT) & column.cast(pl.Float64, strict=False).is_null()
            features[name + LENGTH] = _encode_numbers(
                pl.select(pl.when(named).then(column.str.len_bytes())).to_series()
            )
        elif is_identity(name):
            continue
        elif column.dtype.is_numeric() or column.dtype == pl.Boolean:
            features[name] = _encode_numbers(column)
        elif column.dtype in (pl.String, pl.Categorical, pl.Enum):
            features[name], features[name + TEXT] = _encode_cells(column.cast(pl.String))
    kept = (name for name in features if only is None or name in only or (is_trail(name) and TRAIL in only))
    return {name: features[name] for name in kept if features[name].any()}


def _as_any_sensor_sees(flows: pl.DataFrame) -> pl.DataFrame:
    bound = [name for name in SENSOR_BOUND if name in flows.columns]
    if flows["src_packets"].has_nulls():
        flows = flows.with_columns(pl.when(pl.col("src_packets").is_null()).then(name) for name in bound)
    else:
        flows = flows.drop(bound)
    # Zeek gives a single packet no duration, where the others give zero.
    single = pl.col("src_packets") + pl.col("dst_packets").fill_null(0) == 1
    return flows.with_columns(pl.col("duration").fill_null(pl.when(single).then(0.0)))


def _encode_numbers(column: pl.Series) -> Codes:
    if column.dtype == pl.Float64:
        largest = float(np.finfo(np.float32).max)
        column = column.clip(-largest, largest)
    return encode_numbers(column.cast(pl.Float32).to_numpy())


def _encode_cells(column: pl.Series) -> tuple[Codes, Codes]:
    """The codes of the cells that are numbers, and of those that are text. Each distinct cell is looked at once."""
    position = Slots(record_type(), len(column).bit_length()).claim(column.hash().to_numpy(writable=True))
    cells = column.gather(np.flatnonzero(position < 0))
    position = np.maximum(position, ~position)
    numbers = cells.cast(pl.Float64, strict=False)
    text = np.array([ABSENT if cell is None else encode_text(cell) for cell in cells], np.uint16)
    text[(numbers.is_not_null() | cells.str.contains(IDENTIFYING_TEXT)).fill_null(True).to_numpy()] = ABSENT
    return _encode_numbers(numbers).take(position), text.take(position)
