import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from tocsin.errors import TocsinError
from tocsin.evaluation import run_study
from tocsin.evaluation.privacy import BINARY, MULTI_CLASS, Fold, Marks, shapley_values, stratified


def test_the_study_reports_every_policy_and_model(log):
    report = run_study("anonymization", [log], quick=True, rows=1000)
    losses, _, privacy, measures, _ = report.tables
    assert losses.rows[0][2] > 0.8
    assert len(measures.rows) == len(privacy.rows) * 4 == 14 * 4
    smallest = {row[0]: row[3] for row in privacy.rows}
    assert smallest["none"] == 1
    assert smallest["searched, k = 10"] > 10
    assert "1,000 of" in " ".join(report.notes)
    assert report.to_html().count("<svg") >= len(report.plots) == 4


def test_the_study_needs_the_papers_columns(day, tmp_path):
    day.drop("src_port").write_parquet(tmp_path / "flows.parquet")
    with pytest.raises(TocsinError, match="lacks src_port"):
        run_study("anonymization", [tmp_path / "flows.parquet"])


@pytest.mark.parametrize(("task", "classes", "average"), [(BINARY, 2, "binary"), (MULTI_CLASS, 5, "weighted")])
def test_marks_agree_with_scikit_learn(task, classes, average):
    truth, said = np.random.default_rng(0).integers(classes, size=(2, 300))
    expected = metrics.precision_recall_fscore_support(truth, said, average=average)[:3]
    assert Marks.of(task, truth, said) == pytest.approx((*expected, metrics.matthews_corrcoef(truth, said)))


def test_folds_test_each_flow_once():
    classes = np.repeat([0, 1, 2], [70, 30, 3])
    folds = stratified(classes, 10, 0)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(103))
    assert all(not set(train) & set(test) and np.sum(classes[test] == 1) == 3 for train, test in folds)


def test_shapley_values_of_the_glove_game():
    """Two players have a left glove and one has a right glove; a pair is worth one."""
    worth = np.array([float(bool(players & 3) and bool(players & 4)) for players in range(8)])
    assert shapley_values(worth) == pytest.approx([1 / 6, 1 / 6, 2 / 3])


def test_importance_goes_to_the_column_that_decides():
    classes = np.arange(200) % 2
    frame = pl.DataFrame(
        {"duration": np.random.default_rng(0).random(200), "protocol": np.where(classes, "tcp", "udp")}
    )
    importance = Fold(frame, classes, *stratified(classes, 10, 0)[0], seed=0).importance(BINARY)
    assert importance == pytest.approx({"duration": 0, "protocol": 0.5}, abs=0.1)
