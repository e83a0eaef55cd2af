"""IP and MAC addresses, from text to rows of bytes and back. Each distinct address of a column is handled once."""

import socket
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.anonymization.ciphers import Rows
from tocsin.flows import cells
from tocsin.flows.networks import GROUP_NETWORKS, LINK_NETWORKS, SCOPES, Network

#: From addresses of one width to as many others.
Change = Callable[[Rows], Rows]

_DECIMAL = pl.Series(map(str, range(256)))
_HEXADECIMAL = pl.Series(f"{group:x}" for group in range(1 << 16))
_PAIRS = pl.Series(f"{octet:02x}" for octet in range(256))


class Addresses:
    """A column of IP addresses, or of MAC addresses. A cell that holds none comes out null."""

    def __init__(self, column: pl.Series, *, mac: bool = False) -> None:
        column = cells.text(column)
        written = column.unique().drop_nulls()
        kinds = _read_macs(written) if mac else _read_ips(written)
        known = pl.concat(text for text, _ in kinds)
        self._name, self._rows = column.name, [rows for _, rows in kinds if len(rows)]
        self._places = column.cast(pl.Enum(known), strict=False).to_physical().cast(pl.UInt32)

    def changed(self, change: Change) -> pl.Series:
        return self._spread(as_text(change(rows)) for rows in self._rows)

    def scopes(self, home: Iterable[Network]) -> pl.Series:
        """Whether each address is `home`, `away`, or a `group` such as a multicast address."""
        networks = {"home": (*home, *LINK_NETWORKS), "group": GROUP_NETWORKS}

        def of(rows: Rows) -> pl.Series:
            places = np.full(len(rows), SCOPES.index("away"), np.uint8)
            for scope, own in networks.items():
                places[within(rows, own)] = SCOPES.index(scope)
            return pl.Series(SCOPES).gather(places)

        return self._spread(map(of, self._rows))

    def _spread(self, parts: Iterable[pl.Series]) -> pl.Series:
        distinct = pl.concat([pl.Series(dtype=pl.String), *parts], rechunk=True)
        return distinct.gather(self._places).alias(self._name)


def within(rows: Rows, networks: Iterable[Network]) -> NDArray[np.bool_]:
    found = np.zeros(len(rows), bool)
    words = np.ascontiguousarray(rows).view(np.uint32).T
    for network in networks:
        if network.max_prefixlen == 8 * rows.shape[1]:
            first, mask = (np.frombuffer(own.packed, np.uint32) for own in (network.network_address, network.netmask))
            found |= (words & mask[:, None] == first[:, None]).all(axis=0)
    return found


def as_text(rows: Rows) -> pl.Series:
    if rows.shape[1] < 16:
        return _joined(_DECIMAL, rows, ".") if rows.shape[1] == 4 else _joined(_PAIRS, rows, ":")
    groups = np.ascontiguousarray(rows).view(">u2").astype(np.uint16)
    # A run of zeros is written as "::". Pseudonyms all have theirs in one place, and other addresses seldom have one.
    zeros = groups == 0
    if (usual := (zeros == [0, 1, 1, 1, 0, 0, 0, 0]).all(axis=1)).any():
        text = _HEXADECIMAL.gather(groups[:, 0]) + "::" + _joined(_HEXADECIMAL, groups[:, 4:], ":")
    else:
        text, usual = _joined(_HEXADECIMAL, groups, ":"), ~zeros.any(axis=1)
    others = np.flatnonzero(~usual)
    short = [socket.inet_ntop(socket.AF_INET6, row.tobytes()) for row in rows[others]]
    return text.scatter(others, short) if short else text


def _joined(spellings: pl.Series, parts: NDArray[np.integer], separator: str) -> pl.Series:
    return pl.select(pl.concat_str([spellings.gather(part) for part in parts.T], separator=separator)).to_series()


def _read_ips(written: pl.Series) -> list[tuple[pl.Series, Rows]]:
    addresses = cells.address(written)
    is_long = addresses.str.contains(":", literal=True)
    kinds = []
    for own, family, width in ((~is_long, socket.AF_INET, 4), (is_long, socket.AF_INET6, 16)):
        packed = b"".join(map(partial(socket.inet_pton, family), addresses.filter(own).to_list()))
        kinds.append((written.filter(own), np.frombuffer(packed, np.uint8).reshape(-1, width)))
    return kinds


def _read_macs(written: pl.Series) -> list[tuple[pl.Series, Rows]]:
    digits = written.str.replace_all("[-:.]", "")
    sound = digits.str.contains("^[0-9a-fA-F]{12}$")
    packed = bytes.fromhex("".join(digits.filter(sound)))
    return [(written.filter(sound), np.frombuffer(packed, np.uint8).reshape(-1, 6))]
