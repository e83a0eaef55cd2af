"""A site's two files: site.toml, which its operator writes, and membership.toml, which `join` and `pin` write."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tocsin.deployment.folder import toml_value
from tocsin.deployment.messages import Address, SiteName
from tocsin.federation import Rules
from tocsin.settings import Strict


def _fingerprint(typed: str) -> str:
    digits = re.sub(r"[\s:-]", "", typed)
    if not re.fullmatch("[0-9a-fA-F]{40}", digits):
        raise ValueError("a fingerprint has 40 digits from 0 to f, as `tocsin site status` prints it")
    return bytes.fromhex(digits).hex("-", 2)


class Membership(Strict):
    version: Literal[1] = 1
    hub: Address
    #: The other sites' fingerprints.
    pinned: Mapping[SiteName, Annotated[str, AfterValidator(_fingerprint)]] = Field(default_factory=dict)
    #: The roster changed after exact answers were given, and the operator has not agreed to give more.
    exact_withheld: bool = False

    @model_validator(mode="after")
    def _one_key_each(self) -> Self:
        if len(set(self.pinned.values())) < len(self.pinned):
            raise ValueError("two sites have the same fingerprint")
        return self

    def to_toml(self) -> bytes:
        pins = "".join(f"{name} = {toml_value(pin)}\n" for name, pin in sorted(self.pinned.items()))
        head = "".join(f"{name} = {toml_value(value)}\n" for name, value in self if name != "pinned")
        return f"{head}\n[pinned]\n{pins}".encode()


class Reading(Strict):
    """The options of `ReadOptions`."""

    format: str | None = None
    label: str | None = None
    benign: tuple[str | int, ...] = ()
    date_order: Literal["dmy", "mdy"] | None = None
    incidents: Path | None = None
    sampling: int | None = Field(default=None, ge=1)


class SiteSettings(Strict):
    version: Literal[1] = 1
    data: tuple[Path, ...] = ()
    verdicts: bool = True
    reading: Reading = Reading()
    rules: Rules = Rules()

    @model_validator(mode="after")
    def _roster_is_pinned(self) -> Self:
        if self.rules.roster:
            raise ValueError("the roster is not set here, but with `tocsin site pin`")
        return self


_RULES = Rules()
TEMPLATE = f"""\
# What this site trains on, and what may leave it. The hub can neither read nor change this file.
# A change takes effect at once. A line that starts with # shows a default or an example.
version = 1
data = {{data}}  # files and folders of labelled flows, read at the start of each run
# verdicts = true  # also train on the flows of incidents that were judged here

[reading]
# label = "verdict"
# benign = ["ok"]
# incidents = "/var/lib/tocsin/known-incidents.csv"

[rules]
# least_sites = {_RULES.least_sites}  # no sum is over fewer sites
# colluders = {_RULES.colluders}    # sites that may share what they know with the hub
# epsilon = {_RULES.epsilon}    # the privacy budget, over all runs
# delta = {_RULES.delta}
# unit = "flow"    # or "site": what the budget protects
# exact = false    # answer without noise
# collect = false  # let the hub see this site's own answers
# group_size = 3   # also answer in a fixed group of this size, for the robust rules
# features = "all" # or a list; by default only those that every sensor has. See `tocsin site check`
"""
