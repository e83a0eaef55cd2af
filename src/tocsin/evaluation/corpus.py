"""An experiment's flows, read and encoded once."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.errors import InputError
from tocsin.evaluation.experiment import Experiment
from tocsin.features import Examples, columns_of, encode
from tocsin.features.addresses import Scopes
from tocsin.features.context import CONTEXT, Context
from tocsin.features.trail import TRAIL_FEATURES
from tocsin.flows import Tally, read
from tocsin.flows.reading import naming

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Input:
    name: str
    #: Every flow that was read. The unlabelled and unsampled ones still count as context.
    flows: pl.DataFrame
    #: The places of the flows that the experiment uses.
    used: Rows
    tally: Tally
    is_test: bool


@dataclass(frozen=True)
class Corpus:
    """The used flows of all the inputs, in order. `examples` holds their features, less those of context."""

    inputs: list[Input]
    flows: pl.DataFrame
    examples: Examples
    #: Each flow's input.
    origin: Rows
    context: tuple[str, ...]

    @classmethod
    def load(cls, experiment: Experiment) -> Self:
        inputs = []
        for is_test, group in enumerate((experiment.sites, experiment.test)):
            for name, source in group.items():
                with naming(name, source):
                    flows = read(source, experiment.reading, tally := Tally())
                used = flows["label"].is_not_null().arg_true().to_numpy().astype(np.intp)
                if not len(used):
                    raise InputError(f"{name} has no labelled flows; if a column holds labels, name it with --label")
                if experiment.rows and len(used) > experiment.rows:
                    used = np.sort(np.random.default_rng(0).choice(used, experiment.rows, replace=False))
                inputs.append(Input(name, flows, used, tally, bool(is_test)))
        parts = [own.flows[own.used] for own in inputs]
        flows, examples = pl.concat(parts, how="diagonal_relaxed"), Examples.gather(parts)
        known = {*flows.columns, *CONTEXT, *examples.codes}
        if unknown := [name for name in experiment.drop if name not in known]:
            raise InputError(f"cannot drop {unknown[0]!r}: the columns are {', '.join(flows.columns)}")
        if not (kept := _without(examples.codes, experiment.drop)):
            raise InputError("the flows have no column left to learn from")
        context = _without(CONTEXT, experiment.drop) if experiment.context else []
        if any(entry.method.trail for entry in experiment.methods) or {"cnn-lstm", "gat"} & set(experiment.peers):
            context += TRAIL_FEATURES
        return cls(
            inputs,
            flows,
            replace(examples, codes={name: examples.codes[name] for name in kept}),
            np.repeat(np.arange(len(inputs)), [len(part) for part in parts]),
            tuple(context),
        )

    @cached_property
    def direction(self) -> Rows:
        """A number for each pair of scopes, such as from outside to a private address."""
        src, dst = (
            Scopes().of(self.flows[end], self.flows.get_column(local, default=None)).scopes.astype(np.intp)
            for end, local in (("src_addr", "local_orig"), ("dst_addr", "local_resp"))
        )
        return src * 4 + dst

    @cached_property
    def twins(self) -> Rows:
        """Flows have the same number when their own features are the same."""
        hashes = pl.DataFrame(dict(self.examples.codes)).hash_rows().to_numpy()
        return np.unique(hashes, return_inverse=True)[1]

    def parted(self, train: Rows, test: Rows, *, by_time: bool) -> tuple[Examples, Examples]:
        """The two sides of a split, with context.

        The training side is worked out as if the test flows did not exist, nor, `by_time`, anything after the first of
        them. A test flow sees the flows that came before it in its input, as it would in use. No label is read, and
        context is taken before rows are dealt to sites, since a deal may go by label.
        """
        hidden = np.zeros(len(self.origin), bool)
        hidden[test] = True
        before = self._with_context(hidden, by_time=by_time)
        return before.take(train), self._whole.take(test)

    @cached_property
    def _whole(self) -> Examples:
        return self._with_context(np.zeros(len(self.origin), bool), by_time=False)

    def _with_context(self, hidden: NDArray[np.bool_], *, by_time: bool) -> Examples:
        codes: dict[str, NDArray[np.uint16]] = {}
        for place, own in enumerate(self.inputs):
            rows = np.flatnonzero(self.origin == place)
            if not self.context or not own.flows["src_addr"].count() or hidden[rows].all():
                continue
            seen, tested = np.ones(len(own.flows), bool), own.used[hidden[rows]]
            seen[tested] = False
            if by_time and len(tested):
                seen &= (own.flows["start"] < own.flows["start"][tested].min()).fill_null(False).to_numpy()
            shown = seen[own.used]
            context = Context(trail=TRAIL_FEATURES[0] in self.context)
            described = context.see(own.flows.filter(seen)).flows[np.cumsum(seen)[own.used[shown]] - 1]
            for name, column in encode(described, self.context).items():
                codes.setdefault(name, np.zeros(len(self.origin), np.uint16))[rows[shown]] = column
        return replace(self.examples, codes={**self.examples.codes, **codes})


def _without(features: Collection[str], columns: Collection[str]) -> list[str]:
    return [name for name in features if name not in columns and not set(columns_of(name)) & set(columns)]
