"""Who a site is. Its peers pin the fingerprint of its signing key, so the hub cannot stand in for it."""

import hashlib
import json
from collections.abc import Mapping

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from tocsin.errors import FederationError

#: A site's key for one run, signed: `identity`, `key` and `signature`, in hexadecimal.
Advert = Mapping[str, str]


def fingerprint(identity: Ed25519PublicKey) -> str:
    """160 bits of SHA-256, in groups that can be read over the telephone."""
    return hashlib.sha256(identity.public_bytes_raw()).digest()[:20].hex("-", 2)


def advertise(identity: Ed25519PrivateKey, name: str, run: str, key: X25519PublicKey) -> Advert:
    public = key.public_bytes_raw().hex()
    signature = identity.sign(_signed(name, run, public))
    return {"identity": identity.public_key().public_bytes_raw().hex(), "key": public, "signature": signature.hex()}


def verified_key(advert: Advert, name: str, run: str, pinned: str) -> X25519PublicKey:
    identity = Ed25519PublicKey.from_public_bytes(bytes.fromhex(advert["identity"]))
    if fingerprint(identity) != pinned:
        raise FederationError(f"the key of {name} does not match its pinned fingerprint")
    try:
        identity.verify(bytes.fromhex(advert["signature"]), _signed(name, run, advert["key"]))
    except InvalidSignature:
        raise FederationError(f"{name} did not sign its key for this run") from None
    return X25519PublicKey.from_public_bytes(bytes.fromhex(advert["key"]))


def _signed(name: str, run: str, key: str) -> bytes:
    return json.dumps(["tocsin run key 1", name, run, key]).encode()
