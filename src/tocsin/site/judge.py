"""The guardrail as a site has set it up. It follows edits of the rule files and the policy, and fails closed."""

import hashlib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tocsin.errors import TocsinError
from tocsin.features.zero_trust import Policy
from tocsin.features.zero_trust.policy import read_small_text
from tocsin.response.guardrail import Decision, Guardrail, RulesError, Surroundings, facts_of
from tocsin.response.guardrail.facts import addresses_of
from tocsin.site.blocks import Blocks
from tocsin.site.settings import SiteSettings

_MEMBERSHIP = "federation/membership.toml"
_SURVEY_SECONDS = 60


class Judge:
    """Call `refresh` before deciding, and `close` at the end."""

    def __init__(self, home: Path, settings: SiteSettings, blocks: Blocks) -> None:
        self._home, self._settings, self._blocks = home, settings, blocks
        self._guardrail: Guardrail | None = None
        self._surroundings: Surroundings | None = None
        self._surveyed = 0.0
        self._policy: Policy | None = None
        self._hub: str | None = None
        #: Why nothing can be blocked, if that is so.
        self.problem: str | None = None
        #: It changes when the same incident might get another decision.
        self.fingerprint = ""

    def close(self) -> None:
        if self._guardrail:
            self._guardrail.close()
        self._guardrail = None

    def refresh(self) -> None:
        settings, trust = self._settings.response, self._settings.zero_trust
        try:
            rules = Guardrail.read(settings.rules)
            policy = trust and read_small_text(trust.policy, "the policy")
            hub = _hub(self._home / _MEMBERSHIP)
        except TocsinError as error:
            self.problem, self.fingerprint = str(error), "unread"
            return
        fingerprint = hashlib.sha256(repr((rules, policy, hub, settings)).encode()).hexdigest()
        if fingerprint == self.fingerprint:
            return
        self.close()
        self.problem, self.fingerprint, self._hub, self._surroundings = None, fingerprint, hub, None
        try:
            self._policy = Policy.parse(policy or "", trust.policy) if trust else None
            self._guardrail = Guardrail(rules) if rules else None
        except TocsinError as error:
            self.problem = str(error)

    def decide(self, incident: Mapping[str, Any]) -> Decision:
        if self.problem:
            return Decision.failed(self.problem)
        history = self._blocks.history(addresses_of(incident), self._settings.response)
        if not self._surroundings or abs(history.now - self._surveyed) > _SURVEY_SECONDS:
            self._surroundings, self._surveyed = self._survey(), history.now
        try:
            self._guardrail = self._guardrail or Guardrail()
            return self._guardrail.decide(facts_of(incident, self._surroundings, history))
        except RulesError as error:
            return Decision.failed(error)

    def _survey(self) -> Surroundings:
        return Surroundings(
            self._settings.response,
            critical=self._policy.critical if self._policy else (),
            exporters=self._settings.watch.exporters,
            hub=self._hub,
            anonymised=self._settings.hides_addresses,
        )


def _hub(membership: Path) -> str | None:
    """The host of the hub that this site has joined."""
    if not membership.exists():
        return None
    try:
        return urlsplit(f"//{tomllib.loads(read_small_text(membership, 'the file'))['hub']}").hostname
    except (KeyError, ValueError):
        raise TocsinError(f"{membership} does not say where the hub is") from None
