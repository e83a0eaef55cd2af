"""The running hub: it admits sites, trains when asked or due, and hands each site the latest signed model."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from tocsin.deployment.hub.door import Door
from tocsin.deployment.hub.folder import HubFolder
from tocsin.deployment.hub.link import FlareLink
from tocsin.deployment.hub.records import Journal, Run
from tocsin.deployment.messages import NO_POLICY, RefusedError, Ticket, encode
from tocsin.errors import TocsinError
from tocsin.federation import Federation, Patience
from tocsin.methods import fit, make_method
from tocsin.methods.base import FAMILY_STAGE
from tocsin.methods.sites import load_site

log = logging.getLogger(__name__)

_TICK = 0.2
_OFFER_AGAIN = timedelta(minutes=1)


class _InterruptedError(Exception):
    """The service is stopping, or the run was cancelled. The run's record stays as it is."""


def serve(hub: HubFolder, stop: threading.Event) -> None:
    """Serve until `stop` is set. An unfinished run is resumed from its last sum."""
    with hub.serving() as note, Door(hub) as door, ThreadPoolExecutor(1, "training") as trainer:
        service = _Service(hub, door, stop)
        log.info(f"listening on {service.settings.listen}")
        training: Future[None] | None = None
        noted = None
        try:
            while not stop.is_set():
                door.sweep()
                if (connected := sorted(door.present)) != noted:
                    note(noted := connected)
                run = service.due()
                service.wanted = run.number if run else None
                if training and training.done():
                    training = training.result()
                elif run and not training:
                    training = trainer.submit(service.train, run)
                service.deliver()
                stop.wait(_TICK)
        finally:
            stop.set()


class _Service:
    def __init__(self, hub: HubFolder, door: Door, stop: threading.Event) -> None:
        self._hub, self._door, self._stop = hub, door, stop
        self.settings = hub.settings
        #: The number of the run that should be going on.
        self.wanted: int | None = None
        self._complaint = ""
        self._missed: dict[str, datetime] = {}
        self._reported = "", 0.0

    def due(self) -> Run | None:
        """The unfinished run, or a new one if it is time."""
        for last in self._hub.records.runs(1):
            if last.state == "running":
                return last
        days = self.settings.retrain_days
        if not (days and (due := self._hub.next_run(days)) and self._hub.clock() >= due):
            return None
        try:
            return self._hub.ask_for_run()
        except TocsinError as error:
            if str(error) != self._complaint:
                log.error(f"cannot retrain: {error}")
            self._complaint = str(error)
            return None

    def deliver(self) -> None:
        """A site that was away gets the model when it next connects, and one that missed it a minute later."""
        if not (number := self._hub.records.last_published()):
            return
        seal = self._hub.seal(number)
        for name, peer in self._door.present.items():
            again = name in self._missed and self._hub.clock() >= self._missed[name] + _OFFER_AGAIN
            if again or self._door.models[name] != seal.sha256:
                self._door.models[name] = seal.sha256
                self._missed.pop(name, None)
                parcel = encode(seal) + b"\n" + self._hub.model_path(number).read_bytes()
                self._door.channel.ask(peer, "model", parcel).add_done_callback(partial(self._delivered, name, number))

    def train(self, run: Run) -> None:
        log.info(f"run {run.number}: training {run.plan.method} with {', '.join(run.plan.sites)}")
        policy, check = run.plan.anonymization, partial(self._check, run)
        ticket = Ticket(run.token, run.plan.method, policy.model_id if policy else NO_POLICY)
        link = FlareLink(self._door, run.plan.sites, ticket, round_seconds=self.settings.round_seconds, check=check)
        # Whatever goes wrong must end the run. If it ended the service, the restarted service would try the run again.
        with ThreadPoolExecutor(1, "fitting") as fitter:
            fitted = fitter.submit(self._fit, run, link)
        error = fitted.exception()
        if not isinstance(error, _InterruptedError):
            outcome = {"state": "failed", "remark": str(error) or repr(error)} if error else fitted.result()
            # A remark may quote a site, which must not be able to write lines of its own in the log.
            outcome["remark"] = outcome["remark"] and " ".join(outcome["remark"].split())
            if self._hub.records.update(run.number, ended=self._hub.clock().isoformat(), **outcome):
                self._hub.audit.append("run ended", run=run.number, **outcome)
            unforeseen = None if isinstance(error, TocsinError) else error
            remark = f": {outcome['remark']}" if outcome["remark"] else ""
            log.info(f"run {run.number}: {outcome['state']}{remark}", exc_info=unforeseen)
        if not self._stop.is_set():
            link.end()

    def _fit(self, run: Run, link: FlareLink) -> dict[str, Any]:
        plan, journal, report = run.plan, Journal(self._hub.records, run.number), partial(self._report, run)

        def waiting(names: Sequence[str]) -> None:
            report(f"Waiting for {', '.join(names)}", 0, 1)

        self._hub.audit.append("run resumed" if journal else "run started", run=run.number)
        method = make_method(plan.method, plan.settings)
        trusted = None
        if plan.validation:
            site, _ = load_site(
                "the validation set", plan.validation, trail=method.trail, anonymization=plan.anonymization
            )
            trusted = site.examples
        report("Gathering the sites", 0, 1)
        link.gather(self.settings.gather_seconds)
        patience = Patience(seconds=3600 * self.settings.patience_hours, report=waiting)
        federation = Federation(link, privacy=plan.privacy, defence=plan.defence, journal=journal, patience=patience)
        model = fit(
            federation, method, seed=plan.seed, validation=trusted, anonymization=plan.anonymization, progress=report
        )
        seal, card = self._hub.keep_model(run.number, model.to_bytes()), model.card
        self._hub.audit.append("model signed", run=run.number, sha256=seal.sha256)
        doubts = [*filter(None, [card.stopped]), *card.triggers]
        absences = [f"went on without {name}: {why}" for name, why in card.left_out.items()]
        costs = federation.cost(), federation.cost(FAMILY_STAGE)
        return {
            "state": "held" if doubts else "published",
            "remark": "; ".join(doubts + absences) or None,
            "sums": sum(cost.sums for cost in costs),
            "upload_bytes_per_site": sum(cost.upload_bytes_per_site for cost in costs),
            "epsilon_spent": card.epsilon_spent,
        }

    def _check(self, run: Run) -> None:
        if self._stop.is_set() or self.wanted != run.number:
            raise _InterruptedError

    def _report(self, run: Run, stage: str, done: int, total: int) -> None:
        last_stage, then = self._reported
        if stage != last_stage:
            log.info(f"run {run.number}: {stage}")
        if stage != last_stage or time.monotonic() - then > _TICK:
            self._reported = stage, time.monotonic()
            self._hub.records.update(run.number, stage=stage, done=done, total=total)

    def _delivered(self, name: str, number: int, reply: Future[bytes]) -> None:
        if (error := reply.exception()) is None:
            log.info(f"{name} has the model of run {number}")
        elif isinstance(error, RefusedError):
            log.warning(f"{name} refused the model of run {number}: {error}")
        else:
            self._missed[name] = self._hub.clock()
            log.warning(f"{name} missed the model of run {number}: {error}")
