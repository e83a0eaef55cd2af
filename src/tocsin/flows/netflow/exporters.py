"""What each exporter has told about itself, within limits, and in a form that outlives a restart."""

import json
from collections import OrderedDict
from collections.abc import Mapping
from enum import IntEnum
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from tocsin.flows.netflow.templates import Template, read_templates

MOST_EXPORTERS = 1024
MOST_TEMPLATES = 16_384
"""Of all exporters together. Room is made at the cost of the one that has most."""
MOST_FACTS = 512
"""Of each exporter."""
ANY_DOMAIN = -1


class Fact(IntEnum):
    """What options records say. Each fact is kept under its version, domain, kind and subject."""

    RATE = 0
    SAMPLER_RATE = 1
    INTERFACE_RATE = 2
    BOOTED = 3


class Exporter:
    def __init__(self, name: str) -> None:
        self.name = name
        self.templates: dict[tuple[int, int, int], Template] = {}
        """By version, observation domain and id."""
        self.facts: dict[tuple[int, int, int, int], int] = {}


class _Saved(BaseModel):
    format: Literal[1]
    templates: list[tuple[Literal[9, 10], int, bool, str]]
    facts: list[tuple[int, int, int, int, int]] = Field(max_length=MOST_FACTS)


class Exporters:
    def __init__(self) -> None:
        self._by_name: OrderedDict[str, Exporter] = OrderedDict()
        self._templates = 0
        self._changed: set[str] = set()
        self._saved: set[str] = set()

    def __getitem__(self, name: str) -> Exporter:
        """A new exporter takes the place of the one that has been silent longest, if there is no other room."""
        if name not in self._by_name:
            if len(self._by_name) >= MOST_EXPORTERS:
                oldest, forgotten = self._by_name.popitem(last=False)
                self._templates -= len(forgotten.templates)
                (self._changed.add if oldest in self._saved else self._changed.discard)(oldest)
            self._by_name[name] = Exporter(name)
        self._by_name.move_to_end(name)
        return self._by_name[name]

    def define(self, exporter: Exporter, key: tuple[int, int, int], template: Template) -> None:
        old = exporter.templates.pop(key, None)
        if old is None or (old.announcement, old.is_options) != (template.announcement, template.is_options):
            self._changed.add(exporter.name)
        if old is None and self._templates >= MOST_TEMPLATES:
            greedy = exporter
            if 2 * len(exporter.templates) < MOST_TEMPLATES:
                greedy = max(self._by_name.values(), key=lambda other: len(other.templates))
            self.forget(greedy, next(iter(greedy.templates)))
        self._templates += old is None
        exporter.templates[key] = template

    def forget(self, exporter: Exporter, key: tuple[int, int, int]) -> None:
        if exporter.templates.pop(key, None):
            self._templates -= 1
            self._changed.add(exporter.name)

    def learn(self, exporter: Exporter, key: tuple[int, int, int, int], value: int) -> None:
        if exporter.facts.pop(key, None) != value:
            self._changed.add(exporter.name)
        if len(exporter.facts) >= MOST_FACTS:
            del exporter.facts[next(iter(exporter.facts))]
        exporter.facts[key] = value

    def changes(self) -> dict[str, bytes | None]:
        """JSON for each exporter that has changed since the last call; None for one that is forgotten."""
        changed = {name: _dump(self._by_name[name]) if name in self._by_name else None for name in self._changed}
        self._saved = (self._saved | self._changed) & self._by_name.keys()
        self._changed = set()
        return changed

    def restore(self, saved: Mapping[str, bytes]) -> None:
        """Take back what `changes` gave. An exporter whose entry cannot be read is waited for like a new one."""
        for name, text in saved.items():
            try:
                entry = _Saved.model_validate_json(text)
                for version, domain, is_options, announcement in entry.templates:
                    for number, template in read_templates(bytes.fromhex(announcement), version, is_options):
                        self.define(self[name], (version, domain, number), template)
            except (ValidationError, ValueError):
                continue
            self[name].facts = {fact[:4]: fact[4] for fact in entry.facts}
        self._saved, self._changed = set(saved), set()


def _dump(exporter: Exporter) -> bytes:
    templates = [(*key[:2], value.is_options, value.announcement.hex()) for key, value in exporter.templates.items()]
    facts = [(*key, value) for key, value in exporter.facts.items()]
    return json.dumps({"format": 1, "templates": templates, "facts": facts}).encode()
