"""From a batch of flows to the codes that the baseline and the models read."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import polars as pl

from tocsin.features import CONTEXT_PREFIX, Codes, Context, Network, encode
from tocsin.features.context import BEHAVIOUR, Seen
from tocsin.features.trail import Trails
from tocsin.features.view import View
from tocsin.methods import Model

#: Among a batch's codes, though it is no feature: `Seen.sources`.
SOURCE = CONTEXT_PREFIX + "source"


class Batch(NamedTuple):
    seen: Seen
    #: The flows' own codes, and under longer names those of each view. `codes_for` picks a model's.
    codes: dict[str, Codes]


class Lens:
    """The site's context; and, for a model that was trained on anonymised flows, the same view of these."""

    def __init__(self, home: Iterable[Network], *models: Model | None) -> None:
        self._home = tuple(home)
        self.context = Context(self._home)
        self._views: dict[str, View] = {}
        self.use(*models)

    def use(self, *models: Model | None) -> None:
        """Keep what these models need, and forget what only others did."""
        self._views = {
            _prefix(model): self._views.get(_prefix(model)) or View(model.card.anonymization, self._home)
            for model in models
            if model and model.card.anonymization
        }
        for prefix, context in self._contexts().items():
            wanted = any(model.trail for model in models if model and _prefix(model) == prefix)
            context.trails = (context.trails or Trails()) if wanted else None

    def see(self, flows: pl.DataFrame) -> Batch:
        """The flows are remembered."""
        seen = self.context.see(flows)
        codes = encode(seen.flows) | {SOURCE: seen.sources}
        for prefix, view in self._views.items():
            codes |= _prefixed(prefix, encode(view.see(flows).with_columns(seen.flows[BEHAVIOUR])))
        return Batch(seen, codes)

    def recall(self, flows: pl.DataFrame) -> dict[str, Codes]:
        """The codes of flows that were seen earlier, and hold their context."""
        codes = encode(flows)
        for prefix, view in self._views.items():
            codes |= _prefixed(prefix, encode(view.recall(flows)))
        return codes

    def state(self) -> dict[str, Any]:
        parts = (_prefixed(prefix, context.state()) for prefix, context in self._contexts().items())
        return {name: array for part in parts for name, array in part.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """A view that was not in use when the state was saved starts empty."""
        for prefix, context in self._contexts().items():
            if own := _under(prefix, state):
                context.restore(own)

    def _contexts(self) -> dict[str, Context]:
        return {"": self.context} | {prefix: view.context for prefix, view in self._views.items()}


def codes_for(model: Model, codes: Mapping[str, Codes]) -> Mapping[str, Codes]:
    """Flows that were sampled before the model's view was in use are taken as they are."""
    prefix = _prefix(model)
    return (prefix and _under(prefix, codes)) or codes


def _prefix(model: Model) -> str:
    """It begins as context does, which the baseline leaves out."""
    return f"{CONTEXT_PREFIX}view_{model.card.anonymization.id}/" if model.card.anonymization else ""


def _prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {prefix + name: value for name, value in values.items()}


def _under(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}
