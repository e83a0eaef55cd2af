"""Records as JSON: one a line, or in one array."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from tocsin.errors import InputError
from tocsin.flows.files import NotFlowsError
from tocsin.flows.layouts.tables import TABLE
from tocsin.flows.lines import BOM, LONGEST_LINE, LineParser, count_byte, join_lines, keep_sound, split_lines
from tocsin.flows.options import ReadOptions
from tocsin.flows.table import SCHEMA
from tocsin.flows.tally import Tally
from tocsin.flows.translate import Translator

_SAMPLED_LINES = 200
_BETWEEN_OBJECTS = re.compile(rb"\}\s*(?:,|\]\s*\[)\s*\{")


def first_objects(head: bytes) -> list[dict[str, Any]]:
    return list(_objects(head.removeprefix(BOM).split(b"\n", _SAMPLED_LINES)[:_SAMPLED_LINES]))


def is_json_array(head: bytes) -> bool:
    return bool(re.match(rb"\s*\[\s*\{", head.removeprefix(BOM)))


def sound_json(lines: pl.Series, tally: Tally) -> pl.Series:
    """The lines that are JSON objects. Blank ones are dropped, and the rest counted as damaged."""
    lines = lines.str.strip_chars(" \t\r\ufeff")
    lines = lines.filter(lines != "")
    sound = lines.str.starts_with("{") & lines.str.json_path_match("$").is_not_null()
    return keep_sound(lines, sound, "not a JSON object", tally)


class JsonLines:
    """Reads with the keys seen so far, and looks for new ones only when a chunk has more keys than were read."""

    def __init__(self, head: bytes, options: ReadOptions) -> None:
        self._options = options
        self._schema: dict[str, pl.DataType] = {}
        self._learn(first_objects(head))
        if self.translator.layout is TABLE and {"ts", "uid"} <= set(self._schema):
            raise NotFlowsError("is a Zeek log, but not a conn log")

    def boundary(self, data: bytes) -> int:
        return data.rfind(b"\n") + 1

    def is_independent(self, chunk: bytes) -> bool:
        return False

    def parse(self, chunk: bytes, tally: Tally) -> pl.DataFrame:
        records = self._read(chunk)
        if records is None or _count_keys(chunk) != records.count().sum_horizontal().item():
            lines = split_lines(chunk) if records is not None else sound_json(split_lines(chunk), tally)
            shapes = lines.str.extract_all(r'"[^"]*"\s*:').list.join("")
            grown = self._learn(_objects(lines.filter(shapes.is_first_distinct())))
            if records is None or grown:
                records = self._read(join_lines(lines))
            if records is None:
                records = pl.read_ndjson(join_lines(lines), schema=dict.fromkeys(self._schema, pl.String))
        tally.records += records.height
        other_log = records["_path"] != "conn" if "_path" in records else None
        if other_log is not None and other_log.any():
            tally.records -= int(other_log.sum())
            records = records.remove(other_log)
        return self.translator(records, tally)

    def _read(self, chunk: bytes) -> pl.DataFrame | None:
        if not chunk or chunk.isspace():
            return pl.DataFrame(schema=self._schema)
        if count_byte(chunk, "\n") * len(self._schema) > 2 * len(chunk) + 1e6:
            raise InputError("has JSON records that share too few keys to make a table")
        try:
            return pl.read_ndjson(b"\n" + chunk, schema=self._schema)
        except pl.exceptions.PolarsError:
            return None

    def _learn(self, records: Iterable[dict[str, Any]]) -> bool:
        """Note new keys, and keys whose values are of more than one type. Returns whether anything changed."""
        schema = dict(self._schema)
        for record in records:
            for name, value in record.items():
                if value is not None or name not in schema:
                    dtype = _dtype(value)
                    schema[name] = dtype if schema.get(name, dtype) == dtype else pl.String()
        if schema == self._schema and schema:
            return False
        if not all(name.isprintable() for name in schema) or not schema:
            raise NotFlowsError("is JSON without usable keys")
        self.translator, self._schema = Translator(list(schema), self._options), schema
        return True


class JsonArray:
    """An array of objects, however it is indented, as nfdump writes it. It hands them on as lines."""

    def __init__(self, lines: LineParser) -> None:
        self._lines = lines
        self.translator = lines.translator

    def boundary(self, data: bytes) -> int:
        start = max(0, len(data) - LONGEST_LINE)
        return max((found.end() - 1 for found in _BETWEEN_OBJECTS.finditer(data, start)), default=0)

    def is_independent(self, chunk: bytes) -> bool:
        return False

    def parse(self, chunk: bytes, tally: Tally) -> pl.DataFrame:
        lines = as_lines(chunk)
        return self._lines.parse(lines, tally) if lines.strip() else SCHEMA.to_frame()


def as_lines(part: bytes) -> bytes:
    part = part.removeprefix(BOM).translate(None, b"\r\n").strip(b" \t[],")
    return _BETWEEN_OBJECTS.sub(b"}\n{", part) + b"\n"


def _objects(lines: Iterable[bytes | str]) -> Iterator[dict[str, Any]]:
    for line in lines:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(record, dict):
            yield record


def _dtype(value: object) -> pl.DataType:
    if isinstance(value, bool):
        return pl.Boolean()
    if isinstance(value, int | float):
        return pl.Float64()
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return pl.List(pl.String)
    return pl.String()


def _count_keys(chunk: bytes) -> int:
    text = np.frombuffer(chunk, np.uint8)
    return int(np.count_nonzero((text[:-1] == ord('"')) & (text[1:] == ord(":"))))
