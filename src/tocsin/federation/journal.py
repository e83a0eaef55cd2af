"""A run's sums so far. A hub half is deterministic, so replaying them brings a restarted hub to where it stopped."""

import hashlib
from collections.abc import Callable, MutableMapping

from tocsin.errors import FederationError
from tocsin.federation.circle import Answer
from tocsin.federation.question import Question
from tocsin.packing import pack, unpack


class Journal:
    def __init__(self, entries: MutableMapping[str, bytes] | None) -> None:
        """Each entry must be safe on disk by the time its assignment returns. Without `entries`, nothing is kept."""
        self._entries = entries

    def layouts(self, offered: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
        """The layouts that the run began with."""
        if self._entries is None:
            return offered
        if "layouts" not in self._entries:
            self._entries["layouts"] = pack({"layouts": offered})
        return [tuple(layout) for layout in unpack(self._entries["layouts"])["layouts"]]

    def spent(self, circle: int) -> float:
        return float(self._entries.get(f"spent-{circle}", b"0")) if self._entries is not None else 0.0

    def spend(self, circle: int, spent: float) -> None:
        if self._entries is not None:
            self._entries[f"spent-{circle}"] = repr(spent).encode()

    def answers(self, number: int, question: Question, ask: Callable[[], list[Answer]]) -> list[Answer]:
        """The answers on record, or those that `ask` now gets."""
        if self._entries is None:
            return ask()
        key, digest = f"sum-{number}", hashlib.sha256(question.to_bytes()).hexdigest()
        if key not in self._entries:
            answers = ask()
            values = {f"values-{place}": answer.values for place, answer in enumerate(answers)}
            sources = [(answer.sites, answer.deviation) for answer in answers]
            self._entries[key] = pack({"question": digest, "sources": sources, **values})
            return answers
        entry = unpack(self._entries[key])
        if entry["question"] != digest:
            raise FederationError(
                "the unfinished run had other settings, or another version of Tocsin; start a new run"
            )
        recorded = enumerate(entry["sources"])
        return [Answer(entry[f"values-{place}"], tuple(sites), deviation) for place, (sites, deviation) in recorded]
