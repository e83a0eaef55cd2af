from types import SimpleNamespace

import polars as pl
import pytest
from incident_frames import incident

from tocsin import flows
from tocsin.site import Change, Query
from tocsin.site.drift import DAY, Drift, profiles
from tocsin.site.watch import Watcher
from tocsin.synthetic import traffic


@pytest.fixture
def live(home, clock):
    """Pass a day with these risks and this share of services, with a restart before it."""

    def one_day(risk=0.01, services=1.0, count=5000, **more):
        service = pl.when(pl.int_range(count) < services * count).then(pl.lit("dns"))
        drift = Drift(home.store)
        drift.observe(
            SimpleNamespace(flows=pl.select(service=service, **more), scores=pl.DataFrame({"risk": [risk] * count}))
        )
        clock.now += DAY
        return drift.review()

    return one_day


@pytest.mark.parametrize(
    ("change", "report"),
    [
        ({"services": 0}, "the column service has gone"),
        ({"services": 0.5}, "service is missing from 50% of flows, against 0% before"),
        ({"vlan": 7}, "the column vlan is new"),
        ({"risk": 0.3}, "the risk scores have shifted"),
    ],
)
def test_a_lasting_change_is_reported_once(live, home, change, report):
    assert live() == live(services=0.9) == []
    (found,) = live(**change)
    assert found.startswith(report)
    assert live(**change) == live(**change) == []
    assert [row["what"] for row in home.store.actions("drift")] == [found]


def test_a_day_of_few_flows_runs_on_until_it_has_enough(live, home):
    assert live() == live(services=0, count=3000) == []
    assert profiles(home.store)[1].flows == 3000
    assert live(services=0, count=3000) == ["the column service has gone"]


def test_a_new_models_scores_are_no_drift_but_columns_still_are(live, home, model):
    live()
    home.models.adopt(home.models.offer(model), who="ada")
    assert live(risk=0.3) == live(risk=0.3) == []
    assert "shifted" in live()[0]
    live()
    home.models.roll_back(who="ada")
    assert live(services=0) == ["the column service has gone"]


@pytest.mark.parametrize(("verdict", "reports"), [("attack", 0), ("benign", 1)])
def test_verdicts_that_belie_the_risks(live, home, verdict, reports):
    live()
    for number in range(1, 21):
        home.incidents.record(incident(number, risk=0.9))
    home.triage.apply(Query(), Change(verdict=verdict), who="ada")
    assert live() == ["0% of 20 recent verdicts were attacks, where their risks promised 90%"] * reports
    assert live() == []


def test_usual_days_are_no_drift_and_other_traffic_recalibrates(home, script, clock):
    said = []
    with Watcher(home, [script], say=said.append) as watcher:
        recalibrations, recalibrate = [], watcher.engine.recalibrate
        watcher.engine.recalibrate = lambda: recalibrations.append(recalibrate())
        for number in range(5):
            assert said == recalibrations == []
            script.feed(
                watcher, flows.read(traffic(6000, seed=3, day=number, attack_share=0.6 if number == 4 else 0.02))
            )
            clock.now += DAY
            watcher.step()
    assert "the risk scores have shifted" in said[0]
    assert len(recalibrations) == 1
