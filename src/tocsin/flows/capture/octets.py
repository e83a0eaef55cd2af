"""Numbers out of bytes inside kernels, and addresses out of numbers."""

import socket
from functools import cache
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.flows.cells import canonical_address
from tocsin.jit import kernel

Bytes: TypeAlias = NDArray[np.uint8]
Numbers: TypeAlias = NDArray[np.int64]

IPV4_MAPPED = 0xFFFF
"""An address is four 32-bit words. IPv4 is held as IPv6 maps it: 0, 0, this, and the address."""


@kernel
def u8(data: Bytes, at: int) -> int:
    return int(np.int64(data[at]))


@kernel
def u16(data: Bytes, at: int) -> int:
    return u8(data, at) << 8 | u8(data, at + 1)


@kernel
def u32(data: Bytes, at: int) -> int:
    return u16(data, at) << 16 | u16(data, at + 2)


@kernel
def u32_little(data: Bytes, at: int) -> int:
    return u8(data, at) | u8(data, at + 1) << 8 | u8(data, at + 2) << 16 | u8(data, at + 3) << 24


def address_text(words: Numbers) -> pl.Series:
    """The text of each address in `words`, which has four rows."""
    last = words[3].astype(np.uint32)
    high, low = _halves()
    text = high.gather(last >> 16) + low.gather(last & 0xFFFF)
    others = np.flatnonzero(words[0] | words[1] | (words[2] ^ IPV4_MAPPED))
    if not others.size:
        return text
    packed = np.ascontiguousarray(words[:, others].T, ">u4").view("V16").ravel()
    distinct, which = np.unique(packed, return_inverse=True)
    return text.scatter(others, pl.Series([_ipv6_text(address) for address in distinct.tolist()]).gather(which))


def _ipv6_text(packed: bytes) -> str | None:
    text = socket.inet_ntop(socket.AF_INET6, packed)
    return canonical_address(text) if "." in text else text


@cache
def _halves() -> tuple[pl.Series, pl.Series]:
    half = pl.int_range(1 << 16)
    text = pl.select(pl.format("{}.{}", half // 256, half % 256)).to_series()
    return text + ".", text
