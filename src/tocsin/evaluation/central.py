"""Baselines in scikit-learn's style, trained with every site's flows in one place."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from tocsin.errors import InputError
from tocsin.evaluation.contenders import Outcome, Trial
from tocsin.evaluation.experiment import Preparation
from tocsin.features import ABSENT, Examples, decode_numbers, is_text
from tocsin.features.trail import is_trail

_MOST_VALUES = 64
#: With fewer flows than this, threads spend longer waiting for each other than working.
_LEAST_FOR_THREADS = 50_000


class Matrix:
    """Examples as floats: numbers with NaN for absent, and a column for each common value of a text feature."""

    def __init__(self, training: Examples) -> None:
        #: Each column's feature, with the code that it stands for if that is text.
        self.columns: list[tuple[str, int | None]] = []
        for name, codes in sorted(training.codes.items()):
            if is_trail(name):
                continue
            counts = np.bincount(codes)
            counts[ABSENT] = 0
            if is_text(name):
                common = np.argsort(-counts, kind="stable")[:_MOST_VALUES]
                self.columns += [(name, int(code)) for code in common if counts[code]]
            elif counts.any():
                self.columns.append((name, None))

    def __call__(self, examples: Examples) -> NDArray[np.float32]:
        matrix = np.empty((len(examples), len(self.columns)), np.float32, order="F")
        for place, (name, code) in enumerate(self.columns):
            codes = examples.column(name)
            matrix[:, place] = decode_numbers(codes) if code is None else codes == code
        return matrix


@dataclass(frozen=True)
class Central:
    label: str
    #: From a seed to an estimator or pipeline with `fit` and `predict_proba`. Its input has NaN for absent numbers.
    make: Callable[[int], Any]
    #: Train it on the attack families, not on attack against benign.
    families: bool = False
    prepare: Sequence[Preparation] = ()

    def contend(self, trial: Trial) -> Iterator[Outcome]:
        train, began = trial.pooled(self.prepare), time.perf_counter()
        if len(np.unique(train.attack)) < 2:
            raise InputError("the pooled flows are all benign or all attacks")
        matrix, estimator = Matrix(train), self.make(trial.seed)
        present, target = np.unique(train.classes if self.families else train.attack, return_inverse=True)
        with threadpool_limits(1 if len(train) < _LEAST_FOR_THREADS else None):
            estimator.fit(matrix(train), target)
            seconds = time.perf_counter() - began
            chances = estimator.predict_proba(matrix(trial.test.examples))
        probability = (1 - chances[:, 0]).clip(0, 1)
        classes = np.where(probability > 0.5, present[1 + chances[:, 1:].argmax(1)], 0).astype(np.uint8)
        yield Outcome(self.label, "pooled", probability, classes if self.families else None, seconds)


def _gradient_boosting(seed: int) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(
        learning_rate=0.2, max_leaf_nodes=63, l2_regularization=1, early_stopping=False, random_state=seed
    )


GRADIENT_BOOSTING = Central("gradient boosting, pooled", _gradient_boosting)
