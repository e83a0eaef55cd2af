"""One run's way to its sites: the `Link` that `Federation` sends its bytes through."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait

from tocsin.deployment.hub.door import Door
from tocsin.deployment.messages import RefusedError, Ticket
from tocsin.federation.messages import encode

log = logging.getLogger(__name__)

#: A site that is lost this often in one run fails at something that it will fail at again.
MOST_LOSSES = 20
#: Reading its flows may take a site this many rounds' time.
_ROUNDS_TO_READ = 12
_TICK = 0.2


class FlareLink:
    def __init__(
        self, door: Door, names: Sequence[str], ticket: Ticket, *, round_seconds: float, check: Callable[[], None]
    ) -> None:
        """`check` is called several times a second, and raises to end the run."""
        self.names = names
        self._door, self._ticket, self._round_seconds, self._check = door, ticket, round_seconds, check
        self._up: set[str] = set()
        self._losses: Counter[str] = Counter()

    def gather(self, seconds: float) -> None:
        """Give every site time to connect and to read its flows, so that none is left out for starting slowly."""
        deadline = time.monotonic() + seconds
        while set(self.names) - self._door.present.keys() and time.monotonic() < deadline:
            self._check()
            time.sleep(0.02)
        self._ask("begin", dict.fromkeys(self.names, b""), _ROUNDS_TO_READ * self._round_seconds)

    def exchange(self, messages: Mapping[str, bytes]) -> Mapping[str, bytes]:
        """A site that is not connected, or whose connection drops, is left out at once."""
        replies = self._ask("step", messages, self._round_seconds)
        for name in self._up & messages.keys() - replies.keys():
            log.warning(f"lost {name}")
            self._losses[name] += 1
        self._up = self._up - messages.keys() | replies.keys()
        worn = [name for name in messages if self._losses[name] >= MOST_LOSSES]
        return replies | dict.fromkeys(worn, _refusal(f"it failed {MOST_LOSSES} times in this run; its log says why"))

    def end(self) -> None:
        """Let the sites free what they hold for this run."""
        present, request = self._door.present, self._ticket.attach()
        wait([self._door.channel.ask(present[name], "end", request) for name in self.names if name in present], 5)

    def _ask(self, topic: str, messages: Mapping[str, bytes], seconds: float) -> dict[str, bytes]:
        self._check()
        present, deadline = self._door.present, time.monotonic() + seconds
        asked = {
            name: self._door.channel.ask(present[name], topic, self._ticket.attach(message))
            for name, message in messages.items()
            if name in present
        }
        try:
            while wait(asked.values(), min(_TICK, seconds)).not_done and time.monotonic() < deadline:
                self._check()
        finally:
            answered = {name: reply for name, reply in asked.items() if not reply.cancel()}
        replies = {}
        for name, reply in answered.items():
            if (error := reply.exception()) is None:
                replies[name] = reply.result()
            elif isinstance(error, RefusedError):
                replies[name] = _refusal(str(error))
        for name in messages.keys() - present.keys():
            if reason := self._door.gone_for_good(name):
                replies[name] = _refusal(reason)
        return replies


def _refusal(why: str) -> bytes:
    return encode("refusal", why=why, stale=False)
