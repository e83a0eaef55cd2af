"""What an address is to this site: from the settings, the policy, and this machine's own routes and resolvers."""

import re
import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from pathlib import Path

from tocsin.flows.networks import Network
from tocsin.response.settings import ResponseSettings

ROLES = ("gateway", "resolver", "hub", "this_machine", "exporter", "protected", "verified", "not_a_host")

_BROADCAST = IPv4Address("255.255.255.255")
#: The second has the real servers, where the first names only systemd's stub.
_RESOLVER_FILES = "etc/resolv.conf", "run/systemd/resolve/resolv.conf"


class Surroundings:
    def __init__(
        self,
        settings: ResponseSettings,
        *,
        critical: Iterable[Network] = (),
        exporters: Iterable[Network] = (),
        hub: str | None = None,
        anonymised: bool = False,
        root: Path = Path("/"),
    ) -> None:
        """`hub` is a name or an address. The machine's files are read under `root`."""
        self.settings, self.anonymised = settings, anonymised
        self._critical = list(critical)
        hubs = _resolve(hub) if hub else []
        self.hub_unresolved = bool(hub) and not hubs
        self._roles: dict[str, list[Network]] = {
            "gateway": [*settings.gateways, *_gateways(root)],
            "resolver": [*settings.resolvers, *_resolvers(root)],
            "hub": hubs,
            # A whole network of exporters may hold any host.
            "exporter": [network for network in exporters if network.num_addresses == 1],
            "protected": list(settings.protected),
            "verified": list(settings.verified_networks),
        }

    def roles(self, written: str) -> list[str]:
        address = _parsed(written)
        if address is None or address == _BROADCAST or address.is_multicast or address.is_unspecified:
            return ["not_a_host"]
        if address.is_loopback or address.is_link_local:
            return ["not_a_host"]
        roles = [role for role, networks in self._roles.items() if any(address in network for network in networks)]
        return [*roles, "this_machine"] if _is_local(address) else roles

    def is_critical(self, written: str) -> bool:
        address = _parsed(written)
        return address is not None and any(address in network for network in self._critical)


def _parsed(written: str) -> IPv4Address | IPv6Address | None:
    """Only an address as the flow table writes it. Another spelling could slip past a list of networks."""
    with suppress(ValueError):
        address = ip_address(written)
        if str(address) == written and not getattr(address, "ipv4_mapped", None) and "%" not in written:
            return address
    return None


def _is_local(address: IPv4Address | IPv6Address) -> bool:
    """A socket can be bound only to the machine's own addresses. Nothing is sent."""
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.bind((str(address), 0))
        return True
    return False


def _resolve(host: str) -> list[Network]:
    try:
        return [ip_network(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, ValueError):
        return []


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text("ascii", "replace").splitlines()
    except OSError:
        return []


def _gateways(root: Path) -> Iterator[Network]:
    """The next hop of every route."""
    for route in _lines(root / "proc/net/route")[1:]:
        yield ip_network(int(route.split()[2], 16).to_bytes(4, sys.byteorder))
    for route in _lines(root / "proc/net/ipv6_route"):
        yield ip_network(bytes.fromhex(route.split()[4]))


def _resolvers(root: Path) -> Iterator[Network]:
    for line in (line for name in _RESOLVER_FILES for line in _lines(root / name)):
        if found := re.match(r"\s*nameserver\s+([0-9A-Fa-f.:]+)", line):
            with suppress(ValueError):
                yield ip_network(found[1])
