"""The work of `watch` that follows an alert: rules, firewalls and summaries.

Each job has its own thread and connection, and starts from incidents that are stored and queued already. So however
slow or broken it is, it delays no alert; and after a restart it carries on from the store.
"""

import json
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

from tocsin.response.guardrail import Decision
from tocsin.response.summary import LanguageModel, SummaryError, UnfaithfulError
from tocsin.site.blocks import Blocks
from tocsin.site.home import Home
from tocsin.site.incidents import Incidents
from tocsin.site.responses import Responses
from tocsin.site.settings import SiteSettings
from tocsin.site.store import Store, StoreError
from tocsin.site.summaries import Summaries

_OWNER = "responder"
_AT_ONCE = 100
_PAUSE_SECONDS, _RETRY_SECONDS, _RENEW_SECONDS, _FORGET_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 5, 30, 3600, 300
#: When the rules change, incidents of this many past seconds are put to them again.
_RECENT_SECONDS = 86_400

Say = Callable[[str], None]


class Rounds:
    """What the responder does, with no thread and no waiting. The caller holds `Responses.enforcing`."""

    def __init__(self, store: Store, settings: SiteSettings, say: Say) -> None:
        self._store, self._settings, self._say = store, settings, say
        self._responses, self._blocks = Responses(store, lambda: settings), Blocks(store)
        self._judge = self._responses.judge()
        self._reported: Decision | None = None
        self._had_problem = False
        self._last_round = self._next_renewal = self._next_retry = self._next_forgetting = 0.0

    def close(self) -> None:
        self._judge.close()

    def run(self) -> bool:
        """Returns whether there was an incident to decide on."""
        self._judge.refresh()
        if self._judge.problem:
            self._report(Decision.failed(self._judge.problem))
        elif self._had_problem:
            self._reported = None
            self._say("the rules and the policy can be used again")
        self._had_problem = bool(self._judge.problem)
        decided, now = self._decide(), self._store.clock()
        if now < self._last_round:  # the clock was set back
            self._next_renewal = self._next_retry = self._next_forgetting = now
        self._last_round = now
        if now >= self._next_retry:
            if renewing := now >= self._next_renewal:
                self._next_renewal = now + _RENEW_SECONDS
            for message in self._blocks.enforce(self._settings.response, again=renewing):
                self._say(message)
            if any(block.error for block in self._blocks.find(states=("approved", "active", "lifting"))):
                self._next_retry = self._store.clock() + _RETRY_SECONDS
        if now >= self._next_forgetting:
            self._next_forgetting = now + _FORGET_SECONDS
            self._blocks.forget(self._settings.keep_days)
        return decided

    def _decide(self) -> bool:
        """Put the next changed incidents to the rules. A closed one keeps its decision, unless it has a block."""
        store, fingerprint = self._store, self._judge.fingerprint
        saved = json.loads(store.state(_OWNER).get("place", b"[null, 0, 0]"))
        place = saved[1:]
        if saved[0] not in (None, fingerprint):
            sql = "SELECT min(revision) FROM incidents INDEXED BY by_time WHERE status IN ('open', 'investigating') "
            recent = store.value(f"{sql} AND seen > ?", [store.clock() - _RECENT_SECONDS])
            blocked = store.value(
                "SELECT min(revision) FROM blocks JOIN incidents ON id = incident WHERE state IN ('approved', 'active')"
            )
            place = min([place, *([revision, 0] for revision in (recent, blocked) if revision is not None)])
        changed = store.rows(
            "SELECT revision, n, status IN ('open', 'investigating') OR EXISTS (SELECT 1 FROM blocks "
            "WHERE incident = id AND +state IN ('proposed', 'approved', 'active')) AS due "
            "FROM incidents WHERE (revision, n) > (?, ?) ORDER BY revision, n LIMIT ?",
            [*place, _AT_ONCE],
        )
        if not changed and saved[0] in (None, fingerprint):
            return False
        decided: list[tuple[dict[str, object], Decision]] = []
        for incident in Incidents(store).numbered([row["n"] for row in changed if row["due"]]).iter_rows(named=True):
            decision = self._judge.decide(incident)
            decided.append((incident, decision))
            if decision.has_failed:
                self._report(decision)
            elif decision.action == "block" and self._settings.response.enforce:
                self._record(decided)  # the next decision must count this block against the cap
        self._record(decided, [fingerprint, *(changed[-1][:2] if changed else place)])
        return bool(changed)

    def _record(self, decided: list[tuple[dict[str, object], Decision]], place: object = None) -> None:
        with self._store.writing():
            news = [message for pair in decided for message in self._responses.record(*pair)]
            if place:
                self._store.save(_OWNER, {"place": json.dumps(place).encode()})
        decided.clear()
        for message in news:
            self._say(message)

    def _report(self, failure: Decision) -> None:
        if failure != self._reported:
            self._reported = failure
            self._say(failure.reasons[0].text)


class _Job(threading.Thread):
    def __init__(self, home: Home, say: Say) -> None:
        super().__init__(name=type(self).__name__, daemon=True)
        self._home, self._say = home, say
        self._ending = threading.Event()

    def finish(self) -> None:
        self._ending.set()

    def run(self) -> None:
        while True:
            try:
                with closing(Store(self._home.store.path, self._home.store.clock)) as store:
                    return self._work(store)
            except StoreError:  # `watch` itself says so, when its next commit fails
                if self._ending.wait(1):
                    return None

    def _work(self, store: Store) -> None:
        raise NotImplementedError


class Responder(_Job):
    """After `finish`, it decides on what is left and ends."""

    def __init__(self, home: Home, say: Say, settings: SiteSettings) -> None:
        super().__init__(home, say)
        self._settings = settings

    def _work(self, store: Store) -> None:
        with ExitStack() as stack:
            while not stack.enter_context(Responses(store, lambda: self._settings).enforcing()):
                stack.close()
                time.sleep(_PAUSE_SECONDS)
            rounds = stack.enter_context(closing(Rounds(store, self._settings, self._say)))
            while True:
                ending = self._ending.is_set()
                if not rounds.run():
                    if ending:
                        return
                    self._ending.wait(_PAUSE_SECONDS)


class Writer(_Job):
    """Has a language model write summaries. Nobody need wait for it to end."""

    def __init__(self, home: Home, say: Say, model: LanguageModel) -> None:
        super().__init__(home, say)
        self._model = model

    def _work(self, store: Store) -> None:
        failures = refusals = 0
        while not self._ending.is_set():
            try:
                if Summaries(store).write_next(self._model):
                    failures = 0
                else:
                    self._ending.wait(1)
            except UnfaithfulError as error:
                failures, refusals = 0, refusals + 1
                if str(refusals).rstrip("0") == "1":
                    self._say(f"the template stands for {refusals:,} of the model's summaries so far; latest: {error}")
            except SummaryError as error:
                if not failures:
                    self._say(f"summaries: {error}; the template is used until the server answers")
                failures += 1
                self._ending.wait(min(2 ** min(failures, 10), _LONGEST_PAUSE_SECONDS))
