"""The explainers that treat a model as a black box."""

import numpy as np
import pytest

from tocsin.detection.shapley import contributions
from tocsin.features.trail import TRAIL_PARTS

FIRST, SECOND = TRAIL_PARTS["context_sequence"].features[:2]
WEIGHTS = {"src_bytes": 0.3, "duration": -0.1, "dst_bytes": 0.0, FIRST: 0.05, SECOND: 0.1}


class Linear:
    reads = WEIGHTS

    def probability(self, codes, count):
        return (1 / (1 + np.exp(2 - sum(weight * codes[name] for name, weight in WEIGHTS.items())))).astype(np.float32)


@pytest.mark.parametrize(("explainer", "tolerance"), [("shap", 1e-3), ("lime", 0.15)])
def test_a_linear_models_shares_are_its_terms_and_a_trail_counts_as_one(explainer, tolerance):
    random = np.random.default_rng(0)
    flows, usual = ({name: random.integers(1, 12, count, np.uint16) for name in WEIGHTS} for count in (3, 32))
    terms = {name: weight * (flows[name] - usual[name].mean()) for name, weight in WEIGHTS.items()}
    terms["context_sequence"] = terms.pop(FIRST) + terms.pop(SECOND)
    shares = contributions(Linear(), flows, usual, explainer)
    assert shares.keys() == terms.keys()
    for name, term in terms.items():
        assert shares[name] == pytest.approx(term, abs=tolerance)
