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
import safetensors.numpy
from pydantic import BaseModel
from safetensors import SafetensorError

from tocsin.atomic import replacing
from tocsin.errors import ModelError
from tocsin.features import columns_of
from tocsin.flows import SCHEMA
from tocsin.methods.base import Arrays, Predictor
from tocsin.methods.registry import find_method

FORMAT_VERSION = 1
MOST_BYTES = 1 << 30
_KEY = "tocsin"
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


@dataclass(frozen=True)
class Model:
    predictor: Predictor
    card: Card

    def check_columns(self, flows: pl.DataFrame) -> None:
        """Refuse flows that lack most of what the model reads at every kind of site that trained it."""
        present = {column.name for column in flows if column.name not in SCHEMA or column.null_count() < len(column)}
        reads = {
            name: (weight, set(columns_of(name)) - present)
            for name, weight in self.predictor.reads.items()
            if not name.startswith("context_") and not (set(columns_of(name)) - present) & _OFTEN_ABSENT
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
        header = {"version": FORMAT_VERSION, "card": self.card.model_dump(mode="json"), "state": state}
        header["sha256"] = _digest(header, arrays)
        contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        return safetensors.numpy.save(contiguous, {_KEY: json.dumps(header, sort_keys=True)})

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(self.to_bytes())

    @classmethod
    def from_bytes(cls, content: bytes, name: str = "the model") -> Self:
        try:
            arrays = safetensors.numpy.load(content)
            header = json.loads(
                json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"][_KEY]
            )
            if header["version"] > FORMAT_VERSION:
                raise ModelError(
                    f"{name} has format version {header['version']}, and this Tocsin reads up to {FORMAT_VERSION}; "
                    "upgrade Tocsin"
                )
            if header.pop("sha256") != _digest(header, arrays):
                raise ModelError(f"{name} is damaged: its checksum does not match")
            card = Card.model_validate(header["card"])
            return cls(find_method(card.method).restore(arrays, header["state"]), card)
        except (SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
            raise ModelError(f"{name} is damaged, or is not a Tocsin model") from error

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            if Path(path).stat().st_size > MOST_BYTES:
                raise ModelError(f"{path} is not a Tocsin model: it is over {MOST_BYTES >> 30} GB")
            return cls.from_bytes(Path(path).read_bytes(), str(path))
        except OSError as error:
            raise ModelError(f"cannot read the model {path}: {error.strerror}") from error


def _digest(header: Mapping[str, Any], arrays: Arrays) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
