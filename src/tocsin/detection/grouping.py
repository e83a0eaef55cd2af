"""Flagged flows, gathered into incidents in bounded memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.detection.calibration import Floats
from tocsin.detection.schema import KINDS
from tocsin.features.ends import Ends
from tocsin.features.history import DAY
from tocsin.features.slots import Keys, Places, Records, Slots, combine, record_type
from tocsin.flows import SCHEMA
from tocsin.jit import kernel

FAMILIES = tuple(KINDS)
PROBES = FAMILIES.index("probes")
_SCAN, _FLOOD = FAMILIES.index("scan"), FAMILIES.index("flood")
_CONTROL, _THEFT = FAMILIES.index("command_and_control"), FAMILIES.index("exfiltration")

#: The column of kept flows that holds each one's number in the stream, counted from 1.
NUMBER = "_number"
_LISTED, _SAMPLES = 8, 4
#: One flow opens an incident if a rule flags it, or if its log-odds pass this. Otherwise it takes three.
_SURE = 5.0
#: Levels of this many finished incidents are kept, to tell the volume of alerts.
_MOST_LEVELS = 1 << 16

_RECORD = record_type(
    # The id that the next flow will join, and that incident's latest time. They run ahead of the rest.
    upcoming="u8",
    until="f8",
    id="u8",
    flows="i8",
    first="f8",
    last="f8",
    # Distinct sources, targets and ports, and the numbers of the flows that brought the first of each.
    distinct=("i8", 3),
    listed=("i8", (3, _LISTED)),
    samples=("i8", _SAMPLES),
    # The riskiest flow, with its evidence; and the three highest log-odds.
    peak="i8",
    odds=("f4", 3),
    highest=("f4", 3),
    # The incident is reported under any threshold below these log-odds.
    level="f4",
    family="u1",
    rule="u1",
    inbound="?",
    opened="?",
    changed="?",
)


class Book:
    def __init__(self) -> None:
        self._incidents = Slots(_RECORD, 13)
        self._members = Slots(record_type(), 19)
        #: Incidents that have left the table since the last report.
        self._ended: Records = np.zeros(0, _RECORD)
        self._levels = np.zeros(0, np.float32)
        self._kept = [pl.DataFrame(schema={**SCHEMA, NUMBER: pl.Int64})]
        self._hours: set[int] = set()

    def watch(self, start: NDArray[np.float64]) -> None:
        """Note the hours in which there was traffic."""
        hours = np.floor(start[np.isfinite(start)] / 3600)
        self._hours.update(np.unique(hours[np.diff(hours, prepend=np.inf) != 0]).astype(int).tolist())

    def volume(self) -> tuple[Floats, float]:
        """The level of every incident, reported or not, and the days of traffic that they came from."""
        return np.append(self._levels, self._live["level"]), len(self._hours) / 24

    def add(
        self,
        flows: pl.DataFrame,
        rows: NDArray[np.intp],
        passed: int,
        ends: Ends,
        families: NDArray[np.uint8],
        rules: NDArray[np.uint8],
        odds: Floats,
        margins: Floats,
        threshold: float,
    ) -> None:
        """Add the flows at `rows` of a batch that `passed` others came before. The other arguments are theirs alone."""
        inbound, numbers = ends.inbound, passed + 1 + rows
        keys = np.empty(len(rows), np.uint64)
        _keys(families, inbound, ends.src.keys, ends.dst.keys, ends.start, keys)
        places, records = self._incidents.claim(keys), self._incidents.records
        ids, members = np.empty_like(keys), np.empty((len(rows), 3), np.uint64)
        # Zero is absent, and a flow may have a protocol but no port.
        values = np.column_stack([ends.src.keys, ends.dst.keys, ends.ports * (ends.ports & 0xFFFF > 0)])
        begun = _identify(keys, places, ends.start, numbers, values, records, ids, members)
        new = (self._members.claim(members.ravel()).reshape(-1, 3) < 0) & (values > 0)
        ended, kept = np.zeros(begun, _RECORD), np.zeros(len(rows), np.bool_)
        evidence = families, rules, inbound, np.ascontiguousarray(odds.T), margins
        _enter(ids, places, ends.start, numbers, new, *evidence, threshold, records, ended, kept)
        self._levels = np.append(self._levels, ended["level"][ended["flows"] > 0])[-_MOST_LEVELS:]
        self._ended = np.append(self._ended, ended[ended["opened"] & ended["changed"]])
        if kept.any():
            self._kept.append(flows[rows[kept]].with_columns(pl.Series(NUMBER, numbers[kept])))
        if len(self._kept) > 16:
            self._tidy()

    def report(self, above: float | None = None) -> tuple[Records, pl.DataFrame]:
        """The open incidents changed since the last report, or all that are `above` a level; and kept flows."""
        live = self._live
        records = np.append(self._ended, live[live["opened"] & live["changed"] if above is None else slice(None)])
        records = records if above is None else records[records["level"] > above]
        kept = self._tidy() if len(records) else self._kept[0]
        live["changed"], self._ended = False, self._ended[:0]
        return records, kept

    def state(self) -> dict[str, Any]:
        return {
            **self._incidents.state("incidents"),
            **self._members.state("members"),
            "ended": self._ended.view(np.uint8),
            "levels": self._levels,
            "kept": np.frombuffer(self._tidy().write_ipc_stream(None).getvalue(), np.uint8),
            "hours": np.array(sorted(self._hours), np.int64),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        self._incidents.restore(state, "incidents")
        self._members.restore(state, "members")
        self._ended, self._levels = state["ended"].view(_RECORD), state["levels"]
        self._kept, self._hours = [pl.read_ipc_stream(state["kept"].tobytes())], set(state["hours"].tolist())

    @property
    def _live(self) -> Records:
        return self._incidents.records[: len(self._incidents)]

    def _tidy(self) -> pl.DataFrame:
        """Drop the kept flows that no incident names any more."""
        named = [
            records[field].ravel() for records in (self._live, self._ended) for field in ("peak", "samples", "listed")
        ]
        kept = pl.concat(self._kept, how="diagonal_relaxed")
        self._kept = [kept[np.flatnonzero(np.isin(kept[NUMBER].to_numpy(), np.concatenate(named)))].rechunk()]
        return self._kept[0]


@kernel
def _keys(
    families: NDArray[np.uint8],
    inbound: NDArray[np.bool_],
    src: Keys,
    dst: Keys,
    start: NDArray[np.float64],
    keys: Keys,
) -> None:
    """An incident is about one of the site's hosts where it can be, as there is no end of outsiders."""
    for row in range(len(keys)):
        family = families[row]
        if family == PROBES:
            subject = np.uint64(np.int64(start[row] // DAY) if np.isfinite(start[row]) else 0)
        elif family == _FLOOD or (inbound[row] and family != _SCAN):
            subject = combine(np.uint64(0), dst[row])
        elif family in (_CONTROL, _THEFT):
            subject = combine(src[row], dst[row])
        else:
            subject = src[row]
        keys[row] = combine(np.uint64(family + 1), subject)


@kernel
def _identify(
    keys: Keys,
    places: Places,
    start: NDArray[np.float64],
    numbers: NDArray[np.intp],
    values: Keys,
    records: Records,
    ids: Keys,
    members: Keys,
) -> int:
    """Give each flow its incident's id, and count the incidents begun. A day's silence ends one."""
    begun = 0
    for row in range(len(keys)):
        record, time = records[max(places[row], ~places[row])], start[row]
        if places[row] < 0 or abs(time - record["until"]) > DAY:
            record["upcoming"] = combine(
                keys[row], np.uint64(np.int64(time * 1000) if np.isfinite(time) else numbers[row])
            )
            record["until"] = time
            begun += 1
        record["until"] = np.fmax(record["until"], time)
        ids[row] = record["upcoming"]
        for kind in range(3):
            members[row, kind] = combine(ids[row] + np.uint64(kind), values[row, kind])
    return begun


@kernel
def _enter(
    ids: Keys,
    places: Places,
    start: NDArray[np.float64],
    numbers: NDArray[np.intp],
    new: NDArray[np.bool_],
    families: NDArray[np.uint8],
    rules: NDArray[np.uint8],
    inbound: NDArray[np.bool_],
    odds: Floats,
    margins: Floats,
    threshold: float,
    records: Records,
    ended: Records,
    kept: NDArray[np.bool_],
) -> None:
    finished = 0
    for row in range(len(ids)):
        place, margin = max(places[row], ~places[row]), margins[row]
        record = records[place]
        highest, distinct = record["highest"], record["distinct"]
        if record["id"] != ids[row]:
            ended[finished] = records[place]
            finished += 1
            record["id"], record["family"], record["flows"], record["opened"] = ids[row], families[row], 0, False
            record["first"] = record["last"] = start[row]
            record["level"] = -np.inf
            for kind in range(3):
                highest[kind], distinct[kind] = -np.inf, 0
            record["listed"].fill(0)
            record["samples"].fill(0)
        if record["flows"] < _SAMPLES:
            record["samples"][record["flows"]], kept[row] = numbers[row], True
        record["flows"] += 1
        record["first"], record["last"] = np.fmin(record["first"], start[row]), np.fmax(record["last"], start[row])
        for kind in range(3):
            if new[row, kind] and distinct[kind] < _LISTED:
                record["listed"][kind, distinct[kind]], kept[row] = numbers[row], True
            distinct[kind] += new[row, kind]
        if margin > highest[0]:
            record["peak"], record["rule"], record["inbound"], kept[row] = numbers[row], rules[row], inbound[row], True
            for kind in range(3):
                record["odds"][kind] = odds[row, kind]
        for rank in range(3):
            highest[rank], margin = max(highest[rank], margin), min(highest[rank], margin)
        if families[row] == PROBES:
            # The first knocks of one host's port scan are not yet the internet's background.
            level = highest[0] if distinct[0] > 1 or distinct[1] > 4 else -np.inf
        else:
            level = margins[row] if odds[row, 1] > 1 or margins[row] > _SURE else highest[2]
        record["level"] = max(record["level"], level)
        record["opened"], record["changed"] = record["opened"] or record["level"] > threshold, True
