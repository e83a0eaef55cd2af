"""Lay a plot out on a canvas. The template turns the numbers into SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tocsin.evaluation.results import Plot, Points

WIDTH, _HEIGHT = 480, 300
_ROW, _LETTER, _LONGEST_NAME = 26, 6.4, 28


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    log: bool
    #: Where `low` and `high` lie on the canvas.
    start: float
    end: float
    labels: Sequence[tuple[float, str]]

    def __call__(self, value: float) -> float:
        along = math.log10(max(value, 10**self.low)) if self.log else value
        return round(self.start + (along - self.low) / (self.high - self.low) * (self.end - self.start), 1)


@dataclass(frozen=True)
class Drawing:
    x: Axis
    y: Axis
    height: float
    series: list[tuple[str, Points]]


def lay_out(plot: Plot) -> Drawing:
    xs, ys = ([point[side] for series in plot.series for point in series.points] for side in (0, 1))
    if plot.diagonal:
        xs = ys = [0, 1]
    if plot.rows:
        names = [name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…" for name in plot.rows]
        left, bottom = 16 + _LETTER * max(map(len, names)), 10.0 + _ROW * max(len(names), 3)
        y = Axis(-0.5, len(names) - 0.5, False, 10, bottom, list(enumerate(names)))
    else:
        left, bottom = 58, _HEIGHT - 42
        y = _axis([0, *ys] if plot.from_zero else ys, plot.log_y, bottom, 10)
    x = _axis(xs, plot.log_x, left, WIDTH - 20)
    series = [(own.name, [(x(across), y(up)) for across, up in own.points]) for own in plot.series]
    if plot.rows:
        # Each series has its own lane in a row, so that equal values do not hide each other.
        lanes = [round(0.5 * _ROW * ((place + 0.5) / len(series) - 0.5), 1) for place in range(len(series))]
        series = [
            (name, [(across, up + lane) for across, up in points])
            for (name, points), lane in zip(series, lanes, strict=True)
        ]
    return Drawing(x, y, bottom + 42, series)


def _axis(values: Sequence[float], log: bool, start: float, end: float) -> Axis:
    if log:
        powers = [math.log10(value) for value in values if value > 0] or [0]
        first = math.floor(min(powers))
        last = max(math.ceil(max(powers)), first + 1)
        marks = [10.0**power for power in range(first, last + 1, 1 + (last - first) // 8)]
        return Axis(first, last, True, start, end, [(mark, _written(mark)) for mark in marks])
    low, high = min(values, default=0), max(values, default=1)
    if high - low < 1e-6:
        low, high = (0, high) if high > 1e-6 else (low, low + 1)
    size = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(size * times for times in (1, 2, 5, 10) if size * times * 6 >= high - low)
    marks = [step * place for place in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
    return Axis(marks[0], marks[-1], False, start, end, [(mark, _written(mark)) for mark in marks])


def _written(number: float) -> str:
    return f"{number:,.8f}".rstrip("0").rstrip(".")
