"""Creating, inviting, joining, pinning, renewing, revoking and leaving, mostly through the commands."""

import json
import re
import shutil
from contextlib import suppress
from datetime import timedelta

import pytest
from deployment.cluster import PATIENCE, states, until
from hypothesis import given
from hypothesis import strategies as st

from tocsin.deployment import HubFolder, SiteFolder, keys
from tocsin.deployment.messages import Hello, Invitation, Join, Seal, parse
from tocsin.deployment.site import enrolment, service
from tocsin.errors import TocsinError
from tocsin.federation import Rules

PIN = "-".join(["ab12"] * 10)


@pytest.fixture
def north(together):
    together.start_hub()
    return together.join("north")


def refused(result, words):
    assert result.code == 1
    assert words in result.err


def test_three_sites_set_up_with_the_documented_commands(together, tocsin):
    root = together.root
    assert tocsin("hub", "invite", "north", "south", "east", "-o", root, "--home", together.hub.home).code == 0
    assert set(states(together.hub).values()) == {"invited"}
    together.start_hub()
    lines = {}
    for name in ("north", "south", "east"):
        joined = tocsin("site", "join", root / f"{name}.invitation", "--data", root, "--home", root / name)
        lines[name] = re.search(r"\S+=\S+", joined.out)[0]
    for name in lines:
        assert tocsin("site", "pin", *lines.values(), "--home", root / name).err == ""
    site = SiteFolder(root / "north")
    together.connect(site)

    assert site.rules == Rules(roster=dict(line.split("=") for line in lines.values()))
    assert site.settings.data == (root,)
    assert re.search(r"north +connected", tocsin("hub", "status", "--home", together.hub.home).out)
    until(lambda: "connected to the hub" in tocsin("site", "status", "--home", site.home).out)
    refused(tocsin("hub", "run", "--home", together.hub.home), "already running")
    secret = site.key_path.read_text().splitlines()[1].encode()
    assert [path for path in root.rglob("*") if path.is_file() and secret in path.read_bytes()] == [site.key_path]
    for path in (site.key_path, site.path, together.hub.key_path, root / "north.invitation"):
        assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("address", "listen"),
    [
        ("hub.example.org", "0.0.0.0:8002"),
        ("192.0.2.1:443", "0.0.0.0:443"),
        ("localhost:9000", "127.0.0.1:9000"),
        ("[::1]", "[::1]:8002"),
    ],
)
def test_a_hub_for_loopback_listens_only_there(tmp_path, address, listen):
    assert HubFolder.create(tmp_path, address).settings.listen == listen


def test_mistakes_get_a_message(together, tocsin, tmp_path):
    hub, nowhere = ("--home", together.hub.home), ("--home", tmp_path / "nowhere")
    refused(tocsin("hub", "create", "localhost", *hub), "already holds a hub")
    refused(tocsin("hub", "create", "https://hub.example.org/", *nowhere), "is not HOST or HOST:PORT")
    refused(tocsin("hub", "status", *nowhere), "there is no hub in")
    refused(tocsin("site", "run", *nowhere), "is in no federation")
    for name in ("hub", "../north", "North Office"):
        refused(tocsin("hub", "invite", name, "-o", tmp_path, *hub), "cannot name a site")
    refused(tocsin("hub", "revoke", "north", *hub), "there is no site 'north'")
    refused(tocsin("hub", "train", *hub), "no site has joined yet")
    refused(tocsin("hub", "train", "--site", "north", *hub), "not a member of this federation: north")
    refused(tocsin("hub", "train", "--exact", "--epsilon", "1", *hub), "an exact run has no epsilon")
    refused(tocsin("hub", "train", "--method", "magic", *hub), "there is no method 'magic'")
    refused(tocsin("hub", "cancel", *hub), "no run is unfinished")
    assert not (tmp_path / "nowhere").exists()
    invitation = together.invite("north")
    refused(tocsin("site", "join", invitation, "--data", "missing.log", *nowhere), "missing.log does not exist")
    refused(tocsin("site", "join", invitation, *nowhere), "nothing is listening there")
    for part in ("key", "certificate", "hub_certificate", "name", "version"):
        (tmp_path / "bad").write_text(json.dumps(json.loads(invitation.read_text()) | {part: "south"}))
        refused(tocsin("site", "join", tmp_path / "bad", *nowhere), "is damaged")


def test_an_invitation_works_once_in_time_and_only_for_joining(together, tocsin, tmp_path):
    together.start_hub()

    def join(invitation, home):
        return tocsin("site", "join", invitation, "--home", tmp_path / home)

    replaced = shutil.copy(together.invite("north"), tmp_path / "replaced")
    invitation = together.invite("north")
    refused(join(replaced, "north"), "withdrawn or replaced")
    assert join(invitation, "north").code == join(invitation, "north").code == 0
    refused(join(invitation, "thief"), "already used")
    refused(join(together.invite("south"), "north"), "is already north")

    guest, fields = SiteFolder(tmp_path / "north"), json.loads(invitation.read_text())
    guest.key_path.write_text(fields["key"])
    guest.certificate_path.write_text(fields["certificate"])
    assert "does not know this key" in str(together.start(guest).exception(PATIENCE))

    together.ahead = timedelta(-8)
    refused(join(together.invite("late"), "late"), "late.invitation expired on")


def test_pins_are_checked_and_forgive_how_they_are_typed(north, tocsin):
    def pin(*arguments):
        return tocsin("site", "pin", *arguments, "--home", north.home)

    assert "pin 1 more" in pin(f"South = {PIN.upper().replace('-', ' ')}").err
    assert north.membership.pinned == {"south": PIN}
    refused(pin(f"east={PIN[:-1]}"), "a fingerprint has 40 digits")
    refused(pin(f"east={PIN}"), "two sites have the same fingerprint")
    refused(pin(f"north={'0' * 40}"), "not the one given")
    refused(pin(PIN), "is not NAME=FINGERPRINT")
    refused(pin("--remove", "east"), "east is not pinned")
    assert north.rules.roster == {"south": PIN, "north": north.fingerprint}
    assert pin("--remove", "south").code == 0
    assert not north.rules.roster


def test_a_certificate_is_renewed_by_hand_or_in_good_time(together, north, tocsin):
    first = north.certificate
    together.connect(north)
    assert tocsin("site", "renew", "--home", north.home).code == 0
    assert north.certificate != first
    assert states(together.hub) == {"north": "connected"}
    assert not together.stop("north")

    second, together.ahead = north.certificate, timedelta(hours=12)
    together.connect(north, clock=lambda: keys.now() + timedelta(31))
    until(lambda: north.certificate != second)
    assert north.certificate.not_valid_after_utc >= second.not_valid_after_utc + timedelta(hours=12)


def test_an_expired_site_is_told_and_joins_again_with_its_key_and_pins(together, north, tocsin):
    north.pin({"south": PIN})
    running, fingerprint = together.connect(north), north.fingerprint
    together.ahead = timedelta(91)
    assert "the certificate of north expired" in str(running.exception(PATIENCE))
    assert states(together.hub) == {"north": "expired"}

    together.ahead = timedelta(0)
    old = keys.issue(together.hub.key, "north", keys.public(north.key), keys.now() - timedelta(2), timedelta(1))
    north.certificate_path.write_bytes(keys.certificate_pem(old))
    refused(tocsin("site", "renew", "--home", north.home), "expired on")
    together.connect(together.join("north"))
    assert (north.fingerprint, north.membership.pinned) == (fingerprint, {"south": PIN})


def test_a_revoked_key_never_comes_back(together, north, tocsin, tmp_path):
    thief = SiteFolder(shutil.copytree(north.home, tmp_path / "thief"))
    assert tocsin("hub", "revoke", "north", "--home", together.hub.home).code == 0
    refused(tocsin("site", "renew", "--home", north.home), "the certificate of north was revoked")
    invitation = together.invite("north")
    refused(tocsin("site", "join", invitation, "--home", north.home), "join with --new-key")
    assert tocsin("site", "join", invitation, "--new-key", "--home", north.home).code == 0
    assert north.fingerprint != thief.fingerprint
    assert "intact" in tocsin("site", "verify", "--home", north.home).out
    together.connect(north)
    refused(tocsin("site", "renew", "--home", thief.home), "revoked")
    assert states(together.hub) == {"north": "connected"}


def test_another_version_is_refused(together, north, monkeypatch):
    monkeypatch.setattr(service, "release", lambda: "99.1")
    assert "and north 99.1; upgrade the older" in str(together.start(north).exception(PATIENCE))
    assert states(together.hub) == {"north": "offline"}


def test_leaving_needs_no_hub_and_gives_no_budget_back(together, north, tocsin):
    south = together.join("south")
    north.ledger.charge("census", 0.1, 1)
    north.pin({"south": PIN})
    running = together.connect(north)
    assert tocsin("site", "leave", "--home", north.home).code == 0
    assert running.exception(PATIENCE) is None
    assert states(together.hub)["north"] == "left"
    assert "in no federation" in tocsin("site", "status", "--home", north.home).out
    together.join("north")
    assert (north.ledger.spent(), north.membership.pinned) == (0.1, {})

    together.stop("hub")
    assert "cannot reach the hub" in enrolment.leave(south)
    assert not south.is_member


def test_a_site_whose_ledger_is_gone_does_not_start_afresh(together, north):
    north.ledger_path.unlink()
    assert "what was spent is unknown" in str(together.start(north).exception(PATIENCE))


def test_the_verify_commands_fail_on_a_changed_log(together, north, tocsin):
    for folder in (together.hub, north):
        assert "intact" in tocsin(folder.command, "verify", "--home", folder.home).out
        folder.audit.path.write_text(folder.audit.path.read_text().replace("joined", "Joined"))
        refused(tocsin(folder.command, "verify", "--home", folder.home), "was changed after it was signed")
        assert "BROKEN" in tocsin(folder.command, "status", "--home", folder.home).out


FIELDS = st.sampled_from([name for kind in (Hello, Invitation, Join, Seal) for name in kind.model_fields])
VALUES = st.none() | st.integers() | st.text() | st.floats() | st.lists(st.integers())


@given(st.binary() | st.dictionaries(FIELDS, VALUES).map(lambda fields: json.dumps(fields).encode()))
def test_any_message_is_read_or_refused(content):
    for kind in (Hello, Join, Seal):
        with suppress(TocsinError):
            assert isinstance(parse(kind, content), kind)
    with pytest.raises(TocsinError, match="damaged"):
        Invitation.from_bytes(content, "the file")
