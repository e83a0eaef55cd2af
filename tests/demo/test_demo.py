import json
import shlex

import polars as pl
import pytest

from tocsin import demo, read_flows
from tocsin.errors import TocsinError
from tocsin.site import Change, Home, Query
from tocsin.synthetic import ATTACKS, traffic, write_zeek


def test_the_reader_finds_in_a_written_log_what_the_generator_made(tmp_path):
    rows = traffic(5_000, seed=0)
    write_zeek(rows, tmp_path / "conn.log")
    flows = read_flows(tmp_path / "conn.log")
    assert flows["src_addr"].to_list() == rows["id.orig_h"].to_list()
    assert flows["dst_bytes"].to_list() == rows["resp_ip_bytes"].to_list()
    hostile = rows["label"] == "Malicious"
    assert flows.filter(hostile)["family"].to_list() == rows.filter(hostile)["detailedlabel"].to_list()


def test_the_shared_model_catches_what_a_site_had_not_seen(tocsin, tmp_path):
    ran = tocsin("demo", "--folder", tmp_path, "--seed", 1, "--json")
    assert ran.code == 0
    result = json.loads(ran.out)
    assert result["synthetic"] is True
    unseen, benign = result["unseen_attacks"], result["benign"]
    assert unseen["shared"] > max(2 * unseen["alone"], 0.3 * unseen["flows"])
    assert benign["shared"] < 0.01 * benign["flows"]
    assert result["incidents"]

    site = result["sites"][2]
    assert set(read_flows(site["training_log"])["family"]) & set(ATTACKS) == set(site["trained_on"])
    assert "Malicious" not in (tmp_path / site["later_log"]).read_text()
    assert tocsin("score", site["later_log"], "--model", result["model"], "-o", tmp_path / "scores.csv").code == 0
    flagged = (pl.read_csv(tmp_path / "scores.csv")["probability"] > 0.5).sum()
    assert flagged == site["benign"]["shared"] + sum(attack["shared"] for attack in site["attacks"].values())


def test_the_demo_says_that_it_is_synthetic_and_its_next_commands_run(tocsin, tmp_path):
    ran = tocsin("demo", "--folder", tmp_path / "my demo")
    assert ran.code == 0
    assert "synthetic" in ran.out
    assert all(family in ran.out for family in ATTACKS)
    lines = ran.out.partition("Try next:\n")[2].splitlines()
    assert [tocsin(*shlex.split(line)[1:]).code for line in lines[:3]] == [0, 0, 0]
    assert shlex.split(lines[-1]) == ["tocsin", "console", "--home", str(tmp_path / "my demo" / "home")]


def test_a_rerun_gives_the_same_result_and_keeps_what_people_did_in_its_home(tmp_path):
    first = demo.run(tmp_path, seed=2, flows=2_000)
    with Home(first.home) as home:
        assert [held.stage for held in home.models.held()] == ["shadow", "current", "previous"]
        home.triage.apply(Query(), Change(note="seen"), who="ada")
    assert demo.run(tmp_path, seed=2, flows=2_000).report() == first.report()
    with Home(first.home) as home:
        assert home.triage.history(first.incidents["id"][0])[-1]["who"] == "ada"


def test_a_home_that_is_not_the_demos_is_left_alone(tmp_path):
    with Home(tmp_path / "home"), pytest.raises(TocsinError, match="not the demo's"):
        demo.run(tmp_path)


def test_a_file_in_place_of_the_folder_is_refused(tocsin, tmp_path):
    (tmp_path / "taken").write_text("mine")
    ran = tocsin("demo", "--folder", tmp_path / "taken")
    assert (ran.code, ran.out) == (1, "")
    assert "is not a folder" in ran.err
