import json
import os
import tempfile
from collections import Counter

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tocsin import flows
from tocsin.anonymization import anonymize, search_policy
from tocsin.anonymization.crowds import Crowds, sensitive
from tocsin.anonymization.suppression import Suppression
from tocsin.errors import TocsinError


def crowds(frame):
    return frame.select(pl.len().over(sensitive(frame))).to_series()


def test_the_default_leaves_no_identity(tocsin, log, day, tmp_path, own_home):
    done = tocsin("anonymize", log, "-o", tmp_path / "out.csv", "--json")
    assert done.code == 0
    assert "Made a new key" in done.err
    text = (tmp_path / "out.csv").read_text() + (tmp_path / "out.csv.policy.toml").read_text() + done.out
    assert not set(text.replace("\n", ",").split(",")) & {*day["src_addr"], *day["dst_addr"], *day["uid"]}
    assert (own_home / "anonymize.key").read_text().strip() not in text + done.err
    hidden, report = flows.read(tmp_path / "out.csv"), json.loads(done.out)
    assert hidden.columns == [*flows.SCHEMA, "src_scope", "dst_scope", "policy_id", "policy"]
    assert set(hidden["src_port"]) <= {1023, 1024}
    assert set(hidden["start"].dt.second()) == {0}
    assert {count.bit_count() for count in hidden["src_bytes"]} <= {0, 1}
    assert hidden["src_addr"].n_unique() == day["src_addr"].n_unique()
    assert_frame_equal(hidden["label", "family"], day["label", "family"])
    assert report["unique"] == (crowds(hidden) == 1).sum() > 0
    assert {"uid", "history", "attack_name"} <= set(report["dropped"])


@pytest.mark.parametrize("policy", ["default", "prefixes", "binning", "black-marker"])
def test_the_output_reads_back_and_its_policy_repeats_it(log, tmp_path, policy):
    first = anonymize(log, tmp_path / "first.csv", policy)
    anonymize(log, tmp_path / "again.parquet", first.policy_file)
    anonymize(tmp_path / "first.csv", tmp_path / "twice.parquet", policy)
    for name in ("again.parquet", "twice.parquet"):
        assert_frame_equal(flows.read(tmp_path / name), flows.read(tmp_path / "first.csv"), check_dtypes=False)


def test_inputs_with_different_columns_make_one_table(day, tmp_path):
    inputs = [day.select(flows.SCHEMA.names()), day]
    for policy, own in (("default", []), ({"columns": {"missed_bytes": "powers"}}, ["missed_bytes"])):
        done = anonymize(inputs, tmp_path / "out.parquet", policy)
        hidden = pl.read_parquet(tmp_path / "out.parquet")
        assert set(hidden.columns) == {*flows.SCHEMA, *own, "src_scope", "dst_scope", "policy_id", "policy"}
        assert (len(hidden), done.unique) == (2 * len(day), (crowds(hidden) == 1).sum())


def test_a_pseudonym_can_be_looked_up(tocsin, log, day, tmp_path):
    assert "no key" in tocsin("pseudonym", "10.0.0.1").err
    anonymize(log, tmp_path / "out.parquet")
    row = day["src_addr"].str.contains(".", literal=True).arg_max()
    address, pseudonym = day["src_addr"][row], pl.read_parquet(tmp_path / "out.parquet")["src_addr"][row]
    assert tocsin("pseudonym", address, pseudonym).out.split() == [address, pseudonym, pseudonym, address]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ('ports = "blur"', "no technique"),
        ('portz = "keep"', "no field"),
        ('[columns]\nhistry = "keep"', "histry, which the input lacks"),
        ('[columns]\nhistory = "permute"', "would come out empty"),
        ("k = 100000", "too few flows"),
        ("ports = ", "not valid TOML"),
    ],
)
def test_a_failed_run_leaves_things_as_they_were(tocsin, log, tmp_path, policy, message):
    (folder := tmp_path / "work").mkdir()
    (folder / "policy.toml").write_text(policy)
    (folder / "out.csv").write_text("earlier")
    done = tocsin("anonymize", log, "-o", folder / "out.csv", "--policy", folder / "policy.toml")
    assert done.code
    assert message in done.err
    assert sorted(path.name for path in folder.iterdir()) == ["out.csv", "policy.toml"]
    assert (folder / "out.csv").read_text() == "earlier"


def test_it_never_writes_over_or_among_its_inputs(day, tmp_path):
    flows.write(day, path := tmp_path / "flows.csv")
    before = path.read_bytes()
    for source, output in ((path, path), (tmp_path, tmp_path / "new.csv")):
        with pytest.raises(TocsinError, match="input"):
            anonymize(source, output)
    assert path.read_bytes() == before


def test_it_never_writes_over_its_key(log, tmp_path):
    for name in ("out.csv", "out.csv.policy.toml"):
        with pytest.raises(TocsinError, match="the key's file"):
            anonymize(log, tmp_path / "out.csv", key=tmp_path / name)


@pytest.mark.parametrize("asked", [{"policy": "binning"}, {"k": 2}])
def test_a_pipe_is_refused_where_two_passes_are_needed(tmp_path, asked):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(TocsinError, match="is a pipe"):
        anonymize(tmp_path / "pipe", tmp_path / "out.csv", **asked)


def test_under_k_the_order_of_rows_tells_nothing(monkeypatch):
    monkeypatch.setattr("tocsin.anonymization.suppression._PART_ROWS", 1000)
    frame = pl.DataFrame({"dst_port": 80, "label_weight": range(4000)})
    places = pl.concat(Suppression(2)(frame.iter_slices(500)))["label_weight"]
    assert places.sort().equals(frame["label_weight"])
    assert abs(frame.select(pl.corr("label_weight", pl.lit(places))).item()) < 0.15
    assert 0.4 < (places.diff() > 0).mean() < 0.6


@given(st.lists(st.tuples(st.integers(0, 5) | st.none(), st.integers(0, 2)), min_size=1), st.integers(1, 9))
def test_crowds_are_counted_across_batches(rows, size):
    frame = pl.DataFrame(rows, {"src_bytes": pl.Int64, "dst_bytes": pl.Int64}, orient="row")
    with tempfile.TemporaryFile() as spool:
        counter = Crowds(spool)
        for batch in frame.iter_slices(size):
            counter.add(batch)
        sizes = list(Counter(rows).values())
        assert counter.sizes() == (sizes.count(1), min(sizes))
    suppression = Suppression(2)
    kept = pl.concat(suppression(frame.iter_slices(size)))
    assert (crowds(kept) > 2).all()
    assert suppression.blanked + suppression.left_out == sum(count for count in sizes if count <= 2)
    assert len(kept) == len(frame) - suppression.left_out


@pytest.mark.parametrize("labelled", [True, False])
def test_every_flow_has_k_others_under_a_searched_policy(tocsin, day, tmp_path, labelled):
    flows.write(day if labelled else day.drop("label", "family", "attack_name"), tmp_path / "in.parquet")
    done = tocsin("anonymize", tmp_path / "in.parquet", "-o", tmp_path / "out.parquet", "--k", 10, "--json")
    hidden, report = pl.read_parquet(tmp_path / "out.parquet"), json.loads(done.out)
    assert crowds(hidden).min() == report["k"] + 1 > 10
    assert report["blanked"] < len(day) / 4
    assert hidden.select(sensitive(hidden)).n_unique() > 10


def test_the_search_sets_apart_the_port_that_tells_attacks():
    ports, sizes = [22, 80, 443, 4444, 8080] * 200, list(range(1000))
    labels = ["attack" if port == 4444 else "benign" for port in ports]
    frame = flows.conform(pl.DataFrame({"dst_port": ports, "src_bytes": sizes, "label": labels}))
    policy = search_policy([frame], 10)
    low, high = policy.rule("dst_port").edges
    assert 443 <= low < 4444 <= high < 8080
    assert policy.rule("src_bytes").technique == "black-marker"
