"""What was read, and what was left out and why."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Tally:
    records: int = 0
    """Flow records seen, before directions are joined, skipped ones included."""
    flows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    """Records left out, by cause."""
    nulled: Counter[str] = field(default_factory=Counter)
    """Cells that could not be read, by column. Their records are kept."""
    ignored: Counter[str] = field(default_factory=Counter)
    """Things that are not flow records, and so are not in `records`, such as frames that are not IP."""
    passed_over: list[str] = field(default_factory=list)
    """Files in a folder that hold no flows."""
    guessed: Counter[str] = field(default_factory=Counter)
    """Labels that were taken for attacks only because they are not known to mean benign."""
    damaged: int = 0
    """How many of the skipped records were damaged."""
    first_damaged: str | None = None
    """The first damaged record of the file being read."""

    def skip(self, cause: str, count: int = 1) -> None:
        """Count sound records that are not flows. The caller adds them to `records` too."""
        if count:
            self.skipped[cause] += count

    def damage(self, cause: str, example: str, count: int = 1) -> None:
        """Count damaged records; `example` shows the first. The caller adds them to `records` too."""
        if count:
            self.skip(cause, count)
            self.damaged += count
            self.first_damaged = self.first_damaged or f"{cause}: {example[:200]}"

    def add(self, later: "Tally") -> None:
        self.records += later.records
        self.flows += later.flows
        self.skipped += later.skipped
        self.nulled += later.nulled
        self.ignored += later.ignored
        self.guessed += later.guessed
        self.passed_over += later.passed_over
        self.damaged += later.damaged
        self.first_damaged = self.first_damaged or later.first_damaged


def listed(labels: Counter[str]) -> str:
    """The most common few, for a message."""
    shown = ", ".join(repr(label[:40]) for label, _ in labels.most_common(5))
    return f"{shown} and {len(labels) - 5:,} more" if len(labels) > 5 else shown
