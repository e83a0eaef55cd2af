"""Masks. Each pair of sites shares a key stream that one adds and the other subtracts, so only their sum can be read.

A mask is bound to the digest of the question, which holds the sum's number. So no mask is used twice, and masks cancel
only if every site was asked the same thing: a hub cannot single out one site by asking the others for zeros.
"""

import hmac
from collections.abc import Iterable, Mapping

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from tocsin.federation.ring import Words

# The key stream is made in pieces that stay in the cache.
_PIECE = 1 << 16
_ZEROS = memoryview(bytes(_PIECE))


def pair_keys(secret: X25519PrivateKey, peers: Mapping[str, X25519PublicKey], context: bytes) -> dict[str, bytes]:
    return {name: HKDF(SHA256(), 32, None, context).derive(secret.exchange(key)) for name, key in peers.items()}


def apply_pairwise(words: Words, name: str, keys: Mapping[str, bytes], question: bytes) -> None:
    """Of each pair, the site whose name sorts first adds."""
    apply_masks(words, ((hmac.digest(key, b"mask" + question, "sha256"), name < peer) for peer, key in keys.items()))


def apply_masks(words: Words, masks: Iterable[tuple[bytes, bool]]) -> None:
    """Add, or subtract, the AES-256 counter-mode stream of each key. A key must serve one sum only."""
    buffer = bytearray(_PIECE + 16)
    stream = np.frombuffer(buffer, words.dtype)
    step = _PIECE // words.itemsize
    for key, adds in masks:
        cipher = Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()
        for start in range(0, len(words), step):
            piece = words[start : start + step]
            cipher.update_into(_ZEROS[: piece.nbytes], buffer)
            (np.add if adds else np.subtract)(piece, stream[: len(piece)], out=piece)
