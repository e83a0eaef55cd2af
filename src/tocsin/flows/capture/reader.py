"""Capture files as flows."""

from collections.abc import Iterator

import polars as pl

from tocsin.flows.capture.dissector import Dissector
from tocsin.flows.capture.flows import as_flows
from tocsin.flows.capture.meter import Meter
from tocsin.flows.capture.octets import Numbers
from tocsin.flows.capture.packets import SEEN
from tocsin.flows.files import OpenFile
from tocsin.flows.tally import Tally

_OVERLAP_MICROSECONDS = 10**6
_EXPORT_PORTS = [2055, 4739, 9995, 9996]
_EXPORTS = "contents of datagrams to a NetFlow port; give --format netflow to read the flows in them"


class CaptureReader:
    """Connections carry on from one file to the next, as in a rotated capture, unless the next starts earlier."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._dissector = Dissector(tally)
        self._meter = Meter()
        self._clock = 0

    def read(self, file: OpenFile) -> Iterator[pl.DataFrame]:
        started = False
        for _, packets in self._dissector.read(file):
            if not len(packets):
                continue
            if not started and packets[0, SEEN] < self._clock - _OVERLAP_MICROSECONDS:
                yield from self._flows([self._meter.drain()])
            started, self._clock = True, int(packets[-1, SEEN])
            yield from self._flows(self._meter.add(packets))

    def finish(self) -> Iterator[pl.DataFrame]:
        self._dissector.finish()
        yield from self._flows([self._meter.drain()])

    def _flows(self, ended: list[Numbers]) -> Iterator[pl.DataFrame]:
        for rows in filter(len, ended):
            self._tally.records += len(rows)
            flows = as_flows(rows)
            if ((flows["protocol"] == "udp") & flows["dst_port"].is_in(_EXPORT_PORTS)).all(ignore_nulls=False):
                self._tally.ignored[_EXPORTS] += int(flows["src_packets"].sum())
            yield flows
