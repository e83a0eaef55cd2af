"""Frames to whole IP packets, with a count of whatever else there was."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tocsin.errors import InputError
from tocsin.flows.capture import packets as p
from tocsin.flows.capture.fragments import Reassembler
from tocsin.flows.capture.frames import LINK, Frames, read_frames
from tocsin.flows.capture.octets import Numbers
from tocsin.flows.files import OpenFile
from tocsin.flows.reading import MOST_DAMAGED, MOST_DAMAGED_SHARE
from tocsin.flows.tally import Tally

DAMAGED_RECORD = "damaged or cut capture record"
DAMAGED_HEADER = "packet with a damaged or cut header"
MISSING_FRAGMENT = "packet with a missing fragment"


class Packets(NamedTuple):
    data: bytes
    table: Numbers


class Dissector:
    """A skipped packet counts as one record. Damage is weighed against a file's packets, not against its flows."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self._fragments = Reassembler()

    def read(self, file: OpenFile) -> Iterator[Packets]:
        seen, damaged, first = 0, 0, ""
        for frames in read_frames(file):
            packets, bad = self.dissect(frames)
            if not first and bad.size:
                first = f"{DAMAGED_HEADER}: frame {seen + int(bad[0]) + 1:,}"
            elif not first and frames.damaged:
                first = f"{DAMAGED_RECORD}: among the first {seen + len(frames.table) + frames.damaged:,} frames"
            seen += len(frames.table) + frames.damaged
            damaged += bad.size + frames.damaged
            yield packets
        if damaged > max(MOST_DAMAGED, MOST_DAMAGED_SHARE * seen):
            raise InputError(f"{damaged:,} of {seen:,} frames are damaged. The first, {first}")

    def dissect(self, frames: Frames) -> tuple[Packets, Numbers]:
        """The whole packets, and the rows of the frames with damaged headers."""
        table = p.dissect(frames)
        data = self._fragments.complete(frames.data, table)
        kind = table[:, p.KIND]
        bad = np.flatnonzero(kind == p.BAD_HEADER)
        self._skip(DAMAGED_RECORD, frames.damaged)
        self._skip(DAMAGED_HEADER, bad.size)
        self._count_abandoned()
        for link, count in zip(*np.unique(frames.table[kind == p.UNKNOWN_LINK, LINK], return_counts=True), strict=True):
            self._skip(f"frame of link type {link}, which Tocsin does not read", int(count))
        if others := int(np.count_nonzero(kind == p.NOT_IP)):
            self.tally.ignored["frames that are not IP"] += others
        whole = kind == p.WHOLE
        return Packets(data, table if whole.all() else table[whole]), bad

    def finish(self) -> None:
        self._fragments.abandon_all()
        self._count_abandoned()

    def _count_abandoned(self) -> None:
        self._skip(MISSING_FRAGMENT, self._fragments.abandoned)
        self._fragments.abandoned = 0

    def _skip(self, cause: str, count: int) -> None:
        self.tally.records += count
        self.tally.skip(cause, count)
