"""Addresses and ports as byte strings that sort, so that a network is a range, in SQL and in Polars alike."""

from ipaddress import IPv4Network, IPv6Network, ip_interface, ip_network
from typing import Annotated

import polars as pl
from pydantic import PlainSerializer, PlainValidator

from tocsin.flows.cells import by_distinct, hex_address

#: An incident's sides. Each is a bit of its `listed`.
SOURCE, DESTINATION, PORT = 1, 2, 4

Span = tuple[bytes, bytes]


def _network(written: object) -> IPv4Network | IPv6Network:
    try:
        given = ip_interface(str(written).strip())
    except ValueError:
        raise ValueError(f"{written!r} is not an address or a network, such as 10.0.0.5 or 10.0.0.0/24") from None
    if int(given.ip) != int(given.network.network_address):
        raise ValueError(f"{written} could mean the host {given.ip} or the network {given.network}; write one of those")
    if mapped := getattr(given.ip, "ipv4_mapped", None):
        return ip_network((mapped, given.network.prefixlen - 96))
    return given.network


def show_network(network: IPv4Network | IPv6Network) -> str:
    return str(network.network_address if network.num_addresses == 1 else network)


Network = Annotated[IPv4Network | IPv6Network, PlainValidator(_network), PlainSerializer(show_network)]


def address_key(address: str) -> bytes:
    """The address's length and then its bytes. A name that is no address, such as a pseudonym, is in no network."""
    packed = bytes.fromhex(hex_address(address) or "")
    return bytes([len(packed)]) + (packed or address.encode())


def address_keys(addresses: pl.Series) -> pl.Series:
    return by_distinct(addresses, address_key, pl.Binary)


def port_key(port: int) -> bytes:
    return port.to_bytes(2)


def span(end: IPv4Network | IPv6Network | int) -> Span:
    """The lowest and highest key of a network or a port."""
    if isinstance(end, int):
        return port_key(end), port_key(end)
    low, high = end.network_address.packed, end.broadcast_address.packed
    return bytes([len(low)]) + low, bytes([len(high)]) + high
