"""Label flows from a small table of incidents that the operator knows of."""

import csv
import ipaddress
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.errors import InputError
from tocsin.flows.cells import hex_address
from tocsin.flows.header import find_header
from tocsin.flows.labels import FAMILIES, UNFLAGGED_WEIGHT, judge
from tocsin.flows.layouts.layout import key
from tocsin.flows.times import read_times

HOST_WEIGHT = 0.5
"""An incident that names one side only takes in that host's ordinary traffic too."""
PAIR_WEIGHT = 0.8

_MOST_BYTES = 1 << 20
_COLUMNS = ("address", "peer", "port", "start", "end", "family", "name", "note")
_DAY = 86_400_000_000
_EVER = 1 << 62

Span = tuple[str, str]
"""The first and last address of a network, as `_sortable` writes them."""


@dataclass(frozen=True)
class _Incident:
    address: Span
    peer: Span | None
    port: int | None
    start: int
    end: int
    verdict: tuple[str | None, str | None, str | None, float]


class KnownIncidents:
    """Flows of an incident become attacks, and flows with no label become benign; both with less than full weight."""

    def __init__(self, path: str | os.PathLike[str], date_order: str | None = None) -> None:
        try:
            self._incidents = _read(Path(path), date_order)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        except (InputError, csv.Error) as error:
            raise InputError(f"{path}: {error}") from None

    def label(self, flows: pl.DataFrame) -> pl.DataFrame:
        matched = self._match(flows)
        verdicts = [("benign", None, None, UNFLAGGED_WEIGHT), *(incident.verdict for incident in self._incidents)]
        schema = flows.select("label", "family", "attack_name", "label_weight").schema
        found = pl.DataFrame(verdicts, schema, orient="row")[matched]
        # A flow without addresses or a time could belong to any incident, and a full-weight label is better evidence.
        placed = pl.all_horizontal(pl.col("src_addr", "dst_addr", "start").is_not_null())
        unlabelled, weak = pl.col("label").is_null(), pl.col("label_weight") < 1
        replaced = pl.when(pl.Series(matched > 0)).then(unlabelled | weak).otherwise(unlabelled & placed)
        return flows.with_columns(pl.when(replaced).then(column).otherwise(column.name) for column in found)

    def _match(self, flows: pl.DataFrame) -> NDArray[np.int64]:
        """For each flow, the number of the last incident that it belongs to, or 0."""
        distinct = pl.concat([flows["src_addr"], flows["dst_addr"]]).unique().drop_nulls()
        known = pl.DataFrame({"text": distinct, "order": pl.Series(map(_sortable, distinct), dtype=pl.String)})
        known = known.sort("order")
        order, ranks = known["order"].to_numpy(), pl.int_range(known.height, eager=True)
        src, dst = (
            flows[name].replace_strict(known["text"], ranks, default=-1, return_dtype=pl.Int64).to_numpy()
            for name in ("src_addr", "dst_addr")
        )
        begin = flows["start"].dt.epoch("us")
        finish = begin + (flows["duration"].fill_null(0).clip(0, 1e9) * 1e6).cast(pl.Int64)
        begins, finishes = begin.fill_null(_EVER).to_numpy(), finish.fill_null(-_EVER).to_numpy()
        ports = flows["dst_port"].cast(pl.Int32).fill_null(-1).to_numpy()

        def within(side: NDArray[np.int64], span: Span) -> NDArray[np.bool_]:
            return (side >= np.searchsorted(order, span[0])) & (side < np.searchsorted(order, span[1], "right"))

        matched = np.zeros(flows.height, np.int64)
        for number, incident in enumerate(self._incidents, 1):
            during = (finishes >= incident.start) & (begins <= incident.end)
            if not during.any():
                continue
            out, back = within(src, incident.address), within(dst, incident.address)
            if incident.peer:
                out, back = out & within(dst, incident.peer), back & within(src, incident.peer)
            matched[during & (out | back) & (True if incident.port is None else ports == incident.port)] = number
        return matched


def _sortable(address: str) -> str:
    digits = hex_address(address) or ""
    return f"{len(digits):02}{digits}"


def _read(path: Path, date_order: str | None) -> list[_Incident]:
    with path.open("rb") as file:
        content = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise InputError("is over 1 MB, the limit for known incidents")
    text = content.decode("utf-8-sig", errors="replace")
    header = find_header(text)
    names = [key(name) for name in header.names]
    if "address" not in names or not set(names) <= {*_COLUMNS, ""}:
        raise InputError(f"needs the column address, and may have {', '.join(_COLUMNS[1:])}; it has {', '.join(names)}")
    lines = text.split("\n")[len(header.lines) :]
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    incidents = []
    for cells in ([cell.strip() for cell in row] for row in reader):
        if not any(cells) or cells[0].startswith("#") or cells == header.names:
            continue
        try:
            if any(cells[len(names) :]):
                raise ValueError("it has more cells than the header")
            incidents.append(_incident(dict(zip(names, cells, strict=False)), date_order))
        except (ValueError, InputError) as error:
            raise InputError(f"line {len(header.lines) + reader.line_num}: {error}") from None
    if not incidents:
        raise InputError("lists no incident")
    return incidents


def _incident(row: dict[str, str], date_order: str | None) -> _Incident:
    peer, port, start, end, family, name = (row.get(column, "") for column in _COLUMNS[1:-1])
    port = port.removesuffix(".0")
    if port and not (port.isdecimal() and int(port) < 1 << 16):
        raise ValueError(f"{port!r} is not a port")
    first = _time(start, date_order) if start else -_EVER
    last = _time(end, date_order) if end else _EVER
    if end and ":" not in end and last % _DAY == 0:
        last += _DAY - 1
    if last < first:
        raise ValueError("the incident ends before it starts")
    family = "_".join(family.lower().replace("-", " ").split())
    if family not in ("", "benign", *FAMILIES):
        raise ValueError(f"{family!r} is not a family; choose from benign, {', '.join(FAMILIES)}")
    verdict = judge(["benign" if family == "benign" else "attack", name], family or None, ())
    return _Incident(
        _span(row.get("address", "")),
        _span(peer) if peer else None,
        int(port) if port else None,
        first,
        last,
        (*verdict, PAIR_WEIGHT if peer or port else HOST_WEIGHT),
    )


def _span(written: str) -> Span:
    network = ipaddress.ip_network(written, strict=False)
    return _sortable(str(network[0])), _sortable(str(network[-1]))


def _time(written: str, date_order: str | None) -> int:
    micros: int | None = read_times(pl.Series([written]), date_order).dt.epoch("us").item()
    if micros is None:
        raise ValueError(f"{written!r} is not a time; write it as 2024-03-18 14:30:00")
    return micros
