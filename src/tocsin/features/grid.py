"""The public grid: every value of every feature becomes a 16-bit code, by a rule that depends on no one's data.

A number's code is the leading bits of its float32 form, so codes keep the numbers' order. Whole numbers up to 16,384
each have their own; from 2**-24 to 2**40 a step is at most 0.4%. Text is hashed. Model files hold these codes, so
the grid is part of their format.
"""

import zlib
from functools import cache

import numpy as np
from numpy.typing import NDArray

from tocsin.jit import kernel

Codes = NDArray[np.uint16]

ABSENT = 0
CELLS = 1 << 16
_MANTISSA = 23


def _bits_kept(power: int, negative: bool) -> int:
    if negative:
        return 5 if -8 <= power < 40 else 0
    for below, bits in ((-24, 0), (0, 8), (10, 9), (14, power), (16, 12), (40, 10)):
        if power < below:
            return bits
    return 4


def _octaves() -> NDArray[np.int32]:
    """For each sign and exponent: its first code, the mantissa bits to flip, and how many of them to drop."""
    table = np.zeros((512, 4), np.int32)
    table[:, 2] = _MANTISSA  # infinity and NaN stay at ABSENT
    code = ABSENT + 1
    for octave in (*range(510, 256, -1), *range(255)):
        negative = octave > 255
        bits = _bits_kept(octave % 256 - 127, negative)
        table[octave, :3] = code, negative * ((1 << _MANTISSA) - 1), _MANTISSA - bits
        code += 1 << bits
    table[256] = table[0]  # minus zero is zero
    return table


_OCTAVES = _octaves()


@kernel
def _encode(floats: NDArray[np.uint32], octaves: NDArray[np.int32], codes: Codes) -> None:
    for row in range(len(floats)):
        octave = floats[row] >> _MANTISSA
        mantissa = (floats[row] & 0x7FFFFF) ^ octaves[octave, 1]
        codes[row] = octaves[octave, 0] + (mantissa >> octaves[octave, 2])


def encode_numbers(numbers: NDArray[np.float32]) -> Codes:
    """NaN and infinity are absent."""
    floats = np.ascontiguousarray(numbers, np.float32).view(np.uint32)
    floats.flags.writeable = False  # one signature to compile, whoever owns the memory
    codes = np.empty(len(floats), np.uint16)
    _encode(floats, _OCTAVES, codes)
    return codes


def encode_text(text: str) -> int:
    return 1 + zlib.crc32(text.encode()) % (CELLS - 1)


def decode_numbers(codes: Codes) -> NDArray[np.float32]:
    """The number nearest zero that has each code, and NaN where it is absent."""
    return _numbers()[codes]


@cache
def _numbers() -> NDArray[np.float32]:
    numbers = np.full(CELLS, np.nan, np.float32)
    for octave in (*range(255), *range(257, 511)):
        step = 1 << int(_OCTAVES[octave, 2])
        floats = np.arange(octave << _MANTISSA, (octave + 1) << _MANTISSA, step, dtype=np.uint32)
        numbers[encode_numbers(floats.view(np.float32))] = floats.view(np.float32)
    return numbers
