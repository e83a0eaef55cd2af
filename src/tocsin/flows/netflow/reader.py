"""Exports in files: messages back to back (RFC 5655), or the UDP datagrams of a capture."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from tocsin.flows.capture import packets as p
from tocsin.flows.capture.dissector import Dissector
from tocsin.flows.capture.magic import is_capture
from tocsin.flows.capture.octets import address_text
from tocsin.flows.files import NotFlowsError, OpenFile
from tocsin.flows.netflow.decoder import Decoder
from tocsin.flows.netflow.headers import HEADERS, IPFIX, MOST_MESSAGE_BYTES, V5, V5_RECORD_BYTES, is_export
from tocsin.flows.tally import Tally

CHUNK_BYTES = 1 << 22


class ExportReader:
    """Templates carry on from one file to the next. The files of one folder are taken to come from one exporter."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._decoder = Decoder(tally)
        self._dissector = Dissector(tally)
        self._folders: dict[Path, str] = {}

    def read(self, file: OpenFile) -> Iterator[pl.DataFrame]:
        if is_capture(file.head):
            yield from self._read_capture(file)
        elif is_export(file.head):
            yield from self._read_messages(file)
        else:
            raise NotFlowsError("is neither NetFlow v5, v9 or IPFIX, nor a capture of them")
        yield from self._decoder.take()

    def finish(self) -> Iterator[pl.DataFrame]:
        self._dissector.finish()
        self._decoder.tick(math.inf)
        return self._decoder.take()

    def _read_messages(self, file: OpenFile) -> Iterator[pl.DataFrame]:
        exporter = self._folders.setdefault(file.path.resolve().parent, f"folder {len(self._folders) + 1}")
        data, at, ended, sound, model = b"", 0, False, True, file.head[:12]
        while not ended:
            chunk = file.read(CHUNK_BYTES)
            data, at, ended = data[at:] + chunk, 0, not chunk
            limit = len(data) if ended else len(data) - 2 * MOST_MESSAGE_BYTES
            while at < limit:
                if not sound:
                    at = _next_message(data, at, limit, model)
                    sound = at < limit
                    continue
                start = at
                at, sound = self._decoder.add_next(data, start, exporter)
                if sound:
                    model = data[start : start + 12]
                else:
                    at = max(at, start + 1)
                if self._decoder.full:
                    yield from self._decoder.take()

    def _read_capture(self, file: OpenFile) -> Iterator[pl.DataFrame]:
        """Any UDP datagram that starts as an export does is one, on whatever port."""
        for data, packets in self._dissector.read(file):
            exports = packets[(packets[:, p.PROTOCOL] == p.UDP) & np.isin(packets[:, p.HEAD] >> 16, list(HEADERS))]
            senders = address_text(exports[:, p.SRC : p.SRC + 4].T)
            others = len(packets)
            for sender, (start, end, size) in zip(
                senders, exports[:, [p.PAYLOAD_AT, p.PAYLOAD_END, p.PAYLOAD]].tolist(), strict=True
            ):
                if _fills(datagram := data[start:end], size):
                    self._decoder.add(datagram, sender)
                    others -= 1
                if self._decoder.full:
                    yield from self._decoder.take()
            if others:
                self._tally.ignored["packets that hold no export"] += others


def _fills(datagram: bytes, size: int) -> bool:
    """Whether it is an export, and not other traffic that starts like one, such as a DNS message with id 5."""
    if not is_export(datagram):
        return False
    count = int.from_bytes(datagram[2:4])
    if datagram[1] == V5:
        return count * V5_RECORD_BYTES <= size
    after = HEADERS[datagram[1]].size
    return after + int.from_bytes(datagram[after + 2 : after + 4]) <= size and (datagram[1] != IPFIX or count <= size)


def _next_message(data: bytes, at: int, limit: int, model: bytes) -> int:
    """After damage, the next header with the last sound one's version, and its time to within half a year."""
    time_at = 4 if model[1] == IPFIX else 8
    like = re.compile(b"(?s)(?=%b.{%d}%b)" % (re.escape(model[:2]), time_at - 2, re.escape(model[time_at:][:1])))
    for start in (found.start() for found in like.finditer(data, at)):
        if start >= limit:
            break
        # Version 5 has no inner structure to check, but its count is at most 30.
        if is_export(data, start) and (model[1] != V5 or 0 < int.from_bytes(data[start + 2 : start + 4]) <= 30):
            return start
    return limit
