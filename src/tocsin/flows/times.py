"""Times, as sensors and spreadsheets write them. Each cell is read by itself, whatever its neighbours hold."""

import re

import polars as pl

from tocsin.errors import InputError
from tocsin.flows.table import TIME

_YEAR_1900 = -2_208_988_800_000_000
_LAST_MICROSECOND = 253_402_300_799_000_000  # the end of the year 9999, past which Python has no dates
_COMMON = ("%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y/%m/%d %H:%M:%S%.f")
_FIXED_WIDTH = re.compile(r"\d{4}([-/])\d\d\1\d\d([T ])\d\d:\d\d:\d\d(?:\.(\d{3}|\d{6}))?(Z?)")
_CLOCKS = (" %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M", " %H:%M%#z", " %I:%M:%S%.f %p", " %I:%M %p", "")
_DATES = {
    r"^\d{4}-": "%Y-%m-%d",
    r"^\d{1,2}[ -][A-Za-z]+[ -]\d{4}": "%d %B %Y",
    r"^[A-Za-z]+ \d{1,2} \d{4}": "%B %d %Y",
}
_YEAR_LAST = r"^(?<first>\d{1,2})(?<mark>[/.-])(?<second>\d{1,2})[/.-](?<year>\d{4}|\d{2})\b(?<clock>.*)"


def read_times(column: pl.Series, date_order: str | None = None, *, from_zero: bool = False) -> pl.Series:
    """Unless the clock may run `from_zero`, a number before 1973 is no time: it may be a spreadsheet's day."""
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        return column.dt.convert_time_zone("UTC").cast(TIME)
    if column.dtype.is_temporal():
        return column.cast(TIME)
    times = _from_epoch(column.cast(pl.Float64, strict=False), 0 if from_zero else 1e14)
    if column.dtype != pl.String:
        return times
    for form in (*_fixed_form(column), *_COMMON):
        if times.null_count() == column.null_count():
            return times
        times = times.fill_null(_parse(column, form))
    if times.null_count() == column.null_count():
        return times
    return times.fill_null(_spelled(column.set(times.is_not_null(), None), date_order))


def _from_epoch(numbers: pl.Series, least_microseconds: float) -> pl.Series:
    """The size of a number tells its unit: seconds would reach 1e11 in the year 5138."""
    value = pl.first()
    scale = pl.when(value < 1e11).then(1e6).when(value < 1e14).then(1e3).when(value < 1e17).then(1.0).otherwise(1e-3)
    micros = (value * scale).round()
    times = (
        pl.when(micros.is_between(least_microseconds, _LAST_MICROSECOND))
        .then(micros)
        .cast(pl.Int64, strict=False)
        .cast(TIME)
    )
    return numbers.to_frame().select(times.alias(numbers.name)).to_series()


def _fixed_form(column: pl.Series) -> list[str]:
    """The first cell's exact form. Polars reads one of fixed width several times as fast as a general one."""
    found = _FIXED_WIDTH.fullmatch(str(column.first(ignore_nulls=True)))
    if not found:
        return []
    dash, space, fraction, zone = found.groups()
    return [f"%Y{dash}%m{dash}%d{space}%H:%M:%S{f'.%{len(fraction)}f' if fraction else ''}{zone}"]


def _parse(column: pl.Series, form: str) -> pl.Series:
    times = column.str.to_datetime(form, time_unit="us", time_zone="UTC", strict=False, cache=False)
    # %Y takes two digits too, which would put 14/03/24 in the year 14.
    sane = times.to_physical().is_between(_YEAR_1900, _LAST_MICROSECOND)
    return times if sane.all() else times.set(~sane, None)


def _spelled(column: pl.Series, date_order: str | None) -> pl.Series:
    column = column.str.replace(r"(:\d\d),(\d)", "${1}.${2}").str.replace_all(r",?\s+", " ")
    column = column.str.replace(r"(\d)T(\d)", "${1} ${2}").str.replace(r" ?(UTC|GMT|Z)$", "")
    column = column.str.replace(r"^(\d{4})[/.](\d+)[/.]", "${1}-${2}-").str.replace(r"-([A-Za-z]+)-", " ${1} ")
    column = _year_first(column, date_order).fill_null(column)
    times = pl.Series(column.name, [], TIME).clear(len(column))
    for pattern, date in _DATES.items():
        left = column.set(~column.str.contains(pattern), None)
        for clock in _CLOCKS:
            if left.null_count() == len(left):
                break
            times = times.fill_null(_parse(left, date + clock))
            left = left.set(times.is_not_null(), None)
    return times


def _year_first(column: pl.Series, date_order: str | None) -> pl.Series:
    parts = column.str.extract_groups(_YEAR_LAST).struct.unnest()
    first, second, year = (pl.col(name).cast(pl.Int32, strict=False) for name in ("first", "second", "year"))
    unsure = (first <= 12) & (second <= 12) & (first != second) & (pl.col("mark") != ".")
    if date_order is None and len(doubts := column.filter(parts.select(unsure).to_series())):
        raise InputError(f"the date in {doubts[0]!r} could be day first or month first; give --date-order dmy or mdy")
    day_first = (second <= 12) & ((first > 12) | (date_order != "mdy"))
    month, day = (pl.when(day_first).then(a).otherwise(b) for a, b in ((second, first), (first, second)))
    year = year + pl.when(year < 70).then(2000).when(year < 100).then(1900).otherwise(0)
    return parts.select(pl.format("{}-{}-{}{}", year, month, day, "clock").alias(column.name)).to_series()
