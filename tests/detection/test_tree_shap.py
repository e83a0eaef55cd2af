from itertools import combinations
from math import comb

import numpy as np
import pytest
from toy import deal, examples

from tocsin.detection.shapley import tree_shap
from tocsin.federation import in_process
from tocsin.methods.boosted import Boosted
from tocsin.methods.fitting import fit


def test_tree_shap_equals_the_definition_of_shapley_values():
    method = Boosted(trees=12, family_trees=0)
    forest = fit(in_process(deal(examples(3000), 1), method.steps), method).predictor
    flows, usual = examples(6, seed=1).codes, examples(10, seed=2).codes
    features = forest.bins.features

    def worth(row, taken):
        mixed = {name: np.full(10, flows[name][row]) if name in taken else usual[name] for name in features}
        probability = forest.probability(mixed, 10).astype(float)
        return np.log(probability / (1 - probability)).mean()

    shares = tree_shap(forest.bins, forest.attack, flows, usual)
    assert len(features) == 4
    for row in range(6):
        for feature in features:
            others = [name for name in features if name != feature]
            expected = sum(
                (worth(row, {*taken, feature}) - worth(row, taken)) / (4 * comb(3, size))
                for size in range(4)
                for taken in combinations(others, size)
            )
            assert shares[feature][row] == pytest.approx(expected, abs=1e-3)
