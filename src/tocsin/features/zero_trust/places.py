"""Where an address is, by a policy. A place is the narrowest network that the policy names and that holds it."""

import socket
from collections.abc import Collection
from ipaddress import ip_network

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.zero_trust.policy import ANY, OUTSIDE, Policy
from tocsin.flows.networks import Network

#: The segment of an address that is absent, is no address, or never passes a router: no policy speaks of it.
NOWHERE = -1
_UNROUTED = tuple(
    map(
        ip_network,
        ("0.0.0.0/32", "127.0.0.0/8", "224.0.0.0/4", "255.255.255.255/32", "::/127", "fe80::/10", "ff00::/8"),
    )
)
_EVERYWHERE = ip_network("0.0.0.0/0"), ip_network("::/0")


class Places:
    def __init__(self, policy: Policy) -> None:
        #: The segments, with `OUTSIDE` first.
        self.names = [OUTSIDE, *policy.segments]
        owners = dict.fromkeys(_EVERYWHERE, 0) | dict.fromkeys(_UNROUTED, NOWHERE)
        for number, segment in enumerate(policy.segments.values(), 1):
            owners |= dict.fromkeys(segment.networks, number)
        named = [end for rule in policy.access for end in (*rule.sources, *rule.destinations)]
        networks = list(dict.fromkeys([*owners, *(end for end in named if not isinstance(end, str))]))
        #: For each address size in bytes, and each count of host bits from the fewest: the places, by their prefixes.
        self._prefixes: dict[int, dict[int, dict[int, int]]] = {4: {}, 16: {}}
        for place, network in sorted(enumerate(networks), key=lambda item: item[1].num_addresses):
            host_bits = network.max_prefixlen - network.prefixlen
            prefixes = self._prefixes[network.max_prefixlen // 8].setdefault(host_bits, {})
            prefixes[int(network.network_address) >> host_bits] = place

        self._inside: dict[Network, list[int]] = {network: [] for network in networks}
        segments = []
        for place, network in enumerate(networks):
            holders = [networks[other] for other in self._holders(network)]
            segments.append(next(owners[holder] for holder in holders if holder in owners))
            for holder in holders:
                self._inside[holder].append(place)
        #: Each place's segment. The last place is for text that is no address.
        self.segments = np.array([*segments, NOWHERE], np.int32)

    def of(self, addresses: pl.Series) -> NDArray[np.int32]:
        """The place of each address. This takes a Python call for each, so give distinct ones."""
        return np.fromiter(map(self._place, addresses.to_list()), np.int32, len(addresses))

    def within(self, ends: Collection[str | Network]) -> NDArray[np.bool_]:
        """Which places a rule's `from` or `to` covers."""
        covered = np.full(len(self.segments), ANY in ends)
        for end in ends:
            if not isinstance(end, str):
                covered[self._inside[end]] = True
            elif end != ANY:
                covered |= self.segments == self.names.index(end)
        return covered

    def _place(self, address: str | None) -> int:
        try:
            packed = socket.inet_pton(socket.AF_INET6 if ":" in (address or "") else socket.AF_INET, address or "")
        except (OSError, ValueError):
            return len(self.segments) - 1
        number = int.from_bytes(packed)
        for host_bits, prefixes in self._prefixes[len(packed)].items():
            if (place := prefixes.get(number >> host_bits)) is not None:
                return place
        raise AssertionError("the widest place holds every address")

    def _holders(self, network: Network) -> list[int]:
        """The places that hold all of a network, the narrowest first."""
        number, least = int(network.network_address), network.max_prefixlen - network.prefixlen
        return [
            prefixes[number >> host_bits]
            for host_bits, prefixes in self._prefixes[network.max_prefixlen // 8].items()
            if host_bits >= least and number >> host_bits in prefixes
        ]
