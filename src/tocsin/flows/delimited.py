"""Tables as text: CSV and its kin."""

import re
from itertools import pairwise

import numpy as np
import polars as pl

from tocsin.flows.cells import ABSENT
from tocsin.flows.header import Header, find_header
from tocsin.flows.layouts.tables import FLOW_TABLE
from tocsin.flows.lines import join_lines, keep_sound, split_lines
from tocsin.flows.options import ReadOptions
from tocsin.flows.spreadsheet import unguard
from tocsin.flows.table import SCHEMA
from tocsin.flows.tally import Tally
from tocsin.flows.translate import Translator

_BOM = b"\xef\xbb\xbf"
_MOST_LINES_IN_A_CELL = 50


class Delimited:
    """A clean chunk is parsed once, straight into numbers. Only one that fails is gone through line by line."""

    def __init__(self, header: Header, options: ReadOptions) -> None:
        self.header = header
        self.translator = Translator(header.names, options)
        self._schema: dict[str, type[pl.DataType]] | None = None
        self._above = "".join(f"{line}\n" for line in header.lines).encode()
        separator = re.escape(header.separator) if header.separator == "|" else header.separator
        self._blank = rf'^[\s"\x1a{separator}]*$'
        self._separator = separator
        self._quoted_cell = rf'(^|{separator}) *"(?:[^"]|"")*" *'

    @classmethod
    def from_head(cls, head: bytes, options: ReadOptions) -> "Delimited":
        return cls(find_header(head.decode("utf-8-sig", errors="replace")), options)

    def boundary(self, data: bytes) -> int:
        end = data.rfind(b"\n") + 1
        if not self.header.quoted or b'"' not in data:
            return end
        # A quoted cell may hold line breaks: do not stop inside one.
        odd, earlier = data.count(b'"', 0, end) % 2, end
        for _ in range(_MOST_LINES_IN_A_CELL):
            if not odd:
                return earlier
            start = data.rfind(b"\n", 0, max(earlier - 1, 0)) + 1
            odd, earlier = (odd + data.count(b'"', start, earlier)) % 2, start
        return end

    def parse(self, chunk: bytes, tally: Tally) -> pl.DataFrame:
        chunk = chunk.removeprefix(_BOM)
        for above in (self._above, self._above.replace(b"\n", b"\r\n")):
            chunk = chunk.removeprefix(above)
        records = self._clean(chunk)
        if records is None:
            records = self._typed(self._sound_lines(chunk, tally))
        tally.records += records.height
        if self.translator.layout is FLOW_TABLE:
            records = unguard(records)
        return self.translator(records, tally, tidy=not self.header.quoted)

    def _clean(self, chunk: bytes) -> pl.DataFrame | None:
        """The records, if every line is one. Polars refuses a long line; counting separators finds a short one."""
        if self._schema is None:
            self._learn(chunk[: chunk.rfind(b"\n", 0, 1 << 16) + 1])
        try:
            records = self._read(chunk, self._schema)
        except pl.exceptions.PolarsError:
            return None
        separator = self.header.separator
        separators = np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord(separator))
        if self.header.quoted and b'"' in chunk:
            texts = (column for column in records if column.dtype == pl.String)
            separators -= sum(int(column.str.count_matches(separator, literal=True).sum()) for column in texts)
        if separators != records.height * (records.width - 1) or self._may_hold_other_lines(records):
            return None
        return records

    def _may_hold_other_lines(self, records: pl.DataFrame) -> bool:
        """An empty row, or the header again where no column of numbers would have refused it."""
        if all(dtype == pl.String for dtype in records.dtypes):
            return True
        return all(column.has_nulls() for column in records if column.dtype != pl.String) and bool(
            records.select(pl.all_horizontal(pl.exclude(pl.String).is_null()).any()).item()
        )

    def _typed(self, chunk: bytes) -> pl.DataFrame:
        try:
            return self._read(chunk, self._schema)
        except pl.exceptions.PolarsError:
            return self._learn(chunk)

    def _learn(self, chunk: bytes) -> pl.DataFrame:
        """Read as text, and note which columns hold only numbers."""
        try:
            records = self._read(chunk, None)
        except pl.exceptions.PolarsError:
            if self._schema is None:
                return pl.DataFrame()
            raise
        numbers = records.select(pl.all().str.strip_chars_start(" ").cast(pl.Float64, strict=False).null_count()).row(0)
        self._schema = {}
        for column, nulls in zip(records, numbers, strict=True):
            numeric = nulls == column.null_count() < records.height and not self.translator.is_text(column.name)
            whole = numeric and column.name in SCHEMA and column.cast(pl.Int64, strict=False).null_count() == nulls
            self._schema[column.name] = pl.Int64 if whole else pl.Float64 if numeric else pl.String
        return records

    def _read(self, chunk: bytes, schema: dict[str, type[pl.DataType]] | None) -> pl.DataFrame:
        schema = schema or dict.fromkeys(self.translator.names, pl.String)
        if not chunk:
            return pl.DataFrame(schema=schema)
        # Polars would take a chunk that starts like a compressed file for one, so a line of ours goes first.
        return pl.read_csv(
            b"\n" + chunk,
            skip_lines=1,
            has_header=False,
            schema=schema,
            separator=self.header.separator,
            quote_char='"' if self.header.quoted else None,
            null_values=list(ABSENT[1:3]),
            encoding="utf8" if chunk.isascii() else "utf8-lossy",
        )

    def _sound_lines(self, chunk: bytes, tally: Tally) -> bytes:
        lines = split_lines(chunk).str.strip_prefix("\ufeff")
        quoted = self.header.quoted and b'"' in chunk
        if quoted:
            lines = self._join_broken_cells(lines)
        lines = lines.filter(~lines.str.contains(self._blank) & ~lines.is_in(list(self.header.lines)))
        if trailer := self.translator.layout.trailer:
            lines = lines.filter(~lines.str.contains(trailer))
        if self.header.separator == " ":
            lines = lines.str.strip_chars().str.replace_all(r"\s+", " ")
        bare = lines
        if quoted:
            lines = lines.str.replace_all(rf'(^|{self._separator}) +"', '${1}"')
            bare = lines.str.replace_all(self._quoted_cell, "${1}")
        whole = bare.str.count_matches(self.header.separator, literal=True) == len(self.header.names) - 1
        lines, bare = keep_sound(lines, whole, "wrong number of fields", tally), bare.filter(whole)
        if quoted:
            lines = keep_sound(lines, ~bare.str.contains('"', literal=True), "stray quote", tally)
        return join_lines(lines)

    def _join_broken_cells(self, lines: pl.Series) -> pl.Series:
        """Make one line of a record whose quoted cells hold line breaks."""
        odd = (lines.str.count_matches('"', literal=True) % 2 == 1).arg_true().to_list()
        if len(odd) < 2:
            return lines
        texts: list[str | None] = lines.to_list()
        for first, last in pairwise(odd):
            if texts[first] is None or last - first > _MOST_LINES_IN_A_CELL:
                continue
            record = "\n".join(map(str, texts[first : last + 1]))
            bare = re.sub(self._quoted_cell, r"\1", record)
            if '"' not in bare and bare.count(self.header.separator) == len(self.header.names) - 1:
                texts[first : last + 1] = [record, *[None] * (last - first)]
        return pl.Series(texts, dtype=pl.String).drop_nulls()
