"""A policy says what is done to each column. It never holds the key."""

import hashlib
import json
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias

from pydantic import AfterValidator, Field, model_serializer, model_validator

from tocsin.anonymization.fields import ADDED, FIELDS, KINDS, TELLS, derived_from, is_mac
from tocsin.anonymization.presets import PRESETS
from tocsin.anonymization.techniques import (
    BLACK_MARKER,
    KEEP,
    TECHNIQUES,
    Among,
    Quantiles,
    Round,
    Rule,
    Shift,
    Technique,
)
from tocsin.errors import TocsinError
from tocsin.settings import Strict, check, read_toml

MOST_K = 1_000_000


class _Layer(Strict):
    """Rules by the name of a group or a standard column."""

    model_config = Strict.model_config | {"extra": "allow"}
    __pydantic_extra__: dict[str, Rule]


class Policy(_Layer):
    """What it does not name follows its preset. A preset's name alone is a policy too."""

    preset: str = "default"
    #: Every record shares its sensitive fields with at least this many others.
    k: int | None = Field(default=None, ge=1, le=MOST_K)
    #: The source's own columns. Those that are not named here are dropped.
    columns: dict[str, Rule] = Field(default_factory=dict, max_length=2000)

    @cached_property
    def rules(self) -> dict[str, Technique]:
        """For `mac`, for each standard column, and for each of `columns`."""
        rules: dict[str, Technique] = dict.fromkeys(KINDS, KEEP)
        named: set[str] = set()
        for layer in (_Layer(**PRESETS["default"]), _Layer(**PRESETS[self.preset]), self):
            given = layer.model_extra or {}
            for field in filter(given.__contains__, FIELDS):
                rules |= dict.fromkeys(FIELDS[field], given[field])
            if isinstance(shift := given.get("times"), Shift) and "duration" not in given:
                rules["duration"] = Round(step=shift.step)
            named |= given.keys()
        rules |= {column: BLACK_MARKER for column in TELLS if column not in named and _shown(column, rules)}
        return rules | dict(sorted(self.columns.items()))

    def rule(self, column: str) -> Technique:
        return self.rules.get(column, self.rules["mac"] if is_mac(column) else BLACK_MARKER)

    def hides(self, *columns: str) -> bool:
        """Whether it changes any of these columns."""
        return any(self.rule(column) != KEEP for column in columns)

    @property
    def needs_key(self) -> bool:
        return any(rule.needs_key for rule in self.rules.values())

    @property
    def unmeasured(self) -> dict[str, Quantiles]:
        """The rules that wait for a median or other quantiles. See `freeze`."""
        return {column: rule for column, rule in self.rules.items() if isinstance(rule, Quantiles)}

    @property
    def hints(self) -> list[str]:
        """What the columns that were kept by name show of the hidden ones."""
        shown = {column: _shown(column, self.rules) for column in TELLS}
        return [f"{column} is kept, and hints at {' and '.join(own)}" for column, own in shown.items() if own]

    @cached_property
    def id(self) -> str:
        """The same for policies that do the same. The letter keeps it from being read as a number."""
        return "p" + hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:11]

    def changed(self, rules: Mapping[str, Technique], *, k: int | None) -> Self:
        return self.model_validate(_written(self.rules | dict(rules), k))

    def for_model(self) -> Self:
        """The policy that gives the same features with no key and no second pass.

        A model cannot tell a pseudonym from an address, nor a shifted time from a true one. It does not read other
        keyed columns at all, since they would mean nothing under another key.
        """
        keyless = {column: BLACK_MARKER for column, rule in self.rules.items() if rule.needs_key}
        changes: dict[str, Technique] = keyless | {column: KEEP for column in FIELDS["addresses"] if column in keyless}
        if isinstance(start := self.rules["start"], Shift):
            changes["start"] = Round(step=start.step)
        return self.changed(changes, k=None)

    @cached_property
    def model_id(self) -> str:
        """The same for policies that a model cannot tell apart."""
        return self.for_model().id

    def to_toml(self) -> str:
        """It has no headings, so it can be pasted under one in a site's settings."""
        written = _written(self.rules, self.k)
        columns = {f"columns.{_toml(name)}": rule for name, rule in written.pop("columns").items()}
        return "".join(f"{name} = {_toml(value)}\n" for name, value in (written | columns).items())

    @model_serializer
    def _in_full(self) -> dict[str, Any]:
        """A recorded policy names every column, so it stays the same if a preset changes."""
        return _written(self.rules, self.k)

    @model_validator(mode="before")
    @classmethod
    def _known_names(cls, given: Any) -> Any:
        given = {"preset": given} if isinstance(given, str) else given
        if isinstance(given, Mapping):
            if unknown := [name for name in given if name not in FIELDS and name not in cls.model_fields]:
                raise ValueError(
                    f"there is no field {', '.join(map(repr, unknown))}; choose from {', '.join(FIELDS)}, "
                    "or name a column of your own source under [columns]"
                )
            if (preset := str(given.get("preset", "default"))) not in PRESETS:
                raise ValueError(f"there is no preset {preset!r}; choose from {', '.join(PRESETS)}")
        return given

    @model_validator(mode="after")
    def _sound(self) -> Self:
        problems = [f"{name} cannot stand under [columns]" for name in self.columns if name in (*FIELDS, *ADDED)]
        for column, rule in self.rules.items():
            kinds = {KINDS[column]} if column in KINDS else {"mac"} if is_mac(column) else {"address", "number"}
            if not kinds.intersection(rule.kinds):
                suited = [name for name, technique in TECHNIQUES.items() if kinds.intersection(technique.kinds)]
                problems.append(f"{column} can take only {', '.join(suited)}")
            if column in self.columns and rule == KEEP and (hidden := _hidden(derived_from(column), self.rules)):
                problems.append(f"{column} cannot be kept as it is: it would give {' and '.join(hidden)} back")
        if problems:
            raise ValueError("\n  ".join(problems))
        return self


PolicySource: TypeAlias = Policy | Mapping[str, Any] | str | os.PathLike[str]


def load_policy(source: PolicySource) -> Policy:
    """From a preset's name, the path of a TOML file, or the same as a mapping."""
    if not isinstance(source, str | os.PathLike) or source in PRESETS:
        return check(Policy, source, "the policy")
    if not Path(source).is_file():
        raise TocsinError(f"{source} is neither a policy file nor a preset; the presets are {', '.join(PRESETS)}")
    return read_toml(Policy, Path(source))


def fixed_presets() -> dict[str, Policy]:
    """The presets that do the same to any flows, by name."""
    policies = {name: Policy(preset=name) for name in PRESETS}
    return {name: policy for name, policy in policies.items() if not policy.unmeasured}


def _check_frozen(policy: Policy) -> Policy:
    if policy.unmeasured:
        raise ValueError(
            f"the bins of {', '.join(policy.unmeasured)} depend on the flows; run `tocsin anonymize` on some usual "
            "flows, and copy in the policy that it writes beside its output"
        )
    return policy


def _check_live(policy: Policy) -> Policy:
    if policy.k:
        raise ValueError("k cannot be promised for flows that are still coming; remove it")
    return policy


#: For a model's card: it can be applied to one batch at a time.
FrozenPolicy = Annotated[Policy, AfterValidator(_check_frozen)]
#: For a site's settings: it also promises nothing that needs all the flows.
SitePolicy = Annotated[FrozenPolicy, AfterValidator(_check_live)]


def _hidden(columns: list[str] | tuple[str, ...], rules: Mapping[str, Technique]) -> list[str]:
    return [column for column in columns if rules[column] != KEEP]


def _shown(column: str, rules: Mapping[str, Technique]) -> list[str]:
    """The hidden columns that this one tells of. Flags and state show TCP, which is no secret if TCP is still named."""
    hidden = _hidden(TELLS[column], rules) if rules[column] == KEEP else []
    protocol = rules["protocol"]
    names_tcp = isinstance(protocol, Among) and not protocol.merge and "tcp" in protocol.values
    return [source for source in hidden if not (source == "protocol" and names_tcp)]


def _written(rules: Mapping[str, Technique], k: int | None) -> dict[str, Any]:
    tables = {column: rule.model_dump(mode="json") for column, rule in rules.items()}
    short = {column: table if len(table) > 1 else table["technique"] for column, table in tables.items()}
    standard = {column: short.pop(column) for column in KINDS}
    return {**({"k": k} if k else {}), **standard, "columns": short}


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{name} = {_toml(own)}" for name, own in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
