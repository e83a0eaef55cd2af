"""Turn columns of cells, as text or already typed, into values. What cannot be read becomes null."""

import ipaddress
import math
import socket
from collections.abc import Callable
from functools import lru_cache

import polars as pl

ABSENT = ("", "-", "(empty)", "NaN", "nan", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "<none>")
_TRUTHS = {word: word[0].upper() for truth in ("true", "false") for word in (truth, truth.title(), truth.upper())}
_SPELLINGS: dict[str, str | None] = {**dict.fromkeys(ABSENT), **_TRUTHS}
_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = rf"^{_OCTET}\.{_OCTET}\.{_OCTET}\.{_OCTET}$"


def by_distinct(column: pl.Series, convert: Callable[[str], object], dtype: type[pl.DataType] = pl.String) -> pl.Series:
    """Call Python once for each distinct value, not for each row."""
    old = column.unique().drop_nulls()
    new = pl.Series([convert(value) for value in old], dtype=dtype)
    if dtype == pl.String and new.equals(old):
        return column
    return column.replace_strict(old, new, default=None, return_dtype=dtype)


def tidy(column: pl.Series) -> pl.Series:
    """Leave numbers, times and trimmed text, with null for every marker of absence and `T` or `F` for truth."""
    dtype = column.dtype
    if dtype.is_float():
        return column if math.isfinite(column.sum()) else column.set(~column.is_finite(), None)
    if dtype.is_integer() or dtype in (pl.Datetime, pl.Date):
        return column
    if dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if dtype == pl.List(pl.String):
        column = column.list.join(",")
    elif dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        column = pl.Series(column.name, [None if cell is None else str(cell) for cell in column.to_list()], pl.String)
    column = column.cast(pl.String).str.strip_chars()
    return column.replace(_SPELLINGS) if column.is_in(list(_SPELLINGS)).any() else column


def optional(flows: pl.DataFrame, name: str) -> pl.Expr:
    """The numbers in a column that the source may lack."""
    return pl.col(name).cast(pl.Float64, strict=False) if name in flows else pl.lit(None, pl.Float64)


def text(column: pl.Series) -> pl.Series:
    return column.cast(pl.String)


def number_or_text(column: pl.Series) -> pl.Series:
    """Numbers if every cell is one; otherwise the text, so that nothing is lost."""
    if column.dtype != pl.String:
        return column
    for part in (column.head(16), column):
        numbers = _floats(part)
        if numbers.null_count() > part.null_count():
            return column
    return tidy(numbers)


def number(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column if column.dtype.is_numeric() else column.clear(len(column)).cast(pl.Float64)
    numbers = _floats(column)
    if numbers.null_count() > column.null_count():
        # Argus writes some ports in hexadecimal.
        numbers = numbers.fill_null(column.str.extract(r"^0[xX](\w+)$").str.to_integer(base=16, strict=False))
    return tidy(numbers)


def _floats(column: pl.Series) -> pl.Series:
    """Full-width digits and the typographic minus sign are read too."""
    numbers = column.cast(pl.Float64, strict=False)
    if numbers.null_count() == column.null_count():
        return numbers
    return column.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-", literal=True).cast(pl.Float64, strict=False)


def count(column: pl.Series) -> pl.Series:
    numbers = number(column)
    if numbers.dtype == pl.Int64 and not (numbers < 0).any():
        return numbers
    if numbers.dtype.is_float():
        numbers = numbers.set(numbers != numbers.floor(), None)
    return numbers.cast(pl.UInt64, strict=False).cast(pl.Int64, strict=False)


def port(column: pl.Series) -> pl.Series:
    return count(column).cast(pl.UInt16, strict=False)


def flags(column: pl.Series) -> pl.Series:
    """TCP flags from a number, or from letters as nfdump writes them."""
    if column.dtype == pl.String:
        letters = by_distinct(column, lettered_flags, pl.UInt16)
        return (port(column).fill_null(letters) & 0xFF).cast(pl.UInt8)
    return (port(column) & 0xFF).cast(pl.UInt8)


def address(column: pl.Series) -> pl.Series:
    column = text(column)
    distinct = column.unique()
    odd = distinct.filter(~distinct.str.contains(_IPV4))
    canonical = pl.Series([canonical_address(written) for written in odd], dtype=pl.String)
    return column if canonical.equals(odd) else column.replace(odd, canonical)


@lru_cache(1 << 16)
def canonical_address(written: str) -> str | None:
    """RFC 5952's form for IPv6, with an IPv4-mapped address as plain IPv4."""
    try:
        parsed = ipaddress.ip_address(written.partition("%")[0])
    except ValueError:
        return None
    return str(getattr(parsed, "ipv4_mapped", None) or parsed)


def hex_address(canonical: str) -> str | None:
    try:
        return socket.inet_pton(socket.AF_INET6 if ":" in canonical else socket.AF_INET, canonical).hex()
    except (OSError, ValueError):
        return None


def lettered_flags(written: str) -> int | None:
    letters = set(written.upper()) - {"."}
    return sum(1 << "FSRPAUEC".index(letter) for letter in letters) if letters <= set("FSRPAUEC") else None
