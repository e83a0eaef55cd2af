"""Shamir's secret sharing: any `threshold` shares give the secret, and fewer say nothing about it."""

import secrets
from collections.abc import Iterable, Mapping
from functools import lru_cache

PRIME = 2**255 - 19
SIZE = 32


def new_secret() -> bytes:
    return secrets.randbelow(PRIME).to_bytes(SIZE, "little")


def split(secret: bytes, holders: Iterable[int], threshold: int) -> dict[int, bytes]:
    """A share for each holder. Holders are numbered from 1."""
    coefficients = [*(secrets.randbelow(PRIME) for _ in range(threshold - 1)), int.from_bytes(secret, "little")]
    shares = {}
    for holder in holders:
        value = 0
        for coefficient in coefficients:
            value = value * holder + coefficient
        shares[holder] = (value % PRIME).to_bytes(SIZE, "little")
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    pairs = zip(_lagrange(tuple(shares)), shares.values(), strict=True)
    return (sum(weight * int.from_bytes(share, "little") for weight, share in pairs) % PRIME).to_bytes(SIZE, "little")


@lru_cache(maxsize=8)
def _lagrange(holders: tuple[int, ...]) -> list[int]:
    weights = []
    for holder in holders:
        top = bottom = 1
        for other in holders:
            if other != holder:
                top, bottom = top * other, bottom * (other - holder)
        weights.append(top * pow(bottom, -1, PRIME) % PRIME)
    return weights
