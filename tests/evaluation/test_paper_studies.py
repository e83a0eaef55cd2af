"""Each paper's study, from the command line, on small made-up files."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier

from tocsin.evaluation import Central, Study, running
from tocsin.evaluation.studies import forest, gower
from tocsin.evaluation.studies.logistic import labelled
from tocsin.flows import ReadOptions, read


@pytest.fixture(autouse=True)
def _quick_baseline(monkeypatch):
    tree = Central("gradient boosting, pooled", lambda seed: DecisionTreeClassifier(max_depth=3, random_state=seed))
    monkeypatch.setattr(running, "GRADIENT_BOOSTING", tree)


@pytest.fixture
def study(tocsin, tmp_path):
    def run(name, **files):
        for stem, frame in files.items():
            frame.write_csv(tmp_path / f"{stem}.csv")
        paths = [tmp_path / f"{stem}.csv" for stem in files]
        ran = tocsin("evaluate", *paths, "--study", name, "--quick", "--seeds", 1, "-o", tmp_path / "report.html")
        if not ran.code:
            ran.report = json.loads((tmp_path / "report.json").read_text())
            assert not any(result["failures"] for result in ran.report["results"])
        return ran

    return run


def flows(count, seed=0):
    """Attacks send more."""
    random = np.random.default_rng(seed)
    attack = random.random(count) < 0.5
    columns = {
        "src_bytes": random.normal(2000 + 1500 * attack, 300).astype(int),
        "service": random.choice(["dns", "http", "smtp"], count),
        "ct_srv_src": random.integers(9, size=count),
        "label": np.where(attack, "Fuzzers", "Normal"),
    }
    return pl.DataFrame(columns)


def rows_of(table):
    """Each row by its first cell, as a mean for each heading."""
    means = [[cell["mean"] if isinstance(cell, dict) else cell for cell in row] for row in table["rows"]]
    return {row[0]: dict(zip(table["headings"], row, strict=True)) for row in means}


def test_a_study_applies_the_reading_options_once(tmp_path):
    flows(200).rename({"label": "verdict"}).write_csv(path := tmp_path / "flows.csv")
    study = Study([path], reading=ReadOptions(label="verdict"))
    for settings in ({}, {"sites": {"prepared": study.read(path)[0]}}):
        assert len(study.trial(**settings).test.examples) == 40


def test_the_forest_study_follows_the_papers_protocol(study, monkeypatch):
    monkeypatch.setitem(forest._MARKS, "ct_srv_src", forest.DataSet(**{**vars(forest.UNSW), "trees": 5}))
    rare_attack = flows(30, seed=1).with_columns(label=pl.lit("Worms"))
    small_site = flows(40, seed=2).with_columns(service=pl.lit("ftp"))
    report = study("forest", unsw=pl.concat([flows(1800), rare_attack, small_site])).report
    row = rows_of(report["tables"][0])["UNSW-NB15"]
    assert (row["Flows"], row["Sites"], row["Paper"]) == (1800, 3, 0.7913)
    assert min(row["forest"], row["forest:paper"], row["boosted"]) > 0.95
    assert "service:text" not in report["results"][0]["scores"]["forest"]["card"]["layouts"][0]
    assert [len(plot["series"]) for plot in report["plots"]] == [4, 4]


def test_the_logistic_study_takes_sites_with_other_columns_and_derived_labels(study):
    losses = pl.DataFrame({"src_bytes": range(3500, 3520), "total_loss": range(1, 21)})
    report = study("logistic", a=flows(400), b=flows(400, seed=1).drop("ct_srv_src"), losses=losses).report
    assert report["results"][0]["sites"]["losses.csv"] == {"unnamed": 20}
    assert rows_of(report["tables"][0])["logistic"]["ROC-AUC within sites"] > 0.95
    assert [row[1] for row in report["tables"][1]["rows"]] == ["0", "0.05", "0.1"] * 2
    assert rows_of(report["tables"][2])["Floor of 0.70"]["logistic"] == "signed off"


@pytest.mark.parametrize(
    ("columns", "labels"),
    [
        ({"Damage (USD)": [0.0, 0.5, None], "2020 Losses": [0, 0, None]}, ["benign", "attack"]),
        ({"Category": ["Normal", "Phishing", None]}, ["benign", "attack", None]),
    ],
)
def test_derived_labels_are_never_imputed_and_leave_no_column_behind(columns, labels, tmp_path):
    derived, notes = labelled(read(pl.DataFrame({**columns, "size": [1, 2, 3]})), tmp_path / "a.csv")
    assert derived["label"].to_list() == labels
    assert {column.name for column in derived if column.count()} <= {"size", "label", "family", "attack_name"}
    assert "has no labels" in notes[0]


def test_the_gower_study_runs_balanced_unbalanced_with_attention_and_centralised(study, monkeypatch):
    monkeypatch.setattr(gower, "PAPER", {2: 0.5})
    monkeypatch.setattr(gower, "PAPER_CENTRAL", {250: 0.5})
    monkeypatch.setattr(gower, "_QUICK", {"landmarks": 20, "rounds": 2, "local_epochs": 1})
    monkeypatch.setattr(gower, "_CENTRAL", gower._CENTRAL | {"rounds": 2})
    skewed = pl.concat([flows(300), flows(300, seed=1).filter(label="Normal")])
    report = study("gower", ton=skewed).report
    runs = rows_of(report["tables"][0])
    assert runs["2 sites, unbalanced"]["Flows"] == len(skewed)
    assert runs["2 sites, balanced"]["Flows"] == 2 * len(skewed.filter(label="Fuzzers"))
    assert all(run["gower"] > 0.9 for run in runs.values())
    assert all(None not in row for table in report["tables"] for row in table["rows"])


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("forest", {"a": flows(50).drop("ct_srv_src")}, "none of"),
        ("forest", {"a": flows(50)}, "needs 800"),
        ("logistic", {"a": flows(50)}, "two sites or more"),
        ("logistic", {"a": flows(50), "b": flows(50).drop("label")}, "no label, loss or category"),
        ("gower", {"a": flows(50).drop("label")}, "needs benign flows and attacks"),
    ],
)
def test_files_that_do_not_suit_a_study_are_refused(study, name, files, message):
    ran = study(name, **files)
    assert (ran.code, message in ran.err) == (1, True)
