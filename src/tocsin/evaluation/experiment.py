"""What to compare, on which flows. A TOML file and the Python call give the same settings."""

import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, SerializeAsAny, field_serializer, field_validator, model_validator

from tocsin.errors import TocsinError
from tocsin.evaluation.metrics import METRICS
from tocsin.features import Examples
from tocsin.federation import Defence, Privacy
from tocsin.flows import ReadOptions
from tocsin.methods import Method, make_method
from tocsin.settings import Strict, read_toml

MOST_SITES = 200
MOST_SEEDS = 1000
#: Changes the rows that are trained on, such as by balancing them. It never sees a test row.
Preparation = Callable[[Examples, np.random.Generator], Examples]


class Deal(Strict):
    """Pool the inputs and deal their rows out to new sites."""

    kind: Literal["even", "dirichlet", "column"] = "even"
    sites: int = Field(default=10, ge=1, le=MOST_SITES)
    #: For Dirichlet: the smaller it is, the fewer sites hold each kind of attack.
    alpha: float = Field(default=0.5, gt=0)
    #: A site for each value of this column that has `least` benign flows and `least` attacks.
    column: str | None = None
    least: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.kind == "column") != (self.column is not None):
            raise ValueError('kind = "column" and `column` go together')
        return self


class Split(Strict):
    kind: Literal["random", "folds", "time", "official", "leave-one-site-out"] = "random"
    test_share: float = Field(default=0.2, gt=0, lt=1)
    folds: int = Field(default=10, ge=2, le=100)


class Poison(Strict):
    """Sites that lie while training. Test labels stay true."""

    #: Their names, or a number of sites to draw by the seed.
    sites: Annotated[int, Field(ge=1)] | Annotated[tuple[str, ...], Field(min_length=1)] = 1
    #: Swap their benign and attack labels, or multiply their answers by `factor`.
    kind: Literal["flip", "scale"] = "flip"
    factor: float = -10.0


class Entry(Strict):
    """One method to try. `method` is a `Method`, or a name with optional `settings`. `NAME:paper` is its preset."""

    method: SerializeAsAny[Method]
    label: str = ""
    privacy: Privacy | None = None
    defence: Defence | None = None
    #: Also train it pooled, and at each site alone.
    baselines: bool = True
    prepare: tuple[Preparation, ...] = Field(default=(), exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, given: Any) -> Any:
        values = dict(given) if isinstance(given, Mapping) else {"method": given}
        if isinstance(values.get("method"), str):
            if not isinstance(settings := values.pop("settings", {}), dict):
                raise ValueError("settings must be a table of keys and values")
            name, _, preset = values["method"].partition(":")
            values = {"label": values["method"], **values}
            try:
                values["method"] = make_method(name, {"preset": preset, **settings} if preset else settings)
            except TocsinError as error:
                raise ValueError(str(error).replace("\n", "\n  ")) from None
        if not isinstance(values.get("method"), Method):
            raise ValueError('name a method, as in method = "boosted"')
        return {"label": values["method"].name, **values}


class Experiment(Strict):
    title: str = "Evaluation"
    #: Each site's name and flows: a file, a folder, a data frame or a list of them. A list is named by its files.
    sites: dict[str, Any] = Field(min_length=1, max_length=MOST_SITES)
    #: The test flows of an official split.
    test: dict[str, Any] = Field(default_factory=dict)
    reading: ReadOptions = ReadOptions()
    #: Use at most this many labelled flows of each input, drawn at random.
    rows: int | None = Field(default=None, ge=1)
    #: Columns that no model may read.
    drop: tuple[str, ...] = ()
    #: Give the models what each host has lately been doing, as `tocsin train` does.
    context: bool = True
    deal: Deal | None = None
    split: Split = Split()
    poison: Poison | None = None
    #: The seeds, or how many to use.
    seeds: tuple[Annotated[int, Field(ge=0)], ...] = Field(default=(0, 1, 2), min_length=1, max_length=MOST_SEEDS)
    methods: tuple[Entry, ...] = Field(default=("boosted",), min_length=1, validate_default=True)
    #: Baselines from the NS-ZTFedIDS paper, by name.
    peers: tuple[Literal["random-forest", "xgboost", "autoencoder", "cnn-lstm", "gat"], ...] = ()
    #: The measures that the tables show. The first leads the comparisons; the JSON has them all.
    metrics: tuple[str, ...] = Field(default=tuple(METRICS), min_length=1)
    #: The rate at which `recall_at_rate` is read.
    false_alarm_rate: float = Field(default=0.01, gt=0, lt=1)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Paths in the file are relative to it."""

        def beside(inputs: Any) -> Any:
            return [beside(one) for one in inputs] if isinstance(inputs, list) else path.parent / str(inputs)

        given = read_toml(cls, path)
        moved = {key: {name: beside(own) for name, own in getattr(given, key).items()} for key in ("sites", "test")}
        incidents = given.reading.incidents and beside(given.reading.incidents)
        return given.model_copy(update={**moved, "reading": replace(given.reading, incidents=incidents)})

    @property
    def paths(self) -> list[Path]:
        groups = [*self.sites.values(), *self.test.values()]
        sources = [one for group in groups for one in (group if isinstance(group, list | tuple) else [group])]
        return [Path(source) for source in sources if isinstance(source, str | os.PathLike)]

    @model_validator(mode="before")
    @classmethod
    def _official_with_test(cls, given: Any) -> Any:
        official = isinstance(given, Mapping) and _named(given.get("test", []))
        return {"split": {"kind": "official"}, **given} if official else given

    @field_validator("sites", "test", mode="before")
    @classmethod
    def _name_inputs(cls, given: Any) -> Any:
        return _named(given)

    @field_serializer("sites", "test")
    def _names_only(self, inputs: dict[str, Any]) -> list[str]:
        return list(inputs)

    @field_validator("seeds", mode="before")
    @classmethod
    def _count_seeds(cls, given: Any) -> Any:
        return tuple(range(min(given, MOST_SEEDS + 1))) if isinstance(given, int) else given

    @field_validator("metrics")
    @classmethod
    def _known(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [name for name in names if name not in METRICS]:
            raise ValueError(f"there is no metric {unknown[0]!r}; choose from {', '.join(METRICS)}")
        return names

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.test) != (self.split.kind == "official"):
            raise ValueError("an official split needs `test` files, and no other split takes them")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is given twice")
        if twice := _repeated([entry.label for entry in self.methods]):
            raise ValueError(f"two methods are called {twice[0]!r}; give each its own label")
        return self


def _repeated(names: list[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _named(given: Any) -> dict[str, Any]:
    """Inputs are called by their file names, unless those clash."""
    if isinstance(given, Mapping):
        return dict(given)
    inputs = list(given) if isinstance(given, list | tuple) else [given]
    paths = [
        Path(source if isinstance(source, str | os.PathLike) else f"site {number}")
        for number, source in enumerate(inputs, 1)
    ]
    clashing = _repeated([path.name for path in paths])
    names = [path.name if path.name and path.name not in clashing else str(path) for path in paths]
    if twice := _repeated(names):
        raise ValueError(f"{twice[0]} is named twice")
    return dict(zip(names, inputs, strict=True))
