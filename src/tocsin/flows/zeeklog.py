"""Zeek's own text format: `#` lines that name the columns, then one record a line."""

import re

import polars as pl

from tocsin.errors import InputError
from tocsin.flows.delimited import Delimited
from tocsin.flows.files import NotFlowsError
from tocsin.flows.header import Header
from tocsin.flows.layouts import recognise
from tocsin.flows.layouts.zeek import ZEEK
from tocsin.flows.lines import BOM
from tocsin.flows.options import ReadOptions
from tocsin.flows.table import SCHEMA
from tocsin.flows.tally import Tally

_FIELDS = re.compile(rb"^#fields(\W)([^\r\n]*)", re.MULTILINE)
_NEEDED = {
    "start": "ts",
    "src_addr": "id.orig_h",
    "dst_addr": "id.resp_h",
    "dst_port": "id.resp_p",
    "protocol": "proto",
}
_SPACES = b"   "  # IoT-23 sets its label columns off with these


def is_zeek_log(head: bytes) -> bool:
    return bool(_FIELDS.search(head.removeprefix(BOM)[:8192])) or b"#separator" in head[:20]


class ZeekLog:
    """Logs joined with `cat` are read too: each `#fields` line starts a new table."""

    def __init__(self, head: bytes, options: ReadOptions) -> None:
        self._options = options
        fields = _FIELDS.search(head.removeprefix(BOM))
        if not fields:
            raise NotFlowsError("is a Zeek log with no #fields line")
        self._start(fields)

    def _start(self, fields: re.Match[bytes]) -> None:
        self._fields = fields[0]
        self._spaced = _SPACES in fields[2]
        separator = fields[1].decode("latin-1")
        names = fields[2].replace(_SPACES, fields[1]).decode(errors="replace").rstrip(separator).split(separator)
        if recognise(names) is not ZEEK or not separator.isascii():
            raise NotFlowsError("is a Zeek log, but not a conn log")
        self._table = Delimited(Header(separator, names, quoted=False), self._options)
        self.translator = self._table.translator
        if missing := [theirs for ours, theirs in _NEEDED.items() if ours not in self.translator.names]:
            raise InputError(f"is a Zeek conn log without the column {', '.join(missing)}")

    def boundary(self, data: bytes) -> int:
        return data.rfind(b"\n") + 1

    def is_independent(self, chunk: bytes) -> bool:
        return b"#" not in chunk or b"#fields" not in chunk

    def parse(self, chunk: bytes, tally: Tally) -> pl.DataFrame:
        chunk = chunk.removeprefix(BOM)
        batches = []
        parts: list[bytes] = []
        start = search = 0
        while (mark := chunk.find(b"#", search)) >= 0:
            search = chunk.find(b"\n", mark) + 1 or len(chunk)
            # A record may start with a spreadsheet's error, such as #N/A.
            if (mark and chunk[mark - 1] != ord("\n")) or chunk[mark + 1 : mark + 2].isupper():
                continue
            parts.append(chunk[start:mark])
            start = search
            if (fields := _FIELDS.match(chunk[mark:search])) and fields[0] != self._fields:
                batches.append(self._records(parts, tally))
                parts = []
                self._start(fields)
        batches.append(self._records([*parts, chunk[start:]], tally))
        return pl.concat(batches, how="diagonal_relaxed")

    def _records(self, parts: list[bytes], tally: Tally) -> pl.DataFrame:
        records = b"".join(parts)
        if not records:
            return SCHEMA.to_frame()
        if self._spaced:
            records = records.replace(_SPACES, self._table.header.separator.encode())
        return self._table.parse(records, tally)
