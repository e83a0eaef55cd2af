from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import deal, error, examples

from tocsin.features import Examples
from tocsin.federation import Privacy, Site, in_process
from tocsin.methods import fit
from tocsin.methods.bins import BLOCK
from tocsin.methods.boosted import Boosted
from tocsin.methods.trees import Trees

SMALL = Boosted(trees=20, depth=5, family_trees=6)
TEST = examples(5000, seed=1)


def trained(sites, method=SMALL, **options):
    return fit(in_process(sites, method.steps, **options), method)


def forest(model):
    arrays, state = model.predictor.state()
    return {name: array.tobytes() for name, array in arrays.items()}, state


@settings(max_examples=12)
@given(st.integers(0, 99), st.integers(2, 6), st.sampled_from(["at random", "by class", "by absence"]))
def test_the_same_rows_give_the_same_forest_however_they_are_dealt(seed, count, how):
    whole, random = examples(2500, seed), np.random.default_rng(seed)
    owner = {
        "at random": random.choice(count, len(whole), p=random.dirichlet([0.3] * count)),
        "by class": whole.classes,
        "by absence": whole.codes["src_bytes"] == 0,
    }[how]
    sites = []
    for number in np.unique(owner):
        own = whole.take(random.permutation(np.flatnonzero(owner == number)))
        present = {name: codes for name, codes in own.codes.items() if codes.any()}
        sites.append(Site(f"site {number}", replace(own, codes=present)))
    assert forest(trained(sites)) == forest(trained([Site("pooled", whole)]))


def test_it_learns_attacks_and_their_families_within_its_budget():
    federation = in_process(deal(examples(20_000), 3), Boosted.steps)
    model = fit(federation, Boosted())
    assert error(model, TEST) < 0.02
    rows = np.flatnonzero(TEST.attack)
    assert np.mean(model.predictor.family(TEST.codes, rows) == TEST.classes[rows]) > 0.95
    assert federation.cost().sums <= 150
    assert 0 < federation.cost().upload_bytes_per_site < 50e6


def test_it_learns_through_noise():
    model = trained(deal(examples(60_000), 3), Boosted(trees=40, family_trees=12), privacy=Privacy(epsilon=2))
    assert error(model, TEST) < 0.06


def test_no_leaf_stands_on_too_few_flows():
    whole = examples(1500)
    predictor = trained([Site("a", whole)], Boosted(trees=20, least_flows=25, family_trees=0)).predictor
    blocks, trees = predictor.bins.blocks(whole.codes, slice(0, len(whole))), predictor.attack
    assert len(trees.splits) > 50
    for first, last in zip(trees.bounds, trees.bounds[1:], strict=False):
        numbered = Trees.of([trees.splits[first:last].tolist()], np.arange(last - first + 1)[:, None])
        assert np.bincount(numbered.predict(blocks)[0, : len(whole)], minlength=last - first + 1).min() >= 25


def test_a_weak_label_loses_to_a_trusted_one():
    trusted = examples(3000)
    contrary = Examples(trusted.codes, (~trusted.attack).astype(np.uint8), np.full(len(trusted), 2, np.uint8))
    assert error(trained([Site("trusted", trusted), Site("a", contrary), Site("b", contrary)]), TEST) < 0.03


def test_a_site_that_lost_its_cache_gives_the_same_answers():
    forgetful = [
        replace(step, answer=lambda site, asked, step=step: step.answer(replace(site, memory={}), asked))
        for step in SMALL.steps
    ]
    sites = deal(examples(3000), 2)
    assert forest(fit(in_process(sites, forgetful), SMALL)) == forest(trained(sites))


@given(st.data())
def test_the_kernel_agrees_with_walking_each_row_down_the_tree(data):
    random = np.random.default_rng(data.draw(st.integers(0, 999)))
    splits = []
    for number in range(data.draw(st.integers(0, 255))):
        bound = int(random.choice([0, 1, 100, 200, 254, 255]))
        splits.append(
            (int(random.integers(number + 1)), int(random.integers(3)), bound, int(bound and random.integers(2)))
        )
    values = random.integers(-999, 999, (len(splits) + 1, 2))
    blocks = random.choice([0, 1, 2, 100, 101, 254, 255], (1, 3, BLOCK)).astype(np.uint8)
    predicted = Trees.checked(Trees.of([splits], values).arrays("t"), "t", 3).predict(blocks)
    for row in range(0, BLOCK, 97):
        leaf = 0
        for number, (source, feature, bound, absent_moves) in enumerate(splits):
            value = blocks[0, feature, row]
            if leaf == source and (value > bound if value else absent_moves):
                leaf = number + 1
        assert predicted[:, row].tolist() == values[leaf].tolist()


@pytest.mark.parametrize("split", [(1, 0, 5, 0), (0, 3, 5, 0), (0, 0, 256, 0), (0, 0, 5, 2)])
def test_trees_that_point_outside_their_arrays_are_refused(split):
    with pytest.raises(ValueError, match="out of range"):
        Trees.checked(Trees.of([[split]]).arrays("t"), "t", 3)
