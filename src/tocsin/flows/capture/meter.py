"""Count packets into two-way flows, in bounded memory."""

import secrets

import numpy as np

from tocsin.flows.capture import connections as c
from tocsin.flows.capture.octets import Numbers
from tocsin.flows.capture.packets import SEEN

MOST_OPEN = 250_000
"""Past this many open connections, those nearest to their timeout are ended early."""
_STEP = 1 << 15


class Meter:
    """Gives rows of ended connections, in the order they began, for `flows.as_flows`.

    A timeout is judged when a connection's next packet comes, so how packets are batched changes no flow.
    """

    _table: Numbers
    _index: Numbers
    _count: int

    def __init__(self, most_open: int = MOST_OPEN) -> None:
        self._most_open = most_open
        self._secret = np.frombuffer(secrets.token_bytes(7 * 8), np.int64) | 1
        self._keep(np.empty((0, c.COLUMNS), np.int64))

    def add(self, packets: Numbers) -> list[Numbers]:
        ended = []
        for start in range(0, len(packets), _STEP):
            step = packets[start : start + _STEP]
            if self._count + len(step) > len(self._table):
                # The earliest of several, so that one wrong time does not end everything.
                ended.append(self.expire(int(step[:64, SEEN].min())))
            self._count = c.count_packets(step, self._table, self._count, self._index, self._secret)
        return ended

    def expire(self, now: int, began_before: int | None = None) -> Numbers:
        """What has timed out; and what has been counted so far of open connections that began before a time."""
        rows = self._table[: self._count]
        deadline = rows[:, c.DEADLINE]
        over = deadline < now
        if (excess := self._count - self._most_open) > np.count_nonzero(over):
            over[np.argpartition(deadline, excess - 1)[:excess]] = True
        long = np.zeros_like(over) if began_before is None else ~over & (rows[:, c.START] < began_before)
        ended = _counted(rows[over | long])
        for side in (0, c.SIDE):
            rows[long, side + c.PACKETS : side + c.PAYLOAD + 1] = 0
        self._keep(rows[~over])
        return ended

    def drain(self) -> Numbers:
        return self.expire(np.iinfo(np.int64).max)

    def _keep(self, rows: Numbers) -> None:
        self._count = len(rows)
        self._table = np.zeros((self._count + max(self._count // 2, 2 * _STEP), c.COLUMNS), np.int64)
        self._table[: self._count] = rows
        self._index = np.full(2 << len(self._table).bit_length(), -1, np.int64)
        if self._count:
            c.rebuild_index(self._table, self._count, self._index)


def _counted(rows: Numbers) -> Numbers:
    """A long connection that was reported may have had no packet since."""
    counted = rows[:, c.PACKETS] + rows[:, c.SIDE + c.PACKETS] > 0
    return rows if counted.all() else rows[counted]
