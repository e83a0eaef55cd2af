"""The hub's side of a federation. A method's hub half sees this object, and through it sums, never sites."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tocsin.features import CLASSES
from tocsin.federation.member import Member, Request
from tocsin.federation.steps import Arguments, Integers, Reach, Site, Step

#: With two sites, each could subtract its own answer from the sum, so masks would hide nothing from them.
SECURE_FROM = 3
MOST_FLOWS = 1 << 38

CENSUS = Step(
    "census",
    lambda site, _: np.bincount(site.examples.classes, minlength=len(CLASSES)),
    lambda _: Reach(size=len(CLASSES), largest=1, norm=1),
)


@dataclass(frozen=True)
class Cost:
    sums: int
    #: What the site that sent most sent, as on the wire.
    upload_bytes_per_site: int


class Federation:
    """Sites in this process. A federation of one is the pooled or the local-only baseline."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self._members = [Member(site) for site in sites]
        self._flows = MOST_FLOWS
        self.size = len(sites)
        self.secure = self.size >= SECURE_FROM
        #: The distinct sets of features that the sites have, and their union.
        self.layouts = sorted({tuple(sorted(site.examples.codes)) for site in sites})
        self.features = tuple(sorted({feature for layout in self.layouts for feature in layout}))
        self._stage = ""
        self._sums: Counter[str] = Counter()
        self._uploaded: dict[str, Integers] = defaultdict(lambda: np.zeros(self.size, np.int64))
        if self.secure:
            roster = [member.public_key for member in self._members]
            self._uploaded[self._stage] += [len(key) for key in roster]
            for member in self._members:
                member.agree(roster)

    @cached_property
    def census(self) -> Integers:
        """The number of flows in each of `CLASSES`. It costs one sum, and lets later ones use a narrower ring."""
        counts = self.sum(CENSUS, {})
        self._flows = int(counts.sum())
        return counts

    def sum(self, step: Step, arguments: Arguments) -> Integers:
        """The sum of the sites' answers."""
        reach = step.reach(arguments)
        request, answers = self._ask(step, arguments, clear=False)
        return request.ring(reach).total(answers, reach.size)

    def collect(self, step: Step, arguments: Arguments) -> list[Integers]:
        """Each site's own answer, in clear."""
        reach = step.reach(arguments)
        request, answers = self._ask(step, arguments, clear=True)
        return [request.ring(reach).total([answer], reach.size) for answer in answers]

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Count the cost of the sums in this block apart, under `name`."""
        outer, self._stage = self._stage, name
        try:
            yield
        finally:
            self._stage = outer

    def cost(self, stage: str = "") -> Cost:
        return Cost(self._sums[stage], int(self._uploaded[stage].max()))

    def _ask(self, step: Step, arguments: Arguments, *, clear: bool) -> tuple[Request, list[bytes]]:
        request = Request(number=self._sums.total(), step=step, arguments=arguments, flows=self._flows, sites=self.size)
        self._sums[self._stage] += 1
        answers = [member.answer(request, clear=clear) for member in self._members]
        self._uploaded[self._stage] += [len(answer) for answer in answers]
        return request, answers
