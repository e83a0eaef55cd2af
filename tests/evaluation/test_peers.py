import sys

import numpy as np
import pytest
from system import need

from tocsin.errors import InputError, TocsinError
from tocsin.evaluation import evaluate, preparation, run_study
from tocsin.evaluation.preparation import Scaler, balance, clean, select
from tocsin.features import Examples, decode_numbers, encode_numbers
from tocsin.features.trail import TRAIL_FEATURES
from tocsin.flows import read
from tocsin.synthetic import traffic, write_zeek


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    monkeypatch.setattr(preparation, "_RANKING_TREES", 20)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def examples(classes, **columns):
    codes = {name: encode_numbers(np.asarray(values, np.float32)) for name, values in columns.items()}
    return Examples(codes, np.asarray(classes, np.uint8), np.full(len(classes), 16, np.uint8))


def test_cleaning_drops_repeats_and_flows_that_lack_what_most_have(rng):
    nan = np.nan
    given = examples([0, 0, 1, 0, 0], a=[1, 1, 1, 2, nan], b=[5, 5, 5, 6, 7], rare=[nan, nan, nan, 3, nan])
    kept = clean(given, rng)
    assert kept.classes.tolist() == [0, 1, 0]
    assert decode_numbers(kept.codes["b"]).tolist() == [5, 5, 6]


def test_the_scaling_is_chosen_for_each_column_from_the_training_rows(rng):
    train = np.column_stack([rng.normal(50, 5, 400), rng.exponential(10, 400)]).astype(np.float32)
    scaler = Scaler().fit(train)
    bell, tail = scaler.transform(train).T
    assert (bell.mean(), bell.std(), tail.min(), tail.max()) == pytest.approx((0, 1, 0, 1), abs=1e-4)
    absent, far = scaler.transform(np.array([[np.nan, 1e4]], np.float32))[0]
    assert absent == pytest.approx(np.median(bell), abs=1e-4)
    assert far > 1


def test_selection_drops_a_monotone_copy_and_keeps_45_with_the_telling_one(rng):
    noise = {f"noise_{number:02}": rng.random(300) for number in range(50)}
    signal = rng.random(300)
    kept = select(examples(signal > 0.5, **noise, signal=signal, signal_copy=np.exp(20 * signal)), rng).codes
    assert len(kept) == 45
    assert "signal" in kept
    assert "signal_copy" not in kept


def test_balancing_leaves_60_percent_benign_and_invents_no_port_or_trail(rng):
    classes = np.repeat([0, 1, 2, 3], [2000, 200, 100, 10])
    columns = {
        "size": 1000 * classes + rng.uniform(0, 500, len(classes)),
        "dst_port": rng.choice([22, 443], len(classes)),
    }
    given = examples(classes, **columns, **{TRAIL_FEATURES[0]: rng.choice([1, 99], len(classes))})
    made = balance(given, rng)
    assert np.bincount(made.classes).tolist() == [600, 200, 100, 100]
    sizes = decode_numbers(made.codes["size"][made.classes == 3])
    assert len(set(sizes)) > 30
    assert 3000 <= sizes.min() < sizes.max() <= 3500
    for name in ("dst_port", TRAIL_FEATURES[0]):
        assert set(made.codes[name]) == set(given.codes[name])


def test_with_no_hosts_the_baselines_that_need_no_graph_run_and_the_others_say_why():
    need(modules=["torch", "xgboost"])
    flows = read(traffic(500, seed=0, attack_share=0.3, attacks=["scan", "flood"])).drop("src_addr", "dst_addr")
    names = ("random-forest", "xgboost", "autoencoder", "cnn-lstm", "gat")
    quick = {"method": "boosted", "settings": {"trees": 2, "family_trees": 2}}
    (result,) = evaluate([flows], methods=[quick], peers=names, seeds=1).results
    assert result.scores["random-forest"].mean("accuracy") > 0.9
    assert result.scores["xgboost"].mean("accuracy") > 0.9
    assert "autoencoder" in result.scores
    assert result.failures.keys() == {"cnn-lstm", "gat"}
    assert "two addresses" in result.failures["gat"]


@pytest.mark.parametrize(("peer", "module", "extra"), [("xgboost", "xgboost", "lab"), ("gat", "torch", "neural")])
def test_a_missing_extra_is_named_before_any_training(peer, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    flows = traffic(200, seed=0, attack_share=0.3)
    with pytest.raises(TocsinError, match=rf"\[{extra}\]"):
        evaluate([flows], peers=[peer], seeds=1, progress=lambda *_: pytest.fail("it began to train"))


def test_the_study_gives_its_tables_and_marks_the_scenario_synthetic(tmp_path, monkeypatch):
    need(modules=["torch", "xgboost"])
    from tocsin.evaluation.studies import graph

    monkeypatch.setattr(graph, "_QUICK", {"rounds": 2, "epoch_flows": 32, "width": 8})
    monkeypatch.setattr(graph, "_QUICK_EPOCHS", 1)
    monkeypatch.setattr(graph, "_SDN_FLOWS", 2000)
    write_zeek(traffic(400, seed=0, attack_share=0.3, attacks=["scan"]), tmp_path / "conn.log")
    report = run_study("graph", [tmp_path / "conn.log"], seeds=1, quick=True)
    assert not any(result.failures for result in report.results)
    labels = {table.title: [row[0] for row in table.rows] for table in report.tables}
    assert len(labels["The given files: comparison"]) == 8
    assert "graph, no zero trust" not in labels["The given files: ablations"]
    assert len(labels["The SDN scenario (synthetic): ablations"]) == 6
    assert "synthetic" in report.to_html()


def test_the_study_refuses_a_file_with_no_hosts(tmp_path):
    need(modules=["torch"])
    (tmp_path / "flows.csv").write_text("duration,src_bytes,label\n1,10,benign\n2,99,attack\n")
    with pytest.raises(InputError, match="no hosts or no times"):
        run_study("graph", [tmp_path / "flows.csv"])
