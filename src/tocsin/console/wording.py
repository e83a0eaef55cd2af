"""How the templates write numbers, times and links."""

import shlex
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from flask import current_app, request

from tocsin.detection import KINDS, SEVERITIES
from tocsin.detection.schema import DIRECTIONS
from tocsin.features.definitions import show
from tocsin.flows import FAMILIES
from tocsin.site.query import STATUSES

_ABSENT = "\N{EN DASH}"
_LENGTHS = ((365 * 86_400, "y"), (86_400, "d"), (3600, "h"), (60, "min"))


def number(value: float | None) -> str:
    if value is None:
        return _ABSENT
    return f"{value:,.0f}" if abs(value) >= 10 or value == int(value) else f"{value:.2g}"


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'s' * (count != 1)}"


def percent(share: float | None) -> str:
    return _ABSENT if share is None else f"{number(100 * share)}%"


def risk(value: float) -> str:
    return f"{value:.2f}"


def size(count: float | None) -> str:
    return _ABSENT if count is None else show("src_bytes", count)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return _ABSENT
    if abs(seconds) < 1:
        return f"{number(1000 * seconds)} ms"
    unit, name = next((each for each in _LENGTHS if abs(seconds) >= each[0]), (1, "s"))
    return f"{number(seconds / unit)} {name}"


def utc(when: datetime | float) -> datetime:
    return when.astimezone(UTC) if isinstance(when, datetime) else datetime.fromtimestamp(when, UTC)


def moment(when: datetime | float | None, style: str = "%Y-%m-%d %H:%M:%S") -> str:
    return _ABSENT if when is None else f"{utc(when):{style}}"


def ago(when: datetime | float | None) -> str:
    """How long ago, or the date and time once that is over a day."""
    if when is None:
        return _ABSENT
    seconds = time.time() - utc(when).timestamp()
    if not -60 < seconds < 86_400:
        return moment(when, "%Y-%m-%d %H:%M")
    if seconds < 60:
        return "just now"
    return f"{seconds // 60:.0f} min ago" if seconds < 3600 else f"{seconds // 3600:.0f} h ago"


def words(name: str) -> str:
    return name.replace("_", " ")


def sentence(text: str) -> str:
    """The library's messages start with a small letter and have no full stop."""
    return text[:1].upper() + text[1:] + "." * text[-1:].isalnum()


def here(path: str | None = None, **changes: object) -> str:
    """This URL's parameters with some changed, from the first page again."""
    kept = {name: value for name, value in request.args.items() if name != "offset"} | changes
    parameters = urlencode({name: value for name, value in kept.items() if value})
    return (path or request.path) + "?" * bool(parameters) + parameters


def command(line: str) -> str:
    return f"tocsin {line} --home {shlex.quote(str(current_app.config['HOME']))}"


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each for each in (number, counted, percent, risk, size, duration, utc, moment, ago, words, sentence)
}
GLOBALS: dict[str, Any] = {
    "zip": zip,
    "here": here,
    "command": command,
    "KINDS": KINDS,
    "FAMILIES": FAMILIES,
    "SEVERITIES": SEVERITIES,
    "DIRECTIONS": DIRECTIONS,
    "STATUSES": STATUSES,
}
