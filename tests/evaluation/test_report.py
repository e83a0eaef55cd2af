import json
import re
import sys
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest

from tocsin import Model, evaluate, train
from tocsin.evaluation import Plot, Report, Series
from tocsin.evaluation.drawing import lay_out
from tocsin.flows import write
from tocsin.synthetic import traffic

MANUAL = (Path(__file__).parents[2] / "docs" / "evaluation.md").read_text()


def example(language, holding):
    return next(block for block in re.findall(rf"```{language}\n(.*?)```", MANUAL, re.S) if holding in block)


@pytest.fixture
def flows(tmp_path):
    write(traffic(1200, seed=3, attack_share=0.3), tmp_path / "flows.csv")
    return tmp_path / "flows.csv"


@pytest.fixture
def bayes(tmp_path, monkeypatch):
    """The manual's method, installed as a package of its own."""
    (about := tmp_path / "packages" / "bayes-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: bayes\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[tocsin.methods]\nbayes = bayes:Bayes\n")
    (about.parent / "bayes.py").write_text(example("python", "class Bayes"))
    monkeypatch.syspath_prepend(about.parent)
    yield "bayes"
    sys.modules.pop("bayes", None)


def test_the_manuals_method_is_evaluated_with_and_without_noise(tocsin, flows, bayes, tmp_path):
    for options in ([], ["--epsilon", 50]):
        ran = tocsin(
            "evaluate", flows, "--sites", 3, "--method", bayes, "--seeds", 1, "-o", tmp_path / "r.html", *options
        )
        assert ran.code == 0, ran.err
        assert "gradient boosting, pooled" in ran.out
        score = json.loads((tmp_path / "r.json").read_text())["results"][0]["scores"]["bayes"]
        assert score["metrics"]["roc_auc"]["mean"] > 0.85
        assert bool(score["card"]["epsilon_spent"]) == bool(options)


def test_a_methods_own_baselines_can_be_left_out(tocsin, flows, bayes, tmp_path):
    options = "--sites", 3, "--method", bayes, "--seeds", 1, "--no-baselines", "--json"
    report = Report.model_validate_json(tocsin("evaluate", flows, *options, "-o", tmp_path / "r.html").out)
    assert [label for label in report.results[0].scores if "bayes" in label] == ["bayes"]
    assert "gradient boosting, pooled" in report.results[0].scores


def test_the_manuals_method_saves_and_loads(flows, bayes):
    content = train([flows], method=bayes).model.to_bytes()
    assert Model.from_bytes(content).to_bytes() == content


def test_the_manuals_experiment_runs_from_another_folder(tocsin, flows, tmp_path):
    (tmp_path / "e.toml").write_text(example("toml", "title ="))
    ran = tocsin("evaluate", tmp_path / "e.toml", "--seeds", 1, "--json", "-o", tmp_path / "r.html")
    assert ran.code == 0, ran.err
    report = Report.model_validate_json(ran.out)
    assert report == Report.model_validate_json((tmp_path / "r.json").read_text())
    assert {"boosted", "defended"} <= set(report.results[0].scores)


def test_the_page_stands_alone_and_keeps_text_as_text(bayes):
    hostile = '<script>alert("x")</script>'
    flows = traffic(800, seed=3, attack_share=0.3).with_columns(zone=pl.int_range(pl.len()) % 2)
    flows = flows.with_columns(zone=pl.format("{}{}", pl.lit(hostile), "zone"))
    deal = {"kind": "column", "column": "zone"}
    page = evaluate({hostile: flows}, title=hostile, deal=deal, methods=[bayes], seeds=2).to_html()
    assert "<script" not in page
    assert not re.search(r'src=|href="[^#]|url\(', page)
    plots = [ElementTree.fromstring(svg).get("aria-label") for svg in re.findall("<svg.*?</svg>", page, re.S)]
    assert plots == ["Precision and recall", "ROC", "Reliability", "Learning", "Each site", "Each class"]
    assert all(words in page for words in ("Model cards", 'class="confusion"', "With duplicates removed", "Wilcoxon"))


def test_a_reading_option_adds_to_those_of_the_file(tocsin, tmp_path):
    (tmp_path / "f.csv").write_text("size,verdict\n" + "1,fine\n9,nasty\n" * 20)
    (tmp_path / "e.toml").write_text('sites = ["f.csv"]\nmethods = ["logistic"]\nreading = { label = "verdict" }')
    ran = tocsin("evaluate", tmp_path / "e.toml", "--benign", "fine", "--seeds", 1, "-o", tmp_path / "r.html")
    assert ran.code == 0, ran.err


def test_an_axis_of_counts_starts_at_zero():
    series = [Series(name="s", points=[(0, 40), (1, 45)])]
    assert lay_out(Plot(title="t", x="x", y="y", series=series, from_zero=True)).y.low == 0


@pytest.mark.parametrize("points", [[], [(0, 0)], [(1, 1), (1, 1)], [(1e-9, -3), (1e9, 4)]])
@pytest.mark.parametrize("log_x", [False, True])
def test_any_points_land_on_the_canvas(points, log_x):
    plot = Plot(title="t", x="x", y="y", series=[Series(name="s", points=points)], style="dots", log_x=log_x)
    dots = re.findall(r'cx="(.*?)" cy="(.*?)"', Report(title="t", plots=[plot]).to_html())
    assert len(dots) == len(points)
    assert all(0 <= float(x) <= 480 and 0 <= float(y) <= 300 for x, y in dots)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--metric", "f2"], "no metric"),
        (["--study", "none"], "no study"),
        (["--study", "none", "--sites", "3"], "its own design"),
        (["--by", "protocol", "--sites", "3"], "cannot go with"),
        (["--quick"], "goes with --study"),
        (["--unit", "site"], "give both"),
        (["--set", "tres=3"], "tres"),
        (["--method", "gower:paper", "--epsilon", "1", "--unit", "site"], "cannot run"),
        (["--sites", "4", "--robust", "krum"], "needs 15 sites"),
        (["--sites", "0"], "deal.sites"),
        (["-o", "report.pdf"], "in .html"),
    ],
)
def test_the_command_refuses_and_writes_nothing(tocsin, flows, options, message, monkeypatch):
    monkeypatch.chdir(flows.parent)
    ran = tocsin("evaluate", flows, *options)
    assert (ran.code, message in ran.err) == (1, True)
    assert list(flows.parent.iterdir()) == [flows]


def test_the_json_never_replaces_an_input(tocsin, tmp_path):
    (tmp_path / "eve.json").write_text("{}")
    assert "also an input" in tocsin("evaluate", tmp_path / "eve.json", "-o", tmp_path / "eve.html").err
