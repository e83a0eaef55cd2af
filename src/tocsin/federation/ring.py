"""Whole numbers modulo a power of 256: what masks are added in, and what goes on the wire."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tocsin.errors import FederationError
from tocsin.federation.steps import Integers

Words = NDArray[np.unsignedinteger[Any]]


@dataclass(frozen=True)
class Ring:
    #: Bytes a value, from 1 to 8.
    width: int

    @classmethod
    def holding(cls, bound: int) -> Self:
        """The narrowest ring in which no sum from -bound to bound wraps around."""
        width = bound.bit_length() // 8 + 1
        if width > 8:
            raise FederationError(f"a sum could reach {bound:.3g}, which does not fit in 64 bits")
        return cls(width)

    @property
    def word(self) -> np.dtype[Any]:
        """Arithmetic is done in machine words; their upper bytes are dropped on the wire."""
        return np.dtype("<u4" if self.width <= 4 else "<u8")

    def embed(self, values: Integers) -> Words:
        return values.astype(self.word)

    def pack(self, words: Words) -> bytes:
        return self._low_bytes(words).tobytes()

    def unpack(self, packed: bytes | NDArray[np.uint8], size: int) -> Words:
        """Raises ValueError unless `packed` has exactly `size` values."""
        words = np.zeros(size, self.word)
        self._low_bytes(words)[:] = np.frombuffer(packed, f"V{self.width}").reshape(size)
        return words

    def signed(self, words: Words) -> Integers:
        spare = 8 * (self.word.itemsize - self.width)
        return np.asarray((words << spare).view(f"<i{self.word.itemsize}") >> spare, np.int64)

    def _low_bytes(self, words: Words) -> NDArray[Any]:
        if self.width == self.word.itemsize:
            return words.view(f"V{self.width}")
        return np.ndarray(len(words), f"V{self.width}", words, strides=self.word.itemsize)
