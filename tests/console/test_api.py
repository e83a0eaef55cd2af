import csv
import io
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import polars as pl
import pytest
from incident_frames import incident

from tocsin.deployment import HubFolder, SiteFolder
from tocsin.detection import DetectionSettings
from tocsin.site import Query, store
from tocsin.site.aim import with_aim
from tocsin.site.blocks import Blocks
from tocsin.site.sensors import Health

ONE, TWO, THREE = (f"{number:016x}" for number in (1, 2, 3))
PAGES = ("/incidents", "/allow", "/blocks", "/detector", "/sensors", "/federation", "/actions")


def numbers(reply):
    return [int(row["id"], 16) for row in reply.json["incidents"]]


@pytest.mark.parametrize("path", PAGES)
def test_an_empty_page_says_what_to_do_and_has_json_too(ada, path):
    page = ada.get(path + "?kind=triage" * (path == "/actions"))
    assert page.status_code == 200
    assert 'class="empty"' in page.text or "tocsin model offer" in page.text
    assert isinstance(ada.get(f"/api{path}").json, dict)


def test_the_list_is_ordered_filtered_and_paged(ada, stocked):
    assert numbers(ada.get("/api/incidents")) == [3, 2, 1]
    assert numbers(ada.get("/api/incidents?q=10.0.0.9&direction=inbound&severity=")) == [2]
    second = ada.get("/api/incidents?limit=1&offset=1")
    assert (numbers(second), second.json["total"], second.json["more"]) == ([2], 3, True)
    assert second.json["incidents"][0]["last"] == "2026-03-02T12:00:00Z"
    assert "No more" in ada.get("/incidents?offset=9").text
    assert ada.get("/incidents", headers={"X-Revision": str(second.json["revision"])}).status_code == 204


def test_among_equal_risks_the_more_severe_comes_first(ada, home):
    home.incidents.record(pl.concat([incident(1, risk=0.9999, severity="low"), incident(2, risk=0.999)]))
    assert numbers(ada.get("/api/incidents")) == [2, 1]


def test_a_count_that_is_cut_short_says_so(ada, stocked, monkeypatch):
    monkeypatch.setattr(store, "_STEPS", 1)
    monkeypatch.setattr(store, "_LOOKS", 1)
    path = "/api/incidents?port=22&limit=1"
    assert [ada.get(path + more).json["exact"] for more in ("", "&exact=true")] == [False, True]
    assert [ada.get(f"/api/allow/preview?port=22{more}").json["exact"] for more in ("", "&exact=true")] == [False, True]
    assert "2+ matches" in ada.get(path.removeprefix("/api")).text


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/incidents?q=prot:22", 400, "no filter"),
        ("/incidents?sevrity=high", 400, "no filter"),
        ("/incidents?q=10.0.0.300", 400, "not an address"),
        ("/incidents?port=1&port=2", 400, "twice"),
        ("/incidents?since=soon", 400, "cannot read the time"),
        ("/incidents?offset=-1", 400, "offset"),
        ("/incidents/export?format=xls", 400, "format"),
        ("/incidents/ffff", 404, "no incident ffff"),
        ("/incidents/0000", 404, "more than one"),
        ("/allow/preview?source=0.0.0.0/0", 400, "everything"),
        ("/allow/preview?port=22&exact=maybe", 400, "exact"),
        ("/actions?before=" + "9" * 30, 400, "before"),
        ("/blocks?state=gone", 400, "state"),
        ("/nothing", 404, "not found"),
    ],
)
def test_a_bad_request_gets_a_clear_page_and_clear_json(ada, stocked, path, status, message):
    page, data = ada.get(path), ada.get(f"/api{path}")
    assert (page.status_code, data.status_code) == (status, status)
    assert message in page.text.lower()
    assert message in data.json["error"].lower()


@pytest.mark.parametrize(
    "body",
    [
        *("[]", "{", "{}", '{"ids": []}', '{"all": true}', '{"all": true, "status": "gone"}', "[" * 100_000),
        *(
            '{"all": true, "do": []}',
            '{"all": true, "ids": ["1"], "status": "closed"}',
            '{"all": true, "note": "\\ud800"}',
        ),
        *('{"ids": ["\\ud800"], "status": "closed"}', '{"all": true, "status": "closed", "seen": -1}'),
    ],
    ids=lambda body: body[:50],
)
def test_a_bad_change_changes_nothing(ada, stocked, body):
    before = stocked.incidents.revision
    assert ada.post("/api/incidents/triage", data=body).status_code == 400
    assert stocked.incidents.revision == before


def test_a_bulk_change_reaches_every_match_but_none_that_came_later(ada, stocked):
    listed = ada.get("/api/incidents?port=22&limit=1").json
    stocked.incidents.record(incident(4))
    change = {"all": True, "up_to": listed["up_to"], "status": "closed", "verdict": "benign", "owner": "me"}
    done = ada.post("/api/incidents/triage?port=22&limit=1", json=change).json
    assert numbers(ada.get("/api/incidents?q=status:closed owner:ada")) == [2, 1]
    assert ada.post(f"/api/actions/{done['action']}/undo").json == {"incidents": 2}
    assert ada.get("/api/incidents").json["total"] == 4
    logged = [(action["who"], action["kind"]) for action in ada.get("/api/actions").json["actions"]]
    assert logged[:2] == [("ada", "undo"), ("ada", "triage")]


def test_a_mistake_in_a_script_neither_widens_a_change_nor_passes_for_one(ada, stocked):
    unset = ada.post("/api/incidents/triage?source=", json={"all": True, "status": "closed"})
    assert (unset.status_code, "source is empty" in unset.json["error"]) == (400, True)
    assert ada.post("/api/incidents/triage", json={"ids": [ONE, "ffff"], "status": "closed"}).status_code == 404
    assert ada.get("/api/incidents").json["total"] == 3


def test_a_pasted_id_finds_a_closed_incident_under_the_right_tab(ada, stocked):
    flow = ada.get(f"/api/incidents/{TWO}").json["incident"]["samples"][0]["community_id"]
    ada.post(f"/api/incidents/{TWO}", json={"status": "closed"})
    for pasted in (f"q={TWO}", f"community_id={flow}"):
        assert numbers(ada.get(f"/api/incidents?{pasted}")) == [2]
        assert "aria-current=true>All" in ada.get(f"/incidents?{pasted}").text


def test_an_undo_keeps_a_verdict_that_a_colleague_has_given_too(ada, script, stocked):
    done = ada.post("/api/incidents/triage", json={"ids": [ONE, TWO], "verdict": "attack"}).json
    script("bo").post(f"/api/incidents/{ONE}", json={"verdict": "attack"})
    assert ada.post(f"/api/actions/{done['action']}/undo").json == {"incidents": 1}
    assert numbers(ada.get("/api/incidents?verdict=attack")) == [1]


def test_a_verdict_from_a_stale_page_overrules_nobody(ada, script, stocked):
    bo, path = script("bo", "analyst"), f"/api/incidents/{ONE}"
    seen = bo.get(path).json["seen"]
    ada.post(path, json={"verdict": "attack", "seen": seen})
    refused = bo.post("/api/incidents/triage", json={"all": True, "verdict": "benign", "seen": seen})
    assert (refused.status_code, "ada" in refused.json["error"]) == (409, True)
    assert stocked.incidents.count(Query(verdict="benign")) == 0
    assert bo.post(path, json={"verdict": "attack", "note": "agreed", "seen": seen}).status_code == 200
    assert bo.post(path, json={"verdict": "benign", "seen": bo.get(path).json["seen"]}).status_code == 200
    assert [action["change"]["verdict"] for action in bo.get(path).json["history"]] == ["attack", "attack", "benign"]


def test_two_analysts_at_once_lose_no_verdict(script, home):
    home.incidents.record(pl.concat(incident(number) for number in range(30)))

    def judge(client, verdict, order):
        change = {"verdict": verdict, "seen": 0}
        return {
            number for number in order if client.post(f"/api/incidents/{number:016x}", json=change).status_code == 200
        }

    with ThreadPoolExecutor(2) as threads:
        clients, orders = [script("ada"), script("bo")], [range(30), range(29, -1, -1)]
        attacks, benign = threads.map(judge, clients, ["attack", "benign"], orders)
    assert len(attacks) + len(benign) == 30
    for verdict, accepted in {"attack": attacks, "benign": benign}.items():
        assert {int(name, 16) for name in home.incidents.find(Query(verdict=verdict))["id"]} == accepted


def test_a_locked_store_can_be_read_and_a_change_says_why_it_failed(ada, stocked, monkeypatch):
    monkeypatch.setattr(store, "_WAIT_SECONDS", 0)
    with closing(sqlite3.connect(stocked.store.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert ada.get("/incidents").status_code == 200
        page = ada.post(f"/incidents/{ONE}", data={"do": "close"})
    assert (page.status_code, "locked" in page.text, "Nothing was changed" in page.text) == (503, True, True)


def test_an_incident_has_its_flows_ids_and_its_hosts_other_incidents(ada, stocked):
    stocked.incidents.record(incident(4, family="flood"))
    found = ada.get(f"/api/incidents/{ONE}").json
    assert found["incident"]["samples"][0]["community_id"].startswith("1:")
    assert [int(other["id"], 16) for other in found["related"]] == [4]
    assert "10.0.0.5" in found["summary"]["text"]


def test_incidents_without_times_hosts_or_flows_have_pages(ada, home):
    nothing = {"first": None, "last": None, "direction": None, "samples": [], "drivers": []}
    home.incidents.record(
        pl.concat([incident(1, src=[None], dst=[None], ports=[None], **nothing), incident(2, **nothing)])
    )
    assert [ada.get(path).status_code for path in ("/incidents", f"/incidents/{ONE}", f"/incidents/{TWO}")] == [200] * 3


def test_text_from_traffic_stays_text(ada, home):
    markup, formula = '"><img src=x>', "=1+1"
    driver = {"feature": markup, "text": f"{formula} {markup}; {markup}", "weight": 1.0}
    home.incidents.record(
        incident(1, src=[markup], dst=[formula], title=f"@{markup}", protocol=markup, drivers=[driver])
    )
    health = Health(heard=0, skipped={markup: 1}, nulled={markup: 1})
    home.store.run("INSERT INTO sensors VALUES (?, ?)", [markup, health.model_dump_json()])
    ada.post(f"/api/incidents/{ONE}", json={"owner": markup, "note": markup})
    ada.post("/api/allow", json={"port": 1, "reason": markup})
    paths = "/incidents", f"/incidents/{ONE}", f"/incidents?q={markup}", "/allow", "/allow/preview?port=22"
    for path in (*paths, "/sensors", "/actions", f"/incidents/{markup}"):
        page = ada.get(path).text
        assert ("<img src=x" in page, "&lt;img src=x" in page) == (False, True), path
    (row,) = csv.DictReader(io.StringIO(ada.get("/api/incidents/export").text))
    assert not any(cell.startswith(("=", "@")) for cell in row.values())
    assert row["dst_addr"] == f"'{formula}"


def test_an_export_holds_every_match(ada, stocked):
    assert pl.read_csv(ada.get("/incidents/export?port=22&limit=1").data, infer_schema=False)["id"].to_list() == [
        TWO,
        ONE,
    ]
    assert ada.get("/incidents/export?port=1").text.count("\n") == 1
    for form in ("eve", "ocsf"):
        assert len([json.loads(line) for line in ada.get(f"/incidents/export?format={form}").text.splitlines()]) == 3


def test_an_entry_is_previewed_added_and_removed(ada, stocked):
    preview = ada.get("/api/allow/preview?source=10.0.0.0/16").json
    assert (preview["hidden"], [row["id"] for row in preview["examples"]]) == (2, [TWO, ONE])
    added = ada.post("/api/allow", json={"source": "10.0.0.0/16", "reason": "our scanner", "expires": "30d"}).json
    assert (added["hidden"], numbers(ada.get("/api/incidents"))) == (2, [3])
    assert ada.get("/api/allow").json["entries"][0]["entry"]["source"] == "10.0.0.0/16"
    assert ada.post(f"/api/allow/{added['number']}/remove").json == {"reopened": 2}


def test_a_block_is_approved_and_undone(ada, home, monkeypatch):
    firewall = []
    monkeypatch.setattr(
        "tocsin.response.enforcers.Nftables.replace", lambda _, blocks: firewall.append(list(map(str, blocks)))
    )
    home.incidents.record(incident(1, family="password_guessing", src=["198.18.0.7"], direction="inbound", risk=0.99))
    path = f"/api/blocks/{Blocks(home.store).propose(ONE, '198.18.0.7', 'a test').number}"
    assert "Approve" in ada.get(f"/incidents/{ONE}").text
    assert "No firewall is set" in ada.get("/blocks").text
    assert "no firewall" in ada.post(f"{path}/approve").json["error"]
    (home.path / "settings.toml").write_text("[response.nftables]\n")
    assert ada.post(f"{path}/approve").json["state"] == "active"
    assert "Undo block" in ada.get("/blocks").text
    assert ada.post(f"{path}/undo").json["ended_by"] == "ada"
    assert firewall == [["198.18.0.7"], []]


def test_a_threshold_set_here_outranks_the_settings_until_it_is_cleared(ada, home):
    settings = DetectionSettings(false_alarm_rate=0.01)
    assert ada.post("/api/detector/threshold", json={"threshold": 1}).status_code == 400
    ada.post("/api/detector/threshold", json={"threshold": 0.9})
    assert with_aim(home.store, settings) == DetectionSettings(threshold=0.9)
    ada.post("/api/detector/threshold", json={})
    assert with_aim(home.store, settings) == settings


def test_the_federation_page_follows_the_audit_log_and_shows_an_edit(ada, home):
    site = SiteFolder(home.path)
    site.prepare()
    HubFolder.create(home.path, "127.0.0.1:8002")
    assert ada.get("/api/federation").json["sent"] == []
    site.record_sent("answer", b"12345", run="r", step="grow", values=9, mu=0.1, masked=True, sites=["a", "b", "c"])
    status = ada.get("/api/federation").json["site"]
    assert (status["runs"][0]["bytes"], status["audit"]["problem"]) == (5, None)
    assert "masked among a, b, c" in ada.get("/federation").text
    site.audit.path.write_text(site.audit.path.read_text().replace('"bytes":5', '"bytes":4'))
    assert "broken" in ada.get("/federation").text
