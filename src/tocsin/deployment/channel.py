"""Requests and replies over NVIDIA FLARE's communication layer.

FLARE does the mutual TLS, binds each endpoint's name to its certificate, frames messages and reconnects. Its job
runtime is never started, so there is nothing here that could deploy code, run a command or stream a log: a peer can
only send bytes under a topic, to one handler.
"""
# mypy: disable-error-code="import-untyped"

import itertools
import logging
import secrets
import ssl
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from cryptography import x509
from nvflare.fuel.f3.comm_error import CommError
from nvflare.fuel.f3.communicator import Communicator
from nvflare.fuel.f3.drivers.connector_info import Mode
from nvflare.fuel.f3.endpoint import Endpoint, EndpointState
from nvflare.fuel.f3.message import Message

from tocsin.deployment import keys
from tocsin.deployment.compression import Stream
from tocsin.deployment.driver import CERTIFICATE, Driver, Screen
from tocsin.deployment.messages import RefusedError, UnreachableError
from tocsin.errors import FederationError, TocsinError
from tocsin.federation.messages import MOST_BYTES

log = logging.getLogger(__name__)

PROTOCOL = 1
_APPLICATION = 0x7C
_MOST_WAITING = 8
_LONGEST_REASON = 300


@dataclass(frozen=True)
class Peer:
    """The other end of one connection. Its name and key are those of the certificate that it proved."""

    name: str
    key: bytes
    endpoint: Endpoint = field(repr=False)
    stream: Stream = field(default_factory=Stream, repr=False, compare=False)


#: Called with the peer, a topic and the request.
Handler = Callable[[Peer, str, bytes], bytes]


def printable(text: str) -> str:
    """A peer's words, cut short and fit for one line of a log."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[:_LONGEST_REASON])


class Channel:
    def __init__(self, credentials: keys.Credentials, handle: Handler, screen: Screen) -> None:
        name = keys.name_in(keys.read_certificate(credentials.certificate))
        keys.read_key(credentials.key)
        files = {
            "ca_cert": credentials.hub_certificate,
            "server_cert" if name == keys.HUB else "client_cert": credentials.certificate,
            "server_key" if name == keys.HUB else "client_key": credentials.key,
        }
        # FLARE keeps one connection for each endpoint. The suffix lets a command connect beside the site's service.
        endpoint = name if name == keys.HUB else f"{name}.{secrets.token_hex(8)}"
        self._flare = Communicator(Endpoint(endpoint, conn_props={role: str(path) for role, path in files.items()}))
        # With FLARE's pool of threads, a first request can overtake the handshake before it and be lost.
        self._flare.conn_manager.frame_mgr_executor = ThreadPoolExecutor(1, "frames")
        self._flare.register_monitor(self)
        self._flare.register_message_receiver(_APPLICATION, self)
        self._driver = Driver(screen)
        self._is_hub = name == keys.HUB
        self._handle = handle
        self._handlers = ThreadPoolExecutor(_MOST_WAITING, "requests")
        # A random start, so that a slow reply to an earlier process cannot match a request of this one.
        self._numbers = itertools.count(secrets.randbits(62))
        self._peers: dict[str, Peer] = {}
        self._asked: dict[tuple[Peer, int], Future[bytes]] = {}
        self._waiting: Counter[Peer] = Counter()
        self._lock, self._asking = threading.RLock(), threading.Lock()

    def close(self) -> None:
        self._flare.stop()
        for peer in self.peers:
            self._forget(peer.endpoint.name)
        self._handlers.shutdown(wait=False, cancel_futures=True)

    def listen(self, host: str, port: int) -> int:
        """Returns the port, which the system chooses if `port` is 0."""
        self._start(Mode.PASSIVE, host, port)
        while not self._driver.server:
            if self._driver.failed.wait(0.01):
                raise TocsinError(f"cannot listen on {host}:{port}: {self.failure}")
        return int(self._driver.server.sockets[0].getsockname()[1])

    def connect(self, host: str, port: int) -> None:
        """Connect in the background, and again whenever the connection is lost."""
        self._start(Mode.ACTIVE, host, port)

    @property
    def failure(self) -> str | None:
        """Why the last attempt to listen or connect failed."""
        error = self._driver.failure
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate is not the one that this site trusts ({error.verify_message})"
        if isinstance(error, ConnectionRefusedError):
            return "nothing is listening there"
        return (error.strerror or str(error) or "it hung up") if error else None

    @property
    def peers(self) -> list[Peer]:
        with self._lock:
            return list(self._peers.values())

    def ask(self, peer: Peer, topic: str, request: bytes = b"") -> Future[bytes]:
        """The future fails with `RefusedError` or `UnreachableError`. Cancel it to stop waiting."""
        if len(request) > MOST_BYTES:
            raise FederationError(f"a message of {len(request):,} bytes is over the limit of {MOST_BYTES:,}")
        reply: Future[bytes] = Future()
        place = peer, next(self._numbers)
        with self._lock:
            self._asked[place] = reply
        reply.add_done_callback(lambda _: self._asked.pop(place, None))
        with self._asking:
            content = peer.stream.shrink(request) if self._is_hub else request
            sent = self._send(peer, {"number": place[1], "topic": topic}, content)
        if not sent:
            self.hang_up(peer)
            self._settle(place, UnreachableError(f"{peer.name} is not connected"))
        return reply

    def hang_up(self, peer: Peer) -> None:
        if peer in self.peers:
            for connection in self._flare.conn_manager.get_connections(peer.endpoint.name):
                connection.conn.close()

    def state_change(self, endpoint: Endpoint) -> None:
        """FLARE calls this when a peer comes or goes."""
        if endpoint.state == EndpointState.READY:
            self._meet(endpoint)
        else:
            self._forget(endpoint.name)

    def process_message(self, endpoint: Endpoint, connection: Any, application: int, message: Message) -> None:
        """FLARE calls this with each message, in order."""
        if endpoint.state != EndpointState.READY:
            return
        peer, content = self._meet(endpoint), bytes(message.payload or b"")
        match message.headers:
            case {"reply": int(number), "refused": str(reason)}:
                self._settle((peer, number), RefusedError(printable(reason)))
            case {"reply": int(number), "failed": True}:
                self._settle((peer, number), UnreachableError(f"{peer.name} could not answer; its own log says why"))
            case {"reply": int(number)}:
                self._settle((peer, number), content)
            case {"number": int(number), "protocol": int(protocol)} if protocol != PROTOCOL:
                reason = f"it speaks protocol {PROTOCOL}, not {protocol}; install the same version of Tocsin"
                log.warning(f"refused {peer.name}: it speaks protocol {protocol}, not {PROTOCOL}")
                self._send(peer, {"reply": number, "refused": reason})
            case {"number": int(number), "protocol": int(), "topic": str(topic)} if (
                request := content if self._is_hub else peer.stream.expand(content)
            ) is not None:
                self._accept(peer, number, topic, request)
            case _:
                log.warning(f"refused a malformed message from {peer.name}")
                self.hang_up(peer)

    def _start(self, mode: Mode, host: str, port: int) -> None:
        place = {"scheme": "satcp", "host": host, "port": port, "path": ""}
        self._flare.add_connector_advanced(self._driver, mode, place, secure=True)
        self._flare.start()

    def _meet(self, endpoint: Endpoint) -> Peer:
        """FLARE says nothing when a new connection replaces a dead one, so each message's endpoint is compared."""
        with self._lock:
            known = self._peers.get(endpoint.name)
            if known and known.endpoint is endpoint:
                return known
            self._forget(endpoint.name)
            certificate: x509.Certificate = endpoint.conn_props[CERTIFICATE]
            peer = self._peers[endpoint.name] = Peer(keys.name_in(certificate), keys.key_in(certificate), endpoint)
            return peer

    def _forget(self, endpoint: str) -> None:
        with self._lock:
            if peer := self._peers.pop(endpoint, None):
                for place in [place for place in list(self._asked) if place[0] == peer]:
                    self._settle(place, UnreachableError(f"the connection to {peer.name} was lost"))

    def _settle(self, place: tuple[Peer, int], outcome: bytes | Exception) -> None:
        """A reply that is late, repeated or from another peer finds no future."""
        reply = self._asked.pop(place, None)
        if reply and reply.set_running_or_notify_cancel():
            reply.set_exception(outcome) if isinstance(outcome, Exception) else reply.set_result(outcome)

    def _accept(self, peer: Peer, number: int, topic: str, request: bytes) -> None:
        with self._lock:
            busy = self._waiting[peer] >= _MOST_WAITING
            self._waiting[peer] += not busy
        if busy:
            log.warning(f"refused a request from {peer.name}: {_MOST_WAITING} others are waiting")
            self._send(peer, {"reply": number, "failed": True})
        else:
            work = self._handlers.submit(self._handle, peer, topic, request)
            work.add_done_callback(partial(self._reply, peer, number))

    def _reply(self, peer: Peer, number: int, work: Future[bytes]) -> None:
        with self._lock:
            self._waiting -= Counter([peer])
        if work.cancelled():
            return
        error = work.exception()
        if error is None and len(work.result()) > MOST_BYTES:
            error = RefusedError(f"the answer is over the limit of {MOST_BYTES:,} bytes")
        if error is None:
            self._send(peer, {"reply": number}, work.result())
        elif isinstance(error, RefusedError):
            log.warning(f"refused {peer.name}: {error}")
            self._send(peer, {"reply": number, "refused": str(error)})
        else:
            unforeseen = None if isinstance(error, TocsinError | OSError) else error
            log.error(f"could not answer {peer.name}: {error}", exc_info=unforeseen)
            self._send(peer, {"reply": number, "failed": True})

    def _send(self, peer: Peer, headers: dict[str, Any], content: bytes = b"") -> bool:
        if self._peers.get(peer.endpoint.name) != peer:
            return False
        try:
            self._flare.send(peer.endpoint, _APPLICATION, Message({"protocol": PROTOCOL, **headers}, content))
        except CommError:
            return False
        return True
