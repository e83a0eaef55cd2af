"""What the hub and a site tell each other, apart from the sums. Each is checked on arrival."""

import hashlib
import re
import secrets
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self, TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, ValidationError

from tocsin.deployment import keys
from tocsin.errors import FederationError, TocsinError
from tocsin.settings import Strict

DEFAULT_PORT = 8002
NO_POLICY = "none"
Parsed = TypeVar("Parsed", bound=BaseModel)


class RefusedError(FederationError):
    """A handler's answer of no. Unlike any other error's, its text is sent to the peer."""


class UnreachableError(FederationError):
    """The peer went away, or could not answer this time. Asking again may work."""


def _site_name(name: str) -> str:
    if name == keys.HUB or not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,39}", name):
        raise ValueError(f"{name!r} cannot name a site: use up to 40 small letters, digits and hyphens, and not 'hub'")
    return name


def split_address(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+))(?::([0-9]{1,5}))?", address)
    if not found or int(found[3] or 0) > 65535:
        raise ValueError(f"{address!r} is not HOST or HOST:PORT, such as hub.example.org:{DEFAULT_PORT}")
    return found[1] or found[2], int(found[3] or DEFAULT_PORT)


def _address(address: str) -> str:
    split_address(address)
    return address


SiteName = Annotated[str, AfterValidator(_site_name)]
Address = Annotated[str, AfterValidator(_address)]
Hex32 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Hex64 = Annotated[str, Field(pattern="^[0-9a-f]{128}$")]


def parse(kind: type[Parsed], content: bytes) -> Parsed:
    try:
        return kind.model_validate_json(content)
    except ValidationError:
        raise RefusedError(f"the {kind.__name__.lower()} message is malformed") from None


def encode(message: BaseModel) -> bytes:
    return message.model_dump_json().encode()


def release() -> str:
    """Features and steps keep their meaning within a minor version, and may not beyond it."""
    return ".".join(version("tocsin").split(".")[:2])


def new_token() -> str:
    return secrets.token_hex(16)


class Ticket(NamedTuple):
    """Starts every request of a run, so that a restarted site can pick the run up from any of them."""

    token: str
    #: Chooses among the methods that the site has installed.
    method: str
    #: The `model_id` of the anonymisation policy that the model will remember.
    anonymization: str = NO_POLICY

    def attach(self, message: bytes = b"") -> bytes:
        return " ".join(self).encode() + b"\n" + message

    @classmethod
    def detach(cls, request: bytes) -> tuple[Self, bytes]:
        if not (found := re.match(rb"([0-9a-f]{32}) ([\w.-]{1,64}) (\w{1,32})\n", request)):
            raise RefusedError("the message is malformed")
        return cls(*(word.decode() for word in found.groups())), request[found.end() :]


class Invitation(Strict):
    """A file that lets its holder join once, under one name. Its key is good for nothing else."""

    version: Literal[1] = 1
    name: SiteName
    address: Address
    hub_certificate: str
    certificate: str
    key: str

    @classmethod
    def from_bytes(cls, content: bytes, source: object) -> Self:
        try:
            return cls.model_validate_json(content.decode("utf-8-sig"))
        except (ValidationError, UnicodeDecodeError):
            raise TocsinError(f"{source} is damaged, or is not an invitation from this version of Tocsin") from None


class Join(Strict):
    key: Hex32
    #: The new key's signature of the invitation's key, which shows that the sender holds it.
    proof: Hex64


class Hello(Strict):
    release: str = Field(pattern=r"^[0-9]{1,4}\.[0-9]{1,4}$")
    #: The checksum of the last shared model that the site received.
    model: Hex32 | None = None


class Seal(Strict):
    """The hub's signed word that a run gave this model."""

    version: Literal[1] = 1
    run: int = Field(ge=1, lt=1 << 62)
    finished: AwareDatetime
    sha256: Hex32
    signature: Hex64

    @classmethod
    def of(cls, model: bytes, run: int, finished: datetime, key: Ed25519PrivateKey) -> Self:
        unsigned = cls(run=run, finished=finished, sha256=hashlib.sha256(model).hexdigest(), signature="0" * 128)
        return unsigned.model_copy(update={"signature": keys.sign(key, "model", unsigned._claim).hex()})

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise TocsinError(f"{path} is damaged") from None

    def covers(self, model: bytes, hub_key: bytes) -> bool:
        signed = keys.is_signed(hub_key, "model", self._claim, bytes.fromhex(self.signature))
        return signed and hashlib.sha256(model).hexdigest() == self.sha256

    @property
    def _claim(self) -> bytes:
        return f"{self.version} {self.run} {self.finished.timestamp()!r} {self.sha256}".encode()
