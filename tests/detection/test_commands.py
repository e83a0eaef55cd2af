import json
import re

import polars as pl
import pytest

from tocsin.synthetic import traffic, write_zeek


@pytest.fixture
def folder(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    write_zeek(traffic(2000, seed=0, attack_share=0.2), tmp_path / "conn.log")
    write_zeek(traffic(500, seed=0, attacks=()), tmp_path / "usual.log")
    (tmp_path / "empty.log").touch()
    (tmp_path / "other.csv").write_text("width,height,label\n1,2,benign\n3,4,attack\n")
    model.save("model.tocsin")
    return tmp_path


def test_score_writes_a_row_a_flow(tocsin, folder):
    assert not tocsin("score", "conn.log", "--model", "model.tocsin", "--baseline", "usual.log", "-o", "out.csv").code
    scores = pl.read_csv("out.csv")
    assert (len(scores), scores.columns) == (2000, ["probability", "family", "novelty", "risk"])


def test_detect_prints_results_apart_from_messages(tocsin, folder):
    table, eve = (tocsin("detect", "conn.log", "--output-format", kind) for kind in ("table", "eve"))
    alerts = [json.loads(line) for line in eve.out.splitlines()]
    assert f"{len(alerts)} incidents in 2,000 flows" in table.err
    assert "alerts a day" in table.err
    assert "Scan from" in table.out


def test_flows_without_times_are_pointed_out(tocsin, folder):
    tocsin("flows", "conn.log", "-o", "flows.csv")
    pl.read_csv("flows.csv", infer_schema=False).drop("start").write_csv("untimed.csv")
    for options in ((), ("--model", "model.tocsin")):
        assert "2,000 flows lack a time or an address" in tocsin("detect", "untimed.csv", *options).err


@pytest.mark.parametrize("command", ["score", "detect"])
def test_every_reading_option_of_flows_is_there(tocsin, command):
    flows, own = (set(re.findall(r"--[a-z-]+", tocsin(name, "--help").out)) for name in ("flows", command))
    assert flows - own <= {"--json", "--output"}


def test_a_label_column_can_be_named_for_calibration(tocsin, folder):
    tocsin("flows", "conn.log", "-o", "flows.csv")
    table = pl.read_csv("flows.csv", infer_schema=False).drop("family", "attack_name", "label_weight")
    table.with_columns(verdict=pl.col("label").replace("benign", "fine")).drop("label").write_csv("own.csv")
    options = "--calibrate", "own.csv", "--label", "verdict", "--benign", "fine", "--recall-floor", 0.9
    done = tocsin("detect", "conn.log", "--model", "model.tocsin", *options)
    assert "a recall of 90%" in done.err
    assert "on 2,000 flows. Cross-validated Brier score 0.0" in done.err


@pytest.mark.parametrize("command", [["detect"], ["score", "-o", "out.csv"]])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.log", "missing.log does not exist"),
        ("empty.log", "empty.log"),
        ("conn.log --model conn.log", "not a Tocsin model"),
        ("conn.log --model missing", "cannot read the model"),
        ("other.csv --model model.tocsin", "missing columns"),
        ("conn.log --baseline missing.log", "missing.log does not exist"),
        ("conn.log --baseline other.csv --model model.tocsin", "missing columns"),
        ("conn.log --calibrate usual.log", "at least 20 flows"),
        ("conn.log --home-network 10.0.0.300/8", "home_networks"),
        ("conn.log --false-alarm-rate 5", "false_alarm_rate"),
        ("conn.log --alerts-per-day 5 --false-alarm-rate 0.1", "only one"),
        ("conn.log --recall-floor 0.9", "needs labelled flows"),
    ],
)
def test_bad_input_gets_a_message_and_writes_nothing(tocsin, folder, command, arguments, message):
    done = tocsin(*command, *arguments.split())
    assert (done.code, done.out) == (1, "")
    assert message in done.err
    assert not (folder / "out.csv").exists()


def test_score_does_not_overwrite_its_input(tocsin, folder):
    before = (folder / "other.csv").read_text()
    assert tocsin("score", "conn.log", "--baseline", "other.csv", "-o", "other.csv").code == 1
    assert (folder / "other.csv").read_text() == before


def test_a_baseline_of_another_kind_is_pointed_out(tocsin, folder):
    (folder / "sizes.csv").write_text("width,height\n" + "1,2\n" * 100)
    assert "baseline flows are of another kind" in tocsin("detect", "conn.log", "--baseline", "sizes.csv").err
    assert "another kind" not in tocsin("detect", "conn.log", "--baseline", "usual.log").err


def test_home_networks_that_hold_no_flow_are_pointed_out(tocsin, folder, tmp_path):
    tocsin("flows", "conn.log", "-o", "flows.csv")
    flows = pl.read_csv("flows.csv", infer_schema=False).drop("local_orig", "local_resp")
    flows.with_columns(pl.col("src_addr", "dst_addr").str.replace(r"^10\.0\.", "198.19.")).write_csv("public.csv")
    assert "--home-network" in tocsin("detect", "public.csv").err
    assert "--home-network" not in tocsin("detect", "public.csv", "--home-network", "198.19.0.0/16").err
    assert "--home-network" not in tocsin("detect", "conn.log").err
    assert "home_networks" in tocsin("watch", "public.csv", "--once", "--home", tmp_path / "home").err
