import numpy as np
import polars as pl
import pytest
from made_flows import UNANSWERED, day_of, flows_at

from tocsin import TocsinError, score
from tocsin.detection import Calibration, DetectionSettings, Detector, brier, detect, ece, prepare, reliability
from tocsin.detection.calibration import probability_of


def draw(count, true_margins, seed=0):
    random = np.random.default_rng(seed)
    margins = random.normal(0, 3, count)
    return margins, random.random(count) < probability_of(true_margins(margins))


def test_measures_by_hand():
    probability, truth = [0.1, 0.1, 0.9, 0.9], [0, 1, 1, 1]
    assert brier(probability, truth) == pytest.approx(0.21)
    assert ece(probability, truth) == pytest.approx(0.25)
    assert reliability(probability, truth).rows() == [(0.1, 0.5, 2), (0.9, 1.0, 2)]


@pytest.mark.parametrize(
    ("true_margins", "method"), [(lambda given: given / 3 - 2, "platt"), (lambda given: np.sign(given - 1), "isotonic")]
)
def test_validation_picks_the_method_that_fits(true_margins, method):
    calibration = Calibration.fit(*draw(10_000, true_margins))
    margins, truth = draw(20_000, true_margins, seed=1)
    assert calibration.method == method
    assert ece(probability_of(calibration(margins)), truth) < 0.02 < ece(probability_of(margins), truth)
    assert (np.diff(calibration(np.linspace(-10, 10, 99))) > 0).all()


def test_too_few_labels_change_nothing():
    assert Calibration.fit(np.arange(100.0), np.arange(100) > 90).method == "none"


def test_the_base_rate_is_found_without_labels():
    random = np.random.default_rng(0)
    truth = random.random(50_000) < 0.2
    # The true log-odds, were half of the flows attacks.
    margins = 2 * random.normal(np.where(truth, 1, -1))
    assert Calibration.for_base_rate(margins, 0.5)(np.zeros(1))[0] == pytest.approx(np.log(0.25), abs=0.05)


def test_labels_calibrate_both_scores(model):
    flows = day_of(8000, day=2, attack_share=0.2)
    scores = score(flows, model, labelled=day_of(8000, day=1, attack_share=0.2))
    assert max(ece(scores[name], flows["label"] == "attack") for name in ("probability", "risk")) < 0.02


def test_a_false_alarm_rate_holds_on_another_day():
    usual, flows = (day_of(12_000, day=day, attacks=()) for day in (0, 1))
    detector = Detector(None, DetectionSettings(false_alarm_rate=0.02), baseline=usual)
    assert detector.push(flows).scores["family"].is_not_null().mean() == pytest.approx(0.02, abs=0.01)
    assert detector.threshold.false_alarm_rate == pytest.approx(0.02, abs=0.003)


def test_a_recall_floor_holds_on_the_labelled_flows(model):
    flows = day_of(4000, attack_share=0.2)
    detector = prepare(model, labelled=flows, settings=DetectionSettings(recall_floor=0.99))
    assert detector.threshold.recall >= 0.99
    assert detector.push(flows).scores["family"].is_not_null().filter(flows["label"] == "attack").mean() >= 0.98


def scans():
    """A day with a scan each hour, each larger than the last."""
    return pl.concat(
        flows_at(hour * 3600 + np.arange(ports), src_addr=f"10.0.1.{hour}", dst_port=np.arange(ports), **UNANSWERED)
        for hour, ports in enumerate(range(30, 270, 10))
    )


def test_alerts_a_day_keeps_the_riskiest():
    detector = Detector(None, DetectionSettings(alerts_per_day=5))
    assert set(detect(scans(), detector)["src_addr"]) == {f"10.0.1.{hour}" for hour in range(19, 24)}
    assert detector.threshold.alerts_per_day == 5


def test_the_expected_volume_is_what_each_threshold_gives():
    detector = Detector()
    detector.push(scans())
    for expected in detector.outlook([0.5, 0.9, 0.96]):
        found = detect(scans(), settings=DetectionSettings(threshold=expected.risk))
        assert 0 < expected.alerts_per_day == len(found)


def test_a_recall_floor_needs_labels():
    with pytest.raises(TocsinError, match="needs labelled flows"):
        prepare(settings=DetectionSettings(recall_floor=0.9))
