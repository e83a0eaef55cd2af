"""One request for a sum, and what hub and site both work out from it."""

import math
from dataclasses import dataclass
from typing import Self

from tocsin.federation.privacy import FINE, Unit
from tocsin.federation.ring import Ring
from tocsin.federation.steps import Reach
from tocsin.packing import pack, unpack

MOST_FLOWS = 1 << 32
MOST_VALUES = 1 << 24


@dataclass(frozen=True, kw_only=True)
class Question:
    step: str
    #: Packed.
    arguments: bytes
    #: No more flows than this take part. An exact sum's ring is sized from it.
    flows: int = MOST_FLOWS
    #: Whether the answer is sent unmasked.
    clear: bool = False
    #: Zero for an exact answer.
    mu: float = 0.0
    unit: Unit = "flow"
    site_flows: int = 1
    #: The sum's number in its run, and the sites that dealt shares for it.
    number: int = 0
    dealers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (self.mu == 0 or 1e-6 < self.mu < 1e3) or not 0 < self.site_flows <= MOST_FLOWS:
            raise ValueError("the noise is out of range")
        if self.unit not in ("flow", "site") or not isinstance(self.number, int):
            raise ValueError("the question is malformed")

    def to_bytes(self) -> bytes:
        head = pack({name: value for name, value in vars(self).items() if name != "arguments"})
        return len(head).to_bytes(4) + head + self.arguments

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        end = 4 + int.from_bytes(content[:4])
        return cls(**unpack(content[4:end]), arguments=content[end:])

    def site_norm(self, reach: Reach) -> float:
        """The L2 norm to which a noisy answer is clipped."""
        if reach.unit == "site":
            return reach.norm
        return reach.norm * self.site_flows if self.unit == "site" else math.inf

    def deviation(self, reach: Reach) -> float:
        """Of the noise that the sum must carry. One flow may turn a site's clipped answer right round."""
        if not self.mu:
            return 0.0
        if self.unit == "site":
            return self.site_norm(reach) / self.mu
        return reach.norm * (2 if reach.unit == "site" else 1) / self.mu

    def ring(self, reach: Reach, sites: int) -> Ring:
        """A noisy sum's ring must not depend on the number of flows, which is itself protected."""
        if reach.size > MOST_VALUES:
            raise ValueError(f"an answer may have {MOST_VALUES:,} values at most")
        bound = reach.largest * (sites if reach.unit == "site" else MOST_FLOWS if self.mu else self.flows)
        return Ring.holding(FINE * (bound + math.ceil(9 * sites * (self.deviation(reach) + 1))) if self.mu else bound)
