"""Tables as text: CSV and its kin."""

import re
from itertools import pairwise

import polars as pl

from tocsin.errors import InputError
from tocsin.flows.header import Header
from tocsin.flows.layouts.tables import FLOW_TABLE
from tocsin.flows.lines import BOM, count_byte, join_lines, keep_sound, split_lines
from tocsin.flows.options import ReadOptions
from tocsin.flows.spreadsheet import plain_numbers, unguard
from tocsin.flows.table import SCHEMA
from tocsin.flows.tally import Tally
from tocsin.flows.translate import Translator

_MOST_LINES_IN_A_CELL = 50
_QUOTED = r'"(?:[^"]|"")*"'
_TOTALS = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)

Schema = dict[str, type[pl.DataType]]


class Delimited:
    """A clean chunk is parsed once, straight into numbers. Only one that fails is gone through line by line."""

    def __init__(self, header: Header, options: ReadOptions) -> None:
        self.header = header
        self.translator = Translator(header.names, options)
        self._as_text: Schema = dict.fromkeys(self.translator.names, pl.String)
        self._schema: Schema | None = None
        self._above = "".join(f"{line}\n" for line in header.lines).encode()
        self._mark = rf"\x{ord(header.separator):02x}"
        cell = f'(?:{_QUOTED}|[^"\n{self._mark}]*)'
        self._well_quoted = f"^{cell}(?:{self._mark}{cell})*$"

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

    def is_independent(self, chunk: bytes) -> bool:
        return True

    def parse(self, chunk: bytes, tally: Tally) -> pl.DataFrame:
        chunk = chunk.removeprefix(BOM)
        for above in (self._above, self._above.replace(b"\n", b"\r\n")):
            chunk = chunk.removeprefix(above)
        if self._schema is None:
            self._read_and_learn(self._sound_lines(chunk[: chunk.rfind(b"\n", 0, 1 << 16) + 1], Tally()))
        records = self._clean(chunk)
        if records is None:
            chunk = self._sound_lines(chunk, tally)
            records = self._read(chunk, self._schema)
        if records is None:
            records = self._read_and_learn(chunk)
        tally.records += records.height
        if _ends_with_totals(records):
            tally.skip("a row of totals")
            records = records.head(-1)
        if self.translator.layout is FLOW_TABLE:
            records = unguard(records)
        if self.header.separator == ";" or (self.header.quoted and (self.header.separator != "," or b'"' in chunk)):
            records = self._with_plain_numbers(records)
        return self.translator(records, tally, tidy=not self.header.quoted and b" " not in chunk)

    def _clean(self, chunk: bytes) -> pl.DataFrame | None:
        """The records, if every line is one. Polars refuses a long line; counting separators finds a short one."""
        separator, lines = self.header.separator, count_byte(chunk, "\n")
        surplus = count_byte(chunk, separator) - lines * (len(self.header.names) - 1)
        quoted = self.header.quoted and b'"' in chunk
        if surplus < 0 or (surplus and not quoted) or (quoted and f'{separator} "'.encode() in chunk):
            return None
        records = self._read(chunk, self._schema)
        if records is None or records.height != lines or _may_hold_other_lines(records):
            return None
        if quoted:
            texts = (column for column in records if column.dtype == pl.String)
            surplus -= sum(int(column.str.count_matches(separator, literal=True).sum()) for column in texts)
        return None if surplus else records

    def _read(self, chunk: bytes, schema: Schema | None) -> pl.DataFrame | None:
        if not chunk:
            return pl.DataFrame(schema=schema or self._as_text)
        try:
            return pl.read_csv(
                # Polars would take a chunk that starts like a compressed file for one.
                chunk if chunk[:1].isdigit() else b"\n" + chunk,
                skip_lines=0 if chunk[:1].isdigit() else 1,
                has_header=False,
                schema=schema or self._as_text,
                separator=self.header.separator,
                quote_char='"' if self.header.quoted else None,
                null_values=["-", "(empty)"] if b"(" in chunk else "-",
                encoding="utf8" if chunk.isascii() else "utf8-lossy",
            )
        except pl.exceptions.PolarsError:
            return None

    def _read_and_learn(self, sound: bytes) -> pl.DataFrame:
        """Read as text, and note which columns hold only numbers."""
        records = self._read(sound, None)
        if records is None:
            raise InputError("has lines that cannot be split into cells")
        if records.height:
            self._schema = {column.name: self._dtype(column) for column in records}
        return records

    def _dtype(self, column: pl.Series) -> type[pl.DataType]:
        if self.translator.is_text(column.name) or column.null_count() == len(column) or self.header.decimal_comma:
            return pl.String
        column = column.str.strip_chars_start(" ")
        # With semicolons, a count written 1.000 is a thousand.
        counts = [pl.Int64] if self.header.separator == ";" else [pl.Int64, pl.Float64]
        for dtype in counts if _is_whole(column.name) else [pl.Float64]:
            if column.cast(dtype, strict=False).null_count() == column.null_count():
                return dtype
        return pl.String

    def _sound_lines(self, chunk: bytes, tally: Tally) -> bytes:
        separator = self.header.separator
        lines = split_lines(chunk).str.strip_prefix("\ufeff")
        quoted = self.header.quoted and b'"' in chunk
        if quoted:
            lines = self._join_broken_cells(lines)
        no_record = "|".join(filter(None, [rf'^[\s"\x1a{self._mark}]*$', self.translator.layout.trailer]))
        lines = lines.filter(~lines.str.contains(no_record) & ~lines.is_in(list(self.header.lines)))
        if separator == " ":
            lines = lines.str.strip_chars().str.replace_all(r"\s+", " ")
        mended = self._mend_quotes(lines) if quoted else lines
        bare = mended.str.replace_all(_QUOTED, "") if quoted else mended
        whole = bare.str.count_matches(separator, literal=True) == len(self.header.names) - 1
        keep_sound(lines, whole, "wrong number of fields", tally)
        return join_lines(mended.filter(whole))

    def _mend_quotes(self, lines: pl.Series) -> pl.Series:
        """Drop spaces around quoted cells. In a line that is still not well quoted, a quote is a plain character."""
        separator, line = self.header.separator, pl.first()
        trimmed = line.str.replace_all(f"(^|{self._mark}) *({_QUOTED}) *", "${1}${2}")
        doubled = line.str.replace_all('"', '""', literal=True)
        plain = '"' + doubled.str.replace_all(separator, f'"{separator}"', literal=True) + '"'
        forms = [pl.when(form.str.contains(self._well_quoted)).then(form) for form in (line, trimmed)]
        return lines.to_frame().select(pl.coalesce(*forms, plain)).to_series()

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
            separators = re.sub(_QUOTED, "", record).count(self.header.separator)
            if separators == len(self.header.names) - 1 and re.match(self._well_quoted, record):
                texts[first : last + 1] = [record, *[None] * (last - first)]
        return pl.Series(texts, dtype=pl.String).drop_nulls()

    def _with_plain_numbers(self, records: pl.DataFrame) -> pl.DataFrame:
        # A flow table that no spreadsheet has saved again must read back as itself, whatever text it holds.
        as_written = self.translator.layout is FLOW_TABLE and self.header.separator == ","
        return records.with_columns(
            plain_numbers(column, self.header.separator, whole=self.header.decimal_comma or _is_whole(column.name))
            for column in records
            if column.dtype == pl.String and not self.translator.is_text(column.name)
            if column.name in SCHEMA or not as_written
        )


def _ends_with_totals(records: pl.DataFrame) -> bool:
    last_row = records.row(-1) if records.height else ()
    first_cell = next((cell for cell in last_row if cell), "")
    return bool(_TOTALS.fullmatch(str(first_cell).strip()))


def _is_whole(name: str) -> bool:
    name = name.removeprefix("_")
    return name in SCHEMA and SCHEMA[name].is_integer()


def _may_hold_other_lines(records: pl.DataFrame) -> bool:
    """An empty row, or the header again where no column of numbers would have refused it."""
    numbers = [column for column in records if column.dtype != pl.String]
    if not all(column.has_nulls() for column in numbers):
        return False
    return not numbers or bool(pl.select(pl.all_horizontal(column.is_null() for column in numbers).any()).item())
