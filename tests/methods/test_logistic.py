from dataclasses import replace

import numpy as np
import pytest
from toy import deal, examples

from tocsin.errors import FederationError, InputError
from tocsin.features import decode_numbers, encode_numbers
from tocsin.federation import Defence, Privacy, Site, in_process
from tocsin.methods import fit
from tocsin.methods.logistic import Logistic

PAPER = {"preset": "paper", "floor": 0, "mu": 0}


def trained(sites, settings, **terms):
    return fit(in_process(sites, Logistic.steps, **terms), Logistic.model_validate({"rounds": 6, **settings}))


def with_columns(site, **columns):
    codes = {name: encode_numbers(np.resize(values, len(site.examples))) for name, values in columns.items()}
    return Site(site.name, replace(site.examples, codes={**site.examples.codes, **codes}))


def three_sites():
    return deal(examples(3000), 3)


def test_the_union_keeps_what_one_site_alone_has_and_the_intersection_does_not():
    first, *others = three_sites()
    sites = [with_columns(first, entropy=first.examples.attack), *others]
    assert trained(sites, {}).predictor.leans_on()["entropy"] > 1
    assert trained(sites, {"columns": "intersection"}).card.findings["pruned"] == {"entropy": "not at every site"}


def test_the_mask_tells_an_absent_value_from_an_ordinary_one():
    sites = [with_columns(site, ack=np.where(site.examples.attack, np.nan, 5)) for site in three_sites()]
    codes = {"ack": encode_numbers(np.array([np.nan, 5]))}
    absent, present = trained(sites, PAPER).predictor.probability(codes, 2)
    assert absent > 2 * present


def test_the_preset_standardises_at_each_site_so_units_do_not_matter():
    sites = three_sites()
    rescaled = with_columns(sites[0], duration=1024 * decode_numbers(sites[0].examples.codes["duration"]))
    predictor = trained(sites, PAPER).predictor
    seconds, others = (
        predictor.at_site(own.codes).probability(own.codes, len(own)) for own in (sites[0].examples, rescaled.examples)
    )
    assert seconds == pytest.approx(others, abs=0.01)
    assert seconds.std() > 0.05


def test_near_constant_and_mostly_missing_columns_are_pruned():
    sites = [with_columns(site, same=[7] * 199 + [900], rare=[1, 2] + [np.nan] * 198) for site in three_sites()]
    model = trained(sites, {"most_missing": 0.95, "most_constant": 0.95})
    assert model.card.findings["pruned"] == {"rare": "mostly missing", "same": "near constant"}
    assert not {"rare", "same"} & set(model.predictor.reads)


def test_the_data_check_reports_faults_and_the_preset_refuses_grave_ones():
    mixed = {"rate": [1e30] + [5] * 9, "window": [np.nan] + [3] * 4, "window:text": [1] + [np.nan] * 4}
    sites = [with_columns(site, **mixed) for site in three_sites()]
    faults = ["rate: 10.00% of its cells are past 1e+15", "window: 20.00% of its cells are text among numbers"]
    assert trained(sites, {}).card.findings["faults"] == faults
    with pytest.raises(InputError, match=r"(?s)data check failed.*rate: .*window: "):
        trained(sites, PAPER)


def test_in_the_preset_a_site_with_one_class_moves_no_weight():
    sites, extra = three_sites(), examples(2000, seed=5)
    fixed = {**PAPER, "patience": 0}
    alone = trained(sites, fixed).predictor.parameters
    joined = [*sites, Site("catalogue", extra.take(extra.attack))]
    assert trained(joined, fixed).predictor.parameters == pytest.approx(alone, abs=1e-4)
    assert trained(joined, {**fixed, "one_class_sites": "train"}).predictor.parameters != pytest.approx(alone, abs=0.01)


@pytest.mark.parametrize("way", ["pooled", "left-out"])
def test_mu_is_chosen_by_macro_f1_then_pr_auc(way):
    found = trained(three_sites(), {**PAPER, "mu": "100,0,20", "choose_mu": way}).card.findings
    assert [own["mu"] for own in found["sweep"]] == [100, 0, 20]
    assert found["mu"] == max(found["sweep"], key=lambda own: (own["macro_f1"], own["pr_auc"]))["mu"] == 0


def test_a_mu_that_too_few_flows_could_rate_gets_no_score_and_the_first_is_kept():
    found = trained(deal(examples(150), 3), {**PAPER, "mu": "0.1,0"}).card.findings
    assert (found["sweep"], found["mu"]) == ([], 0.1)


def test_a_model_is_not_signed_off_while_one_site_is_below_the_floor():
    sites = deal(examples(5000), 5)
    assert trained(sites, {"floor": 0.7}).card.stopped is None
    sites[0].examples = replace(sites[0].examples, classes=(~sites[0].examples.attack).astype(np.uint8))
    card = trained(sites, {"floor": 0.7}).card
    assert "not signed off" in card.stopped
    assert "1 of 5 sites" in card.stopped
    assert card.findings["left_out_f1"][0] < 0.3 < 0.7 < card.findings["left_out_f1"][1]


@pytest.mark.parametrize(
    ("settings", "terms", "message"),
    [
        ({"mu": [0, 0.1]}, {"privacy": Privacy(epsilon=1)}, "set one mu"),
        ({"floor": 0.7}, {"privacy": Privacy(epsilon=1)}, "floor=0"),
        ({"site_share": 0.5}, {"privacy": Privacy(epsilon=1)}, "every site in every round"),
        ({"attention": 0.5}, {"privacy": Privacy(epsilon=1)}, "attention"),
        ({"floor": 0.7}, {"defence": Defence(over="collect")}, "for an outlier"),
    ],
)
def test_settings_that_cannot_honour_the_terms_are_refused(settings, terms, message):
    with pytest.raises(FederationError, match=message):
        trained(three_sites(), settings, **terms)
