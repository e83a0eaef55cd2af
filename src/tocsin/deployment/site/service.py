"""The running site. The hub can ask it four things: begin a run, answer a step, end the run, and take a model."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing
from datetime import datetime, timedelta

from tocsin.deployment import keys
from tocsin.deployment.channel import Channel, Peer
from tocsin.deployment.messages import (
    Hello,
    RefusedError,
    Seal,
    Ticket,
    UnreachableError,
    encode,
    parse,
    release,
)
from tocsin.deployment.site.enrolment import caller, channel_to_hub, check_unexpired, renew_through
from tocsin.deployment.site.folder import SiteFolder
from tocsin.deployment.site.supervisor import Supervisor
from tocsin.errors import TocsinError
from tocsin.methods import Model
from tocsin.site import Home

log = logging.getLogger(__name__)

RENEW_WITHIN = timedelta(days=60)
_TICK = 0.1


def serve(site: SiteFolder, stop: threading.Event, clock: Callable[[], datetime] = keys.now) -> None:
    """Serve until `stop` is set or the site leaves. Raises if the hub will not have it."""
    site.ledger.spent()
    if not site.rules.roster:
        log.warning("no other site is pinned, so this one will refuse to train; see `tocsin site pin`")
    check_unexpired(site)
    with site.serving() as note, closing(Supervisor(site)) as jobs:
        service, noted = _Service(site, jobs, clock), None
        with closing(channel_to_hub(site.credentials, service.address, service.handle)) as channel:
            while not stop.is_set() and site.is_member:
                status = {"connection": service.keep_in_touch(channel), "job": jobs.process_id}
                if status != noted:
                    if not noted or status["connection"] != noted["connection"]:
                        log.info(status["connection"])
                    note(noted := status)
                jobs.end_if_idle()
                stop.wait(_TICK)


class _Service:
    def __init__(self, site: SiteFolder, jobs: Supervisor, clock: Callable[[], datetime]) -> None:
        self._site, self._jobs, self._clock = site, jobs, clock
        self.address = site.membership.hub
        self._greeted: Peer | None = None
        self._next_look = clock()
        self._taking = threading.Lock()

    def keep_in_touch(self, channel: Channel) -> str:
        """Greet the hub on each new connection, and renew the certificate in good time. Returns how things stand."""
        site, now = self._site, self._clock()
        if not (peers := channel.peers):
            if now >= self._next_look:
                check_unexpired(site)
                self._next_look = now + timedelta(seconds=1)
            reason = f": {channel.failure}" if channel.failure else ""
            return f"trying to reach the hub at {self.address}{reason}"
        call = caller(site, channel, peers[0])
        try:
            if peers[0] != self._greeted:
                call("hello", encode(Hello(release=release(), model=seal.sha256 if (seal := site.seal) else None)))
                self._greeted, self._next_look = peers[0], now
            if now >= self._next_look:
                self._next_look = now + timedelta(hours=1)
                if site.certificate.not_valid_after_utc - now < RENEW_WITHIN:
                    renew_through(site, call)
        except UnreachableError as error:
            return f"trying to reach the hub at {self.address}: {error}"
        return f"connected to the hub at {self.address}"

    def handle(self, hub: Peer, topic: str, request: bytes) -> bytes:
        try:
            if not self._site.is_member:
                raise RefusedError("it has left the federation")
            if topic == "model":
                with self._taking:
                    self._take_model(hub, request)
                return b""
            if topic not in ("begin", "step", "end"):
                raise RefusedError("it has no such topic")
            ticket, message = Ticket.detach(request)
            if topic == "end":
                self._jobs.end(ticket)
                return b""
            return self._jobs.handle(ticket, message if topic == "step" else None)
        except RefusedError as refusal:
            self._site.record_sent("refusal", str(refusal).encode(), why=str(refusal))
            raise

    def _take_model(self, hub: Peer, parcel: bytes) -> None:
        site = self._site
        head, _, content = parcel.partition(b"\n")
        seal, last = parse(Seal, head), site.seal
        if not seal.covers(content, hub.key):
            raise RefusedError("the model does not bear the hub's signature")
        if last and (seal.finished, seal.run) < (last.finished, last.run):
            raise RefusedError("the model is older than the one that it has")
        try:
            model = Model.from_bytes(content)
        except TocsinError:
            raise RefusedError("it cannot read the model") from None
        keys.write_private(site.model_path, content)
        with Home(site.home) as home:
            home.models.offer(model)
        site.audit.append("model received", run=seal.run, sha256=seal.sha256, seal=seal.signature)
        keys.write_private(site.seal_path, encode(seal))
        log.info(f"received the model of run {seal.run}; it goes on trial before it is used")
