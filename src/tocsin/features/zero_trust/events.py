"""Authentication events, from the lines of a JSON Lines or CSV log."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import polars as pl

from tocsin.errors import InputError
from tocsin.flows import Tally, cells
from tocsin.flows.table import TIME
from tocsin.flows.times import read_times

#: `result` is `success`, `failure` or `logout`. `similarity` is how like the user's usual behaviour the login was.
EVENT_SCHEMA = pl.Schema(
    {
        "time": TIME,
        **dict.fromkeys(("user", "address", "result"), pl.String()),
        **dict.fromkeys(("mfa", "certificate"), pl.Boolean()),
        "similarity": pl.Float64(),
    }
)
REQUIRED = ("time", "user", "address", "result")

#: Each field's names, in lower case and with only their letters.
_NAMES = {
    "time": "time timestamp ts datetime eventtime",
    "user": "user username identity account",
    "address": "address ip ipaddress srcaddr srcip sourceip clientip",
    "result": "result outcome eventoutcome success",
    "mfa": "mfa multifactor",
    "certificate": "certificate cert certificatevalid certvalid",
    "similarity": "similarity behavior behaviour",
}
_FIELDS = {name: field for field, names in _NAMES.items() for name in names.split()}
_YES, _NO = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0")
_TRUTHS = dict.fromkeys((*_YES, "valid"), True) | dict.fromkeys((*_NO, "invalid", "expired", "revoked", "none"), False)
_RESULTS = {
    **dict.fromkeys((*_YES, "success", "succeeded", "ok", "accept", "accepted"), "success"),
    **dict.fromkeys((*_NO, "failure", "fail", "failed", "denied", "reject", "rejected"), "failure"),
    **dict.fromkeys(("logout", "logoff"), "logout"),
}
_SEPARATORS, _MOST_TITLE_LINES, _LONGEST_NAME = ",;\t|", 30, 256
_TEXT = dict.fromkeys(EVENT_SCHEMA, pl.String)

Record = dict[str, str | None]


@lru_cache(1024)
def _field(name: str) -> str | None:
    return _FIELDS.get(re.sub("[^a-z]", "", name.lower()))


class EventParser:
    """One file's lines, a part at a time. The first part tells its format."""

    def __init__(self, date_order: str | None = None) -> None:
        self._date_order = date_order
        self._is_json = False
        self._separator = ""
        self._header: list[str | None] = []

    def parse(self, text: str, tally: Tally) -> pl.DataFrame:
        text = io.StringIO(text, newline=None).read()  # any line ending
        if not self._is_json and not self._header and text.strip():
            text = self._read_head(text)
        records = self._objects(text.split("\n"), tally) if self._is_json else self._rows(text, tally)
        return self._events(pl.DataFrame(list(records), _TEXT), tally)

    def _read_head(self, text: str) -> str:
        """Returns the text below the header."""
        lines = text.split("\n", _MOST_TITLE_LINES)
        nearest: set[str | None] = set()
        for place, line in enumerate(lines[:_MOST_TITLE_LINES]):
            if line.lstrip().startswith("{"):
                self._is_json = True
                return text
            for separator in _SEPARATORS:
                header = [_field(name) for name in line.split(separator)]
                if set(REQUIRED) <= set(header):
                    if twice := [field for field in EVENT_SCHEMA if header.count(field) > 1]:
                        raise InputError(f"has more than one column for {twice[0]}; keep one")
                    self._separator, self._header = separator, header
                    return "\n".join(lines[place + 1 :])
                nearest = max(nearest, set(header), key=len)
        missing = ", ".join(field for field in REQUIRED if field not in nearest)
        raise InputError(f"is neither JSON Lines nor a UTF-8 table of authentication events: no column for {missing}")

    def _objects(self, lines: Sequence[str], tally: Tally) -> Iterable[Record]:
        for line in filter(str.strip, lines):
            tally.records += 1
            try:
                event = json.loads(line)
            except (ValueError, RecursionError):
                event = None
            if isinstance(event, dict):
                yield {field: _cell(value) for name, value in event.items() if (field := _field(name))}
            else:
                tally.damage("not a JSON object", line)

    def _rows(self, text: str, tally: Tally) -> Iterable[Record]:
        width = len(self._header)
        # A line at a time, so that a stray quote in a user's name costs no other event.
        for line in io.StringIO(text):
            try:
                row = next(csv.reader([line], delimiter=self._separator or ",", skipinitialspace=True))
            except csv.Error:
                row = [line]
            if not "".join(row).strip() or list(map(_field, row[:1])) == self._header[:1] != [None]:
                continue
            tally.records += 1
            if len(row) < width or any(row[width:]):
                tally.damage("another number of cells than the header has", line)
            else:
                yield {field: cell for field, cell in zip(self._header, row, strict=False) if field}

    def _events(self, written: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        written = written.select(pl.all().str.strip_chars().replace(dict.fromkeys(cells.ABSENT)))
        words = {name: pl.col(name).str.to_lowercase() for name in EVENT_SCHEMA}
        number = pl.col("similarity").str.replace(",", ".").str.strip_chars_end(" %").cast(pl.Float64, strict=False)
        share = pl.when(pl.col("similarity").str.ends_with("%")).then(number / 100).otherwise(number)
        events = written.select(
            time=read_times(written["time"].str.replace(r"^(\d+),(\d+)$", "${1}.${2}"), self._date_order),
            # A name is shown among other lines, and must not pass for one of them.
            user=words["user"].str.head(_LONGEST_NAME).str.replace_all(r"[\p{Cc}\p{Zl}\p{Zp}]", "\ufffd"),
            address=cells.address(written["address"]),
            result=words["result"].str.strip_suffix(".").replace_strict(_RESULTS, default=None, return_dtype=pl.String),
            **{
                name: words[name].replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)
                for name in ("mfa", "certificate")
            },
            similarity=pl.when(share.is_between(0, 1)).then(share),
        )
        for name in EVENT_SCHEMA:
            if name not in REQUIRED and (unread := events[name].null_count() - written[name].null_count()):
                tally.nulled[name] += unread
        for name in REQUIRED:
            lost = events[name].is_null()
            if lost.any():
                tally.damage(f"no readable {name}", written[name].filter(lost)[0] or "nothing", int(lost.sum()))
                events, written = events.filter(~lost), written.filter(~lost)
        return events


def _cell(value: object) -> str | None:
    """JSON can spell half of a surrogate pair, which is not text."""
    return None if value is None or isinstance(value, dict | list) else str(value).encode(errors="replace").decode()
