"""Keys, certificates and signatures. The hub and each site have one Ed25519 key, made where it is used."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from tocsin import federation
from tocsin.atomic import replacing
from tocsin.errors import TocsinError

HUB = "hub"
HUB_LIFE = timedelta(days=20 * 365)
#: Certificates start this long ago, for machines whose clocks are behind.
_SKEW = timedelta(days=1)


@dataclass(frozen=True)
class Credentials:
    key: Path
    certificate: Path
    hub_certificate: Path


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def write_private(path: Path, content: bytes) -> None:
    with replacing(path, private=True) as scratch:
        scratch.write_bytes(content)


def key_pem(key: Ed25519PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def read_key(path: Path) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise TocsinError(f"{path} is damaged; restore it from a backup")
    return key


def certificate_pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise TocsinError(f"{path} is damaged; restore it from a backup") from None


def name_in(certificate: x509.Certificate) -> str:
    return str(certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value)


def key_in(certificate: x509.Certificate) -> bytes:
    return certificate.public_key().public_bytes(serialization.Encoding.Raw, serialization.PublicFormat.Raw)


def public(key: Ed25519PrivateKey) -> bytes:
    return key.public_key().public_bytes_raw()


def fingerprint(key: bytes) -> str:
    return federation.fingerprint(Ed25519PublicKey.from_public_bytes(key))


def issue(hub: Ed25519PrivateKey, name: str, key: bytes, start: datetime, life: timedelta) -> x509.Certificate:
    """A certificate from the hub. The hub's own signs the others and serves TLS; a site's can only connect out."""
    own = name == HUB
    subject = Ed25519PublicKey.from_public_bytes(key)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=own,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(_named(name))
        .issuer_name(_named(HUB))
        .public_key(subject)
        .serial_number(x509.random_serial_number())
        .not_valid_before(start - _SKEW)
        .not_valid_after(start + life)
        .add_extension(x509.BasicConstraints(ca=own, path_length=0 if own else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(subject), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(hub.public_key()), critical=False)
    )
    if not own:
        builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
    return builder.sign(hub, None)


def sign(key: Ed25519PrivateKey, purpose: str, content: bytes) -> bytes:
    """`purpose` keeps a signature from standing for anything else that the same key signs."""
    return key.sign(_framed(purpose, content))


def is_signed(key: bytes, purpose: str, content: bytes, signature: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, _framed(purpose, content))
    except (InvalidSignature, ValueError):
        return False
    return True


def _framed(purpose: str, content: bytes) -> bytes:
    return f"tocsin deployment {purpose}\0".encode() + content


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
