"""What spreadsheets do to a table: they run text as formulas, and write numbers in the local way."""

import polars as pl

_RISKY = r"'*[=+\-@\t\r\n]"
_LEAD = r"^\s*[-+]?[1-9]\d{0,2}"
_SPACE = r"[ '\xa0\u202f]"


def guard(frame: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before text that starts like a formula."""
    return _replace_start(frame, f"({_RISKY})", "'${1}")


def unguard(frame: pl.DataFrame) -> pl.DataFrame:
    return _replace_start(frame, f"'({_RISKY})", "${1}")


def _replace_start(frame: pl.DataFrame, pattern: str, new: str) -> pl.DataFrame:
    """Replacing is slow even where nothing matches, so look first."""
    found = frame.select(pl.col(pl.String).str.contains(f"^{pattern}").any())
    return frame.with_columns(frame[name.name].str.replace(f"^{pattern}", new) for name in found if name.item())


def plain_numbers(column: pl.Series, separator: str, *, whole: bool) -> pl.Series:
    """Rewrite 1,234.5 and 1.234,5 as 1234.5.

    Semicolons separate cells where the comma is the decimal mark. One mark before three digits, as in 1.234 there or in
    1,234 between tabs, sets off thousands only if such numbers are known to be `whole`.
    """
    groups = "+" if whole else "{2,}"
    if separator == ";":
        point_groups = rf"{_LEAD}((\.\d{{3}}){groups}|({_SPACE}\d{{3}})+|((\.|{_SPACE})\d{{3}})+,\d+)\s*$"
        local, marks = rf"{point_groups}|^\s*[-+]?\d+,\d+([eE][-+]?\d+)?\s*$", rf"\.|{_SPACE}"
    else:
        groups = "+" if separator == "," else groups
        local, marks = rf"{_LEAD}((,\d{{3}}){groups}|({_SPACE}\d{{3}})+|((,|{_SPACE})\d{{3}})+\.\d+)\s*$", f",|{_SPACE}"
    found = column.str.contains(local).arg_true()
    if found.is_empty():
        return column
    return column.clone().scatter(found, column.gather(found).str.replace_all(marks, "").str.replace(",", "."))
