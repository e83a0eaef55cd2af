from dataclasses import replace

import numpy as np
import pytest
from toy import Network, deal, error, examples

from tocsin.errors import FederationError, PoisonError
from tocsin.federation import Federation, Site, in_process
from tocsin.methods import fit
from tocsin.methods.forest import MergedForest
from tocsin.methods.forest.growing import Tree
from tocsin.methods.forest.voting import plain_votes
from tocsin.methods.holdout import hold_out

TEST = examples(3000, seed=1)


def trained(sites, **settings):
    return fit(in_process(sites, MergedForest.steps), MergedForest.model_validate({"trees": 5, **settings}))


def stump(confusion, attack=True):
    """A tree of one leaf."""
    return Tree(np.zeros((0, 4), np.int64), np.array([[0, 1] if attack else [1, 0]]), np.array(confusion))


def test_a_trees_accuracy_and_weighted_accuracy():
    tree = stump([[90, 0], [5, 5]])
    assert tree.accuracy == 0.95
    assert tree.class_weights.tolist() == [0.75, 0.375]
    assert tree.weighted_accuracy == pytest.approx(0.95 * 0.75)


@pytest.mark.parametrize(
    ("merge", "measure", "order"),
    [
        ("per-forest", "accuracy", "acbd"),
        ("per-forest", "weighted-accuracy", "bdac"),
        ("overall", "accuracy", "abcd"),
        ("overall", "weighted-accuracy", "bdac"),
    ],
)
def test_the_four_merges(merge, measure, order):
    confusions = [[90, 0], [8, 2]], [[80, 10], [0, 10]], [[85, 5], [9, 1]], [[70, 20], [1, 9]]
    trees = dict(zip("abcd", map(stump, confusions), strict=True))
    forests = [[trees["b"], trees["a"]], [trees["c"], trees["d"]]]
    assert MergedForest(merge=merge, measure=measure).ranked(forests) == [trees[name] for name in order]


def test_one_good_tree_outvotes_two_poor_ones_only_when_votes_are_weighted():
    trees = [stump([[50, 0], [0, 50]]), *[stump([[25, 25], [25, 25]], attack=False)] * 2]
    simple, weighted = (plain_votes(trees, weighted=weighted).values.sum(0) for weighted in (False, True))
    assert (simple.argmax(), weighted.argmax()) == (0, 1)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_a_tree_at_the_hub_votes_as_it_did_at_its_site(criterion):
    own, method = examples(3000), MergedForest(preset="paper", trees=4, keep="all", criterion=criterion)
    federation, held = in_process([Site("a", own)], method.steps), own.take(hold_out(own, method.holdout)[1])
    bins, (forest,) = method.grown(federation, seed=0)
    for tree in forest:
        flagged = method.merged(federation, bins, [[tree]]).probability(held.codes, len(held)) > 0.5
        assert np.bincount(2 * held.attack + flagged).tolist() == tree.confusion.ravel().tolist()


@pytest.mark.parametrize(("merge", "counts"), [("per-forest", range(3, 16, 3)), ("overall", range(1, 16))])
def test_the_search_keeps_the_number_of_trees_that_did_best(merge, counts):
    predictor = trained(deal(examples(3000), 3), preset="paper", merge=merge).predictor
    curve = dict(predictor.findings["search"])
    assert list(curve) == list(counts)
    assert curve[len(predictor.trees)] == max(curve.values()) > 0.9
    assert len(trained(deal(examples(600), 3), merge=merge, keep=4).predictor.trees) == 4


def test_the_default_corrects_trees_that_vote_on_traffic_they_never_saw():
    whole = examples(8000)
    ports = whole.codes["dst_port"]
    sites = [Site(f"port {code}", whole.take(ports == code)) for code in np.unique(ports)]
    # Only the site of port 80 has floods, so the other three outvote it.
    assert error(trained(sites), TEST) < 0.04 < 0.07 < error(trained(sites, preset="paper"), TEST)


@pytest.mark.parametrize(("place", "value"), [(0, 256), (5, 9), (6, 4), (7, 256), (1, -1)])
def test_a_tree_that_points_outside_itself_is_refused(place, value):
    def answer(site, arguments):
        row = grow.answer(site, arguments)
        row[place] = value
        return row

    grow = next(step for step in MergedForest.steps if step.name == "forest.grow")
    federation = in_process(deal(examples(300), 1), [*MergedForest.steps, replace(grow, answer=answer)])
    with pytest.raises(PoisonError, match="a site sent a tree"):
        fit(federation, MergedForest(trees=1))


def test_a_deployed_site_sends_its_trees_only_if_it_has_opted_in():
    sites, method = deal(examples(900), 3), MergedForest(trees=2)
    with pytest.raises(FederationError, match="collect"):
        fit(Federation(Network(sites, method.steps, exact=True)), method)
    assert error(fit(Federation(Network(sites, method.steps, exact=True, collect=True)), method), TEST) < 0.1
