"""A federation over time: its data, changes of roster, retraining, models and backups."""

import re
import zipfile
from datetime import timedelta

import polars as pl
import pytest
from deployment.cluster import PATIENCE, until
from incident_frames import incident

from tocsin import flows, train
from tocsin.anonymization import KEY_FILE, anonymize, load_policy
from tocsin.deployment import HubFolder, SiteFolder, hub_status, keys, site_status
from tocsin.deployment.hub.door import Door
from tocsin.deployment.messages import NO_POLICY, RefusedError, Seal, encode
from tocsin.deployment.site.examples import gather
from tocsin.features import STANDARD
from tocsin.flows import Tally
from tocsin.methods import make_method
from tocsin.methods.sites import load_site
from tocsin.site import Change, Home, Query
from tocsin.synthetic import traffic, write_zeek

SOUTH, EAST, WEST = (digit * 40 for digit in "abc")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "conn.log"
    write_zeek(traffic(2000, seed=1, attack_share=0.3), path, labelled=True)
    return path


@pytest.fixture(scope="module")
def model(data):
    return train([data], method=make_method("boosted", {"trees": 2, "family_trees": 0})).model.to_bytes()


@pytest.fixture
def north(together, data):
    together.start_hub(retrain_days=30, gather_seconds=0)
    return together.join("north", data=[data])


def add_rules(site, rules):
    site.settings_path.write_text(site.settings_path.read_text() + rules)


def test_a_site_reads_its_flows_as_train_does_within_its_rules(north, data, tocsin):
    assert gather(north, Tally()).codes.keys() <= set(STANDARD)
    assert re.search(r"benign +1,\d{3}", tocsin("site", "check", "--home", north.home).out)

    add_rules(north, 'features = "all"\n')
    ours, theirs = gather(north, Tally()).codes, load_site("north", data)[0].examples.codes
    assert {name: list(codes) for name, codes in ours.items()} == {name: list(codes) for name, codes in theirs.items()}
    (north.home / "settings.toml").write_text('[detection]\nhome_networks = ["0.0.0.0/0"]\n')
    assert list(gather(north, Tally()).codes["context_from_home"]) != list(ours["context_from_home"])


def test_a_site_trains_on_its_verdicts_and_under_its_own_anonymisation(north, data):
    plain = gather(north, Tally())
    with Home(north.home) as home:
        found = incident()
        home.incidents.record(found, flows.read(data).head(5).with_columns(incident=pl.lit(found["id"][0])))
        home.triage.apply(Query(), Change(verdict="attack"), who="ada")
    assert gather(north, Tally()).attack.sum() == plain.attack.sum() + 5
    assert "dst_port" in plain.codes
    (north.home / "settings.toml").write_text('[anonymize]\ndst_port = "black-marker"\n')
    assert "dst_port" not in gather(north, Tally()).codes


def test_a_site_answers_only_under_the_policy_that_the_model_will_remember(north, data, tmp_path):
    custom = load_policy({"dst_port": "black-marker"})
    with pytest.raises(RefusedError, match="has not set it"):
        gather(north, Tally(), wanted=custom.model_id)
    (north.home / "settings.toml").write_text('[anonymize]\ndst_port = "black-marker"\naddresses = "keep"')
    assert "dst_port" not in gather(north, Tally(), wanted=custom.model_id).codes
    for wanted in (NO_POLICY, load_policy("default").model_id):
        with pytest.raises(RefusedError, match="a policy of its own") as refusal:
            gather(north, Tally(), wanted=wanted)
        assert custom.model_id not in str(refusal.value)

    (north.home / "settings.toml").unlink()
    anonymize(data, tmp_path / "kept.csv", "prefixes", key=tmp_path / "key")
    north.settings_path.write_text(f'data = ["{tmp_path / "kept.csv"}"]')
    with pytest.raises(RefusedError, match="--anonymize default"):
        gather(north, Tally(), wanted=NO_POLICY)
    assert len(gather(north, Tally(), wanted=load_policy("prefixes").model_id))


def test_a_site_with_no_labels_is_told_before_any_run(together, tocsin):
    together.start_hub()
    result = tocsin("site", "check", "--home", together.join("north").home)
    assert result.code == 1
    assert "no labelled flows" in result.err


def test_a_new_roster_gets_no_exact_answers_without_the_operators_word(together, north, tocsin):
    def pin(*arguments):
        return tocsin("site", "pin", *arguments, "--home", north.home)

    add_rules(north, "exact = true\n")
    pin(f"south={SOUTH}", f"east={EAST}")
    north.record_sent("answer", b"", mu=0, masked=True, sites=["east", "north", "south"])
    assert north.rules.exact
    assert "now answers only with noise" in pin(f"west={WEST}").err
    pin(f"west={WEST}")
    together.join("north")
    assert not north.rules.exact
    assert "withheld" in tocsin("site", "status", "--home", north.home).out
    pin("--remove", "west")
    assert north.rules.exact
    pin(f"west={WEST}")
    assert pin("--exact-too").err == ""
    assert north.rules.exact


def test_the_hub_retrains_on_schedule_once_its_operator_has_trained(together, north, tocsin):
    hub = together.hub
    assert hub_status(hub).next_run is None
    hub.settings_path.write_text(hub.settings_path.read_text() + "epsilon = 0.5\nsettings = { depth = 3 }\n")
    assert tocsin("hub", "train", "--no-wait", "--set", "trees=7", "--home", hub.home).code == 0
    assert tocsin("hub", "cancel", "--home", hub.home).code == 0
    first = hub.records.run(1)
    assert first.plan.settings == {"depth": 3, "trees": 7}
    assert hub_status(hub).next_run == first.ended + timedelta(30)
    together.ahead = timedelta(30)
    until(lambda: hub.records.runs(1)[0].number == 2 and hub.records.run(2).stage == "Waiting for north")
    assert (hub.records.run(2).plan.epsilon, hub.records.run(2).plan.settings) == (0.5, {"depth": 3})


def test_a_held_model_reaches_a_site_only_when_published(together, north, model, tocsin):
    hub = together.hub
    together.stop("hub")
    run = hub.ask_for_run()
    hub.keep_model(run.number, model)
    hub.records.update(run.number, state="held", ended=hub.clock().isoformat())
    together.start_hub()
    together.connect(north)
    assert north.seal is None
    assert tocsin("hub", "publish", run.number, "--home", hub.home).code == 0
    until(lambda: north.seal)
    with Home(north.home) as home:
        assert [held.stage for held in home.models.held()] == ["shadow"]
    north.model_path.write_bytes(model + b" ")
    assert "is not the model that the hub signed" in tocsin("site", "verify", "--home", north.home).err


def test_a_site_refuses_a_forged_or_older_model_and_any_other_request(together, north, model):
    together.stop("hub")
    hub, now = together.hub, keys.now()

    def parcel(content, finished, key=hub.key):
        return encode(Seal.of(content, 1, finished, key)) + b"\n" + content

    with Door(hub) as door:
        together.start(north)
        peer = until(lambda: door.present.get("north"))
        assert door.channel.ask(peer, "model", parcel(model, now)).result(PATIENCE) == b""
        for topic, request, why in (
            ("model", parcel(model, now, north.key), "does not bear the hub's signature"),
            ("model", parcel(model, now - timedelta(1)), "older than the one that it has"),
            ("model", parcel(b"no model", now), "cannot read the model"),
            ("step", b"../../ boosted none\n", "malformed"),
            ("begin", b"0" * 32 + b" os.system none\n", "no such method installed"),
            ("shell", b"id", "no such topic"),
        ):
            assert why in str(door.channel.ask(peer, topic, request).exception(PATIENCE))
    assert north.verify_model().finished == now


def test_hub_and_site_come_back_from_backups_and_no_budget_does(together, north, tocsin, tmp_path):
    hub, file = together.hub, tmp_path / "site.backup"
    north.pin({"south": SOUTH})
    (north.home / KEY_FILE).write_text("0" * 64)
    with Home(north.home) as home:
        home.store.log("ada", "note", "kept in the store")
    assert tocsin("site", "backup", file, "--home", north.home).code == 0
    assert tocsin("hub", "backup", tmp_path / "hub.backup", "--home", hub.home).code == 0
    assert file.stat().st_mode & 0o077 == 0
    together.stop("hub")

    site = SiteFolder(tmp_path / "new")
    assert "add --spent" in tocsin("site", "restore", file, "--home", site.home).err
    assert tocsin("site", "restore", file, "--spent", 1, "--home", site.home).code == 0
    assert "exists" in tocsin("site", "restore", file, "--spent", 0, "--home", site.home).err
    assert site_status(site).epsilon_spent == pytest.approx(1)
    assert (site.rules, (site.home / KEY_FILE).read_text()) == (north.rules, "0" * 64)
    assert b"kept in the store" in (site.home / "store.sqlite").read_bytes()

    assert tocsin("hub", "restore", tmp_path / "hub.backup", "--home", tmp_path / "new hub").code == 0
    together.hub = HubFolder.open(tmp_path / "new hub")
    together.start_hub()
    together.connect(site)
    assert site.audit.verify().problem is together.hub.audit.verify().problem is None


def test_a_wrong_or_damaged_backup_restores_nothing(together, tocsin, tmp_path):
    file, home = tmp_path / "hub.backup", tmp_path / "new"
    tocsin("hub", "backup", file, "--home", together.hub.home)
    assert "not a site's backup" in tocsin("site", "restore", file, "--spent", 0, "--home", home).err
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("hub/../../escape.key", "")
    assert "which no backup does" in tocsin("hub", "restore", file, "--home", home).err
    file.write_bytes(file.read_bytes()[:500])
    assert "is damaged" in tocsin("hub", "restore", file, "--home", home).err
    assert not list(home.iterdir())
