"""The preparation of the NS-ZTFedIDS paper. Each step is fitted on training flows, and changes no test flow."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.evaluation.central import Matrix
from tocsin.evaluation.corpus import Rows
from tocsin.features import Examples, decode_numbers, encode_numbers, is_text
from tocsin.features.definitions import definition
from tocsin.features.trail import is_trail

MOST_MISSING, MOST_CORRELATION, MOST_FEATURES, NEIGHBOURS, BENIGN_SHARE = 0.15, 0.92, 45, 5, 0.6
#: Normality, correlation and importance are each judged on a sample of this many flows.
_SAMPLE = 5000
_RANKING_TREES, _TREE_FLOWS = 500, 1000


class Scaler:
    """A scikit-learn step. An absent number becomes its column's median. A column that passes Shapiro and Wilk's test
    is then standardised, and any other is laid from 0 to 1."""

    def fit(self, matrix: NDArray[np.float32], target: Any = None) -> Self:
        from scipy.stats import shapiro

        self.medians = np.nanmedian(matrix, axis=0)
        filled = self._filled(matrix)
        sample = filled[np.random.default_rng(0).permutation(len(filled))[:_SAMPLE]]
        self.gaussian = np.array([len(np.unique(own)) > 2 and shapiro(own).pvalue > 0.05 for own in sample.T])
        self.origins = np.where(self.gaussian, filled.mean(0), filled.min(0))
        units = np.where(self.gaussian, filled.std(0), np.ptp(filled, axis=0))
        self.units = np.where(units > 0, units, 1)
        return self

    def transform(self, matrix: NDArray[np.float32]) -> NDArray[np.float32]:
        # A test flow may lie far outside the training range, and must stay finite when it is squared.
        return np.asarray(((self._filled(matrix) - self.origins) / self.units).clip(-1e6, 1e6), np.float32)

    def _filled(self, matrix: NDArray[np.float32]) -> NDArray[np.float64]:
        return np.where(np.isnan(matrix), self.medians, matrix).astype(np.float64)


def clean(examples: Examples, rng: np.random.Generator) -> Examples:
    """Drop the flows that lack over 15% of the features which most flows have, and then every repeat."""
    own = {name: codes for name, codes in examples.codes.items() if not is_trail(name)}
    usual = [codes for codes in own.values() if np.count_nonzero(codes) > len(codes) / 2]
    whole = sum(codes == 0 for codes in usual) <= MOST_MISSING * len(usual)
    first = pl.DataFrame([*own.values(), examples.classes]).hash_rows().is_first_distinct().to_numpy()
    return examples.take(whole & first)


def select(examples: Examples, rng: np.random.Generator) -> Examples:
    """Drop the later of two numbers that correlate above 0.92, then keep the 45 that a random forest leans on most."""
    from scipy.stats import rankdata
    from sklearn.ensemble import RandomForestClassifier

    sample = examples.take(rng.permutation(len(examples))[:_SAMPLE])
    names, matrix = _scaled(sample)
    varied = np.ptp(matrix, axis=0) > 0
    if varied.sum() < 2:
        return examples
    names, matrix = names[varied], matrix[:, varied]
    pearson, spearman = (np.abs(np.corrcoef(values.T)) for values in (matrix, rankdata(matrix, axis=0)))
    alike, kept = np.maximum(pearson, spearman) > MOST_CORRELATION, np.zeros(len(names), bool)
    for column, name in enumerate(names):
        kept[column] = is_text(name) or not alike[column, kept].any()

    forest = RandomForestClassifier(
        _RANKING_TREES, max_samples=min(_TREE_FLOWS, len(sample)), random_state=int(rng.integers(1 << 31))
    )
    features, owners = np.unique(names[kept], return_inverse=True)
    importance = np.bincount(owners, forest.fit(matrix[:, kept], sample.classes).feature_importances_)
    chosen = set(features[np.argsort(-importance, kind="stable")[:MOST_FEATURES]])
    return replace(
        examples, codes={name: own for name, own in examples.codes.items() if name in chosen or is_trail(name)}
    )


def balance(examples: Examples, rng: np.random.Generator) -> Examples:
    """SMOTE raises each small family to the size of the middle one. Undersampling then leaves 60% of flows benign."""
    classes, counts = np.unique(examples.classes, return_counts=True)
    if classes[0] != 0 or len(classes) == 1:
        return examples
    attacks = np.maximum(counts[1:], np.median(counts[1:]))
    total = min(counts[0] / BENIGN_SHARE, attacks.sum() / (1 - BENIGN_SHARE))
    wanted = np.append(BENIGN_SHARE, (1 - BENIGN_SHARE) * attacks / attacks.sum()) * total
    matrix, parts = _scaled(examples)[1], []
    for number, size in zip(classes, np.rint(wanted).clip(1).astype(int), strict=True):
        rows = np.flatnonzero(examples.classes == number)
        parts.append(examples.take(np.sort(rng.permutation(rows)[:size])))
        if size > len(rows):
            parts.append(_between(examples, *_pairs(matrix, rows, size - len(rows), rng), rng))
    return Examples.join(parts)


#: In the paper's order. Scaling and imputing are left to `Scaler`, as the other models read bins.
PREPARATION = (clean, select, balance)


def _scaled(examples: Examples) -> tuple[NDArray[np.str_], NDArray[np.float32]]:
    """Each column's feature, and the columns."""
    columns = Matrix(examples)
    matrix = columns(examples)
    return np.array([name for name, _ in columns.columns]), Scaler().fit(matrix).transform(matrix)


def _pairs(matrix: NDArray[np.float32], rows: Rows, count: int, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Flows drawn from `rows`, and for each, one of its five nearest among them."""
    from sklearn.neighbors import NearestNeighbors

    drawn = rng.integers(len(rows), size=count)
    if len(rows) == 1:
        return rows[drawn], rows[drawn]
    nearest = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(rows) - 1)).fit(matrix[rows]).kneighbors()[1]
    return rows[drawn], rows[nearest[drawn, rng.integers(nearest.shape[1], size=count)]]


def _between(examples: Examples, firsts: Rows, seconds: Rows, rng: np.random.Generator) -> Examples:
    """New flows on the way from the firsts to the seconds. What has no middle, such as a port, is the first's."""
    made, way = examples.take(firsts), rng.random(len(firsts), np.float32)
    codes = dict(made.codes)
    for name, column in examples.codes.items():
        if not (is_text(name) or is_trail(name) or definition(name).kinds):
            mixed = (1 - way) * decode_numbers(column[firsts]) + way * decode_numbers(column[seconds])
            moves = np.isfinite(mixed) & (column[firsts] != column[seconds])
            codes[name] = np.where(moves, encode_numbers(mixed), column[firsts])
    return replace(made, codes=codes)
