"""Join a federation, renew the certificate, and leave. The site's private key stays in its folder throughout."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tocsin.deployment import keys
from tocsin.deployment.channel import Channel, Handler, Peer
from tocsin.deployment.messages import Invitation, Join, RefusedError, UnreachableError, encode, split_address
from tocsin.deployment.site.folder import SiteFolder
from tocsin.errors import FederationError, TocsinError
from tocsin.federation.messages import MOST_BYTES

CALL_SECONDS = 30
_LONGEST_INVITATION = 1 << 16
#: Asks the hub: a topic and a request give the reply.
Call = Callable[[str, bytes], bytes]


def join(home: Path, invitation_path: Path, *, data: Sequence[Path] = (), new_key: bool = False) -> SiteFolder:
    """Make this site's key, if it has none or `new_key` is set, and have the hub certify it."""
    site = SiteFolder(home)
    with invitation_path.open("rb") as file:
        invitation = Invitation.from_bytes(file.read(_LONGEST_INVITATION), invitation_path)
    hub_certificate = invitation.hub_certificate.encode()
    if site.is_member and (site.site_name, site.hub_certificate_path.read_bytes()) != (
        invitation.name,
        hub_certificate,
    ):
        raise TocsinError(f"{home} is already {site.site_name} at {site.membership.hub}; run `tocsin site leave` first")
    with tempfile.TemporaryDirectory() as scratch:
        guest = keys.Credentials(*(Path(scratch, name) for name in ("guest.key", "guest.crt", "hub.crt")))
        guest.key.write_text(invitation.key)
        guest.certificate.write_text(invitation.certificate)
        guest.hub_certificate.write_bytes(hub_certificate)
        try:
            guest_key = keys.public(keys.read_key(guest.key))
            _check_issued(guest.certificate.read_bytes(), guest.hub_certificate, invitation.name, guest_key)
        except TocsinError:
            raise TocsinError(f"{invitation_path} is damaged; ask for a new one") from None
        if (expires := keys.read_certificate(guest.certificate).not_valid_after_utc) <= keys.now():
            raise TocsinError(f"{invitation_path} expired on {expires:%Y-%m-%d}; ask for a new one")
        site.prepare(data)
        if new_key and site.service_note()[0]:
            raise TocsinError("stop `tocsin site run` before you change its key")
        key = Ed25519PrivateKey.generate() if new_key else site.key
        with _calling(site, guest, invitation.address) as call:
            certificate = call(
                "join", encode(Join(key=keys.public(key).hex(), proof=keys.sign(key, "join", guest_key).hex()))
            )
        _check_issued(certificate, guest.hub_certificate, invitation.name, keys.public(key))
    if new_key:
        site.audit.hand_over(key)
        keys.write_private(site.key_path, keys.key_pem(key))
    site.enrol(invitation.address, hub_certificate, certificate)
    return site


def renew(site: SiteFolder) -> None:
    check_unexpired(site)
    with _calling(site, site.credentials, site.membership.hub) as call:
        renew_through(site, call)


def renew_through(site: SiteFolder, call: Call) -> None:
    certificate = call("renew", b"")
    _check_issued(certificate, site.hub_certificate_path, site.site_name, keys.public(site.key))
    keys.write_private(site.certificate_path, certificate)
    site.audit.append("renewed", expires=site.certificate.not_valid_after_utc.isoformat())


def leave(site: SiteFolder) -> str | None:
    """Leaving needs no consent. Returns why the hub could not be told, if it could not."""
    trouble = None
    try:
        check_unexpired(site)
        with _calling(site, site.credentials, site.membership.hub) as call:
            call("leave", b"")
    except FederationError as error:
        trouble = str(error)
    site.certificate_path.unlink()
    site.drop_snapshots()
    site.audit.append("left", hub_told=not trouble)
    return trouble


def check_unexpired(site: SiteFolder) -> None:
    """TLS would refuse the certificate without a word."""
    if (expires := site.certificate.not_valid_after_utc) <= keys.now():
        raise FederationError(f"this site's certificate expired on {expires:%Y-%m-%d}; ask for a new invitation")


def channel_to_hub(credentials: keys.Credentials, address: str, handle: Handler) -> Channel:
    """A site only connects out, and only to the holder of the one certificate that its invitation gave."""
    trusted = keys.read_certificate(credentials.hub_certificate)

    def screen(certificate: x509.Certificate) -> int:
        if certificate != trusted:
            raise ConnectionError("its certificate is not the one that this site trusts")
        return MOST_BYTES

    channel = Channel(credentials, handle, screen)
    channel.connect(*split_address(address))
    return channel


def caller(site: SiteFolder, channel: Channel, hub: Peer) -> Call:
    def call(topic: str, request: bytes) -> bytes:
        site.record_sent(topic, request, text=request.decode())
        reply = channel.ask(hub, topic, request)
        try:
            return reply.result(CALL_SECONDS)
        except TimeoutError:
            reply.cancel()
            raise UnreachableError(f"the hub did not answer within {CALL_SECONDS} seconds") from None
        except RefusedError as refusal:
            raise RefusedError(f"the hub refused: {refusal}") from None

    return call


@contextmanager
def _calling(site: SiteFolder, credentials: keys.Credentials, address: str) -> Iterator[Call]:
    with closing(channel_to_hub(credentials, address, _decline)) as channel:
        deadline = time.monotonic() + CALL_SECONDS
        while not (peers := channel.peers):
            if channel.failure or time.monotonic() > deadline:
                raise UnreachableError(f"cannot reach the hub at {address}: {channel.failure or 'it does not answer'}")
            time.sleep(0.02)
        yield caller(site, channel, peers[0])


def _decline(hub: Peer, topic: str, request: bytes) -> bytes:
    raise RefusedError("this connection answers nothing")


def _check_issued(pem: bytes, hub_certificate: Path, name: str, key: bytes) -> None:
    try:
        certificate = x509.load_pem_x509_certificate(pem)
        certificate.verify_directly_issued_by(keys.read_certificate(hub_certificate))
        sound = (keys.name_in(certificate), keys.key_in(certificate)) == (name, key)
    except (ValueError, TypeError, IndexError, InvalidSignature):
        sound = False
    if not sound:
        raise FederationError("the hub sent a certificate that is not this site's")
