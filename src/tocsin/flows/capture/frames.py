"""Find the frames in pcap and pcapng files, a chunk at a time."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tocsin.errors import InputError
from tocsin.flows.capture.magic import PCAP, PCAPNG, PCAPNG_ORDERS, is_capture
from tocsin.flows.capture.octets import Bytes, Numbers, u32, u32_little
from tocsin.flows.files import NotFlowsError, OpenFile
from tocsin.jit import kernel

CHUNK_BYTES = 1 << 22
MOST_FRAME_BYTES = 1 << 20
MOST_BLOCK_BYTES = 1 << 24
MOST_INTERFACES = 4096

# The columns of a table of frames. Times are microseconds since 1970.
AT, CAPTURED, LENGTH, TIME, LINK = range(5)
FRAME_COLUMNS = 5

# What a walk remembers between chunks: whether it is looking for a sound record, how often it had to, the last time.
_LOST, _LOSSES, _CLOCK = range(3)
_SECTION, _INTERFACE, _OLD_PACKET, _SIMPLE_PACKET, _PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_DAY = 86_400
_LAST_SECOND = 1 << 33


class Frames(NamedTuple):
    data: bytes
    table: Numbers
    """A row a frame. Each lies wholly inside `data`."""
    damaged: int = 0
    """Stretches of the file that held no sound record."""


def read_frames(file: OpenFile) -> Iterator[Frames]:
    if not is_capture(file.head):
        raise NotFlowsError("is not a pcap or pcapng capture")
    walker = _Pcapng() if file.head.startswith(PCAPNG) else _Pcap(file.read(24))
    rest, ended = b"", False
    while not ended:
        chunk = file.read(CHUNK_BYTES)
        data, ended = rest + chunk, not chunk
        table = np.empty((len(data) // 16 + 1, FRAME_COLUMNS), np.int64)
        at, count = walker.walk(data, table, ended)
        rest = data[at:]
        cut = ended and bool(rest) and not walker.state[_LOST]
        yield Frames(data, table[:count], int(walker.state[_LOSSES]) + cut)
        walker.state[_LOSSES] = 0


class _Pcap:
    def __init__(self, header: bytes) -> None:
        if len(header) < 24:
            raise InputError("is cut short inside the capture's header")
        order, self._ticks = PCAP[header[:4]]
        self._big = order == ">"
        self._link = struct.unpack_from(order + "I", header, 20)[0] & 0xFFFF
        self.state = np.array([0, 0, -1], np.int64)

    def walk(self, data: bytes, table: Numbers, ended: bool) -> tuple[int, int]:
        return _walk_pcap(np.frombuffer(data, np.uint8), self._big, self._ticks, self._link, ended, self.state, table)


class _Pcapng:
    def __init__(self) -> None:
        self._order = "<"
        self._interfaces = np.zeros((MOST_INTERFACES, 3), np.int64)
        self._known = 0
        self.state = np.zeros(3, np.int64)

    def walk(self, data: bytes, table: Numbers, ended: bool) -> tuple[int, int]:
        array, at, count = np.frombuffer(data, np.uint8), 0, 0
        while True:
            interfaces, big = self._interfaces[: self._known], self._order == ">"
            at, count, size = _walk_pcapng(array, at, big, interfaces, ended, self.state, table, count)
            if not size:
                return at, count
            if data.startswith(PCAPNG, at):
                self._order, self._known = PCAPNG_ORDERS.get(data[at + 8 : at + 12], self._order), 0
            else:
                self._add_interface(data[at + 8 : at + size - 4])
            at += size

    def _add_interface(self, body: bytes) -> None:
        if self._known == MOST_INTERFACES:
            raise InputError(f"describes more than {MOST_INTERFACES:,} interfaces")
        ticks, offset, at = 10**6, 0, 8
        while at + 4 <= len(body):
            code, size = struct.unpack_from(self._order + "HH", body, at)
            value = body[at + 4 : at + 4 + size]
            if code == 9 and len(value) == 1:
                ticks = 2 ** (value[0] & 0x7F) if value[0] & 0x80 else 10 ** value[0]
            elif code == 14 and len(value) == 8:
                (offset,) = struct.unpack(self._order + "q", value)
            at += 4 + size + -size % 4
        if ticks > 10**12 or abs(offset) > _LAST_SECOND:
            raise InputError("describes an interface with an impossible clock")
        self._interfaces[self._known] = struct.unpack_from(self._order + "H", body)[0], ticks, offset
        self._known += 1


@kernel
def _word(data: Bytes, at: int, big: bool) -> int:
    return u32(data, at) if big else u32_little(data, at)


@kernel
def _walk_pcap(
    data: Bytes, big: bool, ticks: int, link: int, ended: bool, state: Numbers, table: Numbers
) -> tuple[int, int]:
    """Records have no marker, so after damage the next is the first sound header within a day of the last."""
    at = count = int(np.int64(0))
    while at + 16 <= len(data):
        seconds, fraction = _word(data, at, big), _word(data, at + 4, big)
        captured, length = _word(data, at + 8, big), _word(data, at + 12, big)
        sound = 0 < captured <= length <= MOST_FRAME_BYTES and fraction <= ticks
        if state[_LOST] and state[_CLOCK] >= 0 and abs(seconds - state[_CLOCK]) > _DAY:
            sound = False
        whole = at + 16 + captured <= len(data)
        if sound and whole:
            table[count, AT], table[count, CAPTURED], table[count, LENGTH] = at + 16, captured, length
            table[count, TIME], table[count, LINK] = seconds * 10**6 + fraction * 10**6 // ticks, link
            state[_LOST], state[_CLOCK] = 0, seconds
            at, count = at + 16 + captured, count + 1
        elif sound and not ended:
            break
        else:
            state[_LOSSES] += 1 - state[_LOST]
            state[_LOST] = 1
            at += 1
    return at, count


@kernel
def _walk_pcapng(
    data: Bytes, at: int, big: bool, interfaces: Numbers, ended: bool, state: Numbers, table: Numbers, count: int
) -> tuple[int, int, int]:
    """Stops at a section's or an interface's block, and gives its size; the size is 0 at the end of the data."""
    while at + 12 <= len(data):
        kind = _word(data, at, big)
        order = u32(data, at + 8) == 0x1A2B3C4D if kind == _SECTION else big
        size = _word(data, at + 4, order)
        sound = 12 <= size <= MOST_BLOCK_BYTES and size % 4 == 0
        if state[_LOST] and kind != _SECTION and not _INTERFACE <= kind <= _PACKET:
            sound = False
        if sound and at + size > len(data) and not ended:
            break
        if not sound or at + size > len(data) or _word(data, at + size - 4, order) != size:
            state[_LOSSES] += 1 - state[_LOST]
            state[_LOST] = 1
            at += 1
            continue
        state[_LOST] = 0
        if (kind == _SECTION or kind == _INTERFACE) and size >= 20:  # noqa: SIM109
            return at, count, size
        if kind == _PACKET or kind == _OLD_PACKET or kind == _SIMPLE_PACKET:  # noqa: SIM109
            interface = captured = length = -1
            start = at + 28
            if kind == _SIMPLE_PACKET and size > 16:
                # It has no time of its own, and takes that of the frame before it.
                interface, start, length = 0, at + 12, _word(data, at + 8, big)
                captured = min(length, size - 16)
            elif kind != _SIMPLE_PACKET and size > 32:
                interface = _word(data, at + 8, big)
                if kind == _OLD_PACKET:
                    interface = interface >> 16 if big else interface & 0xFFFF
                captured, length = _word(data, at + 20, big), _word(data, at + 24, big)
            sound = 0 <= interface < len(interfaces) and start + captured <= at + size - 4
            if sound and kind != _SIMPLE_PACKET:
                stamp = (_word(data, at + 12, big) & 0x7FFFFFFF) << 32 | _word(data, at + 16, big)
                ticks = interfaces[interface, 1]
                seconds = stamp // ticks + interfaces[interface, 2]
                sound = 0 <= seconds < _LAST_SECOND
                if sound:
                    state[_CLOCK] = seconds * 10**6 + stamp % ticks * 10**6 // ticks
            if sound:
                table[count, AT], table[count, CAPTURED], table[count, LENGTH] = start, captured, max(length, captured)
                table[count, TIME], table[count, LINK] = state[_CLOCK], interfaces[interface, 0]
                count += 1
            else:
                state[_LOSSES] += 1
        at += size
    return at, count, 0
