"""The guardrail as a site has set it up. It follows edits of the rules, policy and allow-list, and fails closed."""

import hashlib
import itertools
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import polars as pl

from tocsin.errors import TocsinError
from tocsin.features.zero_trust import Policy
from tocsin.features.zero_trust.policy import read_small_text
from tocsin.response.guardrail import Decision, Guardrail, RulesError, Surroundings, facts_of
from tocsin.response.guardrail.facts import listed
from tocsin.site.allow import AllowList, Entry, first_match
from tocsin.site.blocks import Blocks
from tocsin.site.ends import SOURCE, address_key
from tocsin.site.settings import SiteSettings
from tocsin.site.store import Store

_MEMBERSHIP = "federation/membership.toml"
_SURVEY_SECONDS = 60
_WEEK = 7 * 86_400
#: The columns that an incident lists some values of, and those that count them all.
_COUNTS = {"src_addr": "sources", "dst_addr": "targets", "dst_port": "ports"}


class Judge:
    """Call `refresh` before deciding, and `close` at the end."""

    def __init__(self, store: Store, settings: SiteSettings) -> None:
        self._store, self._settings = store, settings
        self._allowed: dict[int, Entry] = {}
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
        self._allowed = AllowList(self._store).active(self._allowed)
        try:
            rules = Guardrail.read(settings.rules)
            policy = trust and read_small_text(trust.policy, "the policy")
            hub = _hub(self._store.path.parent / _MEMBERSHIP)
        except TocsinError as error:
            self.problem, self.fingerprint = str(error), "unread"
            return
        fingerprint = hashlib.sha256(repr((rules, policy, hub, settings, list(self._allowed))).encode()).hexdigest()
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
        history = Blocks(self._store).history(incident, self._settings.response)
        history = history._replace(
            allowed=_allowed(self._allowed, incident), past_incidents=_past_incidents(self._store, incident)
        )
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


def _allowed(entries: Mapping[int, Entry], incident: Mapping[str, Any]) -> set[str]:
    """The addresses for which the allow-list covers every flow that they may have in an incident."""
    if not entries or not incident["flows"]:
        return set()
    ends = []
    for column, count in _COUNTS.items():
        values = listed(incident, column)
        # A null stands for the values that are not listed, and meets no condition.
        ends.append(values if 0 < incident[count] <= len(values) else [*values, None])
    schema = {"src_addr": pl.String, "dst_addr": pl.String, "dst_port": pl.UInt16}
    flows = pl.DataFrame(list(itertools.product(*ends)), schema, orient="row")
    flows = flows.with_columns(family=pl.lit(incident["family"]))
    uncovered = flows.filter(first_match(entries, flows).is_null())
    return {*flows["src_addr"], *flows["dst_addr"]} - {*uncovered["src_addr"], *uncovered["dst_addr"], None}


def _past_incidents(store: Store, incident: Mapping[str, Any]) -> int | None:
    """Those of the same source and user. As in the risk tier, an outsider who has not logged in has no past."""
    context = incident["zero_trust"]
    if not context or not incident["first"] or (context["user"] is None and incident["direction"] == "inbound"):
        return None
    count = store.value(
        "SELECT count(*) FROM (SELECT incident FROM ends WHERE side = :side AND value = :source ORDER BY 1 DESC "
        "LIMIT 1000) AS latest CROSS JOIN incidents ON n = latest.incident CROSS JOIN details ON details.incident = n "
        "WHERE seen >= :first - :week AND seen < :first AND status != 'allowed' AND verdict IS NOT 'benign' "
        "AND json_extract(body, '$.zero_trust.user') IS :user",
        {
            "side": SOURCE,
            "source": address_key(incident["src_addr"] or ""),
            "user": context["user"],
            "first": incident["first"].timestamp(),
            "week": _WEEK,
        },
    )
    return int(count)


def _hub(membership: Path) -> str | None:
    """The host of the hub that this site has joined."""
    if not membership.exists():
        return None
    try:
        return urlsplit(f"//{tomllib.loads(read_small_text(membership, 'the file'))['hub']}").hostname
    except (KeyError, ValueError):
        raise TocsinError(f"{membership} does not say where the hub is") from None
