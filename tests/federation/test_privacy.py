from dataclasses import replace

import dp_accounting
import numpy as np
import pytest
from scipy import stats
from toy import Network, deal, examples

from tocsin.errors import FederationError
from tocsin.federation import Federation, Ledger, Privacy, Reach, Site, Step, in_process
from tocsin.federation.messages import decode
from tocsin.federation.privacy import mu_squared, noise
from tocsin.federation.question import Question
from tocsin.methods import fit
from tocsin.methods.boosted import Boosted
from tocsin.packing import unpack

SIZE = 20_000
ZEROS = Step("zeros", lambda site, _: np.zeros(SIZE, int), lambda _: Reach(size=SIZE, largest=3, norm=3))
SMALL = Boosted(trees=12, family_trees=4)


def test_noise_is_gaussian_and_owes_nothing_to_a_seed():
    np.random.seed(0)
    first = noise(SIZE, 1000)
    np.random.seed(0)
    assert not np.array_equal(first, noise(SIZE, 1000))
    assert stats.kstest(first / 1000, "norm").pvalue > 1e-9


def test_the_noise_is_enough_after_a_dropout_and_a_colluder():
    link = Network(deal(examples(50), 5), [ZEROS])
    federation = Federation(link, privacy=Privacy(epsilon=1))
    link.lose = lambda name, kind: (name, kind) == ("s00", "answer")
    measured = federation.sum(ZEROS, {}, share=0.25).std()
    needed = 3 * dp_accounting.get_sigma_gaussian(1, 1e-5) * 2
    assert measured == pytest.approx(federation.deviation, rel=0.04)
    # Four sites answered; the three that are not the colluder carry all that is needed.
    assert measured * np.sqrt(3 / 4) == pytest.approx(needed, rel=0.04)


def test_the_most_wary_site_sets_everyones_noise_and_the_threshold():
    link = Network(deal(examples(70), 7), [ZEROS], colluders=0)
    wary = link.start("s03", rules=link.rules.model_copy(update={"colluders": 3, "least_sites": 4}))
    link.members["s03"] = wary
    measured = Federation(link, privacy=Privacy(epsilon=1)).sum(ZEROS, {}, share=0.25).std()
    assert decode(link.sent("s00", "agree")[0][0])["threshold"] == 6
    # Six sites may be all that answer, and three of them may tell the hub their noise.
    assert measured * np.sqrt(3 / 7) == pytest.approx(3 * dp_accounting.get_sigma_gaussian(1, 1e-5) * 2, rel=0.04)


def test_every_release_is_charged_and_an_independent_accountant_agrees(tmp_path):
    ledgers = {"s00": Ledger(tmp_path / "ledger")}
    link = Network(deal(examples(30_000), 3), SMALL.steps, ledgers)
    card = fit(Federation(link, privacy=Privacy(epsilon=1)), SMALL).card
    questions = [
        Question.from_bytes(decode(request)["question"].tobytes()) for request, _ in link.sent("s00", "answer")
    ]
    assert {question.step for question in questions} == {"census", "bins.count", "boosted.histograms"}
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    for question in questions:
        accountant.compose(dp_accounting.GaussianDpEvent(1 / question.mu))
    assert accountant.get_epsilon(1e-5) == pytest.approx(card.epsilon_spent, abs=0.01)
    assert 0.95 < card.epsilon_spent <= 1
    assert Ledger(tmp_path / "ledger").epsilon(1e-5) == pytest.approx(card.epsilon_spent)
    assert card.privacy.unit == "flow"


@pytest.mark.parametrize("privacy", [None, Privacy(epsilon=5)])
def test_one_flow_moves_no_answer_further_than_its_step_declares(privacy):
    whole = examples(3000)
    link = Network([Site("s00", whole)], SMALL.steps, least_sites=1, colluders=0, exact=True)
    fit(Federation(link, privacy=privacy), SMALL)
    steps = {step.name: step for step in SMALL.steps}
    for request, _ in link.sent("s00", "answer")[1:]:
        question = Question.from_bytes(decode(request)["question"].tobytes())
        step, arguments = steps[question.step], unpack(question.arguments)
        reach = step.reach(arguments)
        # Answers add up over flows, so a flow's effect is the answer of a site that has only that flow.
        for row in range(12):
            effect = step.answer(Site("one", whole.take([row])), arguments)
            assert np.linalg.norm(effect) <= reach.norm + 1e-6
            assert np.abs(effect).max() <= reach.largest


def test_a_spent_budget_stays_spent_after_a_restart(tmp_path):
    link = Network(deal(examples(30), 3), [ZEROS], {"s00": Ledger(tmp_path / "ledger")}, epsilon=1.1)
    Federation(link, privacy=Privacy(epsilon=1)).sum(ZEROS, {}, share=1)
    link.ledgers["s00"] = Ledger(tmp_path / "ledger")
    link.members["s00"] = link.start("s00")
    with pytest.raises(FederationError, match="s00 refused: this run would pass its privacy budget"):
        Federation(link, privacy=Privacy(epsilon=1))


def test_a_hub_that_understates_its_plan_is_still_stopped(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    link = Network(deal(examples(30), 3), [ZEROS], {"s00": ledger}, epsilon=1.1)
    federation = Federation(link, privacy=Privacy(epsilon=1))
    ledger.raise_to(mu_squared(1, 1e-5))
    with pytest.raises(FederationError, match="budget is spent"):
        federation.sum(ZEROS, {}, share=1)


def test_a_whole_site_is_protected_by_clipping():
    federation = in_process(deal(examples(30_000), 3), [], privacy=Privacy(epsilon=1000, unit="site", site_flows=100))
    count = Step("census", None, lambda _: Reach(size=13, largest=1, norm=1))
    assert np.linalg.norm(federation.sum(count, {}, share=0.9)) == pytest.approx(300, abs=25)


@pytest.mark.parametrize(
    ("sites", "rules", "ask", "reason"),
    [
        (3, {}, lambda link: Federation(link), "does not answer without noise"),
        (3, {"exact": True}, lambda link: Federation(link).collect(ZEROS, {}), "collect"),
        (2, {}, lambda link: Federation(link, privacy=Privacy(epsilon=1)), "sums of 3 or more"),
        (3, {"unit": "site"}, lambda link: Federation(link, privacy=Privacy(epsilon=1)), "the whole site"),
        (3, {"exact": True}, lambda link: Federation(link).sum(replace(ZEROS, name="shell"), {}), "no such step"),
        (3, {}, lambda link: Federation(link, privacy=Privacy(epsilon=1)).sum(ZEROS, {}), "within a privacy budget"),
    ],
)
def test_a_site_keeps_its_rules_whatever_the_hub_asks(sites, rules, ask, reason):
    link = Network(deal(examples(30), sites), [ZEROS], **rules)
    with pytest.raises(FederationError, match=reason):
        ask(link)
    assert not link.sent("s00", "answer")


@pytest.mark.parametrize(("features", "column"), [(None, "payroll"), ("all", "context_fan_out")])
def test_a_noisy_run_sees_no_private_column_and_no_context(features, column):
    whole = examples(3000)
    whole = replace(whole, codes={**whole.codes, column: whole.codes["duration"]})
    seen = Step(
        "seen",
        lambda site, _: np.array([10**6 * (column in site.examples.codes)]),
        lambda _: Reach(size=1, largest=1, norm=1),
    )
    link = Network(deal(whole, 3), [seen], **({"features": features} if features else {}))
    federation = Federation(link, privacy=Privacy(epsilon=1))
    assert column not in federation.features
    assert abs(federation.sum(seen, {}, share=0.5)[0]) < 1000
