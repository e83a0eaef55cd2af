"""Pairwise masks. Each pair of sites shares a key stream that one adds and the other subtracts, so only the sum of
all the sites' answers can be read."""

from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from tocsin.errors import FederationError
from tocsin.federation.ring import Words


def key_stream(key: bytes, number: int, like: Words) -> Words:
    """AES-256 in counter mode. Each sum's number selects its own 2**64 blocks."""
    cipher = Cipher(algorithms.AES256(key), modes.CTR(number.to_bytes(8) + bytes(8)))
    return np.frombuffer(cipher.encryptor().update(bytes(like.nbytes)), like.dtype)


class Masks:
    """One site's masks for one run."""

    def __init__(self, secret: X25519PrivateKey, roster: Sequence[bytes]) -> None:
        """`roster` has every site's public key, this one's included."""
        own = secret.public_key().public_bytes_raw()
        if own not in roster or len(set(roster)) != len(roster):
            raise FederationError("the roster must hold each site's key once")
        context = b"tocsin pairwise mask 1" + b"".join(sorted(roster))
        self._pairs = [
            (
                own < peer,
                HKDF(SHA256(), 32, None, context).derive(secret.exchange(X25519PublicKey.from_public_bytes(peer))),
            )
            for peer in roster
            if peer != own
        ]
        self._last = -1

    def hide(self, words: Words, number: int) -> None:
        """Mask the answer to sum `number` in place. Two answers under one mask would give away their difference."""
        if number <= self._last:
            raise FederationError(f"sum {number} was already answered")
        self._last = number
        for adds, key in self._pairs:
            (np.add if adds else np.subtract)(words, key_stream(key, number, words), out=words)
