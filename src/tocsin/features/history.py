"""What a flow's two hosts have lately been doing. It looks only backwards, in the order in which flows arrive.

Counts fade: a flow counts fully at first and by a factor of e less after each window, so a steady rate reads as that
many flows a window. A distinct count is the sum of such weights over each peer's latest flow.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.ends import Ends
from tocsin.features.grid import Codes
from tocsin.features.slots import Keys, Places, Records, Slots, combine, record_type
from tocsin.flows.tcp import ACK, SYN
from tocsin.jit import kernel

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
_MOST_TURNS = 1000
#: Intervals kept of a conversation: enough for a whole round of TCP's retries.
_GAPS = 6
#: Bytes. A host that has sent less than this has no habit to speak of.
_LEAST_HABIT = 1e5

#: In the order in which `_remember` gives them: a line for each table.
MEASURES = (
    *("repeats_minute", "repeats_hour", "repeats_failed", "turns", "regularity", "sameness", "interval", "persistence"),
    *("ports_minute", "failed_ports_hour", "failures_day", "upload_hour"),
    *("hosts_minute", "failed_hosts_hour", "hosts_day"),
    *("src_flows_minute", "src_failed", "src_focus", "port_habit", "upload_habit"),
    *("dst_flows_minute", "dst_sources_day", "dst_age", "dst_surge"),
)


def _record(*counts: str, **others: Any) -> np.dtype[np.void]:
    return record_type(seen="f8", **others, **dict.fromkeys(counts, "f4"))


#: Each table's record and size in bits. A conversation is a source, destination, protocol and destination port; a
#: pair is the two hosts; a service is a source, protocol and destination port.
_TABLES = {
    "conversations": (
        _record(
            *("minute", "hour", "failed", "regular", "size", "same", "turns", "age"),
            began="f8",
            gaps=("f4", _GAPS),
        ),
        18,
    ),
    "pairs": (_record("ports", "failed_ports", "upload", "failed"), 18),
    "services": (_record("minute", "failed", "day", "flows"), 17),
    "sources": (_record("minute", "hour", "failed", "upload", "day"), 17),
    "destinations": (_record("minute", "sources", "age", "day"), 17),
}
# Rows go through the tables this many at a time, so that a record is still in the cache when it is updated.
_ROWS_AT_ONCE = 4096


class History:
    def __init__(self) -> None:
        self._tables = {name: Slots(*table) for name, table in _TABLES.items()}

    def remember(self, flows: pl.DataFrame, ends: Ends) -> tuple[NDArray[np.float32], Codes]:
        """A row for each of `MEASURES`, and a number for each flow's source that follows only the order of arrival.

        They are NaN and zero for a flow that lacks its time or an address.
        """
        sources = np.zeros(len(flows), np.uint16)
        values = np.full((len(MEASURES), len(flows)), np.nan, np.float32)
        rows = np.flatnonzero(np.isfinite(ends.start) & (ends.src.keys > 0) & (ends.dst.keys > 0))
        # Sensors write a flow when it ends, so the ends are nearly in order.
        end = ends.start + np.nan_to_num(flows["duration"].to_numpy()).clip(0, 30 * DAY)
        sent = flows["src_bytes"].fill_null(flows["src_payload"]).fill_null(0).to_numpy().clip(0).astype(np.float32)
        # Sensors cut a long connection into pieces on a timer of their own. Those are not new calls.
        continued = flows["src_flags"].fill_null(0).to_numpy() & (SYN | ACK) == ACK
        tables = self._tables.values()
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows[first : first + _ROWS_AT_ONCE]
            keys = np.empty((len(tables), len(part)), np.uint64)
            _keys(part, ends.src.keys, ends.dst.keys, ends.ports, keys)
            places = np.stack([table.claim(own) for table, own in zip(tables, keys, strict=True)])
            records = (table.records for table in tables)
            _remember(part, ends.start, end, ends.failed, continued, sent, places, values, *records)
            sources[part] = np.maximum(places[3], ~places[3]) % 0xFFFF + 1
        return values, sources

    def state(self) -> dict[str, NDArray[Any]]:
        return {key: array for name, table in self._tables.items() for key, array in table.state(name).items()}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        for name, table in self._tables.items():
            table.restore(arrays, name)


@kernel
def _keys(rows: NDArray[np.intp], src: Keys, dst: Keys, ports: Keys, keys: Keys) -> None:
    for place, row in enumerate(rows):
        pair = combine(src[row], dst[row])
        keys[0, place], keys[1, place] = combine(pair, ports[row]), pair
        keys[2, place], keys[3, place], keys[4, place] = combine(src[row], ports[row]), src[row], dst[row]


@kernel
def _fade(elapsed: float, window: float) -> float:
    """Close to exp(-elapsed / window), quicker, and the same on every machine."""
    part = elapsed * (0.5 / window)
    root = 1 + part * (1 + part * (0.5 + part * (1 / 6)))
    return 1 / (root * root) if part < 20 else 0.0


@kernel
def _advance(record: Any, place: int, now: float) -> float:
    """Seconds since the record was last used, or infinity if it is to start anew.

    A flow that is written a little late counts as of now. One that is far earlier begins another stretch of time.
    """
    elapsed: float = now - record["seen"]
    if place < 0 or elapsed < -HOUR:
        elapsed = np.inf
    if elapsed > 0:
        record["seen"] = now
    return max(elapsed, 0.0)


@kernel
def _alike(first: float, second: float, tolerance: float) -> bool:
    return abs(first - second) <= tolerance * max(first, second)


@kernel
def _remember(
    rows: NDArray[np.intp],
    starts: NDArray[np.float64],
    ends: NDArray[np.float64],
    failures: NDArray[np.bool_],
    continued: NDArray[np.bool_],
    sizes: NDArray[np.float32],
    places: Places,
    out: NDArray[np.float32],
    conversations: Records,
    pairs: Records,
    services: Records,
    sources: Records,
    destinations: Records,
) -> None:
    for at, row in enumerate(rows):
        start, now, failed, sent = starts[row], ends[row], np.float64(failures[row]), np.float64(sizes[row])

        place = places[0, at]
        talk = conversations[max(place, ~place)]
        silence = _advance(talk, place, now)
        minute, hour = _fade(silence, MINUTE), _fade(silence, HOUR)
        talk["minute"] = talk["minute"] * minute + 1
        talk["hour"] = talk["hour"] * hour + 1
        talk["failed"] = talk["failed"] * hour + failed
        gap = start - talk["began"]
        if silence > DAY:
            talk["began"], talk["size"] = start, sent
            talk["regular"] = talk["same"] = talk["turns"] = talk["age"] = 0
            talk["gaps"][:] = 0
        elif gap >= 1 and not continued[row]:
            # Flows less than a second apart are one turn. A timer may jitter, or go exactly round several intervals.
            gaps, matched = talk["gaps"], False
            for back in range(_GAPS - 1, -1, -1):
                matched |= _alike(gap, gaps[back], 0.15 if back < 2 else 0.03)
                gaps[back] = gaps[back - 1] if back else gap
            talk["turns"] = min(talk["turns"] + 1, _MOST_TURNS)
            weight = 1 / min(talk["turns"] + 2, 16.0)
            talk["regular"] += weight * (matched - talk["regular"])
            talk["same"] += weight * (_alike(sent, talk["size"], 0.1) - talk["same"])
            talk["began"], talk["size"], talk["age"] = start, sent, min(talk["age"] + gap, DAY)
        out[0, row], out[1, row], out[2, row] = talk["minute"], talk["hour"], talk["failed"] / talk["hour"]
        out[3, row], out[4, row], out[5, row] = talk["turns"], talk["regular"], talk["same"]
        out[6, row], out[7, row] = talk["gaps"][0] if talk["turns"] else np.nan, talk["age"]

        place = places[1, at]
        pair = pairs[max(place, ~place)]
        apart = _advance(pair, place, now)
        fade = _fade(apart, HOUR)
        pair["ports"] = pair["ports"] * _fade(apart, MINUTE) + (1 - minute)
        pair["failed_ports"] = pair["failed_ports"] * fade + (1 - hour) * failed
        pair["upload"] = pair["upload"] * fade + sent
        pair["failed"] = pair["failed"] * _fade(apart, DAY) + failed
        out[8, row], out[9, row] = pair["ports"], pair["failed_ports"]
        out[10, row], out[11, row] = pair["failed"], pair["upload"]

        place = places[2, at]
        service = services[max(place, ~place)]
        elapsed = _advance(service, place, now)
        service["minute"] = service["minute"] * _fade(elapsed, MINUTE) + (1 - minute)
        service["failed"] = service["failed"] * _fade(elapsed, HOUR) + (1 - hour) * failed
        service["day"] = service["day"] * _fade(elapsed, DAY) + (1 - _fade(silence, DAY))
        service["flows"] = service["flows"] * _fade(elapsed, DAY) + 1
        out[12, row], out[13, row], out[14, row] = service["minute"], service["failed"], service["day"]

        place = places[3, at]
        source = sources[max(place, ~place)]
        elapsed = _advance(source, place, now)
        fade = _fade(elapsed, HOUR)
        source["minute"] = source["minute"] * _fade(elapsed, MINUTE) + 1
        source["hour"] = source["hour"] * fade + 1
        source["failed"] = source["failed"] * fade + failed
        source["upload"] = source["upload"] * _fade(elapsed, 7 * DAY) + sent
        source["day"] = source["day"] * _fade(elapsed, DAY) + 1
        out[15, row], out[16, row] = source["minute"], source["failed"] / source["hour"]
        out[17, row], out[18, row] = min(talk["hour"] / source["hour"], 1), min(service["flows"] / source["day"], 1)
        out[19, row] = pair["upload"] / max(source["upload"] - pair["upload"], _LEAST_HABIT)

        place = places[4, at]
        target = destinations[max(place, ~place)]
        elapsed = _advance(target, place, now)
        target["minute"] = target["minute"] * _fade(elapsed, MINUTE) + 1
        target["sources"] = target["sources"] * _fade(elapsed, DAY) + (1 - _fade(apart, DAY))
        target["age"] = min(target["age"] + elapsed, DAY) if elapsed < np.inf else 0
        out[20, row], out[21, row], out[22, row] = target["minute"], target["sources"], target["age"]
        target["day"] = target["day"] * _fade(elapsed, DAY) + 1
        out[23, row] = target["minute"] * (1 + target["age"] / MINUTE) / target["day"]
