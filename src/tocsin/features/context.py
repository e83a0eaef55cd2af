"""Context: the features of a flow that come from its direction and from the flows before it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.addresses import AWAY, GROUP, HOME, UNKNOWN, Scopes
from tocsin.features.behaviour import Facts, judge
from tocsin.features.ends import Ends
from tocsin.features.grid import Codes
from tocsin.features.history import MEASURES, History
from tocsin.features.trail import TRAIL, Trails
from tocsin.flows.networks import PRIVATE_NETWORKS, Network

#: One flow can change these features of many others, so a run with a privacy guarantee leaves them out.
CONTEXT_PREFIX = "context_"
FROM_HOME, TO_HOME, PORT_ROLE, BEHAVIOUR = (
    CONTEXT_PREFIX + name for name in ("from_home", "to_home", "port_role", "behaviour")
)
_REMEMBERED = tuple(CONTEXT_PREFIX + name for name in MEASURES)
CONTEXT = (FROM_HOME, TO_HOME, *_REMEMBERED, PORT_ROLE, BEHAVIOUR)

_AT_HOME = np.empty(4, np.float32)
_AT_HOME[[UNKNOWN, AWAY, HOME, GROUP]] = np.nan, 0, 1, 1


class Seen(NamedTuple):
    #: With the `CONTEXT` columns, where an absent value is NaN.
    flows: pl.DataFrame
    ends: Ends
    #: The place in `RULES` of the rule that gave each flow its `BEHAVIOUR`.
    rules: NDArray[np.uint8]
    #: Tells the sources apart, and names none.
    sources: Codes

    def take(self, rows: slice) -> Self:
        return type(self)(self.flows[rows], self.ends.take(rows), self.rules[rows], self.sources[rows])


class Context:
    """One site's memory of its traffic, of bounded size. How flows are cut into batches changes nothing."""

    def __init__(self, home: Iterable[Network] = PRIVATE_NETWORKS, *, trail: bool = False) -> None:
        """With `trail`, flows also get the column that the graph method reads."""
        self._scopes = Scopes(home)
        self.history = History()
        self.trails = Trails() if trail else None

    def see(self, flows: pl.DataFrame) -> Seen:
        """Remember these flows. Context that they already hold is kept: it came from flows that are no longer here."""
        ends = Ends.of(flows, self._scopes)
        columns = {FROM_HOME: _AT_HOME[ends.src.scopes], TO_HOME: _AT_HOME[ends.dst.scopes]}
        measures, sources = self.history.remember(flows, ends)
        columns |= zip(_REMEMBERED, measures, strict=True)
        for name in columns.keys() & flows.columns:
            held = flows[name].cast(pl.Float32, strict=False).to_numpy()
            columns[name] = np.where(np.isfinite(held), held, columns[name])
        flows = flows.with_columns(pl.Series(name, column) for name, column in columns.items())
        facts = Facts(flows, ends)
        behaviour, rules = judge(facts)
        absent = columns[_REMEMBERED[0]] * 0
        flows = flows.with_columns(pl.Series(PORT_ROLE, facts.role + absent), pl.Series(BEHAVIOUR, behaviour + absent))
        flows = flows.with_columns(self.trails.follow(flows, ends)) if self.trails else flows.drop(TRAIL, strict=False)
        return Seen(flows, ends, rules, sources)

    def state(self) -> dict[str, NDArray[Any]]:
        return self.history.state() | (self.trails.state() if self.trails else {})

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self.history.restore(arrays)
        if self.trails:
            self.trails.restore(arrays)


def with_context(
    batches: Iterable[pl.DataFrame], home: Iterable[Network] = PRIVATE_NETWORKS, *, trail: bool = False
) -> Iterator[pl.DataFrame]:
    """One site's stream of flows, with their context columns."""
    context = Context(home, trail=trail)
    return (context.see(flows).flows for flows in batches)
