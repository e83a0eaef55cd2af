"""Find a table's separator and column names in the head of its file."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tocsin.flows.cells import canonical_address
from tocsin.flows.files import NotFlowsError
from tocsin.flows.layouts import LAYOUTS, recognise
from tocsin.flows.layouts.tables import TABLE

_SEPARATORS = ",\t;| "
_MOST_TITLE_LINES = 30
_DECIMAL_COMMA = re.compile(r"[;\n]-?\d[\d.]{0,20},\d+[;\r\n]")
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Header:
    separator: str
    names: Sequence[str]
    lines: Sequence[str] = ()
    """The lines above the first record, as written."""
    quoted: bool = True
    decimal_comma: bool = False
    """Whether the head shows numbers such as 1,5 between semicolons. A point then sets off thousands."""


def find_header(head: str) -> Header:
    header = _header(head)
    return replace(header, decimal_comma=header.separator == ";" and bool(_DECIMAL_COMMA.search(head)))


def _header(head: str) -> Header:
    lines = [line.removesuffix("\r") for line in head.split("\n", 200)[:200]]
    tables = {separator: _rows(lines, separator) for separator in _SEPARATORS}
    for place in range(min(len(lines), _MOST_TITLE_LINES)):
        for separator, rows in tables.items():
            if len(row := rows[place]) < 2:
                continue
            for layout in LAYOUTS.values():
                if layout.unnamed and (names := layout.unnamed(row) or (not row[-1] and layout.unnamed(row[:-1]))):
                    # A line above may be a title, or a damaged record that must be counted.
                    titles = [line for line, cells in zip(lines, rows[:place], strict=False) if _are_names(cells)]
                    return Header(separator, [*names, ""][: len(row)], titles)
            if _are_names(row) and recognise(row) is not TABLE and _fits(row, rows[place + 1 :]):
                return Header(separator, row, lines[: place + 1])
    return _unknown_header(lines, tables)


def _unknown_header(lines: list[str], tables: dict[str, list[list[str]]]) -> Header:
    """The separator is the one that splits the most lines alike; the header is the first full line of that width."""
    shapes = Counter(
        (separator, len(row))
        for separator, rows in tables.items()
        for row in rows
        if len(row) > 1 and any(row) and separator != " "
    )
    most = max(shapes.values(), default=0)
    if most < max(1, 0.4 * sum(bool(line.strip()) for line in lines)):
        raise NotFlowsError("is not a table, a sensor's log or a capture")
    separator, width = max(shapes, key=lambda shape: (shapes[shape], shape[1]))
    rows = tables[separator]
    used = max(sum(map(bool, row)) for row in rows if len(row) == width)
    for place, row in enumerate(rows[:_MOST_TITLE_LINES]):
        if len(row) == width and sum(map(bool, row)) >= max(2, used - 1, 0.6 * used):
            if _are_names(row):
                return Header(separator, row, lines[: place + 1])
            break
    raise NotFlowsError("has no header line with a name for each column, and is not of a known source")


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    """Some exporters end each record with a separator, but not the header. It then gets an unnamed last column."""
    first, *rest = (_cells(line, separator) for line in lines)
    records = [row for row in rest[:-1] if any(row)]  # the last line may be cut short
    if records and _are_names(first) and all(row[len(first) :] == [""] for row in records):
        first.append("")
    return [first, *rest]


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []


def _are_names(row: list[str]) -> bool:
    return not any(_NUMBER.fullmatch(cell) or canonical_address(cell) for cell in row)


def _fits(names: list[str], rows: list[list[str]]) -> bool:
    """A title may hold a column's name too, but the rows below it are of another width."""
    widths = [len(row) for row in rows if any(row)]
    return len(widths) <= 1 or len(names) in widths
