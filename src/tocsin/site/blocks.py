"""Blocks in the store, from proposal to expiry. Each step is logged, and the firewalls follow the table."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from ipaddress import ip_address
from typing import Any, Literal, NamedTuple

from tocsin.errors import TocsinError
from tocsin.response.enforcers import EnforcerError
from tocsin.response.guardrail import History
from tocsin.response.guardrail.facts import addresses_of
from tocsin.response.settings import ResponseSettings
from tocsin.site.store import Store

#: `approved` and `lifting` wait for the firewall. A person's end is `undone`, and the rules' is `withdrawn`.
State = Literal["proposed", "approved", "active", "lifting", "undone", "expired", "withdrawn"]
IN_FORCE: tuple[State, ...] = ("approved", "active")
UNFINISHED: tuple[State, ...] = ("proposed", *IN_FORCE, "lifting")
#: Who acts when no person does.
GUARDRAIL = "the guardrail"

_HOUR, _DAY = 3600, 86_400
#: A block that was approved further ahead than this has seen the clock set back.
_AHEAD_SECONDS = 60


class Block(NamedTuple):
    """Times are seconds since 1970."""

    number: int
    incident: str
    address: str
    state: State
    proposed: float
    approved: float | None
    approved_by: str | None
    expires: float | None
    ended: float | None
    ended_by: str | None
    #: Why a firewall last refused.
    error: str | None

    def is_over(self, now: float) -> bool:
        """Once the clock has been set back, nobody can tell how long a block has lasted, so it is not renewed."""
        return not (self.approved or 0) - _AHEAD_SECONDS <= now < (self.expires or 0)

    def __str__(self) -> str:
        return f"block {self.number} of {self.address} (incident {self.incident})"


class Blocks:
    def __init__(self, store: Store) -> None:
        self._store = store

    def find(
        self,
        incident: str | None = None,
        states: Collection[str] | None = None,
        limit: int = -1,
        offset: int = 0,
        *,
        address: str | None = None,
    ) -> list[Block]:
        """The latest first. One whose time is up shows as expired, though `watch` may not be there to note it."""
        stored = json.dumps([*states, *(IN_FORCE if "expired" in states else ())]) if states else None
        # A plus keeps SQLite from choosing the state's index over a narrower one.
        by_state = f"{'+' * bool(incident or address)}state IN (SELECT value FROM json_each(?))"
        tests = {"incident = ?": incident, "address = ?": address, by_state: stored}
        given = {sql: value for sql, value in tests.items() if value}
        sql = f"SELECT * FROM blocks WHERE {' AND '.join(given) or 1} ORDER BY number DESC LIMIT ? OFFSET ?"
        found = (self._by_now(Block(*row)) for row in self._store.rows(sql, [*given.values(), limit, offset]))
        return [block for block in found if not states or block.state in states]

    def get(self, number: int) -> Block:
        rows = self._store.rows("SELECT * FROM blocks WHERE number = ?", [min(max(number, 0), 1 << 62)])
        if not rows:
            raise TocsinError(f"there is no block {number}")
        return self._by_now(Block(*rows[0]))

    def history(self, incident: Mapping[str, Any], settings: ResponseSettings) -> History:
        store, now = self._store, self._store.clock()
        made = store.value("SELECT count(DISTINCT address) FROM blocks WHERE approved > ?", [now - _HOUR])
        rows = store.rows(
            "SELECT * FROM blocks WHERE address IN (SELECT value FROM json_each(?)) AND coalesce(ended, expires) > ?",
            [json.dumps(addresses_of(incident)), now - _DAY],
        )
        recent = [self._by_now(Block(*row)) for row in rows]
        own = [block for block in recent if block.incident == incident["id"]]
        others = [block for block in recent if block.incident != incident["id"] and block.approved]
        last_flow = incident["last"].timestamp() if incident["last"] else now
        return History(
            now,
            blocks_left=max(settings.blocks_per_hour - made, 0),
            blocked={block.address for block in own if block.state in IN_FORCE},
            cut_off={block.address for block in others if block.ended is None or block.ended >= last_flow},
            undone={block.address for block in recent if block.ended_by not in (None, GUARDRAIL)},
        )

    def propose(self, incident: str, address: str, why: str) -> Block:
        sql = "INSERT INTO blocks (incident, address, state, proposed) VALUES (?, ?, 'proposed', ?) RETURNING *"
        block = Block(*self._store.rows(sql, [incident, address, self._store.clock()])[0])
        self._store.log(GUARDRAIL, "response", f"proposed {block}: {why}")
        return block

    def approve(self, block: Block, minutes: float, *, who: str) -> None:
        now = self._store.clock()
        self._move(block, "approved", who, approved=now, approved_by=who, expires=now + minutes * 60)

    def end(self, block: Block, *, who: str, why: str = "") -> None:
        state = "lifting" if block.state in IN_FORCE else _ended_by(who)
        self._move(block, state, who, why, ended=self._store.clock(), ended_by=who)

    def enforce(self, settings: ResponseSettings, *, again: bool = False) -> list[str]:
        """Bring the firewalls up to date, and say what changed. `again` renews blocks that a firewall may have lost.

        One process at a time may call it: see `Responses.enforcing`.
        """
        rows = self._store.rows("SELECT * FROM blocks WHERE state IN ('approved', 'active', 'lifting')")
        now = self._store.clock()
        blocks = [Block(*row) for row in rows]
        over = [block for block in blocks if block.is_over(now)]
        live = [block for block in blocks if not block.is_over(now)]
        error = None
        cut_short = any(now < (block.expires or 0) for block in over)
        if cut_short or any(again or block.state != "active" or block.error for block in live):
            error = _replace(settings, [block for block in live if block.state in IN_FORCE], now)
        news = []
        for block in over:
            if block.state == "lifting":
                news += self._move(block, _ended_by(block.ended_by), GUARDRAIL)
            else:
                news += self._move(block, "expired", GUARDRAIL, ended=min(block.expires or now, now))
        for block in live:
            state = _ended_by(block.ended_by) if block.state == "lifting" else "active"
            if error and error != block.error:
                news += self._move(block, block.state, GUARDRAIL, error, error=error)
            elif not error and (block.error or block.state != "active"):
                news += self._move(block, state, GUARDRAIL, error=None)
        return news

    def forget(self, keep_days: float) -> None:
        """Delete old blocks whose incidents are gone. The log keeps what was done."""
        self._store.run(
            "DELETE FROM blocks WHERE state NOT IN ('approved', 'active', 'lifting') AND proposed < ? "
            "AND NOT EXISTS (SELECT 1 FROM incidents WHERE id = incident)",
            [self._store.clock() - keep_days * _DAY],
        )

    def _move(self, block: Block, state: State, who: str, why: str = "", **columns: object) -> list[str]:
        """Change a block, unless somebody else has since it was read. Returns what was logged."""
        changes = "".join(f", {name} = :{name}" for name in columns)
        sql = f"UPDATE blocks SET state = :state{changes} WHERE number = :number AND state = :before"
        what = f"{block} is {'still ' * (state == block.state)}{state}{': ' * bool(why)}{why}"
        with self._store.writing():
            if not self._store.run(sql, columns | {"state": state, "number": block.number, "before": block.state}):
                return []
            self._store.log(who, "response", what)
        return [what]

    def _by_now(self, block: Block) -> Block:
        is_over = block.state in IN_FORCE and block.is_over(self._store.clock())
        return block._replace(state="expired", ended=block.expires) if is_over else block


def _ended_by(who: str | None) -> State:
    return "withdrawn" if who == GUARDRAIL else "undone"


def _replace(settings: ResponseSettings, blocks: Sequence[Block], now: float) -> str | None:
    """Returns what went wrong. One firewall's failure keeps no other from being told."""
    longest_last = sorted((math.ceil((block.expires or now) - now), block.address) for block in blocks)
    left = {ip_address(address): seconds for seconds, address in longest_last}
    errors = [] if settings.enforcers else ["no firewall was in the settings when they were read; restart watch"]
    for enforcer in settings.enforcers:
        try:
            enforcer.replace(left)
        except EnforcerError as error:
            errors.append(str(error))
    return "; ".join(errors) or None
