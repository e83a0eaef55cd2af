"""What a message says of all its records."""

from typing import NamedTuple

from tocsin.flows.netflow.exporters import Exporter


class Message(NamedTuple):
    exporter: Exporter
    version: int
    domain: int
    """The observation domain; for version 5, the engine's type and id."""
    sent: int
    """Microseconds since 1970."""
    uptime: int
    """Milliseconds, modulo 2**32; -1 for IPFIX."""
    rate: int
    """The domain's sampling rate when the message came; -1 if it was not known yet."""
    booted: int
    """Milliseconds since 1970; -1 if it was not known yet."""
