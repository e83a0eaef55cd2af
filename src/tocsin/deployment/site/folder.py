"""HOME/federation: a site's key, certificate, rules, ledger and audit log, and the last shared model."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tocsin.deployment import keys
from tocsin.deployment.folder import Folder, toml_value
from tocsin.deployment.messages import Seal
from tocsin.deployment.site.settings import TEMPLATE, Membership, SiteSettings
from tocsin.errors import TocsinError
from tocsin.federation import Ledger, Rules
from tocsin.settings import check, read_toml


class SiteFolder(Folder):
    name, command = "federation", "site"

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self.settings_path = self.path / "site.toml"
        self.membership_path = self.path / "membership.toml"
        self.certificate_path = self.path / "site.crt"
        self.ledger_path = self.path / "ledger.sqlite"
        self.model_path = self.path / "shared.model"
        self.seal_path = self.path / "shared.seal"
        self.credentials = keys.Credentials(self.key_path, self.certificate_path, self.hub_certificate_path)

    @classmethod
    def open(cls, home: Path, *, member: bool = True) -> Self:
        """Without `member`, a site that has left will do."""
        site = cls(home)
        if not (site.is_member if member else site.key_path.exists()):
            raise TocsinError(f"{home} is in no federation; run `tocsin site join`, or name another with --home")
        return site

    @property
    def is_member(self) -> bool:
        return self.certificate_path.exists()

    @property
    def certificate(self) -> x509.Certificate:
        return keys.read_certificate(self.certificate_path)

    @property
    def site_name(self) -> str:
        return keys.name_in(self.certificate)

    @property
    def fingerprint(self) -> str:
        return keys.fingerprint(keys.public(self.key))

    @property
    def settings(self) -> SiteSettings:
        return read_toml(SiteSettings, self.settings_path)

    @property
    def membership(self) -> Membership:
        return read_toml(Membership, self.membership_path)

    @property
    def rules(self) -> Rules:
        """With the roster, which is empty until the other sites are pinned, unless the site may answer alone."""
        rules = self.settings.rules
        if not self.is_member:
            return rules
        membership = self.membership
        ready = membership.pinned or rules.least_sites == 1
        roster = {**membership.pinned, self.site_name: self.fingerprint} if ready else {}
        return rules.model_copy(update={"roster": roster, "exact": rules.exact and not membership.exact_withheld})

    @property
    def ledger(self) -> Ledger:
        if not self.ledger_path.exists():
            raise TocsinError(f"{self.ledger_path} is missing, so what was spent is unknown; restore a backup")
        return Ledger(self.ledger_path)

    @property
    def seal(self) -> Seal | None:
        return Seal.read(self.seal_path) if self.seal_path.exists() else None

    def prepare(self, data: Sequence[Path] = ()) -> None:
        """Make whatever a site needs before it joins. What an earlier membership left is kept, the ledger above all."""
        if missing := [path for path in data if not path.exists()]:
            raise TocsinError(f"{missing[0]} does not exist")
        paths = tuple(path.absolute() for path in data)
        self.make()
        if not self.key_path.exists():
            Ledger(self.ledger_path).spent()
            keys.write_private(self.key_path, keys.key_pem(Ed25519PrivateKey.generate()))
            self.audit.append("created", fingerprint=self.fingerprint)
        untouched = not self.settings_path.exists() or self.settings_path.read_text() == _template(self.settings.data)
        if untouched and (paths or not self.settings_path.exists()):
            keys.write_private(self.settings_path, _template(paths).encode())
        elif paths and paths != self.settings.data:
            raise TocsinError(f"{self.settings_path} names other data; change it there, and leave out --data")

    def enrol(self, address: str, hub_certificate: bytes, certificate: bytes) -> None:
        """Pins outlast a new certificate from the same hub, and nothing else."""
        kept = self.membership.model_dump(exclude={"hub"}) if self.is_member else {}
        if not self.is_member:
            self.seal_path.unlink(missing_ok=True)
        keys.write_private(self.membership_path, Membership(hub=address, **kept).to_toml())
        keys.write_private(self.hub_certificate_path, hub_certificate)
        keys.write_private(self.certificate_path, certificate)
        self.audit.append("joined", site=self.site_name, hub=address)

    def pin(self, fingerprints: Mapping[str, str], *, remove: Sequence[str] = (), exact_too: bool = False) -> None:
        """Trust these keys as those sites'. This site's own entry may be among them, and is checked.

        Exact sums over two rosters subtract to the answers of the site that came or went. So a site that has answered
        exactly stops doing so when its roster changes, until its operator pins with `exact_too`.
        """
        membership, name = self.membership, self.site_name
        if unknown := [other for other in remove if other not in membership.pinned]:
            raise TocsinError(f"{unknown[0]} is not pinned")
        kept = {other: pin for other, pin in membership.pinned.items() if other not in remove}
        wanted = {name: self.fingerprint, **kept, **fingerprints}
        pinned = dict(check(Membership, {"hub": membership.hub, "pinned": wanted}, "the fingerprints").pinned)
        if pinned.pop(name) != self.fingerprint:
            raise TocsinError(f"this site is {name}, and its fingerprint is {self.fingerprint}, not the one given")
        in_doubt = not exact_too and (membership.exact_withheld or pinned.keys() != membership.pinned.keys())
        withheld = in_doubt and self._answered_exactly_among_others({name, *pinned})
        self.audit.append("pinned", sites=pinned, exact_withheld=withheld)
        changed = Membership(hub=membership.hub, pinned=pinned, exact_withheld=withheld)
        keys.write_private(self.membership_path, changed.to_toml())

    def _answered_exactly_among_others(self, roster: set[str]) -> bool:
        answers = (entry["details"] for entry in self.audit.entries() if entry.get("kind") == "answer")
        return any(answer["masked"] and not answer["mu"] and set(answer["sites"]) != roster for answer in answers)

    def verify_model(self) -> Seal | None:
        """The seal of the shared model on disk, if there is one. Raises unless the hub signed that very file."""
        seal = self.seal
        if seal and not seal.covers(
            self.model_path.read_bytes(), keys.key_in(keys.read_certificate(self.hub_certificate_path))
        ):
            raise TocsinError(f"{self.model_path} is not the model that the hub signed")
        return seal

    def record_sent(self, kind: str, content: bytes, **details: Any) -> None:
        """Called before each message leaves."""
        digest = hashlib.sha256(content).hexdigest()
        self.audit.append("sent", kind=kind, bytes=len(content), sha256=digest, details=details)

    def snapshot_path(self, token: str) -> Path:
        return self.path / f"{token}.examples"

    def drop_snapshots(self, but: str = "") -> None:
        for path in [*self.path.glob("*.examples"), *self.path.glob(".*.examples.*.part")]:
            if path != self.snapshot_path(but):
                path.unlink(missing_ok=True)


def _template(data: Sequence[Path]) -> str:
    return TEMPLATE.format(data=toml_value([str(path) for path in data]))
