"""What each released format version stored still opens whole. make.py says how the archives are made."""

import json
import shutil
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from system import need

import tocsin as api
from tocsin.deployment.audit import AuditLog
from tocsin.federation import Ledger
from tocsin.site import Home
from tocsin.site.sensors import sensor_health
from tocsin.synthetic import traffic, write_zeek


@pytest.fixture(params=["v1"])
def kept(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"{request.param}.zip"), tmp_path)
    return tmp_path


def expected(kept):
    return json.loads((kept / "expected.json").read_text())


@pytest.mark.parametrize("method", ["boosted", "logistic", "forest", "gower", "graph"])
def test_a_model_scores_as_it_did(kept, method):
    need(modules=["torch"] * (method == "graph"))
    scores = api.score(kept / "conn.log", kept / f"{method}.model")
    assert scores["probability"].to_list() == pytest.approx(expected(kept)["probability"][method], abs=1e-3)


def test_a_home_keeps_its_contents_and_watch_carries_on(kept, tocsin):
    with Home(kept / "home", create=False) as home:
        assert set(home.incidents.find()["id"]) == set(expected(kept)["incidents"])
        assert set(home.labelled_flows()["label"]) == {"attack"}
        assert len(home.allow.entries()) == 1
        assert home.models.load(home.models.at("current").id).card.method == "boosted"
        assert home.settings.keep_days == 36500
        before = sum(health.flows for health in sensor_health(home.store).values())
    write_zeek(later := traffic(300, seed=5, day=1), kept / "later.log")
    assert tocsin("watch", kept / "later.log", "--once", "--home", kept / "home").code == 0
    with Home(kept / "home") as home:
        assert sum(health.flows for health in sensor_health(home.store).values()) == before + len(later)


def test_the_audit_log_verifies_and_grows(kept):
    audit = AuditLog(kept, Ed25519PrivateKey.from_private_bytes(bytes(32)))
    audit.append("left")
    assert [entry["event"] for entry in audit.entries()] == ["joined", "backed up", "left"]
    assert audit.verify().problem is None


def test_the_ledger_gives_no_budget_back(kept):
    assert Ledger(kept / "ledger.sqlite").spent() == 0.25
