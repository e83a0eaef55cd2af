"""A record's crowd is the records that have the same sensitive fields. Crowds are counted on disk."""

import os
import zlib
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.anonymization.fields import INSENSITIVE
from tocsin.flows import SCHEMA

_ENTRY = np.dtype([("crowd", np.uint64), ("records", np.int64), ("row", np.int64)])
#: Crowds are counted in this many parts, one at a time, by the leading bits of their hashes.
_PARTS = 256
_PART_STARTS = np.arange(_PARTS, dtype=np.uint64) * np.uint64((1 << 64) // _PARTS)


def sensitive(flows: pl.DataFrame) -> list[str]:
    return [name for name in flows.columns if name not in INSENSITIVE]


def crowd_hashes(flows: pl.DataFrame) -> NDArray[np.uint64]:
    """An absent column is the same as an empty one, since the batches of one input need not have the same columns."""
    names = sensitive(flows)
    hashes = flows.select(name for name in names if name in SCHEMA).hash_rows().to_numpy()
    for column in flows.select(name for name in names if name not in SCHEMA):
        own = column.hash(zlib.crc32(column.name.encode())).to_numpy()
        hashes = hashes + (np.where(column.is_null(), 0, own) if column.has_nulls() else own)
    return hashes


class Sizes(NamedTuple):
    #: Records that are alone in their crowd.
    unique: int
    smallest: int


class Crowds:
    """`spool` is an empty scratch file. With `k`, it can find the records that have fewer than k others."""

    def __init__(self, spool: IO[bytes], k: int = 0) -> None:
        self._spool, self._k = spool, k
        #: For each batch, where each part of its entries starts in the file, and where the last ends.
        self._offsets: list[NDArray[np.intp]] = []
        self.records = 0

    def add(self, flows: pl.DataFrame) -> None:
        hashes = crowd_hashes(flows)
        order = hashes.argsort()
        hashes = hashes[order]
        firsts, sizes = _runs(hashes)
        # A crowd that is large enough within this batch needs one entry. The others need one for each record.
        records = np.repeat(sizes <= self._k, sizes).astype(np.int64)
        records[firsts] = np.where(sizes <= self._k, 1, sizes)
        kept = np.flatnonzero(records)
        entries = np.empty(len(kept), _ENTRY)
        entries["crowd"], entries["records"], entries["row"] = hashes[kept], records[kept], order[kept] + self.records
        parts = np.append(hashes[kept].searchsorted(_PART_STARTS), len(kept))
        self._offsets.append(self._spool.tell() + parts * _ENTRY.itemsize)
        self._spool.write(entries.data)
        self.records += len(flows)

    def sizes(self) -> Sizes:
        unique, smallest = 0, self.records
        for _, records in self._counted():
            unique, smallest = unique + int(np.sum(records == 1)), int(records.min(initial=smallest))
        return Sizes(unique, smallest)

    def exposed(self) -> NDArray[np.uint8]:
        """A bit for each record, the first in the lowest place: whether it has fewer than k others in its crowd."""
        bits = np.zeros(self.records // 8 + 1, np.uint8)
        for rows, records in self._counted():
            few = rows[records <= self._k]
            np.bitwise_or.at(bits, few // 8, (1 << few % 8).astype(np.uint8))
        return bits

    def _counted(self) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
        """For each part, its entries' rows and the sizes of their crowds."""
        self._spool.flush()
        for starts, ends in pairwise(np.transpose(self._offsets).tolist()):
            pieces = (os.pread(self._spool.fileno(), end - at, at) for at, end in zip(starts, ends, strict=True))
            entries = np.frombuffer(b"".join(pieces), _ENTRY)
            if len(entries):
                order = entries["crowd"].argsort()
                firsts, lengths = _runs(entries["crowd"][order])
                yield entries["row"][order], np.repeat(np.add.reduceat(entries["records"][order], firsts), lengths)


def _runs(ordered: NDArray[np.uint64]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each run of equal values starts, and its length."""
    firsts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)])
    return firsts, np.diff(firsts, append=len(ordered))
