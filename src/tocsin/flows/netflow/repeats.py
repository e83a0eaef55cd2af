"""Find traffic that an exporter reports twice: as it enters, and again as it leaves."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.flows.netflow.fields import Fields

REMEMBERED = 1 << 16
_EGRESS = 1


class Repeats:
    """Of the places where one exporter saw a flow begin in one second, only the first to report it counts.

    Leaving out all egress records would lose the traffic of interfaces that are watched only that way.
    """

    def __init__(self) -> None:
        self._recent = pl.DataFrame(schema={"flow": pl.UInt64, "place": pl.Int64})

    def find(self, records: pl.DataFrame, fields: Fields) -> NDArray[np.bool_]:
        repeated = np.zeros(records.height, np.bool_)
        if "direction" not in fields:
            return repeated
        key = ["exporter", "src_addr", "dst_addr", "src_port", "dst_port", "protocol"]
        flow = records.select(*key, pl.col("start").dt.epoch("s"), input=pl.Series(fields["input"])).hash_rows()
        place = np.where(fields["direction"] == _EGRESS, np.maximum(fields["output"], 0), -1)
        seen = pl.concat([self._recent, pl.DataFrame({"flow": flow, "place": place})])
        if seen["place"].min() != seen["place"].max():
            elsewhere = seen.select(pl.col("place") != pl.col("place").first().over("flow")).to_series()
            repeated, seen = elsewhere.tail(records.height).to_numpy(), seen.filter(~elsewhere)
        self._recent = seen.tail(REMEMBERED).rechunk()
        return repeated
