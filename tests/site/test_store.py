import threading
from datetime import timedelta

import polars as pl
import pytest
from incident_frames import NOON, incident
from polars.testing import assert_frame_equal

from tocsin import flows
from tocsin.detection import INCIDENT_SCHEMA
from tocsin.errors import TocsinError
from tocsin.response.outputs.destinations import File
from tocsin.site import Change, Home, Query, StoreError, as_training_input, migrations, query
from tocsin.synthetic import traffic

ONE, TWO = (f"{number:016x}" for number in (1, 2))


def numbers(found):
    return [int(name, 16) for name in found["id"]]


def test_an_incident_comes_back_as_it_was_stored(home):
    stored = pl.concat([incident(1, title='a "quote"\n\0é', risk=0.9), incident(2, first=None, last=None, samples=[])])
    assert home.incidents.record(stored) == {ONE: False, TWO: False}
    assert_frame_equal(home.incidents.find().select(*INCIDENT_SCHEMA), stored)
    assert home.incidents.find(Query(family="flood")).schema == home.incidents.find().schema


def test_growth_is_news_only_if_it_is_worse_or_outlasts_a_closing(home):
    record = home.incidents.record
    record(incident())
    assert record(incident(flows=900)) == {}
    assert record(incident(severity="high")) == {ONE: True}
    home.triage.apply(Query(), Change(status="closed", owner="ada"), who="ada")
    assert record(incident(severity="high", last=NOON + timedelta(minutes=5))) == {}
    assert record(incident(severity="high", last=NOON + timedelta(hours=2))) == {ONE: True}
    assert home.incidents.find().select("status", "owner").rows() == [("open", "ada")]
    home.triage.apply(Query(), Change(status="closed", verdict="benign"), who="ada")
    assert record(incident(severity="critical", last=NOON + timedelta(hours=9))) == {}
    assert home.incidents.counts() == [("closed", "critical", "scan", 1)]


@pytest.mark.parametrize(("rare", "uncommon", "steps"), [(0, 0, 10_000), (0, 10, 1), (10_000, 10_000, 10_000)])
@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({}, [3, 2, 1]),
        ({"status": ["closed", "open", "open"]}, [3, 2, 1]),
        ({"status": ["open"]}, [3, 1]),
        ({"family": "Password guessing"}, [2]),
        ({"severity": "high"}, [3]),
        ({"severity": "low"}, [3, 2, 1]),
        ({"address": "10.0.0.9"}, [2, 1]),
        ({"address": "10.0.1.0/24", "status": ["closed"]}, [2]),
        ({"address": "2001:DB8::/32", "port": 443}, [3]),
        ({"owner": "ada", "verdict": "none"}, [2]),
        ({"since": NOON + timedelta(hours=1)}, [1]),
        ({"after_revision": 1}, [2]),
        ({"ids": []}, []),
        ({"id": "0000", "source": "10.0.0.9"}, []),
        ({"source": "10.0.0.0/8", "destination": "10.0.0.9", "up_to": 1}, [1]),
        ({"owner": ""}, [3, 1]),
    ],
)
def test_queries(home, monkeypatch, rare, uncommon, steps, conditions, expected):
    monkeypatch.setattr(query, "_RARE", rare)
    monkeypatch.setattr(query, "_UNCOMMON", uncommon)
    monkeypatch.setattr("tocsin.site.store._STEPS", steps)
    home.incidents.record(
        pl.concat(
            [
                incident(1, risk=0.6, last=NOON + timedelta(hours=2)),
                incident(2, risk=0.7, family="password_guessing", src=["10.0.0.1", "10.0.1.7"]),
                incident(3, risk=0.8, severity="critical", src=["2001:db8::1"], dst=["fd00::1"], ports=[443]),
            ]
        )
    )
    home.triage.apply(Query(ids=[TWO]), Change(status="closed", owner="ada"), who="ada")
    assert numbers(home.incidents.find(Query(**conditions))) == expected
    assert numbers(home.incidents.find(Query(**conditions), offset=1, limit=1)) == expected[1:2]
    assert home.incidents.count(Query(**conditions)) == len(expected)


def test_undo_leaves_what_someone_changed_afterwards(home):
    home.incidents.record(pl.concat([incident(1), incident(2)]))
    done = home.triage.apply(Query(), Change(status="closed", verdict="benign", note="backups"), who="ada")
    home.triage.apply(Query(ids=[ONE]), Change(owner="bo"), who="bo")
    home.triage.apply(Query(ids=[TWO]), Change(verdict="attack"), who="bo")
    assert (done.incidents, home.triage.undo(done.action, who="ada")) == (2, 1)
    found = home.incidents.find().sort("id").select("status", "owner", "verdict").rows()
    assert found == [("open", "bo", None), ("closed", None, "attack")]
    assert [(row["who"], row["kind"]) for row in home.triage.history(ONE)] == [
        ("ada", "triage"),
        ("bo", "triage"),
        ("ada", "undo"),
    ]


def test_analysts_and_watch_at_once_lose_no_verdict(home):
    everything = pl.concat(incident(number) for number in range(40))
    home.incidents.record(everything)

    def judge(ids):
        with Home(home.path) as own:
            for name in ids:
                own.triage.apply(Query(ids=[name]), Change(verdict="attack"), who="ada")

    analysts = [threading.Thread(target=judge, args=[everything["id"][start::2]]) for start in (0, 1)]
    for analyst in analysts:
        analyst.start()
    for _ in range(5):
        home.incidents.record(everything)
    for analyst in analysts:
        analyst.join()
    assert home.incidents.count(Query(verdict="attack")) == 40


def test_verdicts_label_the_sample_flows(home):
    seen = flows.read(traffic(4, seed=1)).with_columns(context_fanout=pl.lit(0.1, pl.Float32))
    examples = seen.with_columns(incident=pl.Series([f"{number:016x}" for number in range(4)]))
    home.incidents.record(pl.concat(incident(number, family="anomaly") for number in range(4)), examples)
    with pytest.raises(TocsinError, match="verdict"):
        as_training_input(home.path)
    changes = Change(verdict="benign"), Change(verdict="attack"), Change(verdict="attack", family="flood")
    for name, change in zip(examples["incident"], changes, strict=False):
        home.triage.apply(Query(ids=[name]), change, who="ada")
    labelled = as_training_input(home.path).sort("start")
    expected = seen.head(3).with_columns(
        label=pl.Series(["benign", "attack", "attack"]), family=pl.Series([None, None, "flood"])
    )
    columns = [*(name for name in flows.SCHEMA if name != "attack_name"), "context_fanout"]
    assert_frame_equal(labelled[columns], expected.sort("start")[columns], check_dtypes=False, check_exact=True)


def test_retention_spares_verdicts_open_cases_and_unsent_incidents(home, clock):
    home.incidents.record(pl.concat(incident(number) for number in range(4)))
    home.triage.apply(Query(ids=[ONE]), Change(verdict="benign"), who="ada")
    home.triage.apply(Query(ids=[TWO]), Change(status="investigating"), who="ada")
    home.outbox.queue({"siem": File(type="file", path="eve.json")}, {f"{3:016x}": False})
    assert home.incidents.expire(90) == 0
    clock.now += 91 * 86_400
    assert home.incidents.expire(90) == 1
    assert sum(count for *_, count in home.incidents.counts()) == home.incidents.count() == 3


def test_a_store_migrates_a_step_at_a_time_and_a_newer_one_is_refused(home, monkeypatch):
    home.incidents.record(incident())
    with monkeypatch.context() as later:
        later.setattr("tocsin.site.store.MIGRATIONS", (*migrations.MIGRATIONS, "CREATE TABLE later (n);\n"))
        with Home(home.path) as migrated:
            assert (migrated.incidents.count(), migrated.store.rows("SELECT * FROM later")) == (1, [])
    with pytest.raises(StoreError, match="upgrade Tocsin"):
        Home(home.path)


def test_a_file_that_is_no_store_is_named_and_left_alone(tmp_path):
    (tmp_path / "store.sqlite").write_text("not a database " * 100)
    with pytest.raises(StoreError, match=r"store\.sqlite"):
        Home(tmp_path)
    assert (tmp_path / "store.sqlite").read_text().startswith("not a database")


def test_the_store_and_its_backup_are_private(home, tmp_path):
    home.incidents.record(incident())
    home.backup(tmp_path / "store.sqlite")
    with Home(tmp_path) as copy:
        assert copy.incidents.count() == 1
        assert not (copy.store.path.stat().st_mode | home.store.path.stat().st_mode) & 0o077
