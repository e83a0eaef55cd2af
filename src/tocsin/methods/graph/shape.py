"""The graph network as a shape for gradient descent."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tocsin.errors import FederationError, require_extra
from tocsin.features import Codes, is_text
from tocsin.features.trail import TRAIL_PARTS, Bytes, parts_of, trail_words
from tocsin.jit import in_parts
from tocsin.methods.bins import Bins
from tocsin.methods.gradient import Backward, Floats, Rows, Shape, floats
from tocsin.methods.graph.layout import Layout
from tocsin.settings import Strict

#: The share of training flows that are shown with no trail. A site that has just changed to this model has none for
#: the flows in its baseline, and they must still be scored soundly.
_WITHOUT_TRAIL = 0.1


def require_torch() -> None:
    """A `FederationError`, so that a deployed site tells its hub why it cannot take part."""
    require_extra("neural", "torch", "the graph method", FederationError)


class Architecture(Strict):
    #: The two encoders. Either can be left out.
    graph: bool = True
    sequence: bool = True
    width: int = Field(default=128, ge=4, le=512, multiple_of=4)
    #: Between the attention layers.
    dropout: float = Field(default=0.3, ge=0, le=0.9)


@dataclass(frozen=True, eq=False)
class Joint(Shape):
    """The flow's own features, its graph and its sequence are each embedded, and then judged together."""

    name = "graph"
    per_flow = False

    bins: Bins
    architecture: Architecture
    #: For each of the flow's own inputs, the share of training flows at which it is on.
    shares: Floats

    @classmethod
    def over(cls, bins: Bins, counts: NDArray[np.float64], architecture: Architecture) -> Self:
        """`counts` has the benign flows and the attacks in each bin of each feature."""
        flows = counts.sum(2)
        shares = [
            flows[place, first : last + 1].sum() / max(1, flows[place].sum()) for place, first, last in _ranges(bins)
        ]
        return cls(bins, architecture, np.array(shares, np.float32))

    @classmethod
    def checked(cls, fields: Mapping[str, Any]) -> Self:
        require_torch()
        bins = Bins.checked(fields["features"], fields["runs"])
        return cls(
            bins, Architecture.model_validate(fields["architecture"]), floats(fields["shares"], len(_ranges(bins)))
        )

    def fields(self) -> dict[str, Any]:
        return {**self.bins.fields(), "architecture": self.architecture.model_dump(), "shares": self.shares}

    @cached_property
    def _ranges(self) -> NDArray[np.int64]:
        return np.array(_ranges(self.bins)).T

    @cached_property
    def layout(self) -> Layout:
        return Layout(self._ranges.shape[1], **self.architecture.model_dump(exclude={"dropout"}))

    @property
    def size(self) -> int:
        return sum(self.layout.sizes)

    def start(self, random: np.random.Generator) -> Floats:
        return self.layout.start(random)

    def reads(self, parameters: Floats) -> dict[str, float]:
        weights = parameters[: self.layout.sizes[0]].reshape(self.layout.shapes["own"])
        leans = np.bincount(self._ranges[0], np.linalg.norm(weights, axis=0))
        reads = dict(zip(self.bins.features, leans.tolist(), strict=True))
        for used, part in zip((self.layout.sequence, self.layout.graph), TRAIL_PARTS.values(), strict=True):
            reads |= dict.fromkeys(part.features if used else (), 0.0)
        return reads

    def inputs(self, codes: Mapping[str, Codes], rows: Rows) -> Bytes:
        return np.hstack([self.bins.rows(codes, rows), trail_words(codes, rows).view(np.uint8)])

    def forward(self, parameters: Floats, inputs: Bytes, random: np.random.Generator | None) -> tuple[Floats, Backward]:
        from tocsin.methods.graph import network

        features, first, last = self._ranges
        binned, trails = inputs[:, features], inputs[:, len(self.bins.features) :]
        if random:
            trails = trails * (random.random((len(inputs), 1)) >= _WITHOUT_TRAIL)
        own = (binned >= first.astype(np.uint8)) & (binned <= last.astype(np.uint8))
        batch = network.Batch(own - self.shares, *parts_of(trails))
        if random:
            return network.learn(self.layout, parameters, batch, self.architecture.dropout, random)
        return network.score(self.layout, parameters, batch), _no_way_back

    def logits(self, parameters: Floats, codes: Mapping[str, Codes], rows: Rows) -> Floats:
        def part(start: int, stop: int) -> Floats:
            return Shape.logits(self, parameters, codes, rows[start:stop])

        return np.concatenate(in_parts(part, len(rows), least=1024))


def _ranges(bins: Bins) -> list[tuple[int, int, int]]:
    """For each input: its feature, and the first and last bin at which it is on.

    A number turns on an input for every bin that it reaches, so near values look alike. A word turns on its own.
    """
    return [
        (place, number, number if is_text(feature) or not number else 255)
        for place, feature in enumerate(bins.features)
        for number in range(bins.counts[place] + 1)
        if number != 1
    ]


def _no_way_back(errors: Floats, clip: float | None) -> Floats:
    raise ValueError("the graph network gives gradients only in training")
