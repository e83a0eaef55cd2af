"""Zero trust as `watch` runs it: it follows the policy and the growing log, and its memory is saved with each batch."""

import secrets
from collections.abc import Callable

import polars as pl

from tocsin.atomic import replacing
from tocsin.errors import InputError, TocsinError
from tocsin.features.zero_trust import AuthLog, Memory, Policy, ZeroTrust, ZeroTrustSettings
from tocsin.features.zero_trust.policy import read_small_text
from tocsin.site.home import Home

_OWNER = "zero trust"
_KEY_FILE = "zero-trust.key"


class LiveTrust:
    def __init__(self, home: Home, settings: ZeroTrustSettings, say_once: Callable[[str], None]) -> None:
        """A policy or log that cannot be used is refused here. Later, the last good one stays in use."""
        self._store, self._settings, self._say_once = home.store, settings, say_once
        self._secret = _secret(home) if home.settings.hides_addresses else b""
        self._log = AuthLog() if settings.auth_log else None
        self._text = read_small_text(settings.policy, "the policy")
        self._trust = ZeroTrust(Policy.parse(self._text, settings.policy), self._log, self._secret)
        self._catch_up()
        saved = home.store.state(_OWNER).get("memory")
        self._memory = Memory.from_bytes(saved) if saved else Memory()

    def see(self, batches: list[pl.DataFrame]) -> list[pl.DataFrame]:
        try:
            if (text := read_small_text(self._settings.policy, "the policy")) != self._text:
                self._text = text
                self._trust = ZeroTrust(Policy.parse(text, self._settings.policy), self._log, self._secret)
        except TocsinError as error:
            self._say_once(f"the last good policy is still in use, because {error}")
        try:
            self._catch_up()
        except InputError as error:
            self._say_once(str(error))
        return [self._trust.see(flows, self._memory) for flows in batches]

    def write(self) -> None:
        """Add its memory to the open transaction."""
        self._store.save(_OWNER, {"memory": self._memory.to_bytes()})

    def _catch_up(self) -> None:
        if self._log and (path := self._settings.auth_log):
            self._log.catch_up(path, self._settings.date_order)
            for cause, count in self._log.tally.skipped.items():
                self._say_once(f"{path}: skipped {10 ** (len(str(count)) - 1):,} or more events: {cause}")
            for column in self._log.tally.nulled:
                self._say_once(f"{path}: could not read {column} in some events; left it empty")


def _secret(home: Home) -> bytes:
    """A store that must hold no address must hold no plain hash of one either."""
    path = home.path / _KEY_FILE
    if not path.exists():
        with replacing(path, private=True) as scratch:
            scratch.write_bytes(secrets.token_bytes(32))
    return path.read_bytes()[:32]
