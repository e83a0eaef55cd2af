import numpy as np
from made_flows import day_of

import tocsin
from tocsin.features import encode, with_context
from tocsin.methods import Model


def test_hardly_any_benign_training_flow_lies_within_the_lean(model):
    flows = [next(with_context([day_of(6000, site=site)])).filter(label="benign") for site in (1, 2, 3)]
    probability = np.concatenate([model.predictor.probability(encode(own), len(own)) for own in flows])
    lean = Model.from_bytes(model.to_bytes()).predictor.lean
    assert lean > 0
    assert np.mean((probability > 1 / (1 + np.exp(lean))) & (probability <= 0.5)) <= 0.001


def test_there_is_no_lean_without_context_or_under_privacy():
    flows = day_of(6000, attack_share=0.3)
    assert tocsin.train([flows.drop("start")]).model.predictor.lean == 0
    assert tocsin.train([flows], epsilon=5).model.predictor.lean == 0
