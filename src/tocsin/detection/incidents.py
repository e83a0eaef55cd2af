"""Incidents as people read them."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.detection.calibration import probability_of
from tocsin.detection.grouping import FAMILIES, NUMBER
from tocsin.detection.schema import INCIDENT_SCHEMA, KINDS, SAMPLE_COLUMNS, SEVERITIES
from tocsin.features import zero_trust
from tocsin.features.context import FROM_HOME, TO_HOME
from tocsin.features.slots import Records

_DIRECTIONS = {(0, 1): "inbound", (1, 0): "outbound", (1, 1): "internal", (0, 0): "external"}
_LISTS = {"src_addr": "sources", "dst_addr": "targets", "dst_port": "ports"}
#: Below the first risk an incident is one step less severe. Above the second, with this many flows, it is one more.
_UNSURE, _SURE, _LASTING = 0.8, 0.99, 100


def flows_numbered(kept: pl.DataFrame, numbers: Any) -> pl.DataFrame:
    rows: NDArray[np.intp] = np.searchsorted(kept[NUMBER].to_numpy(), numbers)
    return kept[rows].drop(NUMBER)


def describe(records: Records, kept: pl.DataFrame, drivers: Sequence[Any]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The incidents, the most pressing first, and their sample flows."""
    named = np.unique(np.concatenate([records[field].ravel() for field in ("peak", "samples", "listed")]))
    named = named[named > 0]
    shown = flows_numbered(kept, named).select(*SAMPLE_COLUMNS, FROM_HOME, TO_HOME)
    flows = dict(zip(named.tolist(), shown.iter_rows(named=True), strict=True))
    rows: list[dict[str, Any]] = []
    examples, owners = [], []
    contexts = zero_trust.shown(flows_numbered(kept, records["peak"])).to_list()
    for record, reasons, context in zip(records, drivers, contexts, strict=True):
        numbers = [number for number in dict.fromkeys([int(record["peak"]), *record["samples"].tolist()]) if number]
        peak, family, inbound = flows[numbers[0]], FAMILIES[record["family"]], bool(record["inbound"])
        kind, risk = KINDS[family], float(probability_of(record["highest"][0]))
        severity = kind.severity - inbound - (risk < _UNSURE) + (risk > _SURE and int(record["flows"]) >= _LASTING)
        incident: dict[str, Any] = {
            "id": f"{record['id']:016x}",
            "family": family,
            **(((inbound or family == "probes") and kind.outside) or kind.inside)._asdict(),
            "severity": SEVERITIES[max(severity, 0) if kind.severity else 0],
            "risk": risk,
            "flows": int(record["flows"]),
            **{end: None if np.isnan(record[end]) else round(record[end] * 1e6) for end in ("first", "last")},
            **{name: peak[name] for name in ("protocol", *_LISTS)},
            "direction": _DIRECTIONS.get((peak[FROM_HOME], peak[TO_HOME])),
            **dict(zip(_LISTS.values(), record["distinct"].tolist(), strict=True)),
            **{
                f"{name}s": list(dict.fromkeys(flows[number][name] for number in listed if number))
                for name, listed in zip(_LISTS, record["listed"].tolist(), strict=True)
            },
            "samples": [{name: flows[number][name] for name in SAMPLE_COLUMNS} for number in numbers],
            "drivers": reasons,
            "zero_trust": context,
        }
        rows.append(incident | {"title": _title(incident)})
        examples += numbers
        owners += [incident["id"]] * len(numbers)
    rows.sort(key=lambda row: (-SEVERITIES.index(row["severity"]), -round(row["risk"], 2), -row["flows"], row["id"]))
    whole = flows_numbered(kept, examples).with_columns(pl.col(pl.Float32).fill_nan(None), incident=pl.Series(owners))
    return pl.DataFrame(rows, INCIDENT_SCHEMA), whole


def _title(incident: dict[str, Any]) -> str:
    def several(word: str, name: str, plural: str) -> str:
        count = incident[_LISTS[name]]
        if count > 1:
            return f" {word} {count:,} {plural}"
        return f" {word} {incident[name]}" if count and incident[name] is not None else ""

    ports = several("on", "dst_port", "ports") if incident["ports"] > 1 else several("on port", "dst_port", "")
    hosts = several("from", "src_addr", "hosts") + several("to", "dst_addr", "hosts")
    return KINDS[incident["family"]].title + hosts + ports


def sensor_quiet(since: datetime, now: datetime) -> pl.DataFrame:
    kind = KINDS["sensor_quiet"]
    incident = {
        "id": hashlib.sha256(f"quiet {since.timestamp()}".encode()).hexdigest()[:16],
        "family": "sensor_quiet",
        "title": kind.title,
        "severity": SEVERITIES[kind.severity],
        "risk": 1.0,
        "first": since.astimezone(UTC),
        "last": now.astimezone(UTC),
        **dict.fromkeys(("flows", *_LISTS.values()), 0),
        **{name: [] for name, dtype in INCIDENT_SCHEMA.items() if dtype == pl.List},
    }
    return pl.DataFrame([incident], INCIDENT_SCHEMA)
