"""FLARE's TLS driver, made strict enough for parties that do not trust each other.

The stock driver trusts the system's certificate authorities as well as ours, buffers frames of up to 2 GB from any
peer, and hides why a connection failed.
"""
# mypy: disable-error-code="import-untyped"

import asyncio
import logging
import socket
import threading
from collections.abc import Callable
from typing import Any

from cryptography import x509
from nvflare.fuel.f3.drivers.aio_conn import AioConnection
from nvflare.fuel.f3.drivers.aio_tcp_driver import AioTcpDriver

log = logging.getLogger(__name__)

#: Given the peer's certificate, the most bytes that it may send in one message. Raises OSError to hang up.
Screen = Callable[[x509.Certificate], int]
CERTIFICATE = "certificate"
_ROOM_FOR_HEADERS = 1024
#: FLARE pings an idle peer after a minute. One that acknowledges nothing for this long is gone.
_SILENT_MILLISECONDS = 60_000
_UNWELCOME = "it hung up, as it does on a certificate that it did not issue or that has expired by its clock"


class _BoundedReader:
    """FLARE reads a frame's length and then asks for that many bytes."""

    def __init__(self, reader: asyncio.StreamReader, most: int, peer: str) -> None:
        self._reader, self._most, self._peer = reader, most, peer
        self.heard = False

    async def readexactly(self, count: int) -> bytes:
        if count > self._most + _ROOM_FOR_HEADERS:
            log.warning(f"refused a message of {count:,} bytes from {self._peer}: the limit is {self._most:,}")
            raise asyncio.IncompleteReadError(b"", count)
        content = await self._reader.readexactly(count)
        self.heard = True
        return content


class _Connection(AioConnection):  # type: ignore[misc]
    def close(self) -> None:
        """Any thread may call this. What was sent before gets a second to leave."""
        self.aio_ctx.run_coro(self._close())

    async def _close(self) -> None:
        if not self.writer.is_closing():
            self.writer.close()
            asyncio.get_running_loop().call_later(1, self.writer.transport.abort)


class Driver(AioTcpDriver):  # type: ignore[misc]
    def __init__(self, screen: Screen) -> None:
        super().__init__()
        self._screen = screen
        self._task: asyncio.Task[Any] | None = None
        #: Why the last attempt to listen or connect failed.
        self.failure: OSError | None = None
        self.failed = threading.Event()

    def shutdown(self) -> None:
        self.close_all()
        self.aio_ctx.run_coro(self._cancel())

    async def _cancel(self) -> None:
        if self._task:
            self._task.cancel()

    async def _async_run(self, mode: Any) -> None:
        self._task = asyncio.current_task()
        try:
            if not self.connector.stopped.is_set():
                await super()._async_run(mode)
        except OSError as error:
            self.failure = error
            self.failed.set()

    async def _create_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        certificate = x509.load_der_x509_certificate(writer.get_extra_info("ssl_object").getpeercert(True))
        try:
            bounded = _BoundedReader(reader, self._screen(certificate), certificate.subject.rfc4514_string())
            writer.get_extra_info("socket").setsockopt(
                socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENT_MILLISECONDS
            )
        except OSError:
            writer.transport.abort()
            raise
        connection = _Connection(self.connector, self.aio_ctx, bounded, writer, secure=True)
        connection.conn_props[CERTIFICATE] = certificate
        self.add_connection(connection)
        try:
            await connection.read_loop()
        finally:
            connection.close()
            self.close_connection(connection)
        # In TLS 1.3 a client finishes its handshake before the server has judged its certificate.
        self.failure = None if bounded.heard else ConnectionError(_UNWELCOME)
