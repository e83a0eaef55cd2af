from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier

from tocsin import TocsinError, evaluate
from tocsin.evaluation import Central, Experiment, running
from tocsin.evaluation.corpus import Corpus
from tocsin.evaluation.dealing import draw
from tocsin.flows import conform, read
from tocsin.methods.boosted import Boosted
from tocsin.methods.logistic import Logistic
from tocsin.synthetic import traffic

SMALL = Boosted(trees=8, depth=3, family_trees=4, learning_rate=0.8)
ALONE = [{"method": SMALL, "baselines": False}]


@pytest.fixture(autouse=True)
def _quick_baseline(monkeypatch):
    tree = Central("gradient boosting, pooled", lambda seed: DecisionTreeClassifier(max_depth=3, random_state=seed))
    monkeypatch.setattr(running, "GRADIENT_BOOSTING", tree)


def table(count=600, seed=0):
    """Attacks send more, with some overlap."""
    rng = np.random.default_rng(seed)
    attack = rng.random(count) < 0.4
    columns = {
        "src_bytes": rng.normal(2000 + 900 * attack, 300).astype(int),
        "dst_bytes": rng.integers(5000, size=count),
        "protocol": rng.choice(["tcp", "udp", "gre"], count, p=[0.6, 0.39, 0.01]),
        "label": np.where(attack, "attack", "benign"),
        "family": [
            str(name) if bad else None for name, bad in zip(rng.choice(["scan", "flood"], count), attack, strict=True)
        ],
    }
    return conform(pl.DataFrame(columns))


def result(sites, **settings):
    return evaluate(sites, **{"methods": ALONE, "seeds": 1, **settings}).results[0]


def drawn(sites, seed=0, **settings):
    experiment = Experiment(sites=sites, **settings)
    corpus = Corpus.load(experiment)
    return corpus, draw(corpus, experiment, seed)


def test_a_method_stands_beside_every_baseline():
    found = result([traffic(1500, seed=site, site=site, attack_share=0.3) for site in range(3)], methods=[SMALL])
    assert list(found.scores) == [
        *("boosted", "boosted, pooled", "gradient boosting, pooled", "boosted, local only", "boosted, any one site's"),
        *("majority class", "site alone", "direction alone"),
    ]
    ours = found.scores["boosted"]
    assert ours.metrics == found.scores["boosted, pooled"].metrics
    assert ours.mean("roc_auc") > 0.95
    assert found.scores["majority class"].mean("roc_auc") == 0.5
    assert set(ours.sites) == set(found.scores["boosted, any one site's"].alone) == set(found.sites)
    assert ours.sums > 8
    assert ours.upload_bytes_per_site > 0
    assert ours.curves["learning"]
    assert sum(count for row in ours.confusion.values() for count in row.values()) == found.audit.tested


def test_the_same_seeds_give_the_same_scores():
    first, again = (result(table(), deal={"kind": "dirichlet", "sites": 3}, seeds=2) for _ in range(2))
    assert [own.metrics for own in first.scores.values()] == [own.metrics for own in again.scores.values()]
    assert first.scores["boosted"].metrics["brier"].deviation > 0


@pytest.mark.parametrize(("seeds", "p", "warned"), [(5, 1 / 16, True), (6, 1 / 32, False)])
def test_five_seeds_cannot_be_significant(seeds, p, warned):
    found = result(table(), seeds=seeds, metrics=["brier"])
    against = next(own for own in found.comparisons if own.other == "majority class")
    assert (against.wins, against.p) == (seeds, p)
    assert any("cannot reach p < 0.05" in note for note in found.notes) == warned


def test_knowing_the_site_scores_well_only_when_pooled():
    flows = table(900)
    sites = [
        flows.filter((pl.col("label") == own) | (pl.int_range(pl.len()) % 10 == 0)) for own in ("attack", "benign")
    ]
    trivial = result(sites).scores["site alone"]
    assert trivial.mean("roc_auc") > 0.85
    assert trivial.mean("site_roc_auc") == 0.5


@pytest.mark.parametrize("kind", ["random", "folds", "leave-one-site-out"])
def test_no_flow_is_on_both_sides_or_tested_twice(kind):
    _, own = drawn(table(), deal={"sites": 3}, split={"kind": kind, "folds": 4})
    for train, test in own.folds():
        assert sorted([*train, *test]) == list(range(600))
        assert bool(set(own.site[train]) & set(own.site[test])) == (kind != "leave-one-site-out")
    tested = np.concatenate([test for _, test in own.folds()])
    assert len(set(tested)) == len(tested) == pytest.approx(120 if kind == "random" else 600, abs=1)


def test_deals():
    def spread(**deal):
        corpus, own = drawn(table(3000), deal={"sites": 4, **deal})
        return np.ptp([corpus.examples.attack[own.site == site].mean() for site in range(4)])

    assert spread() < 0.01 < 0.2 < spread(kind="dirichlet", alpha=0.5)
    found = result(table(), deal={"kind": "column", "column": "protocol", "least": 20}, drop=["protocol"])
    assert list(found.sites) == ["protocol tcp", "protocol udp"]
    assert "protocol:text" not in found.scores["boosted"].card.layouts[0]
    assert any("belong to no site" in note for note in found.notes)


def test_an_official_split_tests_on_the_named_flows_alone():
    found = result([table(), table(seed=1)], test=[table(77, seed=2)], methods=[SMALL])
    assert found.audit.tested == 77
    assert sum(found.scores["boosted"].card.flows.values()) == 1200
    assert "boosted, local only" not in found.scores


def test_a_left_out_site_is_scored_by_the_others():
    reversed_site = table(seed=2).with_columns(src_bytes=5000 - pl.col("src_bytes"))
    sites = {"a": table(), "b": table(seed=1), "c": table(seed=3), "odd": reversed_site}
    scores = result(sites, split={"kind": "leave-one-site-out"}).scores["boosted"].sites
    assert scores["odd"]["roc_auc"] < 0.2 < 0.8 < scores["a"]["roc_auc"]


@pytest.mark.parametrize("kind", ["random", "time"])
def test_training_context_knows_nothing_of_test_flows_or_labels(kind):
    flows = read(traffic(2000, seed=1, attack_share=0.2))
    corpus, own = drawn([flows], split={"kind": kind})
    ((train, test),) = own.folds()
    tested = pl.Series(np.isin(np.arange(len(flows)), test))
    changed = flows.with_columns(
        label=pl.col("label").shuffle(seed=0),
        src_addr=pl.when(tested).then(pl.col("src_addr").first()).otherwise("src_addr"),
        duration=pl.when(tested).then(5000.0).otherwise("duration"),
    )
    before, after = (one.parted(train, test, by_time=kind == "time") for one in (corpus, drawn([changed])[0]))
    names = [name for name in before[0].codes if name.startswith("context_")]
    assert len(names) > 10
    assert all((before[0].codes[name] == after[0].codes[name]).all() for name in names)
    assert any((before[1].codes[name] != after[1].codes[name]).any() for name in names)
    if kind == "time":
        assert flows["start"][train].max() < flows["start"][test].min()


def test_later_unlabelled_flows_stay_out_of_training_context():
    flows = read(traffic(1000, seed=1, attack_share=0.2))
    later = flows.head(300).with_columns(
        start=flows["start"].max() + timedelta(seconds=1), label=pl.lit(None, pl.String)
    )
    sides = []
    for given in (flows, pl.concat([later, flows])):
        corpus, own = drawn([given], split={"kind": "time"})
        sides.append(corpus.parted(*own.folds()[0], by_time=True)[0].codes)
    assert all((sides[0][name] == sides[1][name]).all() for name in sides[0])


@pytest.mark.parametrize("kind", ["flip", "scale"])
@pytest.mark.parametrize("method", [SMALL, Logistic(rounds=8, patience=0, calibrate=False)], ids=lambda own: own.name)
def test_poison_hurts_and_a_defence_helps(kind, method):
    plain = {"method": method, "baselines": False}
    defended = {**plain, "label": "defended", "defence": {"bad": 2, "over": "collect"}}
    found = result(table(3000), deal={"sites": 5}, poison={"sites": 2, "kind": kind}, methods=[plain, defended])
    assert found.scores["defended"].mean("brier") < 0.1
    # The lie passes the hub's check of each sum. `boosted` then sees its error climb, and stops.
    assert "error rose" in found.failures.get(method.name, "") or found.scores[method.name].mean("brier") > 0.15


def test_flips_that_leave_one_class_fail_each_contender_by_name():
    found = result(table(), deal={"kind": "column", "column": "label"}, poison={"sites": 1})
    assert set(found.failures) == {"boosted", "gradient boosting, pooled"}


def test_a_preset_that_standardises_at_each_site_is_tested_that_way():
    def sites(scale):
        return [table(), table(seed=1).select(pl.col("src_bytes") * scale, pl.exclude("src_bytes"))]

    preset = [{"method": "logistic:paper", "settings": {"floor": 0, "mu": 0}, "baselines": False}]
    alike, rescaled = (result(sites(scale), methods=preset).scores["logistic:paper"] for scale in (1, 64))
    assert rescaled.mean("accuracy") == pytest.approx(alike.mean("accuracy"), abs=0.02)
    assert rescaled.mean("accuracy") > 0.85


def test_the_audit_finds_what_was_planted():
    flows = table(500).with_columns(ttl=pl.when(pl.col("label") == "attack").then(254).otherwise(64))
    flows = flows.with_columns(hint=pl.col("ttl"))
    contrary = flows.filter(label="attack").head(7).with_columns(label=pl.lit("benign"), family=None)
    found = result([pl.concat([flows, flows, contrary], how="vertical_relaxed")])
    audit = found.audit
    assert (audit.duplicates, audit.conflicting, audit.forced_errors) == (507, 21, 7)
    assert audit.across_split > 0.6 * audit.tested
    assert {(own.column, own.read) for own in audit.columns if own.accuracy > 0.98} == {("ttl", False), ("hint", True)}
    assert any(note.endswith("by themselves: hint.") for note in found.notes)
    assert found.scores["boosted"].deduplicated["brier"] != found.scores["boosted"].metrics["brier"]


def test_baselines_and_preparation_plug_in_and_see_no_test_flow():
    seen = []

    def halve(examples, rng):
        seen.append(len(examples))
        return examples.take(np.arange(0, len(examples), 2))

    tree = Central("tree", lambda seed: DecisionTreeClassifier(max_depth=2), families=True, prepare=[halve])
    found = result(table(), deal={"sites": 2}, also=[tree], methods=[{**ALONE[0], "prepare": [halve]}])
    assert seen == pytest.approx([240, 240, 480], abs=1)
    assert found.scores["tree"].mean("family_f1") > 0.3
    assert sum(found.scores["boosted"].card.flows.values()) == pytest.approx(240, abs=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metrics": ["f2"]}, "no metric 'f2'"),
        ({"seed": 1}, "seed: there is no such setting"),
        ({"seeds": [1, 1]}, "given twice"),
        ({"seeds": 0}, "seeds"),
        ({"reading": {"lable": "x"}}, "lable"),
        ({"methods": ["magic"]}, "no method 'magic'"),
        ({"methods": [{"method": "boosted", "settings": {"tres": 3}}]}, "tres"),
        ({"methods": ["boosted", "boosted"]}, "its own label"),
        ({"methods": [{"method": "boosted", "defence": {}}]}, "needs 9 sites"),
        ({"deal": {"sites": 200, "kind": "dirichlet", "alpha": 0.01}}, "gets no flows"),
        ({"deal": {"kind": "column", "column": "colour"}}, "cannot deal by 'colour'"),
        ({"deal": {"kind": "column", "column": "src_bytes"}}, "1 to 200 are needed"),
        ({"deal": {"kind": "column", "column": "label"}, "split": {"kind": "leave-one-site-out"}}, "all benign"),
        ({"split": {"kind": "time"}}, "needs each flow's start"),
        ({"split": {"kind": "official"}}, "needs `test`"),
        ({"split": {"kind": "leave-one-site-out"}}, "two sites or more"),
        ({"poison": {"sites": ["west"]}}, "cannot poison 'west'"),
        ({"poison": {"sites": 1}}, "would be poisoned"),
        ({"methods": ["boosted", {"method": "forest", "privacy": {"epsilon": 1}}]}, "forest cannot run: .* budget"),
        ({"methods": [{"method": "gower:paper", "privacy": {"epsilon": 1}}]}, "raw flows in the model"),
        ({"methods": ["forest:papers"]}, "'default' or 'paper'"),
        ({"drop": ["colour"]}, "cannot drop 'colour'"),
    ],
)
def test_an_impossible_experiment_is_refused_before_training(settings, message):
    with pytest.raises(TocsinError, match=message):
        evaluate([table()], progress=lambda *_: pytest.fail("training began"), **settings)
