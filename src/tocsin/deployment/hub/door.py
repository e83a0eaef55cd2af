"""The hub's one port: who gets in, and the few things that a site may ask."""

import logging
import threading
from collections.abc import Callable
from typing import Self

from cryptography import x509

from tocsin.deployment import keys
from tocsin.deployment.channel import Channel, Peer
from tocsin.deployment.hub.folder import HubFolder
from tocsin.deployment.messages import Hello, Join, RefusedError, parse, release, split_address
from tocsin.federation.messages import MOST_BYTES

log = logging.getLogger(__name__)

#: Enough to join, or to be told why not.
_STRANGER_BYTES = 4096


class Door:
    def __init__(self, hub: HubFolder) -> None:
        self._hub = hub
        self._lock = threading.Lock()
        self._greeted: dict[str, Peer] = {}
        #: The checksum of the model that each connected site holds, or was last sent.
        self.models: dict[str, str | None] = {}
        self.channel = Channel(hub.credentials, self._handle, self._screen)

    def __enter__(self) -> Self:
        listening = False
        try:
            self.port = self.channel.listen(*split_address(self._hub.settings.listen))
            listening = True
        finally:
            if not listening:
                self.channel.close()
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    @property
    def present(self) -> dict[str, Peer]:
        """The members that are connected, and ready to be asked."""
        peers = set(self.channel.peers)
        with self._lock:
            return {name: peer for name, peer in self._greeted.items() if peer in peers}

    def gone_for_good(self, name: str) -> str | None:
        """Why it is no use to wait for a site, if it is not."""
        reasons = {"revoked": "its certificate was revoked", "left": "it has left the federation"}
        return reasons.get(self._hub.records.members()[name].state)

    def sweep(self) -> None:
        """Hang up on sites that have stopped being members since they connected. They learn why when they call back."""
        members, now = self._hub.records.members(), self._hub.clock()
        for name, peer in self.present.items():
            member = members[name]
            if member.state != "member" or member.key != peer.key.hex() or member.expires <= now:
                with self._lock:
                    self._greeted.pop(name, None)
                self.channel.hang_up(peer)

    def _screen(self, certificate: x509.Certificate) -> int:
        stranger = self._hub.objection(keys.name_in(certificate), keys.key_in(certificate))
        return _STRANGER_BYTES if stranger else MOST_BYTES

    def _handle(self, peer: Peer, topic: str, request: bytes) -> bytes:
        if topic == "join":
            return self._join(peer, parse(Join, request))
        if objection := self._hub.objection(peer.name, peer.key):
            raise RefusedError(objection)
        topics: dict[str, Callable[[], bytes]] = {
            "hello": lambda: self._hello(peer, parse(Hello, request)),
            "renew": lambda: keys.certificate_pem(self._hub.certify(peer.name, peer.key, "renewed")),
            "leave": lambda: self._leave(peer),
        }
        if topic not in topics:
            raise RefusedError("the hub has no such topic")
        return topics[topic]()

    def _join(self, peer: Peer, join: Join) -> bytes:
        records, key = self._hub.records, bytes.fromhex(join.key)
        invitation = records.invitations().get(peer.name)
        if not invitation or invitation.key != peer.key.hex() or invitation.expires <= self._hub.clock():
            raise RefusedError("the invitation has expired, or was withdrawn or replaced; ask for a new one")
        if not keys.is_signed(key, "join", peer.key, bytes.fromhex(join.proof)):
            raise RefusedError("the site did not prove that it holds its key")
        if records.is_revoked(join.key):
            raise RefusedError("this site's key was revoked; join with --new-key")
        members = records.members().values()
        if twins := [
            one.name for one in members if (one.key, one.state) == (join.key, "member") and one.name != peer.name
        ]:
            raise RefusedError(f"this key is already a member, as {twins[0]}")
        if not records.use_invitation(invitation.key, join.key):
            raise RefusedError("the invitation was already used; if not by you, have the hub revoke this name")
        log.info(f"{peer.name} joined, with the fingerprint {keys.fingerprint(key)}")
        return keys.certificate_pem(self._hub.certify(peer.name, key, "joined"))

    def _hello(self, peer: Peer, hello: Hello) -> bytes:
        if hello.release != release():
            raise RefusedError(f"the hub runs Tocsin {release()} and {peer.name} {hello.release}; upgrade the older")
        with self._lock:
            self._greeted[peer.name], self.models[peer.name] = peer, hello.model
        log.info(f"{peer.name} connected")
        return b""

    def _leave(self, peer: Peer) -> bytes:
        self._hub.records.dismiss(peer.name, "left")
        self._hub.audit.append("left", site=peer.name)
        log.info(f"{peer.name} left")
        return b""
