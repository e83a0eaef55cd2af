"""Receive NetFlow and IPFIX over UDP."""

import ipaddress
import socket
import struct
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

import polars as pl

from tocsin.errors import InputError
from tocsin.flows.cells import canonical_address
from tocsin.flows.live.source import Polled
from tocsin.flows.netflow.decoder import Decoder
from tocsin.flows.netflow.headers import MOST_MESSAGE_BYTES
from tocsin.flows.table import SCHEMA
from tocsin.flows.tally import Tally

QUEUE_BYTES = 1 << 26
"""Some ten seconds of 100,000 records a second."""
NOT_ALLOWED = "datagram from an exporter that is not allowed"
QUEUE_FULL = "datagram dropped under overload: the queue was full"
KERNEL_DROPPED = "datagram dropped under overload: the socket's buffer was full"

_DATAGRAM_BYTES = 150  # what Python spends on a queued datagram, beside its content
_MOST_DATAGRAMS = 1 << 14  # in one poll
_SOCKET_BYTES = 1 << 23
_SO_MEMINFO = 55
_MEMINFO_DROPS = struct.Struct("32xI")


class Collector:
    """A `LiveSource`. A thread empties the socket into a bounded queue, and `poll` decodes from that."""

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 2055,
        *,
        exporters: Sequence[str] = (),
        queue_bytes: int = QUEUE_BYTES,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`exporters` are the addresses or networks that may send; with none, any may. Port 0 takes a free one."""
        self._host = host.strip("[]") or "127.0.0.1"
        self.port = port
        self.name = f"udp:[{self._host}]:{port}" if ":" in self._host else f"udp:{self._host}:{port}"
        try:
            self._allowed = [ipaddress.ip_network(exporter, strict=False) for exporter in exporters]
        except ValueError as error:
            raise InputError(f"an exporter is an address or a network, such as 192.0.2.0/24: {error}") from None
        self._exporter = lru_cache(4096)(self._allowed_name)
        self._queue_bytes = queue_bytes
        self._clock = clock
        self._decoder = Decoder(Tally())
        self._queue: deque[tuple[bytes, str]] = deque()
        self._arrived, self._closing = threading.Event(), threading.Event()
        self._socket: socket.socket | None = None
        # Each running total has one writer: the thread, or `poll`.
        self._queued = self._taken = 0
        self._dropped = dict.fromkeys((NOT_ALLOWED, QUEUE_FULL, KERNEL_DROPPED), 0)
        self._reported = dict(self._dropped)

    def open(self, state: Mapping[str, bytes]) -> None:
        self._decoder.exporters.restore(state)
        try:
            self._socket = _bound(self._host, self.port)
        except (OSError, OverflowError, UnicodeError) as error:
            raise InputError(f"cannot listen on {self.name}: {getattr(error, 'strerror', None) or error}") from None
        self.port = self._socket.getsockname()[1]
        self._thread = threading.Thread(target=self._receive, args=(self._socket,), name=self.name, daemon=True)
        self._thread.start()

    def poll(self, timeout: float, tally: Tally) -> Polled:
        self._arrived.clear()
        if not self._queue:
            self._arrived.wait(timeout)
        decoder = self._decoder
        decoder.tally = tally
        decoder.tick(self._clock())
        for _ in range(min(len(self._queue), _MOST_DATAGRAMS)):
            datagram, exporter = self._queue.popleft()
            self._taken += len(datagram) + _DATAGRAM_BYTES
            decoder.add(datagram, exporter)
            if decoder.full:
                break
        self._count_drops(tally)
        batches = list(decoder.take())
        flows = pl.concat(batches, how="diagonal") if batches else SCHEMA.to_frame()
        return Polled(flows, decoder.exporters.changes())

    def close(self) -> None:
        if self._socket:
            self._closing.set()
            self._thread.join()
            self._socket.close()
            self._socket = None

    def _allowed_name(self, sender: str) -> str | None:
        name = canonical_address(sender) or sender
        return name if not self._allowed or any(ipaddress.ip_address(name) in net for net in self._allowed) else None

    def _receive(self, receiver: socket.socket) -> None:
        buffer = memoryview(bytearray(MOST_MESSAGE_BYTES))
        while not self._closing.is_set():
            try:
                size, sender = receiver.recvfrom_into(buffer)
            except TimeoutError:
                continue
            if (exporter := self._exporter(sender[0])) is None:
                self._dropped[NOT_ALLOWED] += 1
            elif self._queued - self._taken + size > self._queue_bytes:
                self._dropped[QUEUE_FULL] += 1
            else:
                self._queued += size + _DATAGRAM_BYTES
                self._queue.append((bytes(buffer[:size]), exporter))
            if not self._arrived.is_set():
                self._arrived.set()

    def _count_drops(self, tally: Tally) -> None:
        if sys.platform == "linux" and self._socket:
            memory = self._socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO_DROPS.size)
            (self._dropped[KERNEL_DROPPED],) = _MEMINFO_DROPS.unpack(memory)
        for cause, total in self._dropped.items():
            tally.skip(cause, (total - self._reported[cause]) % (1 << 32))
            self._reported[cause] = total


def _bound(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 0xFFFF:
        raise OverflowError("a port is from 0 to 65535")
    family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    receiver = socket.socket(family, kind, protocol)
    try:
        # Linux quietly grants up to net.core.rmem_max; other systems refuse what is too much.
        with suppress(OSError):
            receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BYTES)
        receiver.settimeout(0.1)
        receiver.bind(address)
    except OSError:
        receiver.close()
        raise
    return receiver
