import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_flows import cut, day_of, flows_at, hosts, renumbered
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

from tocsin import TocsinError, detect, score, train
from tocsin.detection import INCIDENT_SCHEMA, SCORE_SCHEMA, Detector

DAY = day_of(2500, attack_share=0.2)
few = settings(max_examples=6)


def latest(reports):
    """Drivers are left out: they compare with what was usual when the report was made."""
    return pl.concat(report.incidents for report in reports).unique("id", keep="last").sort("id").drop("drivers")


def untimed(flows):
    return flows.with_columns(flows[name].clear(len(flows)) for name in ("start", "src_addr", "dst_addr"))


@pytest.fixture(scope="module")
def whole(model):
    return Detector(model).push(DAY)


def test_frames_have_their_schemas(whole):
    assert (whole.scores.schema, whole.incidents.schema) == (SCORE_SCHEMA, INCIDENT_SCHEMA)
    assert whole.scores["family"].is_not_null().equals(whole.scores["risk"] > 0.5)
    assert set(whole.examples["incident"]) == set(whole.incidents["id"]) != set()


@few
@given(st.lists(st.integers(0, len(DAY)), min_size=1, max_size=5))
def test_live_equals_batch_for_any_cut(model, whole, places):
    detector = Detector(model)
    reports = [detector.push(flows) for flows in cut(DAY, places)]
    assert_frame_equal(pl.concat(report.scores for report in reports), whole.scores)
    assert_frame_equal(latest(reports), latest([whole]))


@few
@given(st.integers(1, len(DAY) - 1))
def test_a_saved_detector_carries_on(model, whole, count):
    detector = Detector(model)
    first = detector.push(DAY[:count])
    second = Detector.from_bytes(detector.to_bytes(), model).push(DAY[count:])
    assert_frame_equal(second.scores, whole.scores[count:])
    assert_frame_equal(latest([first, second]), latest([whole]))


@few
@given(st.integers(0, 1000))
def test_renumbering_a_network_changes_no_score(model, whole, seed):
    assert_frame_equal(score(renumbered(DAY, seed), model), whole.scores)


def test_labels_change_no_score(model, whole):
    assert_frame_equal(score(DAY.with_columns(label=pl.lit("benign")), model), whole.scores)


@pytest.mark.parametrize("content", [b"", b"not a state", Detector().to_bytes()[:-9]], ids=["empty", "text", "cut"])
def test_a_damaged_state_is_refused(content):
    with pytest.raises(TocsinError, match="damaged"):
        Detector.from_bytes(content)


def test_assessing_remembers_nothing(model, whole):
    detector = Detector(model)
    detector.push(DAY[:1500])
    detector.assess(DAY, model)
    assert_frame_equal(detector.push(DAY[1500:]).scores, whole.scores[1500:])


def test_a_trial_model_decides_its_share(model):
    detector = Detector()
    detector.use(None, trial=model, share=0.25)
    scores = detector.push(DAY).scores.filter(pl.col("current_risk") != pl.col("trial_risk"))
    assert (scores["risk"] == scores["trial_risk"]).mean() == pytest.approx(0.25, abs=0.04)


def test_without_a_model_there_is_no_probability():
    scores = score(DAY)
    assert scores["probability"].is_null().all()
    assert scores["novelty"][256:].is_between(0, 1).all()
    assert scores["risk"].is_between(0, 1).all()


def test_flows_without_addresses_or_times_still_give_incidents(model):
    incidents = detect(untimed(DAY), model)
    assert len(incidents)
    assert incidents["first"].is_null().all()


def odd_flows(seconds, **columns):
    odd = {"protocol": "gre", "dst_port": None, "state": "OTH", "src_packets": 3000, "src_bytes": 200_000}
    return flows_at(seconds, dst_addr="10.0.9.9", **odd, **columns)


@pytest.mark.parametrize("attacks", [0, 60, 120])
def test_a_baseline_tolerates_some_attacks_in_what_it_learns_from(attacks):
    usual = pl.concat([day_of(6000, day=1, attacks=()), odd_flows(np.zeros(120))[:attacks]], how="diagonal")
    flows = pl.concat([day_of(1000, attacks=()), odd_flows(np.zeros(50))], how="diagonal")
    scores = score(untimed(flows), baseline=untimed(usual))
    assert roc_auc_score(flows["protocol"] == "gre", scores["novelty"]) > 0.9


def test_the_order_of_flows_without_times_is_no_habit():
    flows = untimed(pl.concat([day_of(2000, attacks=()), odd_flows(np.zeros(500))], how="diagonal"))
    assert detect(flows).is_empty()


@pytest.mark.parametrize(("sources", "families"), [(1, ["anomaly"]), (50, [])])
def test_a_new_kind_of_flow_is_an_incident_unless_everyone_takes_it_up(sources, families):
    seconds = np.sort(np.random.default_rng(0).uniform(86400, 2 * 86400, 300))
    flows = odd_flows(seconds, src_addr=np.resize(hosts(sources, "10.0"), 300))
    assert detect(flows, baseline=day_of(6000, attacks=()))["family"].to_list() == families


def test_a_model_that_flags_the_usual_flows_is_ignored():
    wrong = pl.when(pl.col("protocol") == "udp").then(pl.lit("attack")).otherwise(pl.lit("benign"))
    model = train([untimed(DAY).with_columns(label=wrong, family=pl.lit(None, pl.String))]).model
    detector = Detector(model, baseline=untimed(DAY).with_columns(label=pl.lit(None, pl.String)))
    scores = detector.push(untimed(DAY)).scores
    assert detector.scorer.trust == 0
    assert (scores["risk"] > 0.5).mean() < 0.01 < (scores["probability"] > 0.5).mean()


def test_the_lean_moves_only_flows_with_context(model):
    assert model.predictor.lean > 0
    for flows, moves in ((DAY, True), (untimed(DAY), False)):
        detector = Detector(model)
        batch = detector.see(flows)
        rise = detector.feed(batch)["probability"].to_numpy() - model.predictor.probability(batch.codes, len(flows))
        assert rise.min() > -1e-5
        assert (rise.max() > 0.1) == moves
