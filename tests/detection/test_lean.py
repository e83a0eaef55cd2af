import numpy as np
from made_flows import day_of

import tocsin
from tocsin.features import encode, with_context
from tocsin.methods import Model
from tocsin.methods.boosted import Boosted, growth


def test_hardly_any_benign_training_flow_lies_within_the_lean(model):
    flows = [next(with_context([day_of(6000, site=site)])).filter(label="benign") for site in (1, 2, 3)]
    probability = np.concatenate([model.predictor.probability(encode(own), len(own)) for own in flows])
    lean = Model.from_bytes(model.to_bytes()).predictor.lean
    assert lean > 0
    assert np.mean((probability > 1 / (1 + np.exp(lean))) & (probability <= 0.5)) <= 0.002


def test_with_context_the_first_trees_begin_with_more_features(monkeypatch):
    def features_used():
        method = Boosted(trees=40, family_trees=0)
        forest = tocsin.train([day_of(3000, attack_share=0.3)], method=method).model.predictor.attack
        return len(np.unique(forest.splits[forest.bounds[1:21], 1]))

    narrow = features_used()
    monkeypatch.setattr(growth, "_NARROW", 100)
    assert narrow > features_used()


def test_there_is_no_lean_without_context_or_under_privacy():
    flows = day_of(6000, attack_share=0.3)
    assert tocsin.train([flows.drop("start")]).model.predictor.lean == 0
    assert tocsin.train([flows], epsilon=5).model.predictor.lean == 0
