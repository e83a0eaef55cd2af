"""What anonymisation costs a classifier, measured as Voorham (2022) does: folds, with scaling and SMOTE in each."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.errors import require_extra
from tocsin.evaluation.metrics import by_class, confusion, matthews
from tocsin.features import FULL_WEIGHT, Examples, encode
from tocsin.federation import Site, in_process
from tocsin.flows import conform
from tocsin.methods import fit, make_method

Classes = NDArray[np.intp]
Rows = NDArray[np.intp]

MODELS = KNN, TREE, SVM, BOOSTED = "KNN", "decision tree", "linear SVM", "boosted"
TASKS = BINARY, MULTI_CLASS = "binary", "multi-class"
_MOST_VALUES = 16
_NEIGHBOURS = 5
_EXPLAINED, _BACKGROUND = 100, 20


class Marks(NamedTuple):
    """Of the attack class; or, for many classes, weighted by each class's share, as the paper's are."""

    precision: float
    recall: float
    f1: float
    mcc: float

    @classmethod
    def of(cls, task: str, truth: Classes, said: Classes) -> "Marks":
        counts = confusion(truth, said)
        weights = np.arange(len(counts)) == 1 if task == BINARY else counts.sum(1)
        precision, recall, f1 = (float(np.average(own, weights=weights)) for own in by_class(counts))
        return cls(precision, recall, f1, matthews(counts))


@dataclass(frozen=True)
class Fold:
    """`flows` holds only the columns that a model may read. Class zero is benign."""

    flows: pl.DataFrame
    classes: Classes
    train: Rows
    test: Rows
    seed: int

    def marks(self) -> Iterator[tuple[str, str, Marks]]:
        """For each model and task."""
        matrix, _ = self._matrix()
        boosted = self._boosted()
        for task in TASKS:
            truth = self._truth(task)
            rows, labels = _balanced(matrix[self.train], truth[self.train], self.seed)
            for name, estimator in _estimators(self.seed).items():
                said = estimator.fit(rows, labels).predict(matrix[self.test])
                yield name, task, Marks.of(task, truth[self.test], said)
            yield BOOSTED, task, Marks.of(task, truth[self.test], boosted.clip(0, truth.max()))

    def importance(self, task: str) -> dict[str, float]:
        """Each column's mean absolute SHAP value in the decision tree, over the classes, on some of the test flows.

        The values are exact, against a background of training flows: there are few enough columns to try every set.
        """
        (matrix, owners), truth, draw = self._matrix(), self._truth(task), np.random.default_rng(self.seed)
        tree = _estimators(self.seed)[TREE].fit(*_balanced(matrix[self.train], truth[self.train], self.seed))
        flows = matrix[draw.permutation(self.test)[:_EXPLAINED], None]
        usual = matrix[None, draw.permutation(self.train)[:_BACKGROUND]]
        mixes = (np.where(known >> owners & 1, flows, usual) for known in range(1 << self.flows.width))
        chances = (tree.predict_proba(mix.reshape(-1, len(owners))).reshape(*mix.shape[:2], -1) for mix in mixes)
        values = np.abs(shapley_values(np.array([own.mean(axis=1) for own in chances])))
        sizes = (values[..., 1] if task == BINARY else values.sum(axis=-1) / 2).mean(axis=1)
        return dict(zip(self.flows.columns, sizes.tolist(), strict=True))

    def _truth(self, task: str) -> Classes:
        return self.classes.clip(0, 1) if task == BINARY else self.classes

    def _matrix(self) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
        """Numbers scaled to the training rows' range and text one-hot, with the place of each part's column."""
        parts = [self._parts(column) for column in self.flows]
        matrix = np.column_stack([part for own in parts for part in own]).astype(float)
        least, span = matrix[self.train].min(axis=0), np.ptp(matrix[self.train], axis=0)
        owners = np.repeat(np.arange(len(parts)), [len(own) for own in parts])
        return ((matrix - least) / np.where(span, span, 1)).astype(np.float32), owners

    def _parts(self, column: pl.Series) -> list[NDArray[Any]]:
        if column.dtype != pl.String:
            return [column.cast(pl.Float64).fill_null(-1).to_numpy()]
        counts = column.gather(self.train).value_counts(name="_flows").sort("_flows", column.name, descending=True)
        return [column.eq_missing(value).to_numpy() for value in counts[column.name][:_MOST_VALUES]]

    def _boosted(self) -> Classes:
        """As `tocsin train` runs it: with no scaling or SMOTE, and never reading a source port."""
        method, weights = make_method("boosted"), np.full(len(self.classes), FULL_WEIGHT, np.uint8)
        examples = Examples(encode(conform(self.flows)), self.classes.astype(np.uint8), weights)
        federation = in_process([Site("pooled", examples.take(self.train))], method.steps)
        predictor, test = fit(federation, method, seed=self.seed).predictor, examples.take(self.test)
        families = predictor.family(test.codes, np.arange(len(test)))
        return np.where(predictor.probability(test.codes, len(test)) > 0.5, families, 0).astype(np.intp)


def shapley_values(worth: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each player's share. `worth[n]` is that of the players whose bits are set in n, and may have further axes."""
    sets, players = np.arange(len(worth)), len(worth).bit_length() - 1
    weights = np.array([1 / (players * math.comb(players - 1, size)) for size in range(players)])
    shares = []
    for player in range(players):
        others = sets[sets >> player & 1 == 0]
        shares.append(np.tensordot(weights[np.bitwise_count(others)], worth[others | 1 << player] - worth[others], 1))
    return np.array(shares)


def stratified(classes: Classes, folds: int, seed: int) -> Sequence[tuple[Rows, Rows]]:
    """Each fold's training and test rows. A class with fewer flows than folds is simply missing from some."""
    order = np.lexsort((np.random.default_rng(seed).random(len(classes)), classes))
    return [(np.setdiff1d(order, order[fold::folds]), np.sort(order[fold::folds])) for fold in range(folds)]


def _estimators(seed: int) -> dict[str, Any]:
    """With the settings of PyCaret, which the paper uses."""
    from sklearn.linear_model import SGDClassifier
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.tree import DecisionTreeClassifier

    return {
        KNN: KNeighborsClassifier(_NEIGHBOURS, algorithm="brute"),
        TREE: DecisionTreeClassifier(random_state=seed),
        SVM: SGDClassifier(loss="hinge", random_state=seed),
    }


def _balanced(rows: NDArray[np.float32], labels: Classes, seed: int) -> tuple[NDArray[np.float32], Classes]:
    """SMOTE. A class with too few flows to have neighbours stays as it is."""
    require_extra("lab", "imblearn", "this study")
    from imblearn.over_sampling import SMOTE

    counts = np.bincount(labels)
    wanted = {label: int(counts.max()) for label, count in enumerate(counts) if count > _NEIGHBOURS}
    balanced: tuple[NDArray[np.float32], Classes] = SMOTE(
        sampling_strategy=wanted, k_neighbors=_NEIGHBOURS, random_state=seed
    ).fit_resample(rows, labels)
    return balanced
