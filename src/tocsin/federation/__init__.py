"""Sums over sites. Masking, noise, robust rules and byte counting live behind `Federation.sum`. Nothing here opens a
socket: a `Link` carries the bytes."""

from tocsin.federation.circle import Patience
from tocsin.federation.defence import Defence
from tocsin.federation.hub import Cost, Federation
from tocsin.federation.identity import fingerprint
from tocsin.federation.ledger import Ledger
from tocsin.federation.local import LocalLink, in_process
from tocsin.federation.member import Member, Sent
from tocsin.federation.messages import Link
from tocsin.federation.privacy import Privacy
from tocsin.federation.rules import DEFAULT_RUN_EPSILON, Rules
from tocsin.federation.steps import Arguments, Integers, Reach, Site, Step

__all__ = [
    "DEFAULT_RUN_EPSILON",
    "Arguments",
    "Cost",
    "Defence",
    "Federation",
    "Integers",
    "Ledger",
    "Link",
    "LocalLink",
    "Member",
    "Patience",
    "Privacy",
    "Reach",
    "Rules",
    "Sent",
    "Site",
    "Step",
    "fingerprint",
    "in_process",
]
