"""Frames from a network interface, through Linux's packet ring (TPACKET_V3; see packet(7) and packet_mmap.rst)."""

import array
import mmap
import select
import socket
import struct
import sys
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tocsin.errors import InputError
from tocsin.flows.capture.frames import Frames
from tocsin.flows.capture.octets import Numbers
from tocsin.flows.capture.packets import BARE
from tocsin.jit import kernel

SNAP_BYTES = 256
"""Enough for the headers and the first bytes of payload, and nothing more is copied."""
_BLOCK_BYTES, _BLOCKS, _BLOCK_MILLISECONDS = 1 << 19, 128, 100

_ETH_P_ALL, _SO_ATTACH_FILTER, _BPF_RETURN, _ARPHRD_LOOPBACK = 3, 26, 6, 772
_SOL_PACKET, _ADD_MEMBERSHIP, _RX_RING, _STATISTICS, _VERSION, _IGNORE_OUTGOING = 263, 1, 5, 6, 10, 23
_PROMISCUOUS, _TPACKET_V3, _STATUS_USER = 1, 2, 1
_BLOCK = struct.Struct("8xIII")  # status, frames, place of the first
_HEADER = np.dtype(
    {
        "names": ["seconds", "nanoseconds", "captured", "length", "network", "ether_type"],
        "formats": ["u4", "u4", "u4", "u4", "u2", ">u2"],
        "offsets": [4, 8, 12, 16, 26, 50],
    }
)


class Ring:
    """The kernel fills it between reads, and takes the link headers off."""

    def __init__(self, interface: str, blocks: int = _BLOCKS) -> None:
        if sys.platform != "linux":
            raise InputError("capturing from an interface needs Linux; follow a sensor's log instead")
        try:
            index = socket.if_nametoindex(interface)
        except (OSError, ValueError):
            names = ", ".join(name for _, name in socket.if_nameindex())
            raise InputError(f"there is no interface {interface!r}; choose from {names}") from None
        try:
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, 0)
        except PermissionError:
            raise InputError(f"capturing from {interface} needs root or the CAP_NET_RAW capability") from None
        self._blocks, self._next = blocks, 0
        try:
            self._start(interface, index)
        except OSError as error:
            self._socket.close()
            raise InputError(f"cannot capture from {interface}: {error.strerror}") from None

    def _start(self, interface: str, index: int) -> None:
        option = self._socket.setsockopt
        # Protocol 0 receives nothing yet, and tells the interface's kind.
        self._socket.bind((interface, 0))
        if self._socket.getsockname()[3] == _ARPHRD_LOOPBACK:
            option(_SOL_PACKET, _IGNORE_OUTGOING, 1)  # or each packet would come twice
        program = array.array("B", struct.pack("HBBI", _BPF_RETURN, 0, 0, SNAP_BYTES))
        option(socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", 1, program.buffer_info()[0]))
        option(_SOL_PACKET, _VERSION, _TPACKET_V3)
        shape = (_BLOCK_BYTES, self._blocks, _BLOCK_BYTES, self._blocks, _BLOCK_MILLISECONDS, 0, 0)
        option(_SOL_PACKET, _RX_RING, struct.pack("7I", *shape))
        # A mirror port's traffic is addressed to others. The kernel undoes this when the socket closes.
        option(_SOL_PACKET, _ADD_MEMBERSHIP, struct.pack("iHH8x", index, _PROMISCUOUS, 0))
        self._socket.bind((interface, _ETH_P_ALL))
        self._memory = mmap.mmap(self._socket.fileno(), _BLOCK_BYTES * self._blocks)

    def read(self, timeout: float) -> Iterator[Frames]:
        """Up to one turn of the ring. It waits only if nothing is there."""
        if not self._is_ready():
            # An interface that went down leaves an error, which would end every later wait at once.
            self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            waiter = select.poll()
            waiter.register(self._socket, select.POLLIN)
            waiter.poll(timeout * 1000)
        for _ in range(self._blocks):
            if not self._is_ready():
                return
            start = self._next * _BLOCK_BYTES
            block = self._memory[start : start + _BLOCK_BYTES]
            self._memory[start + 8 : start + 12] = bytes(4)
            self._next = (self._next + 1) % self._blocks
            yield _frames(block)

    def dropped(self) -> int:
        """Frames that found the ring full, since the last call."""
        return int(struct.unpack("III", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 12))[1])

    def close(self) -> None:
        self._memory.close()
        self._socket.close()

    def _is_ready(self) -> bool:
        return bool(_BLOCK.unpack_from(self._memory, self._next * _BLOCK_BYTES)[0] & _STATUS_USER)


def _frames(block: bytes) -> Frames:
    _, count, first = _BLOCK.unpack_from(block)
    places = _follow(np.frombuffer(block, np.uint32), first, np.empty(count, np.int64))
    rows = np.frombuffer(block, np.uint8)[places[:, None] + np.arange(_HEADER.itemsize)].view(_HEADER).ravel()
    seen = rows["seconds"].astype(np.int64) * 10**6 + rows["nanoseconds"] // 1000
    link = rows["ether_type"].astype(np.int64) + BARE
    return Frames(block, np.column_stack([places + rows["network"], rows["captured"], rows["length"], seen, link]))


@kernel
def _follow(words: NDArray[np.uint32], at: int, places: Numbers) -> Numbers:
    """Each frame's header starts with the distance to the next."""
    for number in range(len(places)):
        places[number] = at
        at += int(np.int64(words[at // 4]))
    return places
