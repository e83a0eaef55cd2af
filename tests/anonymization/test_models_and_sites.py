import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

from tocsin import Model, detect, flows, score, train
from tocsin.anonymization import Anonymizer, anonymize, load_policy
from tocsin.errors import TocsinError
from tocsin.features import CONTEXT, Context
from tocsin.flows.join import one_way
from tocsin.flows.live import Polled
from tocsin.methods import make_method
from tocsin.site import Home
from tocsin.site.watch import Watcher

SMALL = make_method("boosted", {"trees": 8, "family_trees": 0})
KEYED = {"addresses": "permute", "ports": "permute", "times": {"technique": "shift", "step": 1}}


@pytest.mark.parametrize("policy", ["default", "binning", KEYED, {"addresses": "truncate"}], ids=str)
def test_a_model_sees_raw_and_anonymised_flows_alike(log, key, tmp_path, policy):
    done = anonymize(log, shared := tmp_path / "shared.csv", policy, key=key)
    content = train([shared], method=SMALL).model.to_bytes()
    assert content == train([log], method=SMALL, anonymize=policy).model.to_bytes()
    assert key.secret not in content
    assert key.secret.hex().encode() not in content
    model = Model.from_bytes(content)
    assert model.card.anonymization.id == done.policy.id
    assert not [name for name in model.predictor.reads if "scope" in name or "policy" in name]
    assert_series_equal(score(log, model)["probability"], score(shared, model)["probability"])


def test_incidents_name_the_flows_as_they_were_given(log, day):
    incidents = detect(log, train([log], method=SMALL, anonymize="black-marker").model)
    assert len(incidents)
    assert set(incidents["src_addr"]) <= set(day["src_addr"])


def test_one_sites_policy_is_applied_to_the_others(log, day, tmp_path):
    north = anonymize(log, tmp_path / "north.parquet", "binning")
    mixed = train([tmp_path / "north.parquet", day], method=SMALL).model
    assert mixed.to_bytes() == train([log, day], method=SMALL, anonymize=north.policy).model.to_bytes()
    anonymize(log, tmp_path / "south.parquet")
    with pytest.raises(TocsinError, match="different policies"):
        train([tmp_path / "north.parquet", tmp_path / "south.parquet"], method=SMALL)
    with pytest.raises(TocsinError, match="the row that records it is gone"):
        train([pl.read_parquet(tmp_path / "north.parquet")[1:]], method=SMALL)


def test_a_median_cannot_go_with_a_privacy_budget(log):
    with pytest.raises(TocsinError, match="median"):
        train([log], anonymize="binning", epsilon=1)


@pytest.mark.parametrize("technique", ["pseudonym", "permute", "prefix-preserving"])
def test_pseudonyms_change_no_context(day, key, technique):
    policy = load_policy({"addresses": technique, "times": "keep", "counters": "keep"})
    before, after = (Context().see(own).flows.select(CONTEXT) for own in (day, Anonymizer(policy, key)(day)))
    assert_frame_equal(after, before)


def assert_nothing_raw(home, day):
    """In what the home holds on disk, and in the batches that its store keeps packed."""
    stored = b"".join(path.read_bytes() for path in home.path.iterdir() if path.is_file())
    for (packed,) in home.store.rows("SELECT flows FROM journal UNION ALL SELECT value FROM state"):
        if bytes(packed).startswith(b"\xff\xff\xff\xff"):
            stored += pl.read_ipc_stream(packed).write_csv().encode()
    raw = {*day["src_addr"], *day["dst_addr"][:200], *day["uid"][:20]}
    assert not [text for text in raw if text.encode() in stored]


def test_a_site_stores_and_trains_on_anonymised_flows(tocsin, log, day, own_home):
    own_home.mkdir()
    (own_home / "settings.toml").write_text('[anonymize]\npreset = "site"\nsrc_port = "black-marker"\n')
    assert tocsin("watch", log, "--once").code == 0
    with Home(own_home) as home:
        incidents = home.incidents.find(limit=1000)
        assert len(incidents)
        assert incidents["src_addr"].str.starts_with("100::").all()
        assert incidents["direction"].null_count() == 0
        assert_nothing_raw(home, day)
        policy = home.settings.anonymize
    assert tocsin("incidents", "set", incidents["id"][0], "--verdict", "attack").code == 0
    assert train([own_home, log], method=SMALL).model.card.anonymization.id == policy.id


class Exporter:
    name = "exporter"

    def __init__(self, batches):
        self.batches = batches

    def open(self, state):
        pass

    def close(self):
        pass

    def poll(self, timeout, tally):
        return Polled(self.batches.pop(0) if self.batches else flows.SCHEMA.to_frame())


def test_neither_the_journal_nor_waiting_records_are_raw(day, own_home):
    own_home.mkdir()
    (own_home / "settings.toml").write_text('anonymize = "site"\n[watch]\njoin_seconds = 300\n')
    waiting = one_way(
        day[600:900].with_columns(pl.lit(None, pl.Int64).alias(name) for name in ("dst_packets", "dst_bytes"))
    )
    with Home(own_home) as home, Watcher(home, [Exporter([day[:300], day[300:600], waiting])]) as watcher:
        for _ in range(3):
            watcher.step()
        assert home.store.value("SELECT count(*) FROM journal")
        assert_nothing_raw(home, day[:900])


@pytest.mark.parametrize(("setting", "message"), [('"binning"', "depend on the flows"), ("{ k = 5 }", "still coming")])
def test_a_site_refuses_a_policy_that_needs_all_the_flows(tocsin, log, own_home, setting, message):
    own_home.mkdir()
    (own_home / "settings.toml").write_text(f"anonymize = {setting}\n")
    assert message in tocsin("watch", log, "--once").err
