"""Meter the packets on a network interface."""

import time
from collections.abc import Callable, Mapping

import numpy as np
import polars as pl

from tocsin.flows.capture.dissector import Dissector
from tocsin.flows.capture.flows import as_flows
from tocsin.flows.capture.meter import Meter
from tocsin.flows.capture.ring import Ring
from tocsin.flows.live.source import Polled
from tocsin.flows.table import SCHEMA
from tocsin.flows.tally import Tally

ACTIVE_SECONDS = 300
"""A connection that lasts longer is reported in parts, so that one which never ends is still seen."""
KERNEL_DROPPED = "packet dropped under overload: the capture buffer was full"


class Interface:
    """A `LiveSource`. It keeps no state across a restart: `drain` it before a stop."""

    def __init__(self, name: str, *, clock: Callable[[], float] = time.time) -> None:
        self.name = f"interface:{name}"
        self._interface = name
        self._clock = clock
        self._dissector = Dissector(Tally())
        self._meter = Meter()
        self._ring: Ring | None = None
        self._swept = 0.0

    def open(self, state: Mapping[str, bytes]) -> None:
        self._ring = Ring(self._interface)

    def poll(self, timeout: float, tally: Tally) -> Polled:
        self._dissector.tally = tally
        # Read before the packets, less a second for those that the kernel has yet to hand over.
        now, ended = self._clock() - 1, []
        if self._ring:
            for frames in self._ring.read(timeout):
                ended += self._meter.add(self._dissector.dissect(frames)[0].table)
            tally.skip(KERNEL_DROPPED, self._ring.dropped())
        if abs(now - self._swept) >= 1:
            ended.append(self._meter.expire(int(now * 1e6), int((now - ACTIVE_SECONDS) * 1e6)))
            self._swept = now
        count = sum(map(len, ended))
        tally.records += count
        return Polled(as_flows(np.concatenate(ended)) if count else SCHEMA.to_frame())

    def drain(self) -> pl.DataFrame:
        """The connections that are still open."""
        return as_flows(self._meter.drain())

    def close(self) -> None:
        if self._ring:
            self._ring.close()
            self._ring = None
