"""Safe adoption: a new model runs in shadow, then on a share of the traffic, then on all of it while still compared.

Each stage ends with the same test against what the site runs now, which may be the local baseline alone.
"""

from functools import cache
from typing import NamedTuple

import polars as pl
from pydantic import BaseModel, Field

from tocsin import flows as flow_tables
from tocsin.detection import Detected
from tocsin.errors import ModelError
from tocsin.features.addresses import HOME, Scopes
from tocsin.methods.model import Card
from tocsin.site.engine import Engine
from tocsin.site.home import Home
from tocsin.site.models import ON_TRIAL, Held, Stage
from tocsin.synthetic import traffic

_NEXT: dict[str, Stage] = {"shadow": "partial", "partial": "probation", "probation": "current"}
_MOST_HOSTS = 10_000
_REPLAYED_INCIDENTS = 2000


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
    current: Alerts = Field(default_factory=Alerts)
    trial: Alerts = Field(default_factory=Alerts)

    def jump(self) -> str | None:
        old, new = self.current, self.trial
        more = len(new.hosts) > 2 * len(old.hosts) + 3 or new.flows > 3 * old.flows + 0.01 * self.flows
        return f"alerts jump: {self}" if more else None

    def collapse(self) -> str | None:
        return f"alerts collapse: {self}" if 2 * len(self.trial.hosts) + 3 < len(self.current.hosts) else None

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
        self._follow()

    def observe(self, detected: Detected) -> None:
        if not self._trial or self._trial[0].id != self._engine.setup.trial:
            return
        held, evidence = self._trial
        evidence.flows += len(detected.flows)
        if held.id in self._engine.misfits:
            evidence.unread += len(detected.flows)
            return
        for alerts, column in ((evidence.current, "current_risk"), (evidence.trial, "trial_risk")):
            flagged = detected.flows.select("src_addr", "dst_addr").filter(
                detected.scores[column] > self._engine.detector.threshold.risk
            )
            alerts.flows += len(flagged)
            if len(flagged) and len(alerts.hosts) < _MOST_HOSTS:
                outgoing = pl.Series(self._scopes.of(flagged["src_addr"]).scopes == HOME)
                hosts = flagged["src_addr"].zip_with(outgoing, flagged["dst_addr"])
                alerts.hosts.update(hosts.drop_nulls().unique().head(_MOST_HOSTS - len(alerts.hosts)))

    def review(self) -> str | None:
        """Save the evidence, and move the trial on if it is time. Returns what happened, if anything did."""
        self._follow()
        if not self._trial:
            return None
        held, evidence = self._trial
        self._home.models.note_evidence(held.id, evidence.model_dump_json())
        if not (decision := self._decide(held, evidence)):
            return None
        with self._home.store.writing():
            now = self._home.models.at(*ON_TRIAL)
            if not now or (now.id, now.stage) != (held.id, held.stage):
                return None  # a person decided meanwhile
            self._home.models.move(held.id, *decision, who="watch")
        self._follow()
        return f"model {held.id} is {decision[0]}: {decision[1]}"

    def _follow(self) -> None:
        self._engine.refresh()
        held = self._home.models.at(*ON_TRIAL)
        if not held or held.id != self._engine.setup.trial:
            self._trial = None
            return
        subject = held.stage, held.since, self._engine.setup.current
        known = [self._trial[1]] if self._trial and self._trial[0].id == held.id else []
        known += [Evidence.model_validate_json(held.evidence)] if held.evidence and not known else []
        self._trial = held, known[0] if known and known[0].of == subject else Evidence(of=subject)

    def _decide(self, held: Held, evidence: Evidence) -> tuple[Stage, str] | None:
        settings = self._home.settings.adoption
        if held.stage == "waiting" or evidence.flows < settings.least_flows:
            return None
        deciding = held.stage != "shadow"
        if 2 * evidence.unread > evidence.flows:
            return "dropped", "this site's flows lack most of the columns that it reads"
        if deciding and (jump := evidence.jump()):
            return "dropped", f"reverted, as {jump}"
        if self._home.store.clock() - held.since < 3600 * getattr(settings, f"{held.stage}_hours"):
            return None
        if fault := self._fault(evidence) or _on_card(held.card):
            return "dropped" if fault.certain else "waiting", "reverted, as " * deciding + fault.why
        if not deciding and not settings.automatic:
            return "waiting", f"it did no worse in shadow: {evidence}"
        return _NEXT[held.stage], f"it did no worse in its {held.stage} stage: {evidence}"

    def _fault(self, evidence: Evidence) -> Fault | None:
        judged = self._home.incidents.labelled_flows(latest=_REPLAYED_INCIDENTS)
        try:
            return self._on_verdicts(judged) or self._on_volume(evidence) or self._on_test_attacks()
        except ModelError as error:
            return Fault(f"it cannot be tested by replay: {error}")

    def _on_volume(self, evidence: Evidence) -> Fault | None:
        why = evidence.jump() or evidence.collapse()
        return Fault(why) if why else None

    def _on_verdicts(self, judged: pl.DataFrame) -> Fault | None:
        if judged.is_empty():
            return None
        caught = self._replay(judged).group_by("incident", "label").agg(pl.col("current", "trial").any())
        if lost := len(caught.filter(label="attack", current=True, trial=False)):
            return Fault(f"it misses {lost:,} confirmed incidents that are caught without it", certain=True)
        current, trial = caught.filter(label="benign").select(pl.col("current", "trial").sum()).row(0)
        if trial > current:
            return Fault(f"it raises {trial:,} known false alarms, against {current:,} without it", certain=True)
        return None

    def _on_test_attacks(self) -> Fault | None:
        """They are synthetic, so a miss is a reason to ask and not to refuse."""
        attacks = self._replay(_test_traffic()).filter(label="attack")
        recall = attacks.group_by("family").agg(pl.col("current", "trial").mean())
        lost = recall.filter(pl.col("current") > 0.2, pl.col("trial") < pl.col("current") / 2)["family"].sort()
        return Fault(f"it misses test attacks that are caught without it: {', '.join(lost)}") if len(lost) else None

    def _replay(self, flows: pl.DataFrame) -> pl.DataFrame:
        engine = self._engine
        flagged = {
            role: type(engine.detector)
            .from_bytes(engine.detector.to_bytes(), engine.model(getattr(engine.setup, role)))
            .push(flows)
            .scores["family"]
            .is_not_null()
            for role in ("current", "trial")
        }
        return flows.with_columns(**flagged)


def _on_card(card: Card) -> Fault | None:
    warnings = [warning for warning in (card.stopped, *card.triggers) if warning]
    return Fault(f"its training gave warnings: {'; '.join(warnings)}") if warnings else None


@cache
def _test_traffic() -> pl.DataFrame:
    return flow_tables.read(traffic(20_000, seed=7919, attack_share=0.2))
