import json
import socket
from contextlib import closing

import polars as pl
import pytest
import requests
from polars.testing import assert_frame_equal

from tocsin.detection import Detector
from tocsin.errors import TocsinError
from tocsin.flows.join import one_way
from tocsin.site import Entry, Home, Query, StoreError
from tocsin.site.sensors import sensor_health
from tocsin.site.watch import Watcher

COMPARED = ["id", "family", "title", "risk", "flows", "first", "last", "samples", "drivers"]


def stored(home):
    return home.incidents.find(limit=10_000).select(COMPARED).sort("id")


def expected(model, batches):
    detector = Detector(model)
    found = pl.concat(detector.push(batch).incidents for batch in batches)
    assert len(found)
    return found.unique("id", keep="last").select(COMPARED).sort("id")


def test_restarts_with_no_warning_change_no_incident(home, script, day, model):
    home.models.adopt(home.models.offer(model), who="ada")
    batches = list(day.iter_slices(1000))
    for run in (batches[:3], batches[3:6], batches[6:]):
        with Watcher(home, [script]) as watcher:
            script.feed(watcher, *run)
        assert home.store.value("SELECT count(*) FROM journal")
    assert_frame_equal(stored(home), expected(model, batches))


def test_a_full_store_loses_nothing(home, script, day, model, monkeypatch):
    home.models.adopt(home.models.offer(model), who="ada")
    said = []
    monkeypatch.setattr("time.sleep", lambda _: home.store.run("PRAGMA max_page_count = 1000000"))
    with Watcher(home, [script], say=said.append) as watcher:
        home.store.run("PRAGMA max_page_count = 1")
        script.feed(watcher, day)
    assert "disk is full" in said[0]
    assert_frame_equal(stored(home), expected(model, [day]))
    assert sensor_health(home.store)["script"].flows == len(day)


def test_stopping_with_a_full_store_commits_no_part_of_the_batch(home, script, day):
    with Watcher(home, [script]) as watcher:
        home.store.run("PRAGMA max_page_count = 1")
        script.batches += [day, day]
        watcher.stop()
        with pytest.raises(StoreError, match="full"):
            script.feed(watcher)
    assert home.incidents.count() == 0
    assert sensor_health(home.store) == {}


def test_a_record_that_waits_for_its_reply_outlives_a_restart(home, script, day, clock):
    request = (
        day.filter(protocol="tcp")
        .head(1)
        .with_columns(pl.col("dst_packets", "dst_bytes").map_batches(lambda c: c.clear(1)))
    )
    reply = request.with_columns(src_addr="dst_addr", dst_addr="src_addr", src_port="dst_port", dst_port="src_port")
    for record in (request, reply):
        with Watcher(home, [script]) as watcher:
            script.feed(watcher, one_way(record))
            if record is reply:
                clock.now += 2
                watcher.step()
    health = sensor_health(home.store)["script"]
    assert (health.records, health.flows, home.store.state("script")) == (2, 1, {})


def test_allowed_flows_are_counted_and_join_no_incident(home, script, day, model):
    home.models.adopt(home.models.offer(model), who="ada")
    scans = expected(model, [day]).filter(family="scan")
    with Watcher(home, [script]) as watcher:
        home.allow.add(Entry(family="scan", reason="our scanner"), who="ada")
        script.feed(watcher, day)
    assert home.incidents.count() > home.incidents.count(Query(family="scan")) == 0
    assert home.allow.entries()[0].hits >= scans["flows"].sum() > 0


def test_a_quiet_sensor_raises_one_incident(home, script, day, clock):
    quiet = Query(family="sensor_quiet")
    with Watcher(home, [script]) as watcher:
        script.feed(watcher, day.head(10))
        for minutes, incidents in ((29, 0), (2, 1), (600, 1)):
            clock.now += 60 * minutes
            watcher.step()
            assert home.incidents.count(quiet) == incidents
    with Watcher(home, [script]) as watcher:
        clock.now += 3600
        watcher.step()
    assert home.incidents.find(quiet)["title"].to_list() == ["The sensor has gone quiet: script"]


def test_a_home_has_one_watcher(home, script):
    with Watcher(home, [script]), Home(home.path) as same, pytest.raises(TocsinError, match="another"):
        Watcher(same, [script]).__enter__()


def test_outputs_and_metrics_follow_the_settings(home, script, day, model):
    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        port = free.getsockname()[1]
    (home.path / "settings.toml").write_text(
        f'[watch]\nmetrics = {port}\n[outputs.siem]\ntype = "file"\npath = "eve.json"\n'
    )
    home.models.adopt(home.models.offer(model), who="ada")
    with Watcher(home, [script]) as watcher:
        script.feed(watcher, day)
        metrics = requests.get(f"http://127.0.0.1:{port}/metrics", timeout=10).text
    assert f'tocsin_flows_total{{sensor="script"}} {len(day)}.0' in metrics
    sent = [json.loads(line)["tocsin"]["id"] for line in (home.path / "eve.json").read_text().splitlines()]
    assert sorted(sent) == stored(home)["id"].to_list() != []


def test_drift_in_columns_is_reported_once(home, script, day, clock):
    without = day.drop("history").with_columns(service=pl.lit(None, pl.String))
    with Watcher(home, [script]) as watcher:
        for flows in (day, day, without, without, without):
            script.feed(watcher, flows)
            clock.now += 86_400
            watcher.step()
    columns = [row["what"] for row in home.store.actions("drift") if "column" in row["what"]]
    assert sorted(columns) == ["the column history has gone", "the column service has gone"]
