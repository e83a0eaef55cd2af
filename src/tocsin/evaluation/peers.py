"""The five baselines of the NS-ZTFedIDS paper: each is trained in one place, on flows prepared as the paper did."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tocsin.errors import InputError, require_extra
from tocsin.evaluation.central import Central
from tocsin.evaluation.contenders import Contender, Outcome, Pooled, Side, Trial
from tocsin.evaluation.experiment import Entry
from tocsin.evaluation.preparation import PREPARATION, Scaler
from tocsin.methods.graph import Graph

#: An epoch of the two networks draws this many flows.
EPOCH_FLOWS = 2048
#: The extra that a baseline needs, and the module that comes with it.
_EXTRAS = {"xgboost": ("lab", "xgboost"), "cnn-lstm": ("neural", "torch"), "gat": ("neural", "torch")}


class Autoencoder:
    """It learns to rebuild benign flows. An error two deviations above their mean error has a probability of a half."""

    def __init__(self, seed: int) -> None:
        from sklearn.neural_network import MLPRegressor

        self._network = MLPRegressor(
            hidden_layer_sizes=(32, 16, 32), batch_size=256, max_iter=100, tol=1e-5, random_state=seed
        )

    def fit(self, matrix: NDArray[np.float32], attack: NDArray[Any]) -> Self:
        benign = matrix[attack == 0]
        with warnings.catch_warnings():
            # It warns when it uses all 100 epochs, and when the flows are fewer than a batch.
            warnings.simplefilter("ignore", UserWarning)
            self._network.fit(benign, benign)
        errors = self._errors(benign)
        self._threshold = errors.mean() + 2 * errors.std() + 1e-12
        return self

    def predict_proba(self, matrix: NDArray[np.float32]) -> NDArray[np.float64]:
        benign = self._threshold / (self._threshold + self._errors(matrix))
        return np.column_stack([benign, 1 - benign])

    def _errors(self, matrix: NDArray[np.float32]) -> NDArray[np.float64]:
        rebuilt = self._network.predict(matrix).reshape(matrix.shape)
        return np.asarray(np.square(rebuilt - matrix, dtype=np.float64).mean(1))


@dataclass
class _Scaled:
    """An estimator behind the paper's scaling."""

    estimator: Any

    def fit(self, matrix: NDArray[np.float32], target: NDArray[Any]) -> None:
        self._scaler = Scaler().fit(matrix)
        self.estimator.fit(self._scaler.transform(matrix), target)

    def predict_proba(self, matrix: NDArray[np.float32]) -> Any:
        return self.estimator.predict_proba(self._scaler.transform(matrix))


def _random_forest(seed: int) -> _Scaled:
    from sklearn.ensemble import RandomForestClassifier

    return _Scaled(RandomForestClassifier(200, max_depth=20, min_samples_split=5, random_state=seed))


def _xgboost(seed: int) -> _Scaled:
    from xgboost import XGBClassifier

    settings = {"max_depth": 8, "learning_rate": 0.05, "subsample": 0.8, "colsample_bytree": 0.8}
    return _Scaled(XGBClassifier(n_estimators=200, random_state=seed, **settings))


def _network(epochs: int, **encoders: bool) -> Pooled:
    adam = {"optimiser": "adam", "learning_rate": 0.001, "hub_optimiser": "average", "hub_rate": 1, "patience": 10}
    method = Graph.model_validate({"rounds": epochs, "epoch_flows": EPOCH_FLOWS, **adam, **encoders})
    return Pooled(Entry(method=method))


class _Preparer:
    """The baselines of one experiment share the work of preparing each trial."""

    _last: tuple[Trial, Trial] | None = None

    def __call__(self, trial: Trial) -> Trial:
        if self._last is None or self._last[0] is not trial:
            examples = trial.pooled(PREPARATION)
            if len(np.unique(examples.attack)) < 2:
                raise InputError("once flows that lack over 15% of their features are dropped, one class is left")
            nowhere = np.zeros(len(examples), np.intp)
            self._last = trial, replace(trial, train=Side(examples, nowhere, nowhere), poison=None)
        return self._last[1]


@dataclass(frozen=True)
class _Peer:
    label: str
    contender: Contender
    prepared: _Preparer

    def contend(self, trial: Trial) -> Iterator[Outcome]:
        return (replace(outcome, label=self.label) for outcome in self.contender.contend(self.prepared(trial)))


def peers(names: Sequence[str], *, epochs: int = 100) -> list[Contender]:
    """The baselines with these names. `epochs` is the most that cnn-lstm and gat train for."""
    for name in names:
        if name in _EXTRAS:
            require_extra(*_EXTRAS[name], f"the {name} baseline")
    known: dict[str, Contender] = {
        "random-forest": Central("", _random_forest, families=True),
        "xgboost": Central("", _xgboost, families=True),
        "autoencoder": Central("", lambda seed: _Scaled(Autoencoder(seed))),
        "cnn-lstm": _network(epochs, graph=False),
        "gat": _network(epochs, sequence=False),
    }
    prepared = _Preparer()
    return [_Peer(name, known[name], prepared) for name in names]
