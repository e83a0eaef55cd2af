"""The hub's requests to one site, as one Zstandard stream.

Each request holds the whole model so far, so that a site can go on from any of them. Nearly all of it was in the last
one, and is sent as a reference to that. What a site sends is never compressed: its length would tell of its content.
"""

import sys

from tocsin.federation.messages import MOST_BYTES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

#: Both ends remember two to this power of bytes.
_WINDOW = 22


class Stream:
    """One end of one connection. Requests must be expanded in the order in which they were shrunk."""

    def __init__(self) -> None:
        self._compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: _WINDOW})
        self._decompressor = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _WINDOW})

    def shrink(self, request: bytes) -> bytes:
        return self._compressor.compress(request, zstd.ZstdCompressor.FLUSH_BLOCK)

    def expand(self, content: bytes) -> bytes | None:
        """None if it is malformed or too long. The stream is then of no more use."""
        try:
            request = self._decompressor.decompress(content, MOST_BYTES + 1)
        except (zstd.ZstdError, EOFError):
            return None
        return request if len(request) <= MOST_BYTES else None
