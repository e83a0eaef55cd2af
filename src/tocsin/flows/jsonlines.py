"""JSON with one record a line."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from tocsin.flows.files import NotFlowsError
from tocsin.flows.layouts.tables import TABLE
from tocsin.flows.lines import join_lines, keep_sound, split_lines
from tocsin.flows.options import ReadOptions
from tocsin.flows.tally import Tally
from tocsin.flows.translate import Translator


def is_json_lines(head: bytes) -> bool:
    return any(True for _ in objects(head.removeprefix(b"\xef\xbb\xbf").split(b"\n", 5)[:5]))


def objects(lines: Iterable[bytes | str]) -> Iterator[dict[str, Any]]:
    for line in lines:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(record, dict):
            yield record


class JsonLines:
    def __init__(self, head: bytes, options: ReadOptions) -> None:
        self._options = options
        keys = list({name: None for record in objects(head.split(b"\n")) for name in record})
        self.translator = Translator(keys, options)
        if self.translator.layout is TABLE and {"ts", "uid"} <= set(keys):
            raise NotFlowsError("is a Zeek log, but not a conn log")

    def boundary(self, data: bytes) -> int:
        return data.rfind(b"\n") + 1

    def parse(self, chunk: bytes, tally: Tally) -> pl.DataFrame:
        try:
            records = pl.read_ndjson(chunk, infer_schema_length=None)
        except pl.exceptions.PolarsError:
            lines = split_lines(chunk)
            lines = keep_sound(lines, lines.str.json_path_match("$").is_not_null(), "not JSON", tally)
            records = pl.read_ndjson(join_lines(lines), infer_schema_length=None)
        tally.records += records.height
        return Translator(records.columns, self._options)(records, tally)
