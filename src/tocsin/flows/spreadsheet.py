"""Keep text from traffic from running as a formula when a CSV file is opened in a spreadsheet."""

import polars as pl

_RISKY = r"'*[=+\-@\t\r\n]"


def guard(frame: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before text that starts like a formula."""
    return frame.with_columns(pl.col(pl.String).str.replace(rf"^({_RISKY})", "'${1}"))


def unguard(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(pl.col(pl.String).str.replace(rf"^'({_RISKY})", "${1}"))
