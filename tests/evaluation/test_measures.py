import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as peer

from tocsin.evaluation.metrics import by_class, confusion, matthews, measure

rows = st.lists(st.tuples(st.booleans(), st.integers(0, 12)), max_size=60).map(
    lambda more: [(True, 7), (False, 3), *more]
)


@given(rows)
def test_measures_agree_with_scikit_learn_even_with_ties(rows):
    attack, probability = np.array([row[0] for row in rows]), np.array([row[1] / 12 for row in rows])
    flagged = probability > 0.5
    false, caught, _ = peer.roc_curve(attack, probability, drop_intermediate=False)
    expected = {
        "accuracy": peer.accuracy_score(attack, flagged),
        "precision": peer.precision_score(attack, flagged),
        "recall": peer.recall_score(attack, flagged),
        "f1": peer.f1_score(attack, flagged),
        "macro_f1": peer.f1_score(attack, flagged, average="macro"),
        "mcc": peer.matthews_corrcoef(attack, flagged),
        "roc_auc": peer.roc_auc_score(attack, probability),
        "pr_auc": peer.average_precision_score(attack, probability),
        "brier": peer.brier_score_loss(attack, probability),
        "false_alarm_rate": flagged[~attack].mean(),
        "recall_at_rate": caught[false <= 0.25].max(),
    }
    ours = measure(attack, probability, 0.25)
    assert {name: ours[name] for name in expected} == pytest.approx(expected)


def test_many_classes_agree_with_scikit_learn():
    truth, said = np.random.default_rng(0).integers(4, size=(2, 200))
    counts = confusion(truth, said, 4)
    assert matthews(counts) == pytest.approx(peer.matthews_corrcoef(truth, said))
    assert np.allclose(by_class(counts), peer.precision_recall_fscore_support(truth, said)[:3])


def test_calibration_error_weighs_each_band_by_its_flows():
    attack, probability = np.array([1, 1, 0, 0, 0], bool), np.array([0.95, 0.95, 0.95, 0.95, 0.05])
    assert measure(attack, probability, 0.01)["ece"] == pytest.approx(0.8 * 0.45 + 0.2 * 0.05)


def test_what_one_class_leaves_undefined_is_none():
    ours = measure(np.zeros(4, bool), np.array([0.1, 0.1, 0.1, 0.9]), 0.01)
    assert ours["false_alarm_rate"] == 0.25
    assert [ours[name] for name in ("recall", "f1", "roc_auc", "pr_auc", "mcc")] == [None] * 5
