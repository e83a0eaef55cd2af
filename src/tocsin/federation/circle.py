"""The hub's side of the secure sum, over one set of sites: the whole roster, or one fixed group."""

import hashlib
import math
import secrets
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tocsin.errors import FederationError
from tocsin.federation.messages import MALFORMED, Link, Message, decode, encode
from tocsin.federation.privacy import FINE
from tocsin.federation.question import Question
from tocsin.federation.recovery import least_threshold, unmask
from tocsin.federation.ring import Ring, Words
from tocsin.federation.steps import Integers, Reach

Read = TypeVar("Read")
#: A site that sends this many unreadable replies is given up on.
MOST_MALFORMED = 3


@dataclass(frozen=True)
class Patience:
    """How long a run waits for sites that it cannot do without."""

    seconds: float = 24 * 3600
    clock: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep
    #: Told which sites are being waited for.
    report: Callable[[Sequence[str]], None] = lambda names: None


@dataclass(frozen=True)
class Answer:
    values: Integers
    sites: tuple[str, ...]
    #: Of the noise in each value.
    deviation: float


@dataclass(frozen=True)
class _Terms:
    advert: Mapping[str, str]
    features: tuple[str, ...]
    least_sites: int
    colluders: int

    @classmethod
    def read(cls, reply: Message) -> "_Terms":
        advert = {part: bytes.fromhex(reply["advert"][part]).hex() for part in ("identity", "key", "signature")}
        terms = cls(advert, tuple(map(str, reply["features"])), int(reply["least_sites"]), int(reply["colluders"]))
        if not 0 <= terms.colluders < terms.least_sites:
            raise ValueError("the terms contradict themselves")
        return terms


class Circle:
    def __init__(
        self, link: Link, names: Sequence[str], *, group_size: int | None, dropouts: bool, patience: Patience
    ) -> None:
        self._link, self.names, self._group_size, self._patience = link, sorted(names), group_size, patience
        self._threshold = least_threshold(len(names)) if dropouts else len(names)
        #: The most that any site allows for. Every site sizes its part of the noise by it.
        self._colluders = 0
        self._run, self._number = "", 0
        self._keyed: list[str] = []
        self._up: list[str] = []
        self._malformed: Counter[str] = Counter()
        self.terms: dict[str, _Terms] = {}
        self.refusals: dict[str, str] = {}
        self.uploaded: Counter[str] = Counter()

    def join(self, plan: Mapping[str, Any]) -> None:
        """Agree on new keys, waiting until enough sites are up. `plan` tells them what the run will ask."""
        deadline = self._patience.clock() + self._patience.seconds
        while True:
            self._run, self._number = secrets.token_hex(16), 0
            self._up = [name for name in self.names if name not in self.refusals]
            terms = self._ask("hello", _Terms.read, plan)
            self._colluders = max([self._colluders, *(site.colluders for site in terms.values())])
            wanted = max([least_threshold(len(self.names), self._colluders), *(t.least_sites for t in terms.values())])
            self._threshold = max(self._threshold, min(wanted, len(self.names)))
            if len(terms) >= self._threshold:
                self._keyed = list(terms)
                self.terms |= terms
                adverts = {name: site.advert for name, site in terms.items()}
                agreed = {"threshold": self._threshold, "colluders": self._colluders, "group_size": self._group_size}
                self._ask("agree", dict, {"adverts": adverts, **agreed})
            if len(self._up) >= self._threshold:
                return
            if len(self.names) - len(self.refusals) < self._threshold:
                raise FederationError("; ".join(f"{name} refused: {why}" for name, why in self.refusals.items()))
            missing = [name for name in self.names if name not in self._up and name not in self.refusals]
            if self._patience.clock() >= deadline:
                raise FederationError(f"gave up waiting for {', '.join(missing)}")
            self._patience.report(missing)
            self._patience.sleep(1)

    def attempt(self, ask: Callable[[], Question], reach: Reach, *, clear: bool) -> list[Answer] | None:
        """One sum, or each site's own answer. None if too few sites saw it through: join again, then ask again.

        `ask` is called just before the question goes out, since it spends privacy budget.
        """
        recovers = self._threshold < len(self.names) and not clear
        self._number += 2
        dealt = self._ask("share", self._read_deal, {"number": self._number - 1}) if recovers else {}
        if len(self._up) < self._threshold:
            return None
        question = replace(ask(), number=self._number, dealers=tuple(dealt))
        ring, content = question.ring(reach, len(self._keyed)), question.to_bytes()
        answers = self._ask(
            "answer",
            lambda reply: ring.unpack(reply["words"], reach.size),
            {"question": content},
            ("sealed", {name: sealed for name, (_, sealed) in dealt.items()}),
        )
        if len(answers) < self._threshold:
            return None
        if clear:
            return [
                _answer(ring, words, (name,), question, question.deviation(reach)) for name, words in answers.items()
            ]
        survivors = tuple(answers)
        total, *others = answers.values()
        for words in others:
            total += words
        if recovers and not self._unmask(total, content, {name: key for name, (key, _) in dealt.items()}):
            return None
        parts = len(survivors) / (self._threshold - self._colluders)
        return [_answer(ring, total, survivors, question, question.deviation(reach) * math.sqrt(parts))]

    def absences(self) -> dict[str, str]:
        return {name: self.refusals.get(name, "it stopped answering") for name in self.names if name not in self._up}

    def _unmask(self, total: Words, question: bytes, keys: Mapping[str, bytes]) -> bool:
        survivors = list(self._up)
        tags = self._ask("confirm", lambda reply: _texts(reply["tags"]), {"survivors": survivors})
        if len(tags) < self._threshold:
            return False
        released = self._ask(
            "release", lambda reply: {name: bytes.fromhex(reply["shares"][name]) for name in keys}, {}, ("tags", tags)
        )
        if len(released) < self._threshold:
            return False
        by_holder = {self._keyed.index(name) + 1: shares for name, shares in released.items()}
        unmask(total, hashlib.sha256(question).digest(), keys, survivors, by_holder)
        return True

    def _read_deal(self, reply: Message) -> tuple[bytes, dict[str, str]]:
        key, sealed = bytes.fromhex(reply["key"]), _texts(reply["sealed"])
        if len(key) != 32 or len(set(sealed) & set(self._keyed)) != len(self._keyed) - 1:
            raise ValueError("the shares are incomplete")
        return key, sealed

    def _ask(
        self,
        kind: str,
        read: Callable[[Message], Read],
        fields: Mapping[str, Any],
        relay: tuple[str, Mapping[str, Mapping[str, str]]] = ("", {}),
    ) -> dict[str, Read]:
        """Ask the sites that are up, which are then those that replied. `relay` is a field of notes between sites."""
        field, notes = relay
        if notes:
            inboxes = {name: {peer: sent[name] for peer, sent in notes.items() if name in sent} for name in self._up}
            messages = {name: encode(kind, run=self._run, **fields, **{field: inboxes[name]}) for name in self._up}
        else:
            messages = dict.fromkeys(self._up, encode(kind, run=self._run, **fields))
        replies, results = self._link.exchange(messages), {}
        for name in filter(replies.__contains__, self._up):
            self.uploaded[name] += len(replies[name])
            try:
                reply = decode(replies[name])
                if reply["kind"] == kind:
                    results[name] = read(reply)
                elif not reply["stale"]:
                    self.refusals[name] = str(reply["why"])[:300]
            except FederationError as error:
                self.refusals[name] = str(error)
            except MALFORMED:
                self._malformed[name] += 1
                if self._malformed[name] >= MOST_MALFORMED:
                    self.refusals[name] = "its replies are malformed"
        self._up = list(results)
        return results


def _texts(notes: Mapping[str, Any]) -> dict[str, str]:
    return {name: bytes.fromhex(note).hex() for name, note in notes.items()}


def _answer(ring: Ring, words: Words, sites: tuple[str, ...], question: Question, deviation: float) -> Answer:
    values = ring.signed(words)
    return Answer((values + FINE // 2) // FINE if question.mu else values, sites, deviation)
