"""What an operator says of responses."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from tocsin.features.zero_trust.policy import Networks
from tocsin.response.enforcers import Nftables, OpenFlow
from tocsin.settings import Strict


class ResponseSettings(Strict):
    #: Whether a block that no rule holds back is made without a person's approval.
    enforce: bool = False
    #: OpenFlow's timeouts end at 65,535 seconds.
    block_minutes: float = Field(default=60, ge=1 / 60, le=18 * 60)
    blocks_per_hour: int = Field(default=10, ge=0, le=1000)
    #: The site's own rule files, read after the built-in rules.
    rules: tuple[Path, ...] = Field(default=(), max_length=100)
    #: These are never blocked. This machine's own gateways and resolvers need not be listed.
    gateways: Networks = ()
    resolvers: Networks = ()
    protected: Networks = ()
    #: Networks whose switches or routers drop packets with a forged source.
    verified_networks: Networks = ()
    #: No flow can be faster than this.
    link_gigabits: float = Field(default=400, gt=0)
    nftables: Nftables | None = None
    openflow: tuple[OpenFlow, ...] = Field(default=(), max_length=100)

    @model_validator(mode="after")
    def _has_a_firewall(self) -> Self:
        if self.enforce and not self.enforcers:
            raise ValueError("enforce needs a firewall: add [response.nftables] or [[response.openflow]]")
        return self

    @property
    def enforcers(self) -> list[Nftables | OpenFlow]:
        return [*filter(None, [self.nftables]), *self.openflow]

    def under(self, folder: Path) -> Self:
        """With relative paths starting at `folder`."""
        return self.model_copy(update={"rules": tuple(folder / path.expanduser() for path in self.rules)})
