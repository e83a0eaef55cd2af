"""What travels between hub and site. The core does no I/O: a `Link` carries its bytes."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from tocsin.errors import FederationError
from tocsin.packing import pack, unpack

VERSION = 1
MOST_BYTES = 256 << 20

Message = Mapping[str, Any]
#: What reading a message of the wrong shape raises.
MALFORMED = (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError)


class Link(Protocol):
    @property
    def names(self) -> Sequence[str]:
        """Every site of the federation, whether or not it is up."""

    def exchange(self, messages: Mapping[str, bytes]) -> Mapping[str, bytes]:
        """Give each site its message. Sites that do not reply in time are left out."""


class StaleError(FederationError):
    """The site holds no keys for this message, as after a restart. Agreeing on new keys cures it."""


def encode(kind: str, **fields: Any) -> bytes:
    """Fields that are bytes arrive as arrays of bytes."""
    arrays = {name: np.frombuffer(value, np.uint8) for name, value in fields.items() if isinstance(value, bytes)}
    return pack({**fields, **arrays, "version": VERSION, "kind": kind})


def decode(content: bytes) -> Message:
    if len(content) > MOST_BYTES:
        raise FederationError(f"a message is over the limit of {MOST_BYTES >> 20} MB")
    message = unpack(content)
    if (version := int(message["version"])) != VERSION:
        raise FederationError(f"the other side speaks protocol {version} and this one {VERSION}; upgrade the older")
    return message
