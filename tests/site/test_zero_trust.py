"""Zero trust through the commands, and in `watch`."""

import json

import polars as pl
import pytest

from tocsin import Model, flows
from tocsin.errors import TocsinError
from tocsin.features.zero_trust import ZERO_TRUST, Memory
from tocsin.site.engine import Engine
from tocsin.site.watch import Watcher
from tocsin.synthetic import sdn

SETTINGS = 'zero_trust = {policy = "policy.toml", auth_log = "auth.jsonl"}\n'


@pytest.fixture(scope="module")
def scenario():
    return sdn(4000, seed=1, attack_share=0.3)


@pytest.fixture
def pushed(monkeypatch):
    batches, push = [], Engine.push
    monkeypatch.setattr(Engine, "push", lambda engine, batch: batches.append(batch) or push(engine, batch))
    return batches


def test_train_score_and_detect_take_a_policy(tocsin, scenario, tmp_path):
    scenario.write(tmp_path)
    log, model = tmp_path / "conn.log", tmp_path / "model"
    trust = "--zero-trust", tmp_path / "policy.toml", "--auth-log", tmp_path / "auth.jsonl"
    assert tocsin("train", log, "-o", model, *trust).code == 0
    assert set(Model.load(model).predictor.reads) & set(ZERO_TRUST)
    assert "Risk tier: " in tocsin("detect", log, "--model", model, *trust).out
    alert = tocsin("detect", log, "--model", model, "--output-format", "eve", *trust).out.splitlines()[0]
    assert json.loads(alert)["tocsin"]["zero_trust"]["tier"] in range(1, 6)
    assert "zero-trust" in tocsin("score", log, "--model", model, "-o", tmp_path / "scores.csv").err
    assert "one for each" in tocsin("train", log, "-o", model, *trust, *trust).err


def test_a_growing_log_and_a_restart_give_what_one_pass_does(home, script, scenario, pushed):
    scenario.write(home.path)
    (home.path / "settings.toml").write_text(SETTINGS)
    (home.path / "auth.jsonl").write_text("")
    table, written = flows.read(scenario.log), 0
    for half in table.iter_slices(2000):
        with Watcher(home, [script]) as watcher:
            for batch in half.iter_slices(1000):
                due = scenario.events.filter(pl.col("time") <= batch["start"].max())[written:]
                with (home.path / "auth.jsonl").open("a") as log:
                    log.write(due.write_ndjson())
                written += len(due)
                script.feed(watcher, batch)
    # The journal is pushed again at a restart.
    seen = pl.concat(pushed).unique("uid", maintain_order=True)
    assert seen.select(ZERO_TRUST).equals(scenario.zero_trust().see(table, Memory()).select(ZERO_TRUST))
    assert home.incidents.find()["zero_trust"].is_not_null().any()


def test_a_bad_policy_is_refused_at_the_start_and_passed_over_later(home, script, scenario, pushed):
    scenario.write(home.path)
    (home.path / "settings.toml").write_text(SETTINGS)
    said = []
    with Watcher(home, [script], say=said.append) as watcher:
        (home.path / "policy.toml").write_text("segments = 3")
        (home.path / "auth.jsonl").unlink()
        script.feed(watcher, flows.read(scenario.log)[:100])
    assert pushed[0]["context_zt_confidence"].max() > 0
    assert all(any(part in message for message in said) for part in ("last good policy", "auth.jsonl"))
    with pytest.raises(TocsinError, match="line 1: segments"), Watcher(home, [script]):
        pass


def test_an_anonymised_site_keeps_the_scores_and_no_user(home, script, scenario, pushed):
    scenario.write(home.path)
    (home.path / "settings.toml").write_text(f'{SETTINGS}anonymize = "default"')
    with Watcher(home, [script]) as watcher:
        script.feed(watcher, flows.read(scenario.log))
    assert ("zt_user" in pushed[0], pushed[0]["context_zt_tier"].null_count()) == (False, 0)
    assert home.responses.blocks() == []
