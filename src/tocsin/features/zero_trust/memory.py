"""What is remembered of each identity, in bounded space: its bytes this hour, and how often it broke the policy."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from tocsin.errors import TocsinError
from tocsin.features.slots import Keys, Places, Records, Slots, record_type
from tocsin.jit import kernel
from tocsin.packing import pack, unpack

Floats = NDArray[np.float64]

FORMAT_VERSION = 1
_HOURS_A_DAY, _MINUTES_A_DAY = 24, 24 * 60
#: An amount, and the hour or minute at which it stands.
_RECORD = record_type(at="f8", amount="f8")


class Memory:
    def __init__(self) -> None:
        self._volumes, self._breaches = Slots(_RECORD, 16), Slots(_RECORD, 16)

    def volume(self, keys: Keys, start: Floats, sizes: Floats) -> Floats:
        """Each flow's bytes, with those of its key's earlier flows in the same hour of the clock."""
        totals = np.empty(len(keys))
        _add_up(self._volumes.claim(keys), start // 3600, sizes, self._volumes.records, totals)
        return totals

    def breaches(self, keys: Keys, start: Floats, broke: NDArray[np.bool_]) -> Floats:
        """In how many minutes before each flow its key broke the policy. A day halves what a minute counts for."""
        counts = np.empty(len(keys))
        _count(self._breaches.claim(keys), start // 60, broke, self._breaches.records, counts)
        return counts

    def to_bytes(self) -> bytes:
        return pack({"version": FORMAT_VERSION, **self._volumes.state("volumes"), **self._breaches.state("breaches")})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        memory = cls()
        try:
            state = unpack(content)
            if state["version"] > FORMAT_VERSION:
                raise TocsinError(f"the zero-trust state has format version {state['version']}; upgrade Tocsin")
            memory._volumes.restore(state, "volumes")
            memory._breaches.restore(state, "breaches")
        except (LookupError, ValueError) as error:
            raise TocsinError("the saved zero-trust state is damaged") from error
        return memory


@kernel
def _add_up(places: Places, hours: Floats, sizes: Floats, records: Records, totals: Floats) -> None:
    for row in range(len(places)):
        record = records[max(places[row], ~places[row])]
        # A long flow is logged late, and counts in the hour that is under way. A jump back is a clock that was reset.
        if places[row] < 0 or not record["at"] - _HOURS_A_DAY <= hours[row] <= record["at"]:
            record["at"], record["amount"] = hours[row], 0
        record["amount"] += sizes[row]
        totals[row] = record["amount"]


@kernel
def _count(places: Places, minutes: Floats, broke: NDArray[np.bool_], records: Records, counts: Floats) -> None:
    for row in range(len(places)):
        record = records[max(places[row], ~places[row])]
        if places[row] < 0 or minutes[row] < record["at"] - _MINUTES_A_DAY:
            record["at"], record["amount"] = -np.inf, 0
        age = minutes[row] - record["at"]
        counts[row] = record["amount"] * np.exp2(-max(age, 0) / _MINUTES_A_DAY)
        if broke[row] and age > 0:
            record["at"], record["amount"] = minutes[row], counts[row] + 1
