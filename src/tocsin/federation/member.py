"""A site's side of a federation: it answers requests, and checks that its answers keep their promises."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from tocsin.errors import FederationError
from tocsin.federation.masks import Masks
from tocsin.federation.ring import Ring
from tocsin.federation.steps import Arguments, Reach, Site, Step


@dataclass(frozen=True, kw_only=True)
class Request:
    number: int
    step: Step
    arguments: Arguments
    #: No more flows and sites than these take part. The ring is sized from them.
    flows: int
    sites: int

    def ring(self, reach: Reach) -> Ring:
        return Ring.holding(reach.largest * (self.flows if reach.unit == "flow" else self.sites))


class Member:
    def __init__(self, site: Site) -> None:
        self.site = site
        self._secret = X25519PrivateKey.generate()
        self._masks: Masks | None = None

    @property
    def public_key(self) -> bytes:
        return self._secret.public_key().public_bytes_raw()

    def agree(self, roster: Sequence[bytes]) -> None:
        """From here on, mask every answer to a sum."""
        self._masks = Masks(self._secret, roster)

    def answer(self, request: Request, *, clear: bool = False) -> bytes:
        reach = request.step.reach(request.arguments)
        values = request.step.answer(self.site, request.arguments)
        flows = len(self.site.examples)
        limit = reach.largest * (flows if reach.unit == "flow" else 1)
        if values.shape != (reach.size,) or flows > request.flows or np.abs(values).max(initial=0) > limit:
            raise FederationError(f"{self.site.name}: its answer to {request.step.name} does not fit the ring")
        ring = request.ring(reach)
        words = ring.embed(values)
        if self._masks and not clear:
            self._masks.hide(words, request.number)
        return ring.pack(words)
