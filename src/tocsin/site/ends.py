"""Addresses and ports as byte strings that sort, so that a network is a range, in SQL and in Polars alike."""

from ipaddress import IPv4Network, IPv6Network
from typing import Annotated

import polars as pl
from pydantic import PlainSerializer, PlainValidator

from tocsin.flows.cells import by_distinct, hex_address
from tocsin.flows.networks import read_network

#: An incident's sides. Each is a bit of its `listed`.
SOURCE, DESTINATION, PORT = 1, 2, 4
#: Beside them, for searches: the protocols, services and Community IDs of its sample flows, as UTF-8.
TAG = 8

Span = tuple[bytes, bytes]


def show_network(network: IPv4Network | IPv6Network) -> str:
    return str(network.network_address if network.num_addresses == 1 else network)


Network = Annotated[IPv4Network | IPv6Network, PlainValidator(read_network), PlainSerializer(show_network)]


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
