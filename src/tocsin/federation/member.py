"""A site's side of a federation: bytes in, bytes out, under the site's own rules."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from tocsin.errors import FederationError
from tocsin.features import CONTEXT_PREFIX
from tocsin.features.trail import TRAIL, is_trail
from tocsin.federation.census import CENSUS
from tocsin.federation.identity import advertise, verified_key
from tocsin.federation.ledger import Ledger
from tocsin.federation.masks import apply_pairwise, pair_keys
from tocsin.federation.messages import MALFORMED, Message, StaleError, decode, encode
from tocsin.federation.privacy import FINE, WIDEST_NOISE, clipped, mu_squared, noise
from tocsin.federation.question import Question
from tocsin.federation.recovery import Channels, Escrow, least_threshold
from tocsin.federation.rules import Rules, fixed_groups
from tocsin.federation.steps import Arguments, Integers, Reach, Site, Step
from tocsin.packing import unpack


@dataclass(frozen=True)
class Sent:
    """A message that is about to leave a site."""

    #: hello, agree, share, answer, confirm, release or refusal.
    kind: str
    #: For an answer: its `step`, `number`, `values`, `masked`, `mu` (0 if exact) and `sites`. For a refusal: `why`.
    details: dict[str, Any]
    content: bytes


class Member:
    def __init__(
        self,
        site: Site,
        *,
        steps: Iterable[Step],
        rules: Rules,
        identity: Ed25519PrivateKey,
        ledger: Ledger | None,
        record: Callable[[Sent], None] = lambda sent: None,
    ) -> None:
        """Without a `ledger`, noisy answers are not counted: that is only for files that the user already holds."""
        self.name = site.name
        self._steps = {step.name: step for step in (CENSUS, *steps)}
        self._rules, self._identity, self._ledger, self._record = rules, identity, ledger, record
        self._offered = sorted({*map(_offered_as, site.examples.codes if rules.features == "all" else rules.features)})
        self._exact_site = _restricted(site, self._offered)
        # One flow moves the context of many rows, which noise sized for one row would not hide.
        self._noisy_site = _restricted(site, [name for name in self._offered if not name.startswith(CONTEXT_PREFIX)])
        self._forget("")

    def handle(self, content: bytes) -> bytes:
        """The reply to one of the hub's messages. A refusal says nothing about the site's flows."""
        details: dict[str, Any] = {}
        try:
            message = decode(content)
            kind = message["kind"]
            if kind != "hello" and (not self._run or message["run"] != self._run):
                raise StaleError("it has no keys for this run")
            handlers = self._hello, self._agree, self._share, self._answer, self._confirm, self._release
            fields = {handler.__name__[1:]: handler for handler in handlers}[kind](message)
            details = fields.pop("details", details)
        except FederationError as error:
            kind, fields = "refusal", {"why": str(error), "stale": isinstance(error, StaleError)}
        except MALFORMED:
            kind, fields = "refusal", {"why": "the message is malformed", "stale": False}
        reply = encode(kind, **fields)
        self._record(Sent(kind, fields if kind == "refusal" else details, reply))
        return reply

    def _forget(self, run: str) -> None:
        self._run, self._secret, self._last = run, X25519PrivateKey.generate(), -1
        self._channels: Channels | None = None
        self._escrow: Escrow | None = None
        self._whole, self._sharers = False, 1

    def _hello(self, message: Message) -> dict[str, Any]:
        """The hub says what it plans, so that a run which this site would refuse never starts."""
        self._permit(noisy=message["cost"] > 0, unit=message["unit"], clear=message["clear"])
        if message["cost"] and self._ledger and self._ledger.spent() + message["cost"] > self._budget():
            spent = self._ledger.epsilon(self._rules.delta)
            raise FederationError(
                f"this run would pass its privacy budget (epsilon {spent:.2f} of {self._rules.epsilon:g} is spent)"
            )
        self._forget(str(message["run"]))
        advert = advertise(self._identity, self.name, self._run, self._secret.public_key())
        rules = self._rules
        return {
            "advert": advert,
            "features": self._offered,
            "least_sites": rules.least_sites,
            "colluders": rules.colluders,
        }

    def _agree(self, message: Message) -> dict[str, Any]:
        rules, adverts, threshold = self._rules, message["adverts"], int(message["threshold"])
        if self._channels:
            raise FederationError("the keys for this run are already agreed")
        if self.name not in rules.roster:
            raise FederationError("it has not pinned a roster")
        circle = sorted(rules.roster)
        if message["group_size"]:
            if message["group_size"] != rules.group_size:
                raise FederationError(f"it does not answer in groups of {int(message['group_size'])}")
            circle = next(group for group in fixed_groups(circle, message["group_size"]) if self.name in group)
        if self.name not in adverts or set(adverts) - set(circle):
            raise FederationError("the hub's roster is not the one that it pinned")
        colluders = int(message["colluders"])
        if colluders < rules.colluders:
            raise FederationError(f"it answers only if the run allows for {rules.colluders} colluding sites")
        least = max(rules.least_sites, least_threshold(len(circle), colluders))
        if not least <= threshold <= len(adverts):
            raise FederationError(f"it answers only in sums of {least} or more of the sites that it pinned")
        keys = {name: verified_key(adverts[name], name, self._run, rules.roster[name]) for name in adverts}
        if keys.pop(self.name) != self._secret.public_key():
            raise StaleError("it has no keys for this run")
        # Sites that were told different terms get different keys, so their masks do not cancel.
        terms = json.dumps(["tocsin run 1", adverts, threshold, colluders], sort_keys=True)
        context = hashlib.sha256(terms.encode()).digest()
        self._channels = Channels(self.name, sorted(adverts), pair_keys(self._secret, keys, context), threshold)
        self._whole, self._sharers = threshold == len(circle), threshold - colluders
        return {}

    def _share(self, message: Message) -> dict[str, Any]:
        channels = self._agreed()
        if self._whole:
            raise FederationError("it deals no shares in a run that needs every site")
        self._escrow = Escrow(channels, self._fresh(int(message["number"])))
        return {"key": self._escrow.public_key.hex(), "sealed": self._escrow.deal()}

    def _answer(self, message: Message) -> dict[str, Any]:
        channels, content = self._agreed(), message["question"].tobytes()
        question, digest = Question.from_bytes(content), hashlib.sha256(content).digest()
        self._permit(noisy=question.mu > 0, unit=question.unit, clear=question.clear)
        if not (question.mu or question.clear or self._whole):
            raise FederationError("it answers exactly only in a sum over all the sites that it pinned")
        if question.step not in self._steps:
            raise FederationError("it has no such step installed")
        # Dealing shares takes one number, and answering the next.
        self._fresh(question.number)
        arguments = unpack(question.arguments)
        step = self._steps[question.step]
        reach = step.reach(arguments)
        ring = question.ring(reach, len(channels.sites))
        answer = self._noisy_answer if question.mu else self._exact_answer
        words = ring.embed(answer(step, arguments, question, reach))
        if self._whole and not question.clear:
            apply_pairwise(words, self.name, channels.keys, digest)
        elif not question.clear:
            if not self._escrow or self._escrow.number != question.number - 1:
                raise FederationError(f"no shares were dealt for sum {question.number}")
            self._escrow.hide(words, question.dealers, message["sealed"], digest)
        sites = [self.name] if question.clear else list(channels.sites if self._whole else question.dealers)
        details = {"step": step.name, "number": question.number, "values": reach.size, "mu": question.mu}
        return {"words": ring.pack(words), "details": {**details, "masked": len(sites) > 1, "sites": sites}}

    def _confirm(self, message: Message) -> dict[str, Any]:
        return {"tags": self._dealt().confirm(message["survivors"])}

    def _release(self, message: Message) -> dict[str, Any]:
        return {"shares": self._dealt().release(message["tags"])}

    def _noisy_answer(self, step: Step, arguments: Arguments, question: Question, reach: Reach) -> Integers:
        """It is paid for before the flows are looked at, and carries this site's part of the noise."""
        part = FINE * question.deviation(reach) / math.sqrt(1 if question.clear else self._sharers)
        if part > WIDEST_NOISE:
            raise FederationError("the noise asked for is too wide to draw evenly; raise epsilon")
        if self._ledger:
            # A budget for flows pays double for a site's clipped answer, which one flow may turn right round.
            mu = question.mu * (1 if question.unit == self._rules.unit else 2)
            self._ledger.charge(question.step, mu**2, self._budget())
        site = self._noisy_site if question.unit == "flow" else self._exact_site
        values = step.answer(site, arguments).reshape(reach.size)
        return FINE * clipped(values, question.site_norm(reach)) + noise(reach.size, part)

    def _exact_answer(self, step: Step, arguments: Arguments, question: Question, reach: Reach) -> Integers:
        values = step.answer(self._exact_site, arguments).reshape(reach.size)
        units = len(self._exact_site.examples) if reach.unit == "flow" else 1
        if np.abs(values).max(initial=0) > reach.largest * units:
            raise FederationError("its answer does not fit the ring")
        return values

    def _permit(self, *, noisy: bool, unit: str, clear: bool) -> None:
        if clear and not self._rules.collect:
            raise FederationError("it does not let the hub see its own answers (collect)")
        if not noisy and not self._rules.exact:
            raise FederationError("it does not answer without noise (exact)")
        if noisy and self._rules.unit == "site" and unit != "site":
            raise FederationError("its budget protects the whole site, not each flow (unit)")

    def _budget(self) -> float:
        return mu_squared(self._rules.epsilon, self._rules.delta)

    def _fresh(self, number: int) -> int:
        if number <= self._last:
            raise FederationError(f"sum {number} is a replay")
        self._last = number
        return number

    def _agreed(self) -> Channels:
        if not self._channels:
            raise StaleError("it has no keys for this run")
        return self._channels

    def _dealt(self) -> Escrow:
        if not self._escrow:
            raise StaleError("it has dealt no shares")
        return self._escrow


def _offered_as(feature: str) -> str:
    """A trail's many codes go by one name."""
    return TRAIL if is_trail(feature) else feature


def _restricted(site: Site, offered: list[str]) -> Site:
    codes = {name: column for name, column in sorted(site.examples.codes.items()) if _offered_as(name) in offered}
    return Site(site.name, replace(site.examples, codes=codes))
