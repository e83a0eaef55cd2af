"""Keyed permutations of whole arrays, all made from AES."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

#: A row of bytes for each value, most significant first.
Rows = NDArray[np.uint8]
Numbers = NDArray[np.uint64]

_ROUNDS = 10
# Crypto-PAn encrypts a block for each bit. This many at a time stay in the processor's cache.
_BLOCKS_AT_ONCE = 1 << 15


def encrypt(key: bytes, blocks: Rows) -> Rows:
    """AES on each row of 16 bytes. Equal rows must give equal results, which is what ECB does."""
    encryptor = Cipher(algorithms.AES(key), modes.ECB()).encryptor()
    return np.frombuffer(encryptor.update(blocks.reshape(-1).data), np.uint8).reshape(-1, 16)


def crypto_pan(secret: bytes, addresses: Rows) -> Rows:
    """Xu, Fan, Ammar and Moon (2002): each bit is flipped or not by a keyed function of the bits before it."""
    key, bits = secret[:16], 8 * addresses.shape[1]
    pad = encrypt(key, np.frombuffer(secret[16:], np.uint8)).view(np.uint64)
    prefixes = np.packbits(np.arange(128) < np.arange(bits)[:, None], axis=1).view(np.uint64)
    padding = pad & ~prefixes
    words = np.pad(addresses, ((0, 0), (0, 16 - addresses.shape[1]))).view(np.uint64)
    flips, step = np.empty_like(addresses), _BLOCKS_AT_ONCE // bits
    for first in range(0, len(addresses), step):
        part = words[first : first + step]
        blocks = np.empty((len(part), bits, 2), np.uint64)
        for half in (0, 1):
            blocks[:, :, half] = part[:, half, None] & prefixes[:, half] | padding[:, half]
        leading = encrypt(key, blocks.view(np.uint8))[:, 0] >> 7
        flips[first : first + step] = np.packbits(leading.reshape(-1, bits), axis=1)
    return addresses ^ flips


def permute(key: bytes, values: Numbers, bits: int, *, backwards: bool = False) -> Numbers:
    """A balanced Feistel network on numbers of an even count of bits, 64 at most."""
    half, mask = np.uint64(bits // 2), np.uint64((1 << bits // 2) - 1)
    left, right = values >> half, values & mask
    if backwards:
        left, right = right, left
    blocks = np.empty((len(values), 2), "<u8")
    for turn in reversed(range(_ROUNDS)) if backwards else range(_ROUNDS):
        blocks[:, 0], blocks[:, 1] = right, bits << 8 | turn
        left, right = right, left ^ (encrypt(key, blocks.view(np.uint8)).view("<u8")[:, 0] & mask)
    return np.asarray(right << half | left if backwards else left << half | right)


def as_numbers(rows: Rows) -> Numbers:
    return np.pad(rows, ((0, 0), (8 - rows.shape[1], 0))).view(">u8")[:, 0].astype(np.uint64)


def as_rows(numbers: Numbers, width: int) -> Rows:
    return numbers.astype(">u8").view(np.uint8).reshape(-1, 8)[:, 8 - width :]
