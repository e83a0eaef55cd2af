"""What a flow is measured against: landmarks that all sites share, or, as in the paper, a site's own rows."""

import re
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tocsin.errors import FederationError
from tocsin.features import CELLS, Codes, decode_numbers, is_text
from tocsin.federation import Arguments, Federation, Integers, Reach, Site, Step
from tocsin.methods.bins import Bins
from tocsin.methods.gower.distance import BLOCK_BYTES, Gower
from tocsin.methods.gradient import Backward, Floats, Rows, Shape, floats
from tocsin.methods.gradient.network import Network
from tocsin.methods.gradient.shape import named
from tocsin.methods.gradient.threads import one_thread

MOST_LANDMARKS = 1 << 16
#: Whitening holds a square of this side.
MOST_SHARED = 1024
#: Numbers that are names: one is no nearer to the next than to any other.
_CODES = re.compile(r"(^|_)(port|flags|proto|protocol|type|code|qclass|qtype|rcode|version|trans_depth)$")
_SIMULATED_FLOWS = 8192
#: Whitening magnifies no direction whose variance is below this share of the mean.
_FAINTEST = 0.01
_FURTHEST = 8


def categorical(features: Sequence[str]) -> NDArray[np.bool_]:
    return np.array([is_text(feature) or bool(_CODES.search(feature)) for feature in features])


@dataclass(frozen=True, eq=False)
class _Measuring(Shape):
    network: Network

    @property
    def size(self) -> int:
        return self.network.size

    def start(self, random: np.random.Generator) -> Floats:
        return self.network.start(random)

    def forward(
        self, parameters: Floats, inputs: Floats, random: np.random.Generator | None
    ) -> tuple[Floats, Backward]:
        return self.network.forward(parameters, inputs, random)

    def fields(self) -> dict[str, Any]:
        return {"hidden": list(self.network.hidden), "dropout": self.network.dropout}


def _table(array: NDArray[Any], dtype: type, most: int, columns: int) -> NDArray[Any]:
    if array.dtype != dtype or array.shape[1:] != (columns,) or not 0 < len(array) <= most:
        raise ValueError("the landmarks have the wrong type or shape")
    return array


@dataclass(frozen=True, eq=False)
class Shared(_Measuring):
    """A number is measured by its bin, so a few huge values do not flatten the rest of its range."""

    name = "landmarks"

    bins: Bins
    #: A bin of each feature for each landmark.
    points: NDArray[np.uint8]
    #: Distances to different landmarks rise and fall together. Less the last row, and times the others, they do not.
    whitening: Floats

    @classmethod
    @one_thread()
    def drawn(cls, network: Network, bins: Bins, counts: NDArray[Any], random: np.random.Generator) -> Self:
        """Each feature of each landmark is drawn by itself from the summed `counts`, so none is a copy of a flow."""
        # The root gives rare values a landmark too.
        points = _draw(np.sqrt(counts), network.inputs, random)
        plain = cls(network, bins, points, np.zeros(0, np.float32))
        distances = plain.distances(_draw(counts, _SIMULATED_FLOWS, random)).astype(np.float64)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(distances.T)))
        # Symmetric, so that it does not depend on the signs that the solver gives the axes.
        matrix = axes / np.sqrt(variances + _FAINTEST * variances.mean() + 1e-9) @ axes.T
        return replace(plain, whitening=np.vstack([matrix, distances.mean(0)]).astype(np.float32))

    @classmethod
    def checked(cls, fields: Mapping[str, Any]) -> Self:
        bins = Bins.checked(fields["features"], fields["runs"])
        points = _table(fields["points"], np.uint8, MOST_SHARED, len(bins.features))
        network = Network.checked(len(points), fields["hidden"], fields["dropout"])
        return cls(network, bins, points, floats(fields["whitening"], len(points) + 1, len(points)))

    def fields(self) -> dict[str, Any]:
        return {**super().fields(), **self.bins.fields(), "points": self.points, "whitening": self.whitening}

    def reads(self, parameters: Floats) -> dict[str, float]:
        return dict(zip(self.bins.features, (self.points > 0).mean(0).tolist(), strict=True))

    def inputs(self, codes: Mapping[str, Codes], rows: Rows) -> Floats:
        distances = self.distances(self.bins.rows(codes, rows))
        return np.asarray(((distances - self.whitening[-1]) @ self.whitening[:-1]).clip(-_FURTHEST, _FURTHEST))

    def distances(self, binned: NDArray[np.uint8]) -> Floats:
        return self._gower.distances(np.where(binned, binned, np.nan))

    @cached_property
    def _gower(self) -> Gower:
        ranges = np.array([np.ones_like(self.bins.counts), self.bins.counts])
        return Gower.fit(np.where(self.points, self.points, np.nan), categorical(self.bins.features), ranges)


def _draw(counts: NDArray[Any], size: int, random: np.random.Generator) -> NDArray[np.uint8]:
    """Rows of bins, alternately like benign flows and like attacks."""
    rows = np.empty((size, len(counts)), np.uint8)
    for feature, by_class in enumerate(counts):
        for attack, odds in enumerate(by_class.T):
            odds = odds if odds.any() else np.ones(1)
            rows[attack::2, feature] = random.choice(len(odds), len(rows[attack::2]), p=odds / odds.sum())
    return rows


@dataclass(frozen=True, eq=False)
class OwnRows(_Measuring):
    """The paper's inputs. Input k is a different flow at each site, and a model file holds one site's flows."""

    name = "own-rows"
    per_flow = False
    by_site = True
    # Its inputs grow as the square of a site's flows, so no more than one block of them is ever held.
    cache_bytes = BLOCK_BYTES

    features: tuple[str, ...]
    #: Grid codes, a row for each flow.
    points: Codes

    @classmethod
    def blank(cls, network: Network, features: Sequence[str]) -> Self:
        return cls(network, tuple(features), np.zeros((1, len(features)), np.uint16))

    @classmethod
    def checked(cls, fields: Mapping[str, Any]) -> Self:
        features, count = named(fields["features"]), fields["landmarks"]
        points = _table(fields["points"], np.uint16, MOST_LANDMARKS, len(features))
        if not isinstance(count, int) or not 0 < count <= MOST_LANDMARKS or len(points) not in (1, count):
            raise ValueError("the landmarks are out of range")
        return cls(Network.checked(count, fields["hidden"], fields["dropout"]), features, points)

    def fields(self) -> dict[str, Any]:
        own = {"features": list(self.features), "landmarks": self.network.inputs, "points": self.points}
        return super().fields() | own

    def reads(self, parameters: Floats) -> dict[str, float]:
        return dict(zip(self.features, (self.points > 0).mean(0).tolist(), strict=True))

    def at_site(self, codes: Mapping[str, Codes]) -> Self:
        """Rows are evenly spaced, since a file may be in order of its labels. A small site repeats some."""
        count = max(map(len, codes.values()), default=0)
        return replace(self, points=self._codes(codes, np.arange(self.network.inputs) * count // self.network.inputs))

    def at_first_site(self, federation: Federation) -> Self:
        token = _HUB_IS_HERE.set(True)
        try:
            rows = federation.collect(OWN_ROWS, self.fields())[0]
        finally:
            _HUB_IS_HERE.reset(token)
        return replace(self, points=rows.reshape(-1, len(self.features)).astype(np.uint16))

    def inputs(self, codes: Mapping[str, Codes], rows: Rows) -> Floats:
        return self._gower.distances(self._values(self._codes(codes, rows)))

    def _codes(self, codes: Mapping[str, Codes], rows: Rows) -> Codes:
        absent = np.zeros(len(rows), np.uint16)
        return np.column_stack([codes[feature][rows] if feature in codes else absent for feature in self.features])

    def _values(self, codes: Codes) -> NDArray[Any]:
        return np.where(self._categorical & (codes > 0), codes, decode_numbers(codes))

    @cached_property
    def _categorical(self) -> NDArray[np.bool_]:
        return categorical(self.features)

    @cached_property
    def _gower(self) -> Gower:
        points = np.broadcast_to(self.points, (self.network.inputs, len(self.features)))
        return Gower.fit(self._values(points), self._categorical)


#: Set only by a hub half in the same thread. No message can set it, so a site on another machine always refuses.
_HUB_IS_HERE = ContextVar("hub_is_here", default=False)


def _own_rows(site: Site, arguments: Arguments) -> Integers:
    if not _HUB_IS_HERE.get():
        raise FederationError("its own rows never leave it; own-row landmarks run only in one process")
    return OwnRows.checked(arguments).at_site(site.examples.codes).points.ravel().astype(np.int64)


def _reach(arguments: Arguments) -> Reach:
    shape = OwnRows.checked(arguments)
    size = shape.network.inputs * len(shape.features)
    return Reach(size=size, largest=CELLS, norm=CELLS * size**0.5, unit="site")


OWN_ROWS = Step("own-rows.rows", _own_rows, _reach)
