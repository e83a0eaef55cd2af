from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from threadpoolctl import threadpool_info
from toy import deal, error, examples

from tocsin.errors import PoisonError
from tocsin.federation import Defence, Privacy, Site, in_process
from tocsin.methods import fit
from tocsin.methods.gower import GowerNetwork
from tocsin.methods.gradient import Scores
from tocsin.methods.gradient import site as site_half
from tocsin.methods.gradient.network import Network
from tocsin.methods.gradient.plan import Local
from tocsin.methods.gradient.scores import sigmoid
from tocsin.methods.gradient.site import slopes
from tocsin.methods.logistic import Logistic

TEST = examples(3000, seed=1)
SMALL_NETWORK = {"landmarks": 16, "hidden": (16,), "rounds": 10}


def trained(method, sites=None, **terms):
    federation = in_process(sites or deal(examples(3000), 3), method.steps, **terms)
    return fit(federation, method), federation.cost()


def with_liars(count, liars):
    sites = deal(examples(1000 * count), count)
    for site in sites[:liars]:
        site.examples = replace(site.examples, classes=(~site.examples.attack).astype(np.uint8))
    return sites


def numeric_gradient(function, point, step=1e-5):
    steps = step * np.eye(len(point))
    return np.array([function(point + own) - function(point - own) for own in steps]) / (2 * step)


@pytest.mark.parametrize("hidden", [(), (5,), (6, 4, 4, 2)])
def test_backpropagation_matches_finite_differences(hidden):
    network, random = Network(3, hidden, dropout=0.3), np.random.default_rng(0)
    parameters, inputs, errors = (
        random.normal(size=network.size),
        random.normal(size=(7, 3)),
        random.normal(size=(7, 1)),
    )

    def forward(point):
        return network.forward(point, inputs, np.random.default_rng(1))

    expected = numeric_gradient(lambda point: (forward(point)[0] * errors).sum(), parameters)
    assert forward(parameters)[1](errors, None) == pytest.approx(expected, abs=1e-4)


def test_no_flow_moves_a_clipped_gradient_by_more_than_the_clip():
    network, random = Network(4, (8, 8)), np.random.default_rng(0)
    parameters, inputs = network.start(random), (50 * random.normal(size=(20, 4))).astype(np.float32)

    def gradient(rows):
        return network.forward(parameters, rows, None)[1](np.ones((len(rows), 1), np.float32), 0.5)

    moves = [np.linalg.norm(gradient(inputs) - gradient(np.delete(inputs, row, 0))) for row in range(20)]
    assert moves == pytest.approx([0.5] * 20, abs=1e-3)


def test_the_papers_last_two_units_are_never_both_dead_at_the_start():
    network = Network(10, (16, 8, 2))
    inputs = np.random.default_rng(0).random((50, 10), np.float32)
    for seed in range(20):
        assert network.forward(network.start(np.random.default_rng(seed)), inputs, None)[0].std() > 0


@pytest.mark.parametrize(("focal", "cost"), [(0, 1), (2, 1), (0, 5), (0.5, 3)])
def test_slopes_are_those_of_the_focal_and_cost_sensitive_losses(focal, cost):
    logits, labels = np.linspace(-3, 3, 8), np.array([0, 1] * 4, np.int8)

    def loss(point):
        right = np.where(labels, sigmoid(point), 1 - sigmoid(point))
        return (-np.where(labels, cost, 1) * (1 - right) ** focal * np.log(right)).sum()

    found = slopes(logits[:, None], labels, Local(focal=focal, attack_cost=cost))[:, 0]
    assert found == pytest.approx(numeric_gradient(loss, logits), abs=1e-5)


def test_scores_from_summed_counts_agree_with_scikit_learn_and_calibrate():
    random = np.random.default_rng(0)
    true = random.normal(-1, 2, 40_000)
    attack, logits = random.random(len(true)) < sigmoid(true), 2 * true + 1
    scores = Scores.of(logits, attack)
    assert scores.roc_auc == pytest.approx(roc_auc_score(attack, logits), abs=1e-3)
    assert scores.pr_auc == pytest.approx(average_precision_score(attack, logits), abs=5e-3)
    assert scores.macro_f1 == pytest.approx(f1_score(attack, logits > 0, average="macro"))
    assert scores.platt() == pytest.approx((0.5, -0.5), abs=0.05)


def test_fedavg_of_one_full_batch_is_gradient_descent_on_the_pooled_flows():
    plain = {"hub_optimiser": "average", "hub_rate": 1, "batch": 4096, "holdout": 0, "rounds": 5}
    whole = examples(3000)
    uneven = [Site("small", whole.take(np.arange(300))), Site("large", whole.take(np.arange(300, 3000)))]
    together, pooled = (trained(Logistic(**plain), sites)[0].predictor for sites in (uneven, [Site("all", whole)]))
    assert together.parameters == pytest.approx(pooled.parameters, abs=1e-4)


def test_fedprox_holds_a_site_nearer_the_hubs_model():
    one_round = {"hub_optimiser": "average", "hub_rate": 1, "rounds": 1}
    moves = [np.linalg.norm(trained(Logistic(**one_round, mu=mu))[0].predictor.parameters) for mu in (0, 0.05, 5)]
    assert moves[0] > 1.5 * moves[1] > 10 * moves[2] > 0


@pytest.mark.parametrize("settings", [{"balanced": True}, {"attack_cost": 5}])
def test_balanced_batches_and_costs_lean_towards_the_rarer_class(settings):
    plain, leaning = (trained(Logistic(rounds=8, calibrate=False, **own))[0] for own in ({}, settings))
    means = [model.predictor.probability(TEST.codes, len(TEST)).mean() for model in (plain, leaning)]
    assert means[1] > means[0] + 0.01


def test_quantised_updates_are_smaller_and_sampled_sites_still_learn():
    full_cost = trained(GowerNetwork(**SMALL_NETWORK, patience=0))[1]
    model, cost = trained(GowerNetwork(**SMALL_NETWORK, patience=0, bits=8))
    assert full_cost.upload_bytes_per_site - cost.upload_bytes_per_site > 10 * len(model.predictor.parameters)
    assert error(model, TEST) < 0.1
    assert error(trained(Logistic(rounds=20, site_share=0.5))[0], TEST) < 0.08


def test_early_stopping_keeps_the_best_round():
    model, cost = trained(Logistic(rounds=200, patience=3))
    assert model.card.findings["rounds"] < cost.sums / 2 < 60
    kept = trained(Logistic(rounds=model.card.findings["rounds"], patience=0))[0]
    assert (model.predictor.parameters == kept.predictor.parameters).all()


def test_attention_passes_over_sites_whose_labels_are_noise():
    sites = deal(examples(6000), 5)
    for site in sites[:3]:
        site.examples = replace(site.examples, classes=np.random.default_rng(0).permutation(site.examples.classes))
    plain, attentive = (
        error(trained(GowerNetwork(**SMALL_NETWORK, calibrate=False, patience=0, attention=share), sites)[0], TEST)
        for share in (1, 0.4)
    )
    assert attentive < 0.1 < 0.15 < plain


@pytest.mark.parametrize("method", [Logistic(rounds=12), GowerNetwork(**SMALL_NETWORK)], ids=["logistic", "gower"])
def test_a_robust_rule_withstands_sites_that_flip_their_labels(method):
    defended = trained(method, with_liars(5, 2), defence=Defence(bad=2, over="collect"))[0]
    assert error(defended, TEST) < 0.1 < error(trained(method, with_liars(5, 2))[0], TEST)


@pytest.mark.parametrize("method", [Logistic(), GowerNetwork(landmarks=16, hidden=(16,))], ids=["logistic", "gower"])
def test_it_learns_through_noise_for_each_flow(method):
    assert error(trained(method, deal(examples(20_000), 3), privacy=Privacy(epsilon=2))[0], TEST) < 0.12


def test_a_weight_below_zero_is_called_a_lie():
    def negated(step):
        return replace(step, answer=lambda site, asked: -step.answer(site, asked))

    steps = [negated(step) if step.name.endswith(".update") else step for step in Logistic.steps]
    with pytest.raises(PoisonError, match="false answer"):
        fit(in_process(deal(examples(300), 3), steps), Logistic())


def test_a_site_that_is_alone_trains_in_every_round():
    sites = deal(examples(1000), 1)
    always, seldom = (trained(Logistic(rounds=5, site_share=share), sites)[0] for share in (1, 0.1))
    assert (always.predictor.parameters == seldom.predictor.parameters).all()


def test_held_out_flows_that_are_too_few_to_tell_are_scored_once():
    sites = deal(examples(150), 3)
    with_holdout, without = (trained(Logistic(rounds=20, holdout=share), sites)[1] for share in (0.1, 0))
    assert with_holdout.sums == without.sums + 1


def test_sites_train_on_one_blas_thread_and_give_the_others_back(monkeypatch):
    def threads():
        return {own["num_threads"] for own in threadpool_info() if "numpy" in own["filepath"]}

    before, during = threads(), set()
    monkeypatch.setattr(site_half, "slopes", lambda *given: during.update(threads()) or slopes(*given))
    trained(GowerNetwork(rounds=1, landmarks=8), deal(examples(100), 1))
    assert during <= {1}
    assert threads() == before


def test_it_learns_through_noise_for_each_site_when_there_are_many():
    privacy = Privacy(epsilon=200, unit="site", site_flows=300)
    model = trained(Logistic(noisy_rounds=10, bins=16), deal(examples(6000), 20), privacy=privacy)[0]
    assert error(model, TEST) < 0.18
