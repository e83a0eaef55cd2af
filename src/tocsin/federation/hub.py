"""A method's hub half sees this object, and through it sums, never sites."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tocsin.errors import FederationError, PoisonError
from tocsin.features import CONTEXT_PREFIX
from tocsin.features.trail import TRAIL
from tocsin.federation.census import CENSUS
from tocsin.federation.circle import Answer, Circle, Patience
from tocsin.federation.defence import Defence, Referee
from tocsin.federation.journal import Journal
from tocsin.federation.messages import Link
from tocsin.federation.privacy import Allowance, Privacy, epsilon_of
from tocsin.federation.question import MOST_FLOWS, Question
from tocsin.federation.rules import SECURE_FROM, fixed_groups
from tocsin.federation.steps import Arguments, Integers, Reach, Step
from tocsin.packing import pack

MOST_ATTEMPTS = 10
#: The census's share of a privacy budget. Noise that hides a whole site needs more.
_CENSUS_SHARE = {"flow": 0.005, "site": 0.1}
#: Noise is taken never to pass this many deviations.
_SLACK = 8


@dataclass(frozen=True)
class Cost:
    sums: int
    #: What the site that sent most sent, as on the wire.
    upload_bytes_per_site: int


class Federation:
    def __init__(
        self,
        link: Link,
        *,
        privacy: Privacy | None = None,
        defence: Defence | None = None,
        journal: MutableMapping[str, bytes] | None = None,
        dropouts: bool = True,
        patience: Patience | None = None,
    ) -> None:
        """Agree on keys with the sites, waiting for them if need be.

        Without `privacy` sums are exact and need every site. With it a run goes on without a few lost sites, unless
        `dropouts` is false, which takes less noise. A run that is given the `journal` of an unfinished one resumes it.
        """
        self.privacy, self.defence, self.size = privacy, defence, len(link.names)
        if defence:
            defence.require(self.size)
        self._referee = defence and Referee(defence)
        self._collects = bool(defence and defence.over == "collect")
        self.secure = self.size >= SECURE_FROM and not self._collects
        size = defence.group_size if defence and defence.over == "groups" else None
        self._circles = [
            Circle(link, names, group_size=size, dropouts=dropouts and bool(privacy), patience=patience or Patience())
            for names in (fixed_groups(link.names, size) if size else [link.names])
        ]
        self._journal = Journal(journal)
        #: Each flow is in one circle, so each circle has the whole budget.
        self._allowances = (
            [Allowance(privacy, self._journal.spent(place)) for place in range(len(self._circles))] if privacy else []
        )
        #: The share of the privacy budget that no sum has yet been given.
        self.budget_left = 1.0
        #: The deviation of the noise in each value of the last sum.
        self.deviation = 0.0
        self._flows, self._stage = MOST_FLOWS, ""
        self._sums: Counter[str] = Counter()
        self._uploaded: dict[str, Counter[str]] = defaultdict(Counter)
        for place in range(len(self._circles)):
            self._join(place)
        offered = {terms.features for circle in self._circles for terms in circle.terms.values()}
        #: Whether every site offers its flows' trails. They are not in `features`, so other methods never see them.
        self.trails = all(TRAIL in layout for layout in offered)
        hidden = CONTEXT_PREFIX if privacy and privacy.unit == "flow" else TRAIL
        layouts = {tuple(name for name in layout if not name.startswith(hidden)) for layout in offered}
        #: The distinct sets of features that the sites have, and their union.
        self.layouts = self._journal.layouts(sorted(layouts))
        self.features = tuple(sorted({feature for layout in self.layouts for feature in layout}))

    @cached_property
    def census(self) -> Integers:
        """The number of flows in each of `CLASSES`. It costs one sum, and lets later ones use a narrower ring."""
        counts = self.sum(CENSUS, {}, share=_CENSUS_SHARE[self.privacy.unit] if self.privacy else None)
        if not self.privacy and not self._referee:
            self._flows = int(counts.sum())
        return np.where(counts > 3 * self.deviation, counts, 0)

    def sum(self, step: Step, arguments: Arguments, *, share: float | None = None) -> Integers:
        """The sum of the sites' answers. In a noisy run it uses up `share` of the privacy budget."""
        reach = step.reach(arguments)
        answers = self._ask(step, arguments, reach, share, clear=self._collects)
        self.deviation = math.hypot(*(answer.deviation for answer in answers))
        possible = [self._possible(step, arguments, reach, answer) for answer in answers]
        if self._referee:
            groups = {name: tuple(circle.names) for circle in self._circles for name in circle.names}
            sources = [answer.sites if self._collects else groups[answer.sites[0]] for answer in answers]
            rows = np.array([answer.values for answer in answers], float)
            return np.rint(self._referee.combine(sources, rows, possible)).astype(np.int64)
        if not all(possible):
            raise PoisonError(f"a sum of {step.name} is impossible: a site sent a false answer")
        return answers[0].values

    def collect(self, step: Step, arguments: Arguments, *, share: float | None = None) -> list[Integers]:
        """Each site's own answer, in clear and in the order of their names. A deployed site must opt in."""
        self.secure = False
        answers = self._ask(step, arguments, step.reach(arguments), share, clear=True)
        self.deviation = answers[0].deviation
        return [answer.values for answer in sorted(answers, key=lambda answer: answer.sites)]

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Count the cost of the sums in this block apart, under `name`."""
        self._count_uploads()
        outer, self._stage = self._stage, name
        try:
            yield
        finally:
            self._count_uploads()
            self._stage = outer

    def cost(self, stage: str = "") -> Cost:
        self._count_uploads()
        return Cost(self._sums[stage], max(self._uploaded[stage].values(), default=0))

    @property
    def epsilon_spent(self) -> float | None:
        spent = max((allowance.spent for allowance in self._allowances), default=0)
        return epsilon_of(spent, self.privacy.delta) if self.privacy else None

    @property
    def left_out(self) -> dict[str, str]:
        """The sites that the run went on without, and why."""
        reasons = {name: why for circle in self._circles for name, why in circle.absences().items()}
        quarantined = self._referee.quarantined if self._referee else {}
        return reasons | {name: f"quarantined: {why}" for group, why in quarantined.items() for name in group}

    def _ask(self, step: Step, arguments: Arguments, reach: Reach, share: float | None, *, clear: bool) -> list[Answer]:
        question = Question(step=step.name, arguments=pack(arguments), flows=self._flows, clear=clear)
        portion = 0.0
        if self.privacy:
            if not share or share > self.budget_left + 1e-9:
                raise FederationError(f"{step.name} cannot run within a privacy budget")
            question = replace(question, unit=self.privacy.unit, site_flows=self.privacy.site_flows)
            portion, self.budget_left = share / max(self.budget_left, share), self.budget_left - share
        number = self._sums.total()
        self._sums[self._stage] += 1
        return self._journal.answers(
            number,
            question,
            lambda: [
                answer
                for place in range(len(self._circles))
                for answer in self._persist(place, question, reach, portion)
            ],
        )

    def _persist(self, place: int, question: Question, reach: Reach, portion: float) -> list[Answer]:
        """Ask one circle until it answers."""

        def paid() -> Question:
            if not self.privacy:
                return question
            mu = self._allowances[place].take(portion)
            self._journal.spend(place, self._allowances[place].spent)
            return replace(question, mu=mu)

        circle = self._circles[place]
        for _ in range(MOST_ATTEMPTS):
            if (answers := circle.attempt(paid, reach, clear=question.clear)) is not None:
                return answers
            lost = circle.absences()
            self._join(place)
        raise FederationError(f"{', '.join(lost)} joined {MOST_ATTEMPTS} times and never finished {question.step}")

    def _join(self, place: int) -> None:
        plan: dict[str, Any] = {"cost": 0, "unit": "flow", "clear": self._collects}
        if self.privacy:
            plan |= {"cost": self._allowances[place].left, "unit": self.privacy.unit}
        self._circles[place].join(plan)

    def _possible(self, step: Step, arguments: Arguments, reach: Reach, answer: Answer) -> bool:
        slack = _SLACK * answer.deviation + bool(answer.deviation)
        bound = reach.largest * (self._flows if reach.unit == "flow" else len(answer.sites)) + slack
        within = -bound <= answer.values.min(initial=0) and answer.values.max(initial=0) <= bound
        return bool(within) and step.possible(answer.values, arguments, self._flows, slack)

    def _count_uploads(self) -> None:
        for circle in self._circles:
            self._uploaded[self._stage] += circle.uploaded
            circle.uploaded.clear()
