"""Templates: the layouts that an exporter announces for its records."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tocsin.flows.netflow.elements import NAMES, NUMBERS, V5_FIELDS, WORDS
from tocsin.flows.netflow.headers import FIRST_DATA_SET, IPFIX, V9

MOST_FIELDS = 512
VARIABLE = 0xFFFF
UNREAD = -1

_SLOTS = {name: slot for slot, name in enumerate(NAMES)}
_SCOPE = -1  # stands as the enterprise of v9's scope fields, which have numbers of their own
_INTERFACE_SCOPE = 2


class DamagedTemplateError(ValueError):
    def __init__(self, template_id: int) -> None:
        self.template_id = template_id


@dataclass(frozen=True, eq=False)
class Template:
    steps: NDArray[np.int32]
    """A row for each stretch of a record: its size or `VARIABLE`, and its place in `NAMES` or `UNREAD`."""
    names: frozenset[str]
    least_bytes: int
    is_options: bool
    has_addresses: bool
    announcement: bytes
    """The template as the exporter sent it."""


def make_template(fields: Iterable[tuple[int, int, int]], is_options: bool, announcement: bytes) -> Template:
    """From each field's enterprise, element and size. Of an element given twice, the first counts."""
    steps: list[tuple[int, int]] = []
    names: set[str] = set()
    for enterprise, element, size in fields:
        found = WORDS.get(element, []) if enterprise == 0 else []
        name = "input" if (enterprise, element) == (_SCOPE, _INTERFACE_SCOPE) else NUMBERS.get((enterprise, element))
        if found and size == 4 * len(found) and found[0] not in names:
            steps += [(4, _SLOTS[word]) for word in found]
            names.update(found)
        elif name and 1 <= size <= 8 and name not in names:
            steps.append((size, _SLOTS[name]))
            names.add(name)
        elif steps and steps[-1][1] == UNREAD and steps[-1][0] + size < VARIABLE:
            steps[-1] = (steps[-1][0] + size, UNREAD)
        elif size:
            steps.append((size, UNREAD))
    least = sum(1 if size == VARIABLE else size for size, _ in steps)
    has_addresses = names >= {"src4", "dst4"} or names >= {"src6_0", "dst6_0"}
    return Template(np.array(steps, np.int32), frozenset(names), least, is_options, has_addresses, announcement)


V5_TEMPLATE = make_template([(0, *field) for field in V5_FIELDS], False, b"")


def read_templates(body: bytes, version: int, is_options: bool) -> Iterator[tuple[int, Template]]:
    """The templates in one set, by id. A withdrawal changes nothing, as RFC 7011 asks of a collector on UDP."""
    at, end = 0, len(body.rstrip(b"\0"))
    while at < end and at + 4 <= len(body):
        template_id, count = struct.unpack_from(">HH", body, at)
        if count == 0 and not (is_options and version == V9):
            at += 4
            continue
        start, at = at, at + (6 if is_options else 4)
        if is_options and version == V9:
            count = (count + int.from_bytes(body[at - 2 : at])) // 4
        if count > MOST_FIELDS or template_id < FIRST_DATA_SET:
            raise DamagedTemplateError(template_id)
        for _ in range(count):
            at += 8 if version == IPFIX and at < len(body) and body[at] & 0x80 else 4
        if at > len(body) or not (template := _parse(body[start:at], version, is_options)).least_bytes:
            raise DamagedTemplateError(template_id)
        yield template_id, template


@lru_cache(1024)
def _parse(announcement: bytes, version: int, is_options: bool) -> Template:
    scope_end = 6 + int.from_bytes(announcement[2:4]) if is_options and version == V9 else 0
    fields, at = [], 6 if is_options else 4
    while at < len(announcement):
        element, size = struct.unpack_from(">HH", announcement, at)
        enterprise = _SCOPE if at < scope_end else 0
        at += 4
        if version == IPFIX and element & 0x8000:
            element, enterprise, at = element & 0x7FFF, int.from_bytes(announcement[at : at + 4]), at + 4
        fields.append((enterprise, element, size))
    return make_template(fields, is_options, announcement)
