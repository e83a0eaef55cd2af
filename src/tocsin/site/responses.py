"""What is done about incidents: the guardrail's decisions, and what people approve and undo."""

import fcntl
import json
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from tocsin.errors import TocsinError
from tocsin.response.guardrail import Action, Decision, Reason
from tocsin.site.blocks import GUARDRAIL, IN_FORCE, UNFINISHED, Block, Blocks
from tocsin.site.incidents import Incidents
from tocsin.site.judge import Judge
from tocsin.site.outbox import Outbox
from tocsin.site.query import Query
from tocsin.site.settings import SiteSettings
from tocsin.site.store import Store

_WAIT_SECONDS, _PAUSE_SECONDS = 3, 0.05
_DAY = 86_400


class Responses:
    def __init__(self, store: Store, settings: Callable[[], SiteSettings]) -> None:
        self._store, self._settings, self._blocks = store, settings, Blocks(store)

    def decision(self, incident: str) -> Decision | None:
        """None until `watch` has put the incident to the rules."""
        sql = "SELECT action, reasons FROM incidents JOIN decisions ON incident = n WHERE id = ?"
        for action, reasons in self._store.rows(sql, [incident]):
            return Decision(action, tuple(Reason(*reason) for reason in json.loads(reasons)))
        return None

    def actions(self, incidents: Collection[str]) -> dict[str, Action]:
        sql = "SELECT id, action FROM incidents JOIN decisions ON incident = n "
        sql += "WHERE id IN (SELECT value FROM json_each(?))"
        return dict(map(tuple, self._store.rows(sql, [json.dumps(list(incidents))])))

    def escalated(self, limit: int = 50) -> list[str]:
        """The ids of the open incidents that are escalated, the latest first."""
        rows = self._store.rows(
            "SELECT id FROM decisions INDEXED BY escalations CROSS JOIN incidents ON n = incident "
            "WHERE action = 'escalate' AND status = 'open' ORDER BY incident DESC LIMIT ?",
            [limit],
        )
        return [row["id"] for row in rows]

    def blocks(
        self, incident: str | None = None, states: Collection[str] | None = None, limit: int = 100, offset: int = 0
    ) -> list[Block]:
        """The latest first."""
        return self._blocks.find(incident, states, limit, offset)

    def approve(self, number: int, *, who: str) -> Block:
        """Make a proposed block, or one that has ended anew. The rules are asked again, and a `never` stands."""
        settings, block = self._settings(), self._proposal(number)
        if not settings.response.enforcers:
            raise TocsinError("no firewall is set; add [response.nftables] or [[response.openflow]] to settings.toml")
        incident = Incidents(self._store).find(Query(ids=(block.incident,)))
        if incident.is_empty():
            raise TocsinError(f"the incident of block {number} has been deleted")
        with closing(self.judge()) as judge:
            judge.refresh()
            decision = judge.decide(incident.row(0, named=True))
        if block.address not in decision.targets:
            raise TocsinError(f"{block.address} cannot be blocked. {_why_not(decision, block.address)}")
        with self._store.writing():
            if (block := self._proposal(number)).state != "proposed":
                block = self._blocks.propose(block.incident, block.address, f"block {number} again")
            self._blocks.approve(block, settings.response.block_minutes, who=who)
        return self._carried_out(block.number)

    def undo(self, number: int, *, who: str) -> Block:
        """Decline a proposal, or lift a block. Other incidents' blocks of the same address are lifted with it."""
        with self._store.writing():
            block = self._blocks.get(number)
            if block.state == "proposed":
                self._blocks.end(block, who=who)
            elif block.state in IN_FORCE:
                for same in self._blocks.find(states=IN_FORCE, address=block.address):
                    self._blocks.end(same, who=who)
            elif block.state != "lifting":
                raise TocsinError(f"block {number} is {block.state} already")
        return self._carried_out(number)

    def judge(self) -> Judge:
        return Judge(self._store, self._settings())

    def record(self, incident: Mapping[str, Any], decision: Decision) -> list[str]:
        """Keep a decision, and propose, approve or withdraw blocks to match. Returns what a person should hear."""
        store, news = self._store, []
        with store.writing():
            before = self.decision(incident["id"])
            if decision != before:
                sql = "REPLACE INTO decisions SELECT n, ?, ? FROM incidents WHERE id = ?"
                store.run(sql, [decision.action, json.dumps(decision.reasons), incident["id"]])
            if decision.action == "escalate" and not (before and before.action == "escalate"):
                why = " ".join(reason.text for reason in decision.reasons if reason.effect == "escalate")
                news.append(f"incident {incident['id']} is escalated: {why}")
                store.log(GUARDRAIL, "response", news[-1])
                Outbox(store).queue(self._settings().outputs, {incident["id"]: True})
            if not decision.has_failed:
                news += self._match(incident, decision)
        return news

    @contextmanager
    def enforcing(self) -> Iterator[bool]:
        """Whether this is the one process that may change the firewalls. While `watch` runs, that is `watch`."""
        # The lock is on the folder: a lock file that root had made would shut `watch` out.
        folder = os.open(self._store.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = True
        except BlockingIOError:
            held = False
        try:
            yield held
        finally:
            os.close(folder)

    def _match(self, incident: Mapping[str, Any], decision: Decision) -> list[str]:
        settings, blocks, news = self._settings().response, self._blocks, []
        earlier = blocks.find(incident["id"])
        for block in earlier:
            if block.state in ("proposed", *IN_FORCE) and block.address not in decision.targets:
                blocks.end(block, who=GUARDRAIL, why=_why_not(decision, block.address))
        last_flow = incident["last"].timestamp() if incident["last"] else 0
        for address in decision.targets:
            latest = next((block for block in earlier if block.address == address), None)
            if latest is None or _may_recur(latest, last_flow):
                latest = blocks.propose(incident["id"], address, ", ".join(decision.rules))
                if settings.enforcers and not (settings.enforce and decision.action == "block"):
                    news.append(f"{latest} waits for approval: tocsin response approve {latest.number}")
            if latest.state == "proposed" and settings.enforce and decision.action == "block":
                blocks.approve(latest, settings.block_minutes, who=GUARDRAIL)
        return news

    def _proposal(self, number: int) -> Block:
        block = self._blocks.get(number)
        for other in self._blocks.find(block.incident, UNFINISHED, address=block.address):
            if (other.number, other.state) != (number, "proposed"):
                raise TocsinError(f"{other} is {other.state} already")
        return block

    def _carried_out(self, number: int) -> Block:
        """The block once the firewalls have been told, by this process or by `watch`; or after a short wait."""
        deadline = time.monotonic() + _WAIT_SECONDS
        while (block := self._blocks.get(number)).state in ("approved", "lifting") and time.monotonic() < deadline:
            with self.enforcing() as held:
                if held:
                    self._blocks.enforce(self._settings().response)
                    return self._blocks.get(number)
            if block.error:
                break
            time.sleep(_PAUSE_SECONDS)
        return block


def _may_recur(block: Block, last_flow: float) -> bool:
    """After a block has run out it takes later flows to bring another, and after a person's no, a day more."""
    if block.ended is None or block.state == "lifting":
        return False
    return block.state == "withdrawn" or block.ended + _DAY * (block.state == "undone") < last_flow


def _why_not(decision: Decision, address: str) -> str:
    against = (
        reason.text
        for reason in decision.reasons
        if decision.has_failed or reason.effect == "ignore" or (reason.effect, reason.address) == ("never", address)
    )
    return " ".join(against) or "No rule proposes it any more."
