"""What the rules concluded of an incident, and what follows. No rule can change how conclusions are weighed."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

Action = Literal["block", "review", "escalate", "none"]
#: In the order in which they are shown.
EFFECTS = ("ignore", "escalate", "never", "review", "propose")


class Reason(NamedTuple):
    rule: str
    #: One of `EFFECTS`.
    effect: str
    text: str
    #: What `propose` and `never` are about.
    address: str | None = None


class Decision(NamedTuple):
    action: Action
    reasons: tuple[Reason, ...]

    @classmethod
    def weigh(cls, reasons: Iterable[Reason]) -> Self:
        ordered = tuple(sorted(reasons, key=lambda reason: EFFECTS.index(reason.effect)))
        effects = {reason.effect for reason in ordered}
        if "ignore" in effects:
            return cls("none", tuple(reason for reason in ordered if reason.effect == "ignore"))
        if "escalate" in effects:
            return cls("escalate", ordered)
        if effects & {"review", "never"}:
            return cls("review", ordered)
        return cls("block", ordered) if ordered else cls("none", (_NO_RULE,))

    @classmethod
    def failed(cls, why: object) -> Self:
        return cls("review", (Reason(RULES_FAILED, "review", f"Nothing is blocked, because {why}"),))

    @property
    def has_failed(self) -> bool:
        return any(reason.rule == RULES_FAILED for reason in self.reasons)

    @property
    def targets(self) -> list[str]:
        """The addresses that may be blocked: at once if the action is `block`, and otherwise with approval."""
        barred = {reason.address for reason in self.reasons if reason.effect == "never"}
        proposed = (reason.address for reason in self.reasons if reason.effect == "propose")
        return [address for address in dict.fromkeys(proposed) if address and address not in barred]

    @property
    def rules(self) -> list[str]:
        return list(dict.fromkeys(reason.rule for reason in self.reasons))


RULES_FAILED = "rules_failed"
_NO_RULE = Reason("no_rule", "ignore", "No rule proposes a response to this kind of incident.")
