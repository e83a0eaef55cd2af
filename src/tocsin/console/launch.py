"""Check where and how the console may listen, and become its server."""

import json
import os
import socket
import ssl
import sys
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path
from typing import NoReturn

from cryptography import x509

from tocsin.errors import TocsinError
from tocsin.site import Home
from tocsin.site.tokens import Tokens, is_name

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


def launch(
    open_home: Callable[[], Home],
    *,
    address: str,
    port: int,
    certificate: Path | None,
    key: Path | None,
    user: str | None,
    announce: Callable[[str, str | None], None],
) -> NoReturn:
    """The home is opened only once the console can listen.

    `announce` gets the console's URL and, at a home's first start, a token for `user`, if there is one.
    """
    hosts = answered_hosts(address, certificate, key)
    with _listening(address, port) as listener:
        with open_home() as site:
            token = _first_token(site, user) if user else None
        shown = next((host for host in hosts if "*" not in host), address)
        host = f"[{shown}]" if ":" in shown else shown
        announce(f"http{'s' * bool(certificate)}://{host}:{listener.getsockname()[1]}", token)
        listener.set_inheritable(True)
        paths = {"home": site.path, "certificate": certificate, "key": key}
        plan = {name: path and str(path.absolute()) for name, path in paths.items()}
        sys.stdout.flush()
        arguments = [
            "-P",
            "-m",
            "tocsin.console.server",
            json.dumps(plan | {"socket": listener.fileno(), "hosts": hosts}),
        ]
        os.execv(sys.executable, [sys.executable, *arguments])


def answered_hosts(address: str, certificate: Path | None, key: Path | None) -> list[str]:
    """The names by which the console may be asked for: those of its certificate, or else those of loopback."""
    try:
        listened = ip_address("127.0.0.1" if address == "localhost" else address)
    except ValueError:
        raise TocsinError(f"{address!r} is not an IP address, such as 127.0.0.1, 0.0.0.0 or ::") from None
    if bool(certificate) != bool(key):
        raise TocsinError("TLS needs both --certificate and --key")
    if certificate and key:
        return _certified_names(certificate, key)
    if not listened.is_loopback:
        raise TocsinError(f"listening on {address} needs TLS: give --certificate and --key, or use an SSH tunnel")
    return list(dict.fromkeys([str(listened), *LOOPBACK_HOSTS]))


def _certified_names(certificate: Path, key: Path) -> list[str]:
    content, _ = certificate.read_bytes(), key.read_bytes()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        extensions = x509.load_pem_x509_certificates(content)[0].extensions
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ssl.SSLError, ValueError):
        raise TocsinError(f"{certificate} and {key} are not a PEM certificate and its unencrypted key") from None
    except x509.ExtensionNotFound:
        raise TocsinError(f"{certificate} has no subject alternative name, so no browser would accept it") from None
    listed = [*names.get_values_for_type(x509.DNSName), *names.get_values_for_type(x509.IPAddress)]
    return [str(name).lower() for name in listed]


def _listening(address: str, port: int) -> socket.socket:
    try:
        return socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno else error
        raise TocsinError(f"cannot listen on {address}, port {port}: {why}; choose another with --port") from None


def _first_token(site: Home, user: str) -> str | None:
    """Revoked tokens count too, so that revoking the last one does not bring a new one."""
    tokens = Tokens(site.store)
    with site.store.writing():
        if tokens.issued():
            return None
        return tokens.issue(user.lower() if is_name(user.lower()) else "admin", "responder", who=user)
