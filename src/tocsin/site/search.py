"""A search as people type it, such as `10.0.0.0/24 port:22 password`, turned into a `Query`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tocsin.detection import KINDS, SEVERITIES
from tocsin.detection.schema import DIRECTIONS
from tocsin.errors import TocsinError
from tocsin.settings import check
from tocsin.site.query import STATUSES, Query, read_moment

#: What a search shows when it names no status.
INBOX = ("open", "investigating")
KEYS = (
    *("address", "source", "destination", "port", "family", "severity", "direction"),
    *("status", "owner", "verdict", "since", "until", "id"),
)

_SHORT_KEYS = {"src": "source", "dst": "destination", "host": "address", "ip": "address"}
_WORD = re.compile(r'(?:[^\s"]|"[^"]*"?)+')
_LONGEST = 1000


def search(text: str = "", filters: Mapping[str, str] | None = None, *, me: str = "") -> Query:
    """`filters` are more conditions, by key. `me` is who `owner:me` means."""
    if len(text) > _LONGEST:
        raise TocsinError(f"a search has at most {_LONGEST:,} characters")
    given: dict[str, Any] = {}
    for key, value in [*(filters or {}).items(), *_conditions(text)]:
        if key not in KEYS:
            raise TocsinError(f"there is no filter {key!r}; choose from {', '.join(KEYS)}")
        value = value.strip() if key == "owner" else value.strip().lower()
        if given.setdefault(key, value) != value:
            raise TocsinError(f"{key} is given twice, as {given[key]} and as {value}")
    status = given.get("status")
    given["status"] = STATUSES if status == "all" else status.split(",") if status else INBOX
    if "owner" in given:
        given["owner"] = {"me": me, "nobody": ""}.get(given["owner"], given["owner"])
    given |= {key: read_moment(given[key], -1) for key in ("since", "until") if key in given}
    return check(Query, given, "the filter")


def _conditions(text: str) -> Iterator[tuple[str, str]]:
    loose = []
    for word in (found.replace('"', "") for found in _WORD.findall(text)):
        lower, (key, colon, value) = word.lower(), word.partition(":")
        if re.fullmatch(r"\d{1,5}", word):
            yield "port", word
        elif re.fullmatch(r"[0-9a-f]{6,16}", lower):
            yield "id", lower
        elif both := re.fullmatch(r"(\d+\.[\d.]+):(\d+)", word):
            yield from (("address", both[1]), ("port", both[2]))
        elif re.fullmatch(r"[0-9a-f]*[.:][0-9a-f.:/]*", lower):
            yield "address", word
        elif colon:
            yield _SHORT_KEYS.get(key.lower(), key.lower()), value
        elif lower in SEVERITIES:
            yield "severity", lower
        elif lower in DIRECTIONS:
            yield "direction", lower
        else:
            loose.append(lower)
    if loose:
        yield "family", _family(" ".join(loose))


def _family(words: str) -> str:
    if words in KINDS:
        return words
    found = [name for name, kind in KINDS.items() if words in name.replace("_", " ") or words in kind.title.lower()]
    if len(found) > 1:
        raise TocsinError(f"{words!r} could mean {' or '.join(found)}")
    if not found:
        raise TocsinError(f"{words!r} is not an address, a port, an id, a severity or a kind of attack")
    return found[0]
