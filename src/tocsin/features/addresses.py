"""Addresses as keys, and which of them are the site's own."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.slots import Keys, combine
from tocsin.flows.networks import GROUP_NETWORKS, LINK_NETWORKS, PRIVATE_NETWORKS, SCOPES, Network
from tocsin.jit import kernel

#: An address's scope. A name that is no address, such as a pseudonym, has a key but no known scope.
UNKNOWN, AWAY, HOME, GROUP = range(4)
_MAPPED = 0xFFFF << 32


class Hosts(NamedTuple):
    #: Zero where the address is absent.
    keys: Keys
    scopes: NDArray[np.uint8]


class Scopes:
    def __init__(self, home: Iterable[Network] = PRIVATE_NETWORKS) -> None:
        rows = [_row(network, GROUP) for network in GROUP_NETWORKS] + [
            _row(network, HOME) for network in (*home, *LINK_NETWORKS)
        ]
        self._networks = np.array(rows, np.uint64)

    def of(self, addresses: pl.Series, local: pl.Series | None = None, stated: pl.Series | None = None) -> Hosts:
        """`local` is a sensor's own word on each address, as in Zeek's `local_orig`; "T" adds to the home networks.

        `stated` is where each address lay before it was anonymised, and outranks the rest.
        """
        text = np.frombuffer(addresses.str.join("").cast(pl.Binary).item(), np.uint8)
        lengths = addresses.str.len_bytes().fill_null(0).to_numpy(writable=True)
        hosts = Hosts(np.empty(len(addresses), np.uint64), np.empty(len(addresses), np.uint8))
        _read(text, lengths, self._networks, *hosts)
        if local is not None and local.dtype == pl.String:
            np.maximum(hosts.scopes, local.eq_missing("T").to_numpy() * np.uint8(HOME), out=hosts.scopes)
        if stated is not None and stated.dtype == pl.String:
            known = stated.replace_strict(
                SCOPES, (AWAY, HOME, GROUP), default=UNKNOWN, return_dtype=pl.UInt8
            ).to_numpy()
            np.copyto(hosts.scopes, known, where=known != UNKNOWN)
        return hosts


def _row(network: Network, scope: int) -> tuple[int, ...]:
    """The high and low words of a network and of its mask, with IPv4 mapped into IPv6."""
    first = int(network.network_address) | (_MAPPED if network.version == 4 else 0)
    mask = (1 << 128) - network.num_addresses
    return *divmod(first, 1 << 64), *divmod(mask, 1 << 64), scope


@kernel
def _read(
    text: NDArray[np.uint8],
    lengths: NDArray[np.uint32],
    networks: NDArray[np.uint64],
    keys: Keys,
    scopes: NDArray[np.uint8],
) -> None:
    end = 0
    for row in range(len(lengths)):
        start, end = end, end + lengths[row]
        dotted = number = dots = 0
        for place in range(start, end):
            digit = int(text[place]) - 48
            if 0 <= digit <= 9:
                number = number * 10 + digit
            elif digit == -2 and number < 256:
                dotted, number, dots = dotted << 8 | number, 0, dots + 1
            else:
                dots = -1
                break
        valid = dots == 3 and number < 256
        high, low = np.uint64(0), np.uint64(_MAPPED | dotted << 8 | number)
        if not valid:
            valid, high, low = _ipv6(text[start:end])
        scope = AWAY if valid else UNKNOWN
        for network in range(len(networks) * valid):
            if (
                low & networks[network, 3] == networks[network, 1]
                and high & networks[network, 2] == networks[network, 0]
            ):
                scope = networks[network, 4]
                break
        keys[row], scopes[row] = combine(high, low) | np.uint64(1) if end > start else np.uint64(0), scope


@kernel
def _ipv6(text: NDArray[np.uint8]) -> tuple[bool, np.uint64, np.uint64]:
    """Whether the text is an IPv6 address, and its two words; if it is not, a hash of it."""
    high = low = tail_high = tail_low = digest = np.uint64(0)
    group = digits = groups = decimal = dotted = dots = 0
    gap, valid = -1, True
    for place in range(len(text) + 1):
        letter = int(text[place]) if place < len(text) else 58
        digest = combine(digest, np.uint64(letter))
        if 48 <= letter <= 57 or 97 <= letter | 32 <= 102:
            digit = letter - 48 if letter <= 57 else (letter | 32) - 87
            group, decimal, digits = group << 4 | digit, decimal * 10 + digit, digits + 1
        elif letter == 46:
            dotted, dots, group, decimal, digits = dotted << 8 | decimal, dots + 1, 0, 0, 0
        elif letter != 58 or digits > 4:
            valid = False
        elif digits:
            bits = np.uint64(32 if dots else 16)
            tail_high = tail_high << bits | tail_low >> (np.uint64(64) - bits)
            tail_low = tail_low << bits | np.uint64(dotted << 8 | decimal if dots else group)
            groups, group, decimal, digits = groups + 1 + (dots > 0), 0, 0, 0
        elif gap < 0 and 0 < place < len(text):
            gap, high, low, tail_high, tail_low = groups, tail_high, tail_low, np.uint64(0), np.uint64(0)
    if not valid or dots not in (0, 3) or (groups > 7 if gap >= 0 else groups != 8):
        return False, np.uint64(1), digest
    for _ in range(8 - gap):
        high, low = high << np.uint64(16) | low >> np.uint64(48), low << np.uint64(16)
    return True, high | tail_high, low | tail_low
