"""Safe adoption: a new model runs in shadow, then on a share of the traffic, then on all of it while still compared.

Each stage ends with the same test against what the site runs now, which may be the local baseline alone. A model that
decides traffic is also tested as the evidence comes in, and is taken out as soon as it fails.
"""

from typing import NamedTuple

import polars as pl
from pydantic import BaseModel, Field

from tocsin.detection import Detected
from tocsin.features.addresses import HOME, Scopes
from tocsin.methods import Model
from tocsin.methods.model import Card
from tocsin.site import replay
from tocsin.site.engine import Engine
from tocsin.site.home import Home
from tocsin.site.models import ON_TRIAL, Held, Stage

_NEXT: dict[str, Stage] = {"shadow": "partial", "partial": "probation", "probation": "current"}
_MOST_HOSTS = 10_000
_MOST_COLUMNS = 1000
_REPLAYED_INCIDENTS = 2000
_REPLAY_SECONDS = 600
#: This many more false alarms, with no attack gained, show that a model is worse.
_CLEARLY_MORE = 5


class Alerts(BaseModel):
    flows: int = 0
    #: The site's own hosts in those flows. Unlike the count of flows, this is not swamped by one scan.
    hosts: set[str] = Field(default_factory=set)


class Evidence(BaseModel):
    """What each of two models would have flagged in the same traffic."""

    #: The stage, its start and the other model: evidence from before any of them changed says nothing.
    of: tuple[str, float, str | None]
    flows: int = 0
    #: Flows whose columns the trial model could not read.
    unread: int = 0
    #: The columns that any of the flows had a value in.
    columns: set[str] = Field(default_factory=set)
    current: Alerts = Field(default_factory=Alerts)
    trial: Alerts = Field(default_factory=Alerts)

    def change_in_volume(self) -> str | None:
        old, new = self.current, self.trial
        if len(new.hosts) > 2 * len(old.hosts) + 3 or new.flows > 3 * old.flows + 0.01 * self.flows:
            return f"alerts jump: {self}"
        if len(old.hosts) > 2 * len(new.hosts) + 3 or old.flows > 3 * new.flows + 0.01 * self.flows:
            return f"alerts collapse: {self}"
        return None

    def __str__(self) -> str:
        old, new = (f"{alerts.flows:,} flows of {len(alerts.hosts):,} hosts" for alerts in (self.current, self.trial))
        return f"it flags {new}, against {old} without it, in {self.flows:,} flows"


class Fault(NamedTuple):
    why: str
    #: The site's own data shows that the model is worse. Otherwise a person should look.
    certain: bool = False


class Adoption:
    def __init__(self, home: Home, engine: Engine) -> None:
        self._home, self._engine = home, engine
        self._scopes = Scopes(home.settings.detection.home_networks)
        self._trial: tuple[Held, Evidence] | None = None
        self._threshold = 0.5
        #: When the verdicts are next looked at, and the last change of them that was.
        self._next_replay = 0.0
        self._replayed: str | None = None
        self._follow()

    def observe(self, detected: Detected) -> None:
        if not self._trial or self._trial[0].id != self._engine.setup.trial:
            return
        held, evidence = self._trial
        evidence.flows += len(detected.flows)
        if held.id in self._engine.misfits:
            evidence.unread += len(detected.flows)
            return
        if len(evidence.columns) < _MOST_COLUMNS:
            evidence.columns.update(column.name for column in detected.flows if column.count())
        for alerts, column in ((evidence.current, "current_risk"), (evidence.trial, "trial_risk")):
            flagged = detected.flows.select("src_addr", "dst_addr").filter(detected.scores[column] > self._threshold)
            alerts.flows += len(flagged)
            if len(flagged) and len(alerts.hosts) < _MOST_HOSTS:
                outgoing = pl.Series(self._scopes.of(flagged["src_addr"]).scopes == HOME)
                hosts = flagged["src_addr"].zip_with(outgoing, flagged["dst_addr"])
                alerts.hosts.update(hosts.drop_nulls().unique().head(_MOST_HOSTS - len(alerts.hosts)))

    def review(self) -> str | None:
        """Save the evidence, and move a model on or back if it is time. Returns what happened, if anything did."""
        self._follow()
        new_verdicts = self._has_new_verdicts()
        happened = self._review_trial(*self._trial, new_verdicts) if self._trial else None
        happened = happened or (self._review_current() if new_verdicts else None)
        if happened:
            self._follow()
        return happened

    def _follow(self) -> None:
        self._engine.refresh()
        held = self._home.models.at(*ON_TRIAL)
        if not held or held.id != self._engine.setup.trial:
            self._trial = None
            return
        subject = held.stage, held.since, self._engine.setup.current
        if self._trial and self._trial[0].id == held.id:
            known = self._trial[1]
        else:
            known = Evidence.model_validate_json(held.evidence) if held.evidence else Evidence(of=subject)
        self._trial = held, known if known.of == subject else Evidence(of=subject)
        self._threshold = self._engine.detector.threshold.risk

    def _has_new_verdicts(self) -> bool:
        """A replay holds up detection for a moment, so verdicts are looked at only now and then."""
        store = self._home.store
        if store.clock() < self._next_replay:
            return False
        latest = store.value("SELECT count(*) || ' ' || max(triaged) FROM incidents WHERE verdict IS NOT NULL")
        before, self._replayed, self._next_replay = self._replayed, latest, store.clock() + _REPLAY_SECONDS
        return latest is not None and latest != before

    def _review_trial(self, held: Held, evidence: Evidence, new_verdicts: bool) -> str | None:
        models = self._home.models
        models.note_evidence(held.id, evidence.model_dump_json())
        if not (decision := self._decide(held, evidence, new_verdicts)):
            return None
        with self._home.store.writing():
            now = models.at(*ON_TRIAL)
            if not now or (now.id, now.stage) != (held.id, held.stage):
                return None  # a person decided meanwhile
            models.move(held.id, *decision, who="watch")
        return f"model {held.id} is {decision[0]}: {decision[1]}"

    def _decide(self, held: Held, evidence: Evidence, new_verdicts: bool) -> tuple[Stage, str] | None:
        if held.stage == "waiting":
            return None
        settings, engine = self._home.settings.adoption, self._engine
        old, new = engine.model(engine.setup.current), engine.model(held.id)
        assert new
        deciding, enough = held.stage != "shadow", evidence.flows >= settings.least_flows
        over = enough and self._home.store.clock() - held.since >= 3600 * getattr(settings, f"{held.stage}_hours")

        faults = []
        if enough and 2 * evidence.unread > evidence.flows:
            faults.append(Fault("this site's flows lack most of the columns that it reads", certain=True))
        if over or (deciding and new_verdicts):
            faults += _on_verdicts(self._replay_verdicts(old, new))
        if (over or (deciding and enough)) and (change := evidence.change_in_volume()):
            faults.append(Fault(change))
        if over and not faults:
            faults += _on_card(held.card)
            if lost := replay.lost_test_attacks(engine.detector, evidence.columns, old, new):
                # They are generated, so a miss is a reason to ask and not to refuse.
                faults.append(Fault(f"it misses test attacks that are caught without it: {', '.join(lost)}"))

        if faults:
            why = ("reverted, as " if deciding else "") + "; ".join(fault.why for fault in faults)
            return "dropped" if any(fault.certain for fault in faults) else "waiting", why
        if not over:
            return None
        if not deciding and not settings.automatic:
            return "waiting", f"it did no worse in shadow: {evidence}"
        return _NEXT[held.stage], f"it did no worse in its {held.stage} stage: {evidence}"

    def _review_current(self) -> str | None:
        """Go back to the model before, or to none, if verdicts show that this one brings only false alarms."""
        models = self._home.models
        current, previous = models.at("current"), models.at("previous")
        if not current or current.id != self._engine.setup.current:
            return None
        old = models.load(previous.id) if previous else None
        found = self._replay_verdicts(old, self._engine.model(current.id))
        if found.gained or found.more_false_alarms < _CLEARLY_MORE or not self._judged_since(current.since):
            return None
        why = "reverted, as " + "; ".join(fault.why for fault in _on_verdicts(found))
        with self._home.store.writing():
            if models.at("current") != current:
                return None
            models.move(current.id, "dropped", why, who="watch")
            if previous:
                models.move(previous.id, "current", f"{current.id} was reverted", who="watch")
        return f"model {current.id} is dropped: {why}"

    def _judged_since(self, moment: float) -> bool:
        """A person who adopts a model has seen the verdicts so far, and is not overruled on those alone."""
        sql = "SELECT count(*) FROM incidents WHERE verdict IS NOT NULL AND verdict = 'benign' AND triaged > ?"
        return bool(self._home.store.value(sql, [moment]) >= _CLEARLY_MORE)

    def _replay_verdicts(self, old: Model | None, new: Model | None) -> replay.Differences:
        judged = self._home.incidents.labelled_flows(latest=_REPLAYED_INCIDENTS)
        return replay.on_verdicts(self._engine.detector, judged, old, new)


def _on_verdicts(found: replay.Differences) -> list[Fault]:
    """A model that also catches something new is a trade, which is a person's to make."""
    faults = []
    if found.lost:
        faults.append(
            Fault(f"it misses {found.lost:,} confirmed incidents that are caught without it", not found.gained)
        )
    if found.more_false_alarms > found.gained:
        certain = not found.gained and found.more_false_alarms >= _CLEARLY_MORE
        faults.append(Fault(f"it raises {found.more_false_alarms:,} more known false alarms", certain))
    return faults


def _on_card(card: Card) -> list[Fault]:
    return [Fault(f"its training warned: {warning}") for warning in (card.stopped, *card.triggers) if warning]
