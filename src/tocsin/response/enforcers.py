"""Firewalls that drop an address's packets. Each block expires in the firewall itself, even if Tocsin has died.

An enforcer is given every block that should be in force, and replaces its own rules with those in one transaction.
"""

import subprocess
import zlib
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address
from typing import Annotated

from pydantic import Field

from tocsin.errors import TocsinError
from tocsin.settings import Strict

#: Seconds left, for each address.
Blocks = Mapping[IPv4Address | IPv6Address, int]
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,31}$")]

_TIMEOUT_SECONDS = 10


class EnforcerError(TocsinError):
    """The firewall refused, or could not be reached."""


class Nftables(Strict):
    #: Tocsin owns this `inet` table, and touches no other.
    table: Name = "tocsin"

    def replace(self, blocks: Blocks) -> None:
        _run(["nft", "-f", "-"], self.script(blocks))

    def script(self, blocks: Blocks) -> str:
        lines = [f"add table inet {self.table}", f"delete table inet {self.table}"]
        if blocks:
            lines.append(f"table inet {self.table} {{")
            for version in (4, 6):
                timed = [f"{address} timeout {left}s" for address, left in blocks.items() if address.version == version]
                elements = f"elements = {{ {', '.join(timed)} }};" if timed else ""
                lines.append(f"set blocked{version} {{ type ipv{version}_addr; flags timeout; {elements} }}")
            # Before connection tracking and address translation, so that open connections are cut too.
            for hook in ("prerouting", "output"):
                lines.append(f"chain {hook} {{ type filter hook {hook} priority -310; policy accept;")
                lines += [f"{family} {end} @blocked{version} drop" for family, version in _FAMILIES for end in _ENDS]
                lines.append("}")
            lines.append("}")
        return "\n".join([*lines, ""])


_FAMILIES, _ENDS = (("ip", 4), ("ip6", 6)), ("saddr", "daddr")


class OpenFlow(Strict):
    #: An Open vSwitch bridge's name, or where it listens, such as `unix:/run/openvswitch/br0.mgmt`.
    bridge: str = Field(pattern=r"^[\w/][\w/.:\[\]-]*$")
    #: The drop flows go in table 0, and must outrank the flows there.
    priority: int = Field(default=60_000, ge=1, le=65_535)
    #: Flows are marked with a cookie made from this name. Tocsin touches no others.
    owner: Name = "tocsin"

    def replace(self, blocks: Blocks) -> None:
        versions = "--protocols=OpenFlow13,OpenFlow14,OpenFlow15"
        _run(["ovs-ofctl", versions, "--no-names", "--bundle", "add-flows", self.bridge, "-"], self.script(blocks))

    def script(self, blocks: Blocks) -> str:
        cookie = hex(0x70C5 << 32 | zlib.crc32(self.owner.encode()))
        lines = [f"delete cookie={cookie}/-1"]
        for address, left in blocks.items():
            match = "ip,nw" if address.version == 4 else "ipv6,ipv6"
            flow = f"add table=0,cookie={cookie},priority={self.priority},hard_timeout={left}"
            lines += [f"{flow},{match}_{end}={address},actions=drop" for end in ("src", "dst")]
        return "\n".join([*lines, ""])


def _run(command: list[str], script: str) -> None:
    program = command[0]
    try:
        done = subprocess.run(
            command,
            input=script,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            check=False,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise EnforcerError(f"{program} did not answer in {_TIMEOUT_SECONDS} seconds") from None
    except OSError as error:
        raise EnforcerError(f"cannot run {program}: {error.strerror}") from None
    if done.returncode:
        said = done.stderr.strip().partition("\n")[0][:300]
        raise EnforcerError(f"{program} refused: {said or f'exit status {done.returncode}'}")
