"""A sum that survives lost sites: the double masking of Bonawitz et al. (CCS 2017).

For each sum a site draws two secrets, one for its pairwise masks and one for a mask of its own, and deals shares of
both to its peers. Once the answers are in, the sites confirm to each other who answered. They then release shares of
the own secret of those who did, and of the pairwise secret of those who did not: never both. So a late answer stays
hidden behind its own mask.
"""

import hashlib
import hmac
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tocsin.errors import FederationError
from tocsin.federation import shamir
from tocsin.federation.masks import apply_masks, apply_pairwise, pair_keys
from tocsin.federation.ring import Words

_CONTEXT = b"tocsin sum key 1"


def least_threshold(sites: int, colluders: int = 0) -> int:
    """Over two thirds, and so many that two sets of this size share an honest site.

    A lying hub then cannot get one of a site's secrets from each.
    """
    return max(2 * sites // 3, (sites + colluders) // 2) + 1


@dataclass(frozen=True)
class Channels:
    """A site's keys with each of its peers for one run."""

    name: str
    #: Everyone in the run, in order; a site's place here numbers its shares.
    sites: Sequence[str]
    keys: Mapping[str, bytes]
    threshold: int

    def key(self, sender: str, receiver: str, purpose: object) -> bytes:
        peer = receiver if sender == self.name else sender
        return hmac.digest(self.keys[peer], json.dumps([purpose, sender, receiver]).encode(), "sha256")


class Escrow:
    """One site's part in one sum. Its methods are called once each, in order."""

    def __init__(self, channels: Channels, number: int) -> None:
        self._channels, self.number = channels, number
        self._pairwise, self._own = shamir.new_secret(), shamir.new_secret()
        self._secret = X25519PrivateKey.from_private_bytes(self._pairwise)
        self.public_key = self._secret.public_key().public_bytes_raw()
        #: For each dealer, this site's shares of its (pairwise, own) secrets.
        self._held: dict[str, tuple[bytes, bytes]] = {}
        self._question = b""
        self._survivors: list[str] = []

    def deal(self) -> dict[str, str]:
        """For each peer, this sum's public key and two shares, sealed."""
        name, sites, threshold = self._channels.name, self._channels.sites, self._channels.threshold
        pairwise, own = (
            shamir.split(secret, range(1, len(sites) + 1), threshold) for secret in (self._pairwise, self._own)
        )
        shares = {site: (pairwise[holder], own[holder]) for holder, site in enumerate(sites, 1)}
        self._held[name] = shares.pop(name)
        return {
            peer: self._seal(name, peer).encrypt(bytes(12), self.public_key + b"".join(pair), None).hex()
            for peer, pair in shares.items()
        }

    def hide(self, words: Words, dealers: Sequence[str], sealed: Mapping[str, str], question: bytes) -> None:
        name = self._channels.name
        self._require_quorum(dealers, self._channels.sites)
        peers = {}
        for peer in set(dealers) - {name}:
            try:
                opened = self._seal(peer, name).decrypt(bytes(12), bytes.fromhex(sealed[peer]), None)
            except InvalidTag:
                raise FederationError(f"the shares from {peer} are not for this sum") from None
            peers[peer] = X25519PublicKey.from_public_bytes(opened[:32])
            self._held[peer] = opened[32:64], opened[64:]
        self._question = question
        apply_pairwise(words, name, pair_keys(self._secret, peers, _CONTEXT), question)
        apply_masks(words, [(_own_key(self._own), True)])

    def confirm(self, survivors: Sequence[str]) -> dict[str, str]:
        """Tell each peer who, by the hub's word, answered. A site vouches for one list only."""
        if self._survivors or not self._question:
            raise FederationError(f"sum {self.number} is not waiting to be confirmed")
        self._require_quorum(survivors, list(self._held))
        self._survivors = sorted(survivors)
        return {peer: self._tag(self._channels.name, peer) for peer in survivors if peer != self._channels.name}

    def release(self, tags: Mapping[str, str]) -> dict[str, str]:
        name = self._channels.name
        agreeing = [peer for peer in tags if peer != name and hmac.compare_digest(tags[peer], self._tag(peer, name))]
        self._require_quorum([name, *agreeing], self._survivors)
        return {dealer: pair[dealer in self._survivors].hex() for dealer, pair in self._held.items()}

    def _require_quorum(self, names: Sequence[str], among: Sequence[str]) -> None:
        if self._channels.name not in names or len(set(names)) < self._channels.threshold or set(names) - set(among):
            raise FederationError(f"sum {self.number} needs {self._channels.threshold} sites that agree")

    def _seal(self, sender: str, receiver: str) -> AESGCM:
        """Each key seals one message, so its nonce can be fixed."""
        return AESGCM(self._channels.key(sender, receiver, ["shares", self.number]))

    def _tag(self, sender: str, receiver: str) -> str:
        return self._channels.key(sender, receiver, ["survivors", self._question.hex(), self._survivors]).hex()


def unmask(
    words: Words,
    question: bytes,
    public_keys: Mapping[str, bytes],
    survivors: Sequence[str],
    released: Mapping[int, Mapping[str, bytes]],
) -> None:
    """The hub's part: take what is left of the masks off the survivors' total. `released` is by holder and dealer."""
    answered = {name: X25519PublicKey.from_public_bytes(public_keys[name]) for name in survivors}
    for dealer in public_keys:
        secret = shamir.combine({holder: shares[dealer] for holder, shares in released.items()})
        if dealer in answered:
            apply_masks(words, [(_own_key(secret), False)])
        else:
            apply_pairwise(
                words, dealer, pair_keys(X25519PrivateKey.from_private_bytes(secret), answered, _CONTEXT), question
            )


def _own_key(secret: bytes) -> bytes:
    return hashlib.sha256(b"tocsin own mask 1" + secret).digest()
