"""Sites in this process. They speak the same protocol, byte for byte, as sites on other machines."""

from collections.abc import Iterable, Mapping, Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tocsin.errors import FederationError
from tocsin.federation.defence import Defence
from tocsin.federation.hub import Federation
from tocsin.federation.identity import fingerprint
from tocsin.federation.member import Member
from tocsin.federation.privacy import Privacy
from tocsin.federation.rules import Rules
from tocsin.federation.steps import Site, Step


class LocalLink:
    def __init__(self, members: Iterable[Member]) -> None:
        self.members = {member.name: member for member in members}

    @property
    def names(self) -> Sequence[str]:
        return list(self.members)

    def exchange(self, messages: Mapping[str, bytes]) -> Mapping[str, bytes]:
        return {name: self.members[name].handle(message) for name, message in messages.items()}


def in_process(
    sites: Sequence[Site], steps: Sequence[Step], *, privacy: Privacy | None = None, defence: Defence | None = None
) -> Federation:
    """A federation of sites whose flows the caller holds, so no site's limits apply. One site alone is a baseline."""
    identities = {site.name: Ed25519PrivateKey.generate() for site in sites}
    if len(identities) < len(sites):
        raise FederationError("two sites have the same name")
    roster = {name: fingerprint(identity.public_key()) for name, identity in identities.items()}
    rules = Rules.permissive(roster, defence.group_size if defence else None)
    members = (Member(site, steps=steps, rules=rules, identity=identities[site.name], ledger=None) for site in sites)
    return Federation(LocalLink(members), privacy=privacy, defence=defence, dropouts=False)
