"""A search as people type it, such as `10.0.0.0/24 port:22 password`, turned into a `Query`."""

import re
from collections.abc import Mapping
from typing import Any

from tocsin.detection import KINDS, SEVERITIES
from tocsin.detection.schema import DIRECTIONS
from tocsin.errors import TocsinError
from tocsin.settings import check
from tocsin.site.query import STATUSES, Query, read_moment

#: What a search shows when it names no status.
INBOX = ("open", "investigating")
KEYS = (
    *("address", "peer", "source", "destination", "port", "family", "severity", "direction"),
    *("status", "owner", "verdict", "since", "until", "id", "community_id"),
)

_SHORT_KEYS = {"src": "source", "dst": "destination", "host": "address", "ip": "address", "kind": "family"}
_WORD = re.compile(r'(?:[^\s"]|"[^"]*"?)+')
#: How a word shows what it is. The first that fits the whole word counts, and its groups are the conditions.
_SHAPES = [
    re.compile(shape, re.IGNORECASE)
    for shape in (
        r"(?P<community_id>1:[a-z0-9+/]{27}=?)",
        r"(?P<port>\d{1,5})",
        r"(?P<id>[0-9a-f]{6,16}|(?=.*\d)[0-9a-f]{4,5})",
        r"https?://.*/incidents/(?P<id>[0-9a-f]+)",
        r"(?P<address>\d+\.[\d.]+):(?P<port>\d+)",
        r"\[(?P<address>[0-9a-f.:]+)\](?::(?P<port>\d+))?",
        r"(?P<address>[0-9a-f]*[.:][0-9a-f.:/]*)",
        f"(?P<severity>{'|'.join(SEVERITIES)})",
        f"(?P<direction>{'|'.join(DIRECTIONS)})",
    )
]
#: As in `10.0.0.5:51234 -> 10.0.0.9:22`. Incidents are not kept by it.
_SOURCE_PORT = re.compile(r"(\.\d{1,3}|\]):\d+ *->")
_LONGEST = 1000


def search(text: str = "", filters: Mapping[str, str] | None = None, *, me: str = "") -> Query:
    """`filters` are more conditions, by key. `me` is who `owner:me` means."""
    if len(text) > _LONGEST:
        raise TocsinError(f"a search has at most {_LONGEST:,} characters")
    conditions, words = _read(text)
    if text.strip() and not conditions and not words:
        raise TocsinError(f"there is nothing to search for in {text.strip()!r}")
    given: dict[str, Any] = {}
    for key, written in [*(filters or {}).items(), *conditions]:
        if key not in KEYS:
            raise TocsinError(f"there is no filter {key!r}; choose from {', '.join(KEYS)}")
        value = written.strip() if key in ("owner", "community_id") else written.strip().lower()
        field = "peer" if key == "address" and given.get(key, value) != value else key
        if given.setdefault(field, value) != value:
            raise TocsinError(f"{key} is given twice, as {given[field]} and as {value}")
    # Whoever names one incident or flow wants it even if it is closed.
    status = given.get("status", "all" if given.keys() & {"id", "community_id"} else None)
    given["status"] = STATUSES if status == "all" else status.split(",") if status else INBOX
    if "owner" in given:
        given["owner"] = {"me": me, "nobody": ""}.get(given["owner"], given["owner"])
    if "community_id" in given:
        # A URL turns a plus into a space, and a double click leaves out the padding.
        given["community_id"] = given["community_id"].replace(" ", "+").rstrip("=") + "="
    given |= {key: read_moment(given[key], -1) for key in ("since", "until") if key in given}
    family = "_".join(words)
    if family in KINDS and "family" not in given:
        given["family"] = family
    elif words:
        given["words"] = words
    return check(Query, given, "the filter")


def _read(text: str) -> tuple[list[tuple[str, str]], list[str]]:
    """The conditions by key, and the words that are left."""
    conditions: list[tuple[str, str]] = []
    words = []
    # Reports write 192.0.2[.]1, so that it is no link.
    plain = _SOURCE_PORT.sub(r"\1 ", text.replace("[.]", "."))
    for found in _WORD.findall(plain):
        word = found.replace('"', "").strip(",;()").rstrip(".")
        key, colon, value = word.partition(":")
        if shaped := next(filter(None, (shape.fullmatch(word) for shape in _SHAPES)), None):
            conditions += [(name, part) for name, part in shaped.groupdict().items() if part]
        elif colon and not found.startswith('"'):
            conditions.append((_SHORT_KEYS.get(key.lower(), key.lower()), value))
        elif any(character.isalnum() for character in word):
            words.append(word.lower())
    return conditions, words
