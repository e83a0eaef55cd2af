"""LIME (Ribeiro, Singh and Guestrin, 2016): a linear model of the log-odds near one flow."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tocsin.detection.blends import Blends
from tocsin.features import Codes
from tocsin.methods import Predictor

_BLENDS_A_PLAYER = 32
#: The paper's kernel for tables has this width, times the root of the number of features.
_KERNEL_WIDTH = 0.75
_RIDGE = 1.0


def lime(
    predictor: Predictor, codes: Mapping[str, Codes], background: Mapping[str, Codes]
) -> dict[str, NDArray[np.float64]]:
    """For each feature, the weight of having the flow's value in place of a usual flow's."""
    blends, random = Blends(predictor, codes, background), np.random.default_rng(0)
    players = len(blends.players)
    taken = random.random((max(1024, _BLENDS_A_PLAYER * players), players)) < 0.5
    donors = np.arange(len(taken)) % blends.usual
    nearness = np.exp(-(~taken).sum(1) / (2 * _KERNEL_WIDTH**2 * players))
    # Each usual flow has an intercept of its own, so that its score is not put down to a feature.
    design = np.column_stack([taken - 0.5, donors[:, None] == np.arange(blends.usual)])
    weighted = design.T * nearness
    penalty = np.diag(np.append(np.full(players, _RIDGE), np.zeros(blends.usual)))
    fit = np.linalg.solve(weighted @ design + penalty, weighted)[:players]
    weights = np.zeros((blends.count, players))
    for row in range(blends.count):
        weights[row] = fit @ blends.margins(row, donors, taken)
    return dict(zip(blends.players, weights.T, strict=True))
