"""What every method and preset must do. A method joins by being registered."""

from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from system import need
from toy import Network, deal

import tocsin as api
from tocsin.errors import FederationError, ModelError, TocsinError
from tocsin.features import CLASSES, Examples
from tocsin.federation import Defence, Federation, Privacy, Site, in_process
from tocsin.methods import Model, find_method, fit, make_method, method_names
from tocsin.methods.sites import read_examples
from tocsin.synthetic import traffic

#: Settings that make a case quick. A method that is not here runs as it is.
QUICK = {
    "boosted": {"trees": 8, "depth": 4, "family_trees": 5, "learning_rate": 0.6},
    "logistic": {"rounds": 5, "noisy_rounds": 8, "bins": 16},
    "logistic:paper": {"rounds": 3, "noisy_rounds": 3, "bins": 8, "mu": 0.05, "floor": 0},
    "forest": {"trees": 3},
    "forest:paper": {"trees": 3},
    "gower": {"rounds": 8, "noisy_rounds": 12, "landmarks": 24, "hidden": [16]},
    "gower:paper": {"rounds": 12, "landmarks": 40, "local_epochs": 1, "site_share": 1, "hub_rate": 0.003},
    "graph": {"rounds": 6, "noisy_rounds": 2, "epoch_flows": 128, "width": 16},
    "graph:paper": {"rounds": 6, "noisy_rounds": 2, "epoch_flows": 128, "width": 16, "local_epochs": 1},
}
#: The terms that a case cannot honour, and so must refuse.
REFUSES = {
    "logistic:paper": {"flow"},
    "forest": {"flow", "site", "robust"},
    "forest:paper": {"flow", "site", "robust"},
    "gower:paper": {"flow", "site", "robust"},
    "graph": {"flow"},
    "graph:paper": {"flow"},
}
TERMS = {
    "flow": {"privacy": Privacy(epsilon=30)},
    "site": {"privacy": Privacy(epsilon=1000, unit="site", site_flows=100)},
    "robust": {"defence": Defence(rule="median", over="collect")},
}
CASES = [
    case
    for name in method_names()
    for case in ([name, f"{name}:paper"] if "preset" in find_method(name).model_fields else [name])
]


@pytest.fixture(params=CASES)
def case(request):
    if request.param.startswith("graph"):
        need(modules=["torch"])
    return request.param


def method_of(case):
    name, _, preset = case.partition(":")
    return make_method(name, QUICK.get(case, {}) | ({"preset": preset} if preset else {}))


@cache
def flows_at(site):
    return traffic(700, seed=1, site=site, attack_share=0.4, attacks=["scan", "flood", "password_guessing"])


@cache
def examples_at(site, trail):
    return read_examples(flows_at(site), trail=trail)


def sites_for(case):
    return [Site(f"site {site}", examples_at(site, method_of(case).trail)) for site in range(3)]


def unseen(case):
    return examples_at(3, method_of(case).trail)


def train(case, sites=None, seed=0, **terms):
    method = method_of(case)
    return fit(in_process(sites or sites_for(case), method.steps, **terms), method, seed=seed)


@cache
def trained(case):
    return train(case)


def scores(model, examples):
    probability = model.predictor.probability(examples.codes, len(examples))
    assert probability.shape == (len(examples),)
    assert probability.dtype == np.float32
    assert ((probability >= 0) & (probability <= 1)).all()
    return probability


def area(model, examples):
    return roc_auc_score(examples.attack, scores(model, examples))


def test_it_learns_what_holds_at_another_site(case):
    assert area(trained(case), unseen(case)) > (0.7 if case.endswith(":paper") else 0.95)


def test_it_tells_three_families_apart(case):
    test = unseen(case)
    rows = np.flatnonzero(test.attack)
    named = trained(case).predictor.family(test.codes, rows)
    assert len(set(named)) >= 3
    assert np.mean(named == test.classes[rows]) > 0.9


def test_it_saves_and_loads(case, tmp_path):
    trained(case).save(tmp_path / "model")
    loaded = Model.load(tmp_path / "model")
    assert loaded.to_bytes() == trained(case).to_bytes()
    assert loaded.card.method == case.partition(":")[0]
    assert (scores(loaded, unseen(case)) == scores(trained(case), unseen(case))).all()


def damaged(array):
    yield array[:-1]
    yield array[..., None]
    yield array.astype(np.float64)
    yield np.full_like(array, np.nan if array.dtype.kind == "f" else np.iinfo(array.dtype).max)


def test_damaged_state_is_refused_or_still_gives_probabilities(case):
    """The checksum is right, as in a file that someone has made by hand."""

    class Forged:
        def __init__(self, arrays, metadata):
            self.state = lambda: (arrays, metadata)

    model, few = trained(case), unseen(case).take(np.arange(5))
    arrays, metadata = model.predictor.state()
    states = [({**arrays, name: wrong}, metadata) for name, array in arrays.items() for wrong in damaged(array)]
    states += [(arrays, {**metadata, name: wrong}) for name in metadata for wrong in (None, -1, "text", [])]
    refused = 0
    for state in states:
        try:
            loaded = Model.from_bytes(Model(Forged(*state), model.card).to_bytes())
        except ModelError:
            refused += 1
        else:
            scores(loaded, few)
            assert loaded.predictor.family(few.codes, np.arange(5)).max() < len(CLASSES)
    assert refused > len(states) / 2
    with pytest.raises(ModelError, match="damaged"):
        Model.from_bytes(model.to_bytes()[:-9])


def test_columns_are_read_by_name_and_a_missing_one_is_absent(case):
    model, test = trained(case), unseen(case).take(np.arange(100))
    shuffled = dict(reversed(test.codes.items())) | {"unheard_of": np.ones(len(test), np.uint16)}
    assert (scores(model, replace(test, codes=shuffled)) == scores(model, test)).all()
    without = {name: codes for name, codes in test.codes.items() if name != "src_bytes"}
    blank = without | {"src_bytes": np.zeros(len(test), np.uint16)}
    assert (scores(model, replace(test, codes=without)) == scores(model, replace(test, codes=blank))).all()
    scores(model, replace(test, codes={}))


def test_a_flows_score_does_not_depend_on_its_batch(case):
    model, test = trained(case), unseen(case)
    whole = scores(model, test)
    for rows in (np.arange(0), np.array([17]), np.arange(300, 0, -7)):
        assert scores(model, test.take(rows)) == pytest.approx(whole[rows], abs=1e-4)


def test_the_same_seed_gives_the_same_model_at_sites_that_keep_nothing_between_sums(case):
    method = method_of(case)
    forgetful = [
        replace(step, answer=lambda site, asked, step=step: step.answer(replace(site, memory={}), asked))
        for step in method.steps
    ]
    assert fit(in_process(sites_for(case), forgetful), method).to_bytes() == trained(case).to_bytes()


def test_sites_with_one_class_one_flow_or_fewer_columns_take_part(case):
    first, second, third = (site.examples for site in sites_for(case))
    narrow = replace(second, codes={name: codes for name, codes in second.codes.items() if "bytes" not in name})
    odd = [first, narrow, third.take(third.attack), third.take(~third.attack), third.take(np.array([5]))]
    model = train(case, [Site(f"site {number}", examples) for number, examples in enumerate(odd)])
    assert model.card.sites == 5
    assert area(model, unseen(case)) > (0.5 if case.endswith(":paper") else 0.9)


def test_it_feeds_score_and_detect(case):
    flows = flows_at(3).drop("label", "detailedlabel")
    scored = api.score(flows, trained(case))
    assert len(scored) == len(flows)
    assert roc_auc_score(unseen(case).attack, scored["probability"]) > 0.7
    assert len(api.detect(flows, trained(case)))


@pytest.mark.parametrize("terms", TERMS)
def test_it_honours_noise_and_robust_rules_or_refuses_before_it_asks(case, terms):
    method = method_of(case)
    sites = sites_for(case)
    if terms == "site":
        # Noise that hides a whole site leaves nothing of three.
        sites = deal(Examples.join(site.examples for site in sites), 12)
    federation = in_process(sites, method.steps, **TERMS[terms])
    if terms in REFUSES.get(case, ()):
        with pytest.raises(FederationError):
            next(method.fit(federation, seed=0, progress=lambda *_: None))
        assert federation.cost().sums == 0
        return
    model = fit(federation, method)
    if terms == "robust":
        assert model.card.defence.rule == "median"
    else:
        assert 0 < model.card.epsilon_spent <= TERMS[terms]["privacy"].epsilon
        assert model.card.privacy.unit == terms
    assert area(model, unseen(case)) > 0.6 or terms == "site" or case.endswith(":paper")


def test_a_site_with_the_default_rules_never_answers_in_clear_or_without_noise(case):
    method, sent = method_of(case), []
    for privacy in (None, Privacy(epsilon=4)):
        network = Network(sites_for(case), method.steps)
        network.members = {name: network.start(name, record=sent.append) for name in network.sites}
        with suppress(TocsinError):
            fit(Federation(network, privacy=privacy, dropouts=False), method)
    assert any(message.kind == "refusal" for message in sent)
    assert all(message.details["masked"] and message.details["mu"] for message in sent if message.kind == "answer")
