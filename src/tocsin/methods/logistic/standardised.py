"""CALM-FedIDS's inputs: each number as a z-score by its own site's statistics, beside a mask that says it is there."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tocsin.features import Codes, decode_numbers
from tocsin.federation import Arguments, Federation, Integers, Reach, Site, Step
from tocsin.methods.gradient import Backward, Floats, Rows, Shape, floats
from tocsin.methods.gradient.network import Network
from tocsin.methods.gradient.shape import named

#: The inverse hyperbolic sine of any float32 is below the first; it is sent in steps of one over the second.
_LARGEST, _STEPS = 90, 4096
#: No training flow has a larger z-score unless its site has a million flows.
_FURTHEST = 1000


def _moments(codes: Mapping[str, Codes], features: Sequence[str]) -> Floats:
    """Three rows: the mean, the standard deviation, and whether the feature is there at all."""
    moments = np.zeros((3, len(features)), np.float32)
    for place, feature in enumerate(features):
        if feature in codes and codes[feature].any():
            values = decode_numbers(codes[feature][codes[feature] > 0]).astype(np.float64)
            moments[:, place] = np.nanmean(values), np.nanstd(values), 1
    return moments


def _answer(site: Site, arguments: Arguments) -> Integers:
    moments = np.arcsinh(_moments(site.examples.codes, arguments["features"]).astype(np.float64))
    return np.asarray(np.rint(np.nan_to_num(moments).ravel() * _STEPS), np.int64)


def _reach(arguments: Arguments) -> Reach:
    size = 3 * len(named(arguments["features"]))
    return Reach(size=size, largest=_LARGEST * _STEPS, norm=_LARGEST * _STEPS * math.sqrt(size), unit="site")


MOMENTS = Step("standardised.moments", _answer, _reach)


@dataclass(frozen=True, eq=False)
class Standardised(Shape):
    name = "standardised"
    per_flow = False
    by_site = True

    features: tuple[str, ...]
    #: Each feature's mean and standard deviation. In a model file they are a typical site's.
    moments: Floats

    @classmethod
    def typical(cls, federation: Federation, features: Sequence[str], *, share: float) -> Self:
        """The sites' statistics, averaged on a logarithmic scale over the sites that have each feature."""
        sums = federation.sum(MOMENTS, {"features": list(features)}, share=share).reshape(3, -1) / _STEPS
        sites = np.maximum(np.rint(sums[2] / math.asinh(1)), 1)
        mean, deviation = np.sinh((sums[:2] / sites).clip(1 - _LARGEST, _LARGEST - 1))
        return cls(tuple(features), np.array([mean, np.abs(deviation)], np.float32))

    @classmethod
    def checked(cls, fields: Mapping[str, Any]) -> Self:
        features = named(fields["features"])
        return cls(features, floats(fields["moments"], 2, len(features)))

    def fields(self) -> dict[str, Any]:
        return {"features": list(self.features), "moments": self.moments}

    @cached_property
    def _network(self) -> Network:
        return Network(2 * len(self.features))

    @property
    def size(self) -> int:
        return self._network.size

    def reads(self, parameters: Floats) -> dict[str, float]:
        return dict(zip(self.features, np.abs(parameters[:-1]).reshape(2, -1).sum(0).tolist(), strict=True))

    def at_site(self, codes: Mapping[str, Codes]) -> Self:
        return replace(self, moments=_moments(codes, self.features)[:2])

    def inputs(self, codes: Mapping[str, Codes], rows: Rows) -> Floats:
        values = np.full((len(self.features), len(rows)), np.nan)
        for place, feature in enumerate(self.features):
            if feature in codes:
                values[place] = decode_numbers(codes[feature][rows])
        mean, deviation = self.moments
        scores = ((values.T - mean) / np.where(deviation > 0, deviation, np.inf)).clip(-_FURTHEST, _FURTHEST)
        return np.ascontiguousarray(np.hstack([np.nan_to_num(scores), ~np.isnan(scores)]), np.float32)

    def forward(
        self, parameters: Floats, inputs: Floats, random: np.random.Generator | None
    ) -> tuple[Floats, Backward]:
        return self._network.forward(parameters, inputs, random)
