"""HOME/hub, and what the hub's operator does to it. None of this needs the service to be running."""

import ipaddress
import time
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tocsin.atomic import check_output, replacing
from tocsin.deployment import keys
from tocsin.deployment.folder import Folder, toml_value
from tocsin.deployment.hub.records import Records, Run
from tocsin.deployment.hub.settings import TEMPLATE, HubSettings, Plan
from tocsin.deployment.messages import Invitation, Seal, encode, new_token, split_address
from tocsin.errors import FederationError, TocsinError
from tocsin.methods import Progress, make_method
from tocsin.settings import check, read_toml

INVITATION_LIFE = timedelta(days=7)
CERTIFICATE_LIFE = timedelta(days=90)


class HubFolder(Folder):
    name = command = "hub"

    def __init__(self, home: Path, clock: Callable[[], datetime] = keys.now) -> None:
        super().__init__(home)
        self.clock = clock
        self.settings_path = self.path / "hub.toml"
        self.records = Records(self.path / "records.sqlite")
        self.credentials = keys.Credentials(self.key_path, self.hub_certificate_path, self.hub_certificate_path)

    @classmethod
    def open(cls, home: Path) -> Self:
        hub = cls(home)
        if not hub.settings_path.exists():
            raise TocsinError(f"there is no hub in {home}; make one with `tocsin hub create`, or name it with --home")
        return hub

    @classmethod
    def create(cls, home: Path, address: str, listen: str | None = None) -> Self:
        """Sites will connect to `address`. The hub listens on every interface, unless that is a loopback address."""
        hub = cls(home)
        if hub.settings_path.exists() or hub.records.path.exists():
            raise TocsinError(f"{hub.path} already holds a hub")
        check(HubSettings, {"address": address, "listen": listen or "localhost"}, "the hub's address")
        hub.make()
        key = Ed25519PrivateKey.generate()
        keys.write_private(hub.key_path, keys.key_pem(key))
        certificate = keys.issue(key, keys.HUB, keys.public(key), hub.clock(), keys.HUB_LIFE)
        keys.write_private(hub.hub_certificate_path, keys.certificate_pem(certificate))
        hub.records.create()
        text = TEMPLATE.format(address=toml_value(address), listen=toml_value(listen or _listening_for(address)))
        keys.write_private(hub.settings_path, text.encode())
        hub.audit.append("created", address=address)
        return hub

    @property
    def settings(self) -> HubSettings:
        return read_toml(HubSettings, self.settings_path)

    def invite(self, names: Sequence[str], folder: Path) -> list[Path]:
        """Write NAME.invitation for each name. It replaces any earlier invitation for that name."""
        names = check(Plan, {"sites": names}, "the names").sites
        paths = {name: folder / f"{name}.invitation" for name in names}
        for name, path in paths.items():
            check_output(path)
            key = Ed25519PrivateKey.generate()
            certificate = keys.issue(self.key, name, keys.public(key), self.clock(), INVITATION_LIFE)
            invitation = Invitation(
                name=name,
                address=self.settings.address,
                hub_certificate=self.hub_certificate_path.read_text(),
                certificate=keys.certificate_pem(certificate).decode(),
                key=keys.key_pem(key).decode(),
            )
            keys.write_private(path, encode(invitation) + b"\n")
            self.records.invite(name, keys.public(key).hex(), certificate.not_valid_after_utc)
            self.audit.append("invited", site=name)
        return list(paths.values())

    def certify(self, name: str, key: bytes, event: str) -> x509.Certificate:
        certificate = keys.issue(self.key, name, key, self.clock(), CERTIFICATE_LIFE)
        self.records.admit(name, key.hex(), certificate.not_valid_after_utc)
        self.audit.append(event, site=name, fingerprint=keys.fingerprint(key))
        return certificate

    def revoke(self, name: str) -> None:
        """The site's key is never admitted again, and its invitation lapses."""
        if name not in self.records.members() and name not in self.records.invitations():
            raise TocsinError(f"there is no site {name!r}; `tocsin hub status` lists them")
        self.records.dismiss(name, "revoked")
        self.audit.append("revoked", site=name)

    def objection(self, name: str, key: bytes) -> str | None:
        """Why the holder of this certificate is not a member, if it is not."""
        member = self.records.members().get(name)
        if self.records.is_revoked(key.hex()):
            return f"the certificate of {name} was revoked"
        if not member or member.key != key.hex():
            return f"the hub does not know this key as {name}; it needs a new invitation"
        if member.state == "left":
            return f"{name} has left the federation; it needs a new invitation"
        if member.expires <= self.clock():
            return f"the certificate of {name} expired on {member.expires:%Y-%m-%d}; it needs a new invitation"
        return None

    def ask_for_run(self, **changes: Any) -> Run:
        """Queue a run of the settings' `[training]`, with these changes. Its roster is fixed now."""
        usual = self.settings.training.model_dump(exclude_unset=True)
        if "epsilon" in changes or changes.get("exact"):
            usual = {name: value for name, value in usual.items() if name not in ("exact", "epsilon")}
        if changes.get("method", self.settings.training.method) != self.settings.training.method:
            usual.pop("settings", None)
        changes["settings"] = usual.get("settings", {}) | changes.get("settings", {})
        plan = check(Plan, usual | changes, "the run")
        make_method(plan.method, plan.settings)
        members = [name for name, member in self.records.members().items() if member.state == "member"]
        if strangers := sorted(set(plan.sites) - set(members)):
            raise TocsinError(f"not a member of this federation: {', '.join(strangers)}")
        if not members:
            raise TocsinError("no site has joined yet; start with `tocsin hub invite`")
        validation = plan.validation and self.path / plan.validation
        if validation and not validation.exists():
            raise TocsinError(f"{validation} does not exist")
        sites, epsilon = tuple(sorted(set(plan.sites or members))), plan.privacy.epsilon if plan.privacy else None
        plan = plan.model_copy(update={"sites": sites, "validation": validation, "epsilon": epsilon})
        if plan.defence:
            plan.defence.require(len(plan.sites))
        run = self.records.add_run(new_token(), plan, self.clock())
        if not run:
            raise TocsinError("another run is unfinished; wait for it, or end it with `tocsin hub cancel`")
        self.audit.append("run asked", run=run.number, plan=plan.model_dump(mode="json"))
        return run

    def next_run(self, retrain_days: float | None) -> datetime | None:
        """When retraining is due. The first run is always the operator's."""
        ended = next((run.ended for run in self.records.runs(1)), None)
        return ended + timedelta(retrain_days) if ended and retrain_days else None

    def follow(self, number: int, progress: Progress) -> Run:
        """Wait for a run to end, through restarts of the service. A run that gives no model raises."""
        while (run := self.records.run(number)).state == "running":
            running, _ = self.service_note()
            progress(run.stage if running else "Waiting for `tocsin hub run` to start", run.done, run.total)
            time.sleep(0.2)
        if run.state in ("failed", "cancelled"):
            raise FederationError(f"run {number} " + (f"failed: {run.remark}" if run.remark else "was cancelled"))
        return run

    def cancel(self) -> int:
        for run in self.records.runs(1):
            if self.records.update(run.number, state="cancelled", ended=self.clock().isoformat(), remark=None):
                self.audit.append("run cancelled", run=run.number)
                return run.number
        raise TocsinError("no run is unfinished")

    def publish(self, number: int) -> None:
        """Send a held model to the sites after all."""
        if (self.records.last_published() or 0) > self.records.run(number).number:
            raise TocsinError(f"a later model than that of run {number} is already published")
        if not self.records.update(number, was="held", state="published"):
            raise TocsinError(f"run {number} is not held")
        self.audit.append("model published", run=number)

    def model_path(self, number: int) -> Path:
        return self.path / f"run-{number}.model"

    def keep_model(self, number: int, model: bytes) -> Seal:
        seal = Seal.of(model, number, self.clock(), self.key)
        keys.write_private(self.model_path(number), model)
        keys.write_private(self.model_path(number).with_suffix(".seal"), encode(seal))
        return seal

    def seal(self, number: int) -> Seal:
        return Seal.read(self.model_path(number).with_suffix(".seal"))

    def export(self, number: int, output: Path) -> None:
        with replacing(output) as scratch:
            scratch.write_bytes(self.model_path(number).read_bytes())


def _listening_for(address: str) -> str:
    host, port = split_address(address)
    try:
        parsed = ipaddress.ip_address("127.0.0.1" if host.lower() == "localhost" else host)
    except ValueError:
        return f"0.0.0.0:{port}"
    interface = parsed if parsed.is_loopback else type(parsed)(0)
    return f"[{interface}]:{port}" if parsed.version == 6 else f"{interface}:{port}"
