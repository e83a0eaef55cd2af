"""Where incidents are sent. Each destination is its own settings, and `send` either delivers or raises."""

import json
import os
import re
import socket
import ssl
from contextlib import ExitStack
from datetime import UTC, datetime
from html import escape
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import polars as pl
from pydantic import AfterValidator, AnyUrl, Field, HttpUrl, SecretStr, UrlConstraints, field_validator, model_validator

from tocsin.errors import TocsinError
from tocsin.response.outputs.eve import eve
from tocsin.response.outputs.ocsf import ocsf
from tocsin.settings import Strict

_TIMEOUT_SECONDS = 10
_FORMATS = {"eve": eve, "ocsf": ocsf}
_LOCAL0 = 16 * 8
_SYSLOG_SEVERITIES = {"critical": 2, "high": 3, "medium": 4, "low": 5}


class DeliveryError(TocsinError):
    """The incidents may not have arrived. The message holds no secret of the destination's."""


def _has_a_host(url: AnyUrl) -> AnyUrl:
    try:
        str(url.host).encode("idna")
    except UnicodeError:
        raise ValueError(f"{url.host} is not a host's name or address") from None
    return url


def _check_authority(ca_file: Path | None) -> None:
    """Otherwise a fault of the file would look like one of the server."""
    try:
        if ca_file:
            ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise DeliveryError(f"cannot read certificates from {ca_file}: {error.strerror}") from None


class _Destination(Strict):
    #: Incidents below this are not sent.
    severity: Literal["low", "medium", "high", "critical"] = "low"
    #: How many incidents one `send` takes.
    at_once: ClassVar[int] = 200


class File(_Destination):
    """Lines appended to a file. It is opened for each batch, so it can be rotated with no signal."""

    type: Literal["file"]
    path: Path
    format: Literal["eve", "ocsf"] = "eve"

    def send(self, incidents: pl.DataFrame) -> None:
        text = "".join(f"{line}\n" for line in _FORMATS[self.format](incidents))
        try:
            if self.path.exists() and not self.path.is_file():
                raise DeliveryError(f"cannot write {self.path}: it is not a plain file")
            with open(self.path, "ab+", opener=lambda path, flags: os.open(path, flags, 0o640)) as file:
                torn = file.tell() > 0 and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
                file.write(b"\n" * torn + text.encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise DeliveryError(f"cannot write {self.path}: {error.strerror}") from None


class Syslog(_Destination):
    """RFC 5424 messages: a datagram each over UDP, a line each over TCP, and with a length (RFC 5425) over TLS."""

    type: Literal["syslog"]
    url: Annotated[
        AnyUrl, UrlConstraints(allowed_schemes=["udp", "tcp", "tls"], host_required=True), AfterValidator(_has_a_host)
    ]
    format: Literal["eve", "ocsf"] = "eve"
    #: The authority that signed the server's certificate, if the system does not know it.
    ca_file: Path | None = None

    @model_validator(mode="after")
    def _as_safe_as_it_looks(self) -> Self:
        if self.ca_file and self.url.scheme != "tls":
            raise ValueError(f"ca_file does nothing, as {self.url.scheme}:// is not encrypted; write tls://")
        return self

    def send(self, incidents: pl.DataFrame) -> None:
        _check_authority(self.ca_file)
        messages = syslog(incidents, self.format, socket.gethostname(), datetime.now(UTC))
        host, scheme = str(self.url.host).strip("[]"), self.url.scheme
        port = self.url.port or (6514 if scheme == "tls" else 514)
        try:
            with ExitStack() as stack:
                if scheme == "udp":
                    family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
                    link = stack.enter_context(socket.socket(family, kind))
                    for message in messages:
                        link.sendto(message, address)
                    return
                link = stack.enter_context(socket.create_connection((host, port), _TIMEOUT_SECONDS))
                if scheme == "tcp":
                    link.sendall(b"".join(message + b"\n" for message in messages))
                    return
                context = ssl.create_default_context(cafile=self.ca_file)
                secured = stack.enter_context(context.wrap_socket(link, server_hostname=host))
                secured.sendall(b"".join(b"%d %b" % (len(message), message) for message in messages))
                # Closing with the server's session tickets unread would reset the connection, and drop what was sent.
                secured.shutdown(socket.SHUT_WR)
                while secured.recv(1 << 16):
                    pass
        except OSError as error:
            raise DeliveryError(f"cannot reach {self.url}: {error.strerror or error}") from None


class Webhook(_Destination):
    """One POST of JSON for each incident. Only a 2xx answer counts, and a redirect is not followed."""

    type: Literal["webhook"]
    url: Annotated[HttpUrl, AfterValidator(_has_a_host)] = Field(repr=False)
    format: Literal["eve", "ocsf", "chat"] = "ocsf"
    headers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], SecretStr] = Field(default_factory=dict)
    ca_file: Path | None = None
    at_once: ClassVar[int] = 1

    @field_validator("headers")
    @classmethod
    def _one_line(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        if not all(re.fullmatch(r"[!-~][ -~]*", value.get_secret_value()) for value in headers.values()):
            raise ValueError("a header's value is one line of ASCII")
        return headers

    def send(self, incidents: pl.DataFrame) -> None:
        import requests

        _check_authority(self.ca_file)
        headers = {"Content-Type": "application/json"}
        headers |= {name: value.get_secret_value() for name, value in self.headers.items()}
        for body in chat(incidents) if self.format == "chat" else _FORMATS[self.format](incidents):
            try:
                with requests.post(
                    str(self.url),
                    body,
                    headers=headers,
                    timeout=_TIMEOUT_SECONDS,
                    allow_redirects=False,
                    stream=True,
                    verify=str(self.ca_file) if self.ca_file else True,
                ) as answer:
                    status = answer.status_code
            except OSError as error:
                # The error's own text would show the URL's path, which is often the secret.
                raise DeliveryError(f"cannot reach {self.url.host}: {type(error).__name__}") from None
            if not 200 <= status < 300:
                raise DeliveryError(f"{self.url.host} answered {status}")


Destination = Annotated[File | Syslog | Webhook, Field(discriminator="type")]


def syslog(incidents: pl.DataFrame, form: Literal["eve", "ocsf"], host: str, now: datetime) -> list[bytes]:
    header = f"1 {now.isoformat(timespec='milliseconds')} {re.sub('[^!-~]', '', host) or '-'} tocsin - incident -"
    return [
        f"<{_LOCAL0 + _SYSLOG_SEVERITIES[severity]}>{header} {body}".encode()
        for severity, body in zip(incidents["severity"], _FORMATS[form](incidents, now), strict=True)
    ]


def chat(incidents: pl.DataFrame) -> list[str]:
    """Bodies for the incoming webhooks of Slack and its kin, with their markup for links and mentions disarmed."""
    texts = (
        "\n".join(
            [
                ("ESCALATED. " if incident.get("response") == "escalate" else "")
                + f"Tocsin, {incident['severity']}: {incident['title']} (incident {incident['id']})",
                *(f"- {driver['text']}" for driver in incident["drivers"] or ()),
            ]
        )
        for incident in incidents.iter_rows(named=True)
    )
    disarmed = (escape(text, quote=False).replace("@", "@\u200b").replace("](", "]\u200b(") for text in texts)
    return [json.dumps({"text": text}) for text in disarmed]
