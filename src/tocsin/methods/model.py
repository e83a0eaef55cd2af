"""A trained model, and its file: safetensors arrays with one JSON header. Nothing in the file is ever executed."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from pydantic import BaseModel

from tocsin.anonymization import FrozenPolicy
from tocsin.atomic import replacing
from tocsin.errors import ModelError
from tocsin.features import CONTEXT_PREFIX, columns_of
from tocsin.features.trail import is_trail
from tocsin.federation import Defence, Privacy
from tocsin.flows import SCHEMA
from tocsin.methods.base import Predictor
from tocsin.methods.registry import find_method
from tocsin.packing import pack, unpack

FORMAT_VERSION = 1
MOST_BYTES = 1 << 30
# Any sensor leaves these out of many flows, so a batch without them is no sign of the wrong kind of input.
_OFTEN_ABSENT = {"duration", "service", "state", "src_flags", "dst_flags", "src_payload", "dst_payload"}


class Card(BaseModel):
    """What a model was trained on, and how. It holds nothing that the hub could not see."""

    method: str
    settings: dict[str, Any]
    seed: int
    sites: int
    #: Labelled flows by class, over all the sites.
    flows: dict[str, int]
    #: The distinct sets of features that the sites had.
    layouts: list[list[str]]
    #: The guarantee, with the unit that it protects, and what the run spent of it. None if the sums were exact.
    privacy: Privacy | None = None
    epsilon_spent: float | None = None
    defence: Defence | None = None
    #: How the flows were anonymised. The detector does the same to the flows that it scores; no key is needed.
    anonymization: FrozenPolicy | None = None
    #: Sites that the run went on without, and why.
    left_out: dict[str, str] = {}
    #: Why training stopped early, if it did. The model is then the last good one.
    stopped: str | None = None
    #: What the tests for backdoors found.
    triggers: list[str] = []
    #: What training chose and found, such as the columns that it pruned.
    findings: dict[str, Any] = {}


@dataclass(frozen=True)
class Model:
    predictor: Predictor
    card: Card

    @property
    def trail(self) -> bool:
        """Whether flows must be given their trails before it scores them."""
        return any(map(is_trail, self.predictor.reads))

    def check_columns(self, flows: pl.DataFrame) -> None:
        """Refuse flows that lack most of what the model reads at every kind of site that trained it."""
        present = {column.name for column in flows if column.name not in SCHEMA or column.null_count() < len(column)}
        if self.trail and (unknown := [name for name in ("start", "src_addr", "dst_addr") if name not in present]):
            raise ModelError(
                f"a {self.card.method} model needs each flow's hosts and time; missing columns: {', '.join(unknown)}"
            )
        reads = {
            name: (weight, set(columns_of(name)) - present)
            for name, weight in self.predictor.reads.items()
            if not name.startswith(CONTEXT_PREFIX) and not (set(columns_of(name)) - present) & _OFTEN_ABSENT
        }
        shortfalls = []
        for layout in self.card.layouts:
            own = [reads[name] for name in layout if name in reads]
            if total := sum(weight for weight, _ in own):
                share = sum(weight for weight, lacking in own if lacking) / total
                shortfalls.append((share, sorted({column for _, lacking in own for column in lacking})))
        share, columns = min(shortfalls, default=(0, []))
        if share > 0.5:
            raise ModelError(f"the flows lack most of what the model reads; missing columns: {', '.join(columns)}")

    def to_bytes(self) -> bytes:
        """The same model always gives the same bytes."""
        arrays, state = self.predictor.state()
        fields = {**arrays, "version": FORMAT_VERSION, "card": self.card.model_dump(mode="json"), "state": state}
        return pack({**fields, "sha256": _digest(fields)})

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(self.to_bytes())

    @classmethod
    def from_bytes(cls, content: bytes, name: str = "the model") -> Self:
        try:
            fields = unpack(content)
            if fields["version"] > FORMAT_VERSION:
                raise ModelError(
                    f"{name} has format version {fields['version']}, and this Tocsin reads up to {FORMAT_VERSION}; "
                    "upgrade Tocsin"
                )
            if fields.pop("sha256") != _digest(fields):
                raise ModelError(f"{name} is damaged: its checksum does not match")
            card = Card.model_validate(fields["card"])
            return cls(find_method(card.method).restore(fields, fields["state"]), card)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ModelError(f"{name} is damaged, or is not a Tocsin model") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            if Path(path).stat().st_size > MOST_BYTES:
                raise ModelError(f"{path} is not a Tocsin model: it is over {MOST_BYTES >> 30} GB")
            return cls.from_bytes(Path(path).read_bytes(), str(path))
        except OSError as error:
            raise ModelError(f"cannot read the model {path}: {error.strerror}") from error


def _digest(fields: Mapping[str, Any]) -> str:
    """Over the content, not its container, so that it does not depend on how safetensors lays out a file."""
    digest = hashlib.sha256()
    for name, value in sorted(fields.items()):
        if isinstance(value, np.ndarray):
            digest.update(json.dumps([name, value.dtype.str, value.shape]).encode() + value.tobytes())
        else:
            digest.update(json.dumps([name, value], sort_keys=True).encode())
    return digest.hexdigest()
