from dataclasses import replace

import numpy as np
import pytest
from toy import Network, deal, error, examples

from tocsin.errors import FederationError, PoisonError
from tocsin.features import encode_numbers
from tocsin.federation import Defence, Federation, Site, in_process
from tocsin.federation.defence import RULES
from tocsin.federation.messages import decode
from tocsin.methods import fit
from tocsin.methods.boosted import Boosted

SMALL = Boosted(trees=25, depth=4, family_trees=0)
TEST = examples(4000, seed=1)


def flipped(site):
    return Site(site.name, replace(site.examples, classes=(~site.examples.attack).astype(np.uint8)))


def tampering(link, name, change, after=0):
    """From its `after`th histogram on, the site sends `change(answer)`."""
    count, histograms, _ = SMALL.steps
    answered = []

    def answer(site, arguments):
        answered.append(values := histograms.answer(site, arguments))
        return change(values.copy()) if len(answered) > after else values

    link.members[name] = link.start(name, steps=[count, replace(histograms, answer=answer)])


def uphill(values):
    values[1::2] *= -3
    return values


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_bounds_what_two_wild_answers_can_do(rule):
    rows = np.random.default_rng(0).normal(10, 1, (9, 50))
    rows[:2] = 1e6
    assert np.abs(RULES[rule](rows, 2) - 10).max() < 4


@pytest.mark.parametrize(("over", "count"), [("groups", 15), ("collect", 10)])
def test_sites_that_flip_labels_are_quarantined(over, count):
    sites = deal(examples(30_000), count)
    clean = error(fit(in_process(sites, SMALL.steps), SMALL), TEST)
    sites[:2] = map(flipped, sites[:2])
    federation = in_process(sites, SMALL.steps, defence=Defence(bad=2, over=over))
    model = fit(federation, SMALL)
    assert error(model, TEST) < 1.5 * clean
    assert {"s00", "s01"} <= set(model.card.left_out)
    assert len(model.card.left_out) == (6 if over == "groups" else 2)
    assert federation.secure == (over == "groups")


@pytest.mark.parametrize(
    ("defence", "needed"), [(Defence(), 9), (Defence(bad=2, rule="krum"), 21), (Defence(bad=4, over="collect"), 9)]
)
def test_a_rule_refuses_a_federation_too_small_for_it(defence, needed):
    with pytest.raises(FederationError, match=f"needs {needed} sites"):
        in_process(deal(examples(80), 8), [], defence=defence)


def test_a_site_answers_in_groups_only_if_it_agreed_to():
    with pytest.raises(FederationError, match="does not answer in groups of 3"):
        Federation(Network(deal(examples(90), 9), [], exact=True), defence=Defence())


def test_an_impossible_sum_stops_training_and_keeps_the_last_good_model():
    link = Network(deal(examples(9000), 3), SMALL.steps, exact=True)
    tampering(link, "s01", lambda values: values + 10**6 * (np.arange(len(values)) == 3), after=20)
    model = fit(Federation(link), SMALL)
    assert "impossible" in model.card.stopped
    assert error(model, TEST) < 0.03


def test_with_no_good_model_yet_an_impossible_sum_is_an_error():
    link = Network(deal(examples(9000), 3), SMALL.steps, exact=True)
    tampering(link, "s01", lambda values: -9 * np.sign(values) * 10**5)
    with pytest.raises(PoisonError):
        fit(Federation(link), SMALL)


@pytest.mark.parametrize("validation", [None, TEST])
def test_gradients_that_lead_uphill_stop_training(validation):
    link = Network(deal(examples(9000), 3), SMALL.steps, exact=True)
    tampering(link, "s01", uphill, after=20)
    model = fit(Federation(link), SMALL.model_copy(update={"trees": 60}), validation=validation)
    assert model.card.stopped
    assert error(model, TEST) < 0.04


def test_a_model_that_fails_most_sites_is_refused():
    sites = deal(examples(4000), 4)
    heavy = flipped(Site("heavy", examples(20_000, seed=2)))
    with pytest.raises(FederationError, match="wrong about most flows at 4 of 5 sites"):
        fit(in_process([*sites, heavy], SMALL.steps), SMALL)


def test_a_model_that_is_worse_than_chance_on_trusted_flows_is_refused():
    with pytest.raises(PoisonError, match="worse than chance"):
        fit(in_process(list(map(flipped, deal(examples(3000), 3))), SMALL.steps), SMALL, validation=TEST)


def test_a_planted_backdoor_is_found_and_a_clean_model_has_none():
    sites = deal(examples(9000), 3)
    assert fit(in_process(sites, SMALL.steps), SMALL, validation=TEST).card.triggers == []
    attacks = sites[0].examples.take(sites[0].examples.attack)
    marked = {**attacks.codes, "dst_port": encode_numbers(np.full(len(attacks), 4242))}
    sites.append(Site("mole", replace(attacks, codes=marked, classes=np.zeros(len(attacks), np.uint8))))
    (trigger,) = fit(in_process(sites, SMALL.steps), SMALL, validation=TEST).card.triggers
    assert trigger.startswith("dst_port")


def test_a_restarted_hub_resumes_from_its_journal():
    sites, journal = deal(examples(6000), 3), {}
    link = Network(sites, SMALL.steps, exact=True)
    whole = fit(Federation(link), SMALL).to_bytes()
    sums = len(link.sent("s00", "answer"))
    link.log.clear()

    def die(name, kind):
        if len(journal) > 20:
            raise KeyboardInterrupt

    link.lose = die
    with pytest.raises(KeyboardInterrupt):
        fit(Federation(link, journal=journal), SMALL)
    link.lose = lambda name, kind: False
    assert fit(Federation(link, journal=journal), SMALL).to_bytes() == whole
    assert sum(decode(request)["kind"] == "answer" for name, request, _ in link.log if name == "s00") == sums + 1
    with pytest.raises(FederationError, match="other settings"):
        fit(Federation(link, journal=journal), SMALL, seed=1)
