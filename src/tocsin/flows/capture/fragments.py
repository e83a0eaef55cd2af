"""Put fragmented IP packets together again, in bounded memory."""

import struct
from collections import OrderedDict
from dataclasses import dataclass, field

import numpy as np

from tocsin.flows.capture import packets as p
from tocsin.flows.capture.frames import Frames
from tocsin.flows.capture.octets import IPV4_MAPPED, Numbers

WAIT_MICROSECONDS = 60 * 10**6
MOST_PIECES = 128
"""Enough for the largest packet over a link of 576 bytes."""
MOST_HELD_BYTES = 1 << 24
_PIECE_BYTES = 400  # what Python spends on a piece, beside its content


@dataclass
class _Pieces:
    since: int
    by_offset: dict[int, tuple[int, bytes]] = field(default_factory=dict)
    """Each piece's length on the wire, and what was captured of it."""
    total: int | None = None
    held: int = 0

    def whole(self) -> bytes | None:
        """The captured start of the packet's payload, once no piece is missing. Of overlaps, the lower wins."""
        if self.total is None:
            return None
        reached, payload = 0, bytearray()
        for offset, (length, captured) in sorted(self.by_offset.items()):
            if offset > reached:
                return None
            if offset <= len(payload):
                payload += captured[len(payload) - offset :]
            reached = max(reached, offset + length)
        return bytes(payload[: self.total])


class Reassembler:
    def __init__(self) -> None:
        self._waiting: OrderedDict[tuple[int, ...], _Pieces] = OrderedDict()
        self._held = 0
        self.abandoned = 0
        """Packets that never became whole. The caller may reset it."""

    def complete(self, data: bytes, packets: Numbers) -> bytes:
        """Turn the row of each packet's last fragment into the whole packet. Returns `data` with those appended."""
        rows, rebuilt, frames, at = [], [], [], len(data)
        fragments = np.flatnonzero(packets[:, p.KIND] == p.FRAGMENT)
        for row in fragments.tolist():
            packet = packets[row].tolist()
            if whole := self._add(packet, data[packet[p.PAYLOAD_AT] : packet[p.PAYLOAD_END]]):
                rows.append(row)
                rebuilt.append(whole[0])
                frames.append((at, len(whole[0]), whole[1], packet[p.SEEN], p.RAW_IP))
                at += len(whole[0])
        if rows:
            data = b"".join([data, *rebuilt])
            packets[rows] = p.dissect(Frames(data, np.array(frames, np.int64)))
        return data

    def abandon_all(self) -> None:
        while self._waiting:
            self._abandon(next(iter(self._waiting)))

    def _add(self, packet: list[int], captured: bytes) -> tuple[bytes, int] | None:
        now, offset = packet[p.SEEN], packet[p.FRAGMENT_OFFSET]
        while self._waiting:
            key, oldest = next(iter(self._waiting.items()))
            if self._held <= MOST_HELD_BYTES and abs(now - oldest.since) <= WAIT_MICROSECONDS:
                break
            self._abandon(key)
        key = (*packet[: p.PROTOCOL + 1], packet[p.FRAGMENT_ID])
        pieces = self._waiting.setdefault(key, _Pieces(now))
        if offset not in pieces.by_offset:
            pieces.by_offset[offset] = packet[p.PAYLOAD], captured
            pieces.held += len(captured) + _PIECE_BYTES
            self._held += len(captured) + _PIECE_BYTES
            if not packet[p.MORE_FRAGMENTS]:
                pieces.total = offset + packet[p.PAYLOAD]
        payload = pieces.whole()
        if payload is None or pieces.total is None:
            if len(pieces.by_offset) >= MOST_PIECES:
                self._abandon(key)
            return None
        self._held -= self._waiting.pop(key).held
        header = _header(packet)
        return header + payload, len(header) + pieces.total

    def _abandon(self, key: tuple[int, ...]) -> None:
        self._held -= self._waiting.pop(key).held
        self.abandoned += 1


def _header(packet: list[int]) -> bytes:
    """A plain IP header. Its length is 0, so that the frame's length counts."""
    src, dst = packet[p.SRC : p.SRC + 4], packet[p.DST : p.DST + 4]
    if src[:3] == dst[:3] == [0, 0, IPV4_MAPPED]:
        return struct.pack(">B8xB2xII", 0x45, packet[p.PROTOCOL], src[3], dst[3])
    return struct.pack(">B5xBx8I", 0x60, packet[p.PROTOCOL], *src, *dst)
