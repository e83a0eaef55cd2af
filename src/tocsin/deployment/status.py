"""How a hub or a site stands, from its folder alone: no connection is made."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from tocsin.deployment import keys
from tocsin.deployment.audit import Entry, Verdict
from tocsin.deployment.hub.folder import HubFolder
from tocsin.deployment.hub.records import Run
from tocsin.deployment.messages import Seal
from tocsin.deployment.site.folder import SiteFolder
from tocsin.federation import Rules
from tocsin.federation.privacy import epsilon_of, mu_squared

_HOLDS = {
    "hello": "a signed key for this run, the names of the features offered, and the least number of sites",
    "agree": "an acknowledgement",
    "share": "a key for this sum, and shares of its secrets, sealed for the other sites",
    "confirm": "tags over the list of sites that answered",
    "release": "the shares that take the masks off the sum",
}


class SentMessage(BaseModel):
    """A message that left a site, as its audit log has it."""

    number: int
    time: datetime
    kind: str
    bytes: int
    sha256: str
    details: dict[str, Any]

    @property
    def summary(self) -> str:
        details = self.details
        if self.kind != "answer":
            return str(details.get("why") or details.get("text") or _HOLDS.get(self.kind, ""))
        noise = f"with noise (mu {details['mu']:.3g})" if details["mu"] else "exact"
        cover = f"masked among {', '.join(details['sites'])}" if details["masked"] else "UNMASKED"
        return f"{details['step']}: {details['values']:,} values, {noise}, {cover}"


class RunAtSite(BaseModel):
    """What a site sent in one run."""

    token: str
    started: datetime
    ended: datetime
    answers: int
    #: Answers that the hub could read, and answers with no noise in them.
    unmasked: int
    exact: int
    bytes: int
    #: Of this run's noisy answers alone.
    epsilon: float
    #: The last thing that it refused, and why.
    refusal: str | None


class SiteStatus(BaseModel):
    #: None once it has left.
    name: str | None
    fingerprint: str
    hub: str | None
    certificate_expires: datetime | None
    running: bool
    connection: str
    job_process: int | None
    pinned: Mapping[str, str]
    #: As they apply now.
    rules: Rules
    #: Whether exact answers wait for the operator's word, since the roster changed.
    exact_withheld: bool
    epsilon_spent: float
    #: The most that one more run may ask. Epsilons add up less than linearly, so it is more than the difference.
    epsilon_left: float
    #: The latest first.
    runs: list[RunAtSite]
    model: Seal | None
    audit: Verdict


class SiteAtHub(BaseModel):
    name: str
    #: connected, offline, invited, expired, revoked or left.
    state: str
    fingerprint: str | None
    expires: datetime


class HubStatus(BaseModel):
    address: str
    running: bool
    sites: list[SiteAtHub]
    #: The latest first.
    runs: list[Run]
    next_run: datetime | None
    audit: Verdict


def sent_messages(site: SiteFolder) -> Iterator[SentMessage]:
    return (SentMessage(**entry) for entry in site.audit.entries() if entry["event"] == "sent")


def site_status(site: SiteFolder) -> SiteStatus:
    rules, spent = site.rules, site.ledger.spent()
    running, note = site.service_note()
    by_run = defaultdict(list)
    for entry in site.audit.entries():
        if entry["event"] == "sent" and (token := entry["details"].get("run")):
            by_run[token].append(entry)
    return SiteStatus(
        name=site.site_name if site.is_member else None,
        fingerprint=site.fingerprint,
        hub=site.membership.hub if site.is_member else None,
        certificate_expires=site.certificate.not_valid_after_utc if site.is_member else None,
        running=running,
        connection=note["connection"] if note else "starting" if running else "not running",
        job_process=note and note["job"],
        pinned=site.membership.pinned if site.is_member else {},
        rules=rules,
        exact_withheld=site.is_member and site.membership.exact_withheld,
        epsilon_spent=epsilon_of(spent, rules.delta),
        epsilon_left=epsilon_of(max(0, mu_squared(rules.epsilon, rules.delta) - spent), rules.delta),
        runs=[_summary(token, messages, rules.delta) for token, messages in reversed(by_run.items())],
        model=site.seal,
        audit=site.audit.verify(thorough=False),
    )


def hub_status(hub: HubFolder, runs: int = 50) -> HubStatus:
    (running, connected), now, sites = hub.service_note(), hub.clock(), {}
    for name, member in hub.records.members().items():
        state = "expired" if member.expires <= now else "connected" if name in (connected or ()) else "offline"
        sites[name] = SiteAtHub(
            name=name,
            state=state if member.state == "member" else member.state,
            fingerprint=keys.fingerprint(bytes.fromhex(member.key)),
            expires=member.expires,
        )
    for name, invited in hub.records.invitations().items():
        active = name in sites and sites[name].state in ("connected", "offline")
        if not invited.used_by and invited.expires > now and not active:
            sites[name] = SiteAtHub(name=name, state="invited", fingerprint=None, expires=invited.expires)
    return HubStatus(
        address=hub.settings.address,
        running=running,
        sites=[sites[name] for name in sorted(sites)],
        runs=hub.records.runs(runs),
        next_run=hub.next_run(hub.settings.retrain_days),
        audit=hub.audit.verify(thorough=False),
    )


def _summary(token: str, messages: list[Entry], delta: float) -> RunAtSite:
    answers = [message["details"] for message in messages if message["kind"] == "answer"]
    refusals = [message["details"]["why"] for message in messages[-1:] if message["kind"] == "refusal"]
    return RunAtSite(
        token=token,
        started=messages[0]["time"],
        ended=messages[-1]["time"],
        answers=len(answers),
        unmasked=sum(not answer["masked"] for answer in answers),
        exact=sum(not answer["mu"] for answer in answers),
        bytes=sum(message["bytes"] for message in messages),
        epsilon=epsilon_of(sum(answer["mu"] ** 2 for answer in answers), delta),
        refusal=refusals[0] if refusals else None,
    )
