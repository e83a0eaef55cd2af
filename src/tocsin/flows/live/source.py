"""What `tocsin watch` asks of anything that yields flows as they happen."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import polars as pl

from tocsin.flows.tally import Tally


class Polled(NamedTuple):
    flows: pl.DataFrame
    """A flow table, perhaps empty. Records marked by `join.one_way` are joined by the caller."""
    state: Mapping[str, bytes | None] = {}
    """What changed in the state that must outlive a restart, such as a read position or templates; None deletes a key.

    The caller commits it in one transaction with everything that it derives from `flows`.
    """
    ended: bool = False
    """Nothing more will ever come."""


class LiveSource(Protocol):
    name: str
    """Shown to people and the key of the saved state, so the same after a restart: `udp:127.0.0.1:2055`."""

    def open(self, state: Mapping[str, bytes]) -> None:
        """Start from the state last committed, which is empty the first time. Raises `TocsinError` if it cannot."""

    def poll(self, timeout: float, tally: Tally) -> Polled:
        """What has come, up to some 100,000 records. With nothing at hand, wait up to `timeout` seconds, or 0.

        The caller may take a second between polls. Count `records`, and whatever is skipped or dropped by its cause,
        in `tally`; `flows` is the caller's to count. Bad traffic never raises.
        """

    def close(self) -> None:
        """Release sockets, files and threads."""
