"""A site's own rules. They decide what leaves it, whatever the hub asks."""

from collections.abc import Iterable, Mapping
from typing import Literal, Self

from pydantic import Field, model_validator

from tocsin.features import STANDARD
from tocsin.federation.privacy import DEFAULT_DELTA, Unit
from tocsin.settings import Strict

#: With two sites, each could subtract its own answer from the sum.
SECURE_FROM = 3
#: What a hub asks for in one run unless it is told otherwise.
DEFAULT_RUN_EPSILON = 1.0


class Rules(Strict):
    #: Every site's name and key fingerprint, this one's included, compared out of band.
    roster: Mapping[str, str] = {}
    #: No sum is over fewer sites than this.
    least_sites: int = Field(default=SECURE_FROM, ge=1)
    #: Sites that may share what they know with the hub. Their part of the noise is not counted on.
    colluders: int = Field(default=1, ge=0)
    #: Also answer sums over this site's fixed group of this size, as the robust rules need.
    group_size: int | None = Field(default=None, ge=SECURE_FROM)
    #: A feature that one site alone has is that site's data, so by default only those of every sensor are used.
    features: tuple[str, ...] | Literal["all"] = STANDARD
    #: Let the hub see this site's own answers.
    collect: bool = False
    #: Answer without noise. It takes every site's consent.
    exact: bool = False
    #: The privacy budget, over all runs.
    epsilon: float = Field(default=4.0, gt=0, le=1000)
    delta: float = Field(default=DEFAULT_DELTA, gt=0, le=0.01)
    unit: Unit = "flow"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.colluders >= self.least_sites:
            raise ValueError("colluders must be fewer than least_sites")
        if self.group_size and self.group_size < self.least_sites:
            raise ValueError("group_size must be least_sites or more")
        return self

    @classmethod
    def permissive(cls, roster: Mapping[str, str], group_size: int | None = SECURE_FROM) -> Self:
        """For sites whose files one user already holds."""
        return cls(
            roster=roster, least_sites=1, colluders=0, group_size=group_size, features="all", collect=True, exact=True
        )


def fixed_groups(names: Iterable[str], size: int) -> list[list[str]]:
    """The one way to cut a roster into groups of `size` or more. Groups that overlapped could be subtracted."""
    ordered = sorted(names)
    count = max(1, len(ordered) // size)
    return [ordered[first::count] for first in range(count)]
