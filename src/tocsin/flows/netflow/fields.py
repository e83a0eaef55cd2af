"""Cut sets of records into columns of numbers, whatever their templates."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.flows.capture.octets import Bytes, Numbers, u8, u16
from tocsin.flows.netflow.elements import NAMES
from tocsin.flows.netflow.templates import UNREAD, VARIABLE, Template
from tocsin.jit import kernel

ABSENT = -1
"""A field that the record's template lacks. So is one with its 64th bit set: no real count or time has that."""


class Fields:
    """The records of many sets, in order."""

    def __init__(self, bodies: Sequence[bytes], templates: Sequence[Template]) -> None:
        numbered = {template: number for number, template in enumerate(dict.fromkeys(templates))}
        present = frozenset().union(*(template.names for template in numbered))
        self._rows = {name: row for row, name in enumerate(name for name in NAMES if name in present)}
        steps = np.concatenate([template.steps for template in numbered])
        steps[:, 1] = np.array([*(self._rows.get(name, UNREAD) for name in NAMES), UNREAD])[steps[:, 1]]
        ends = np.cumsum([len(template.steps) for template in numbered])
        plans = np.array([(end - len(t.steps), end, t.least_bytes) for t, end in zip(numbered, ends, strict=True)])
        plans = plans[[numbered[template] for template in templates]]
        sizes = np.fromiter(map(len, bodies), np.int64, len(bodies))
        most = int((sizes // plans[:, 2]).sum())
        values = np.full((len(self._rows), most), ABSENT, np.int64)
        counts, cut = np.zeros(len(bodies), np.int64), np.zeros(len(bodies), np.int64)
        _cut_up(np.frombuffer(b"".join(bodies), np.uint8), sizes, plans, steps, values, counts, cut)
        self.count = int(counts.sum())
        self.set_of = np.repeat(np.arange(len(bodies)), counts)
        """Each record's set."""
        self.cut_sets = np.flatnonzero(cut)
        """The sets whose last record runs past their end."""
        self._values = values[:, : self.count]

    def __contains__(self, name: str) -> bool:
        return name in self._rows

    def __getitem__(self, name: str) -> Numbers:
        return self._values[self._rows[name]] if name in self._rows else np.full(self.count, ABSENT, np.int64)

    def first(self, *choices: str | Numbers) -> Numbers:
        """For each record, the first of these fields or values that it has."""
        found = None
        for choice in choices:
            if not isinstance(choice, str) or choice in self._rows:
                values = self[choice] if isinstance(choice, str) else choice
                found = values if found is None else np.where(found < 0, values, found)
                if found.min(initial=0) >= 0:
                    break
        return self[""] if found is None else found


def nullable(values: Numbers, most: int = 1 << 62) -> pl.Series:
    """Null for what is absent, or above `most`."""
    absent = values.view(np.uint64) > most
    return pl.Series(values).set(pl.Series(absent), None) if absent.any() else pl.Series(values)


@kernel
def _cut_up(
    data: Bytes,
    sizes: Numbers,
    plans: Numbers,
    steps: NDArray[np.int32],
    values: Numbers,
    counts: Numbers,
    cut: Numbers,
) -> None:
    """What is left of a set, when it is shorter than any record can be, is padding."""
    record = end = int(np.int64(0))
    for number in range(len(sizes)):
        at, end = end, end + sizes[number]
        while end - at >= plans[number, 2]:
            for step in range(plans[number, 0], plans[number, 1]):
                size, row = int(np.int64(steps[step, 0])), steps[step, 1]
                if size == VARIABLE and at < end:
                    size, at = u8(data, at), at + 1
                    if size == 255 and at + 2 <= end:
                        size, at = u16(data, at), at + 2
                if row != UNREAD and at + size <= end:
                    value = 0
                    for place in range(at, at + size):
                        value = value << 8 | u8(data, place)
                    values[row, record] = ABSENT if value >> 63 else value
                at += size
            if at > end:
                cut[number] = 1
                for row in range(len(values)):
                    values[row, record] = ABSENT
            else:
                record += 1
                counts[number] += 1
