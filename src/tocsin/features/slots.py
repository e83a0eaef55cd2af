"""A table of bounded size that remembers a record for each 64-bit key, and forgets the least used.

Which record is forgotten depends only on the order in which keys come, never on their values. So renumbering a network
changes nothing, and the index can be salted afresh in each process, which keeps chosen keys from crowding it.
"""

import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tocsin.jit import kernel

Keys = NDArray[np.uint64]
Places = NDArray[np.int32]
Records = NDArray[Any]

#: `next` is the following record in the bucket, counted from 1. `uses` is how many sweeps the record will survive.
_LINK = np.dtype([("key", "u8"), ("next", "i4"), ("uses", "i4")])
_MOST_USES = 3


def record_type(**fields: Any) -> np.dtype[np.void]:
    return np.dtype([("link", _LINK), *fields.items()], align=True)


class Slots:
    def __init__(self, record: np.dtype[np.void], bits: int) -> None:
        """Room for 2**bits records. Memory is taken as they are used."""
        self.records: Records = np.zeros(1 << bits, record)
        self._buckets = np.zeros(2 << bits, np.int32)
        self._salt, self._shift = np.uint64(secrets.randbits(64) | 1), np.uint64(63 - bits)
        #: How many records are in use, and where the next sweep begins.
        self._cursor = np.zeros(2, np.int64)

    def __len__(self) -> int:
        return int(self._cursor[0])

    def claim(self, keys: Keys) -> Places:
        """Each key's place in `records`, or `~place` if it is new there: the caller resets such records, in order."""
        places = np.empty(len(keys), np.int32)
        _claim(keys, self._links(), self._buckets, self._salt, self._shift, self._cursor, places)
        return places

    def state(self, name: str) -> dict[str, NDArray[Any]]:
        """Views of the table, not copies: pack them before it changes."""
        return {f"{name}.records": self.records[: len(self)].view(np.uint8), f"{name}.sweep": self._cursor[1:]}

    def restore(self, arrays: Mapping[str, NDArray[Any]], name: str) -> None:
        """Fill an empty table. Raises KeyError or ValueError if the state is not sound."""
        saved = arrays[f"{name}.records"]
        count = len(saved.view(self.records.dtype))
        self.records[:count].view(np.uint8)[:] = saved
        self._cursor[:] = count, arrays[f"{name}.sweep"].item() % len(self.records)
        _index(self._links(), count, self._buckets, self._salt, self._shift)

    def _links(self) -> Records:
        return self.records["link"]


@kernel
def combine(first: np.uint64, second: np.uint64) -> np.uint64:
    """One key from two, in order."""
    mixed = (first ^ (first >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15) + second
    return (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


@kernel
def _claim(
    keys: Keys,
    links: Records,
    buckets: Places,
    salt: np.uint64,
    shift: np.uint64,
    cursor: NDArray[np.int64],
    places: Places,
) -> None:
    count, sweep = cursor[0], cursor[1]
    # These reads do not depend on each other, so their cache misses overlap. The loop below finds them cached.
    for row in range(len(keys)):
        places[row] = buckets[(keys[row] * salt) >> shift]
    for row in range(len(keys)):
        places[row] = links[max(places[row] - 1, 0)]["next"]
    for row in range(len(keys)):
        key = keys[row]
        bucket = (key * salt) >> shift
        place = buckets[bucket] - 1
        while place >= 0 and links[place]["key"] != key:
            place = links[place]["next"] - 1
        if place >= 0:
            links[place]["uses"] = min(links[place]["uses"] + 1, _MOST_USES)
            places[row] = place
            continue
        if count < len(links):
            place = count
            count += 1
        else:
            while links[sweep]["uses"] > 0:
                links[sweep]["uses"] = min(links[sweep]["uses"], _MOST_USES) - 1
                sweep = (sweep + 1) & (count - 1)
            place, sweep = sweep, (sweep + 1) & (count - 1)
            old = (links[place]["key"] * salt) >> shift
            before = buckets[old] - 1
            if before == place:
                buckets[old] = links[place]["next"]
            else:
                while links[before]["next"] != place + 1:
                    before = links[before]["next"] - 1
                links[before]["next"] = links[place]["next"]
        link = links[place]
        link["key"], link["next"], link["uses"] = key, buckets[bucket], 0
        buckets[bucket] = place + 1
        places[row] = ~place
    cursor[0], cursor[1] = count, sweep


@kernel
def _index(links: Records, count: int, buckets: Places, salt: np.uint64, shift: np.uint64) -> None:
    for place in range(count):
        bucket = (links[place]["key"] * salt) >> shift
        links[place]["next"] = buckets[bucket]
        buckets[bucket] = place + 1
