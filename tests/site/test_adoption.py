"""Real models through a real `Watcher`, a synthetic day at a time."""

import json
from dataclasses import replace
from functools import cache

import polars as pl
import pytest

from tocsin import flows, train
from tocsin.site import Change, Query
from tocsin.site.adoption import Evidence
from tocsin.site.watch import Watcher
from tocsin.synthetic import traffic

LABEL = pl.col("label")
RELABELLED = {
    "sound": LABEL,
    "calls DNS an attack": pl.when(service="dns").then(pl.lit("attack")).otherwise(LABEL),
    "knows only scans": pl.when(family="scan").then(LABEL).otherwise(pl.lit("benign")),
    "knows the odd flows": pl.when(service="odd").then(pl.lit("attack")).otherwise(LABEL),
}


@cache
def today(number=0):
    return flows.read(traffic(6000, seed=3, day=number))


def with_odd(day, every=100):
    """Some ordinary web flows get a shape of their own, which only one of the models takes for an attack."""
    odd = pl.col("service").eq("ssl") & LABEL.eq("benign") & (pl.int_range(pl.len()) % every == 0)
    shape = {"service": "odd", "src_packets": 3, "src_bytes": 3000, "dst_packets": 40, "dst_bytes": 2400}
    return day.with_columns(
        pl.when(odd).then(pl.lit(value)).otherwise(name).alias(name) for name, value in shape.items()
    )


@cache
def trained(kind="sound", seed=0):
    learned = with_odd(flows.read(traffic(6000, seed=3, day=30, attack_share=0.2)), 10)
    model = train([learned.with_columns(label=RELABELLED[kind])]).model
    return replace(model, card=model.card.model_copy(update={"seed": seed}))


class Site:
    def __init__(self, home, script, clock):
        self.home, self.script, self.clock, self.days = home, script, clock, 0
        self.settings()

    def settings(self, more=""):
        (self.home.path / "settings.toml").write_text(f"[adoption]\nleast_flows = 5000\nprobation_hours = 24\n{more}")

    def use(self, model):
        return self.home.models.adopt(self.home.models.offer(model), who="ada")

    def live(self, hours=24, change=lambda day: day):
        """Start `watch`, give it a day's flows, and let the hours pass."""
        with Watcher(self.home, [self.script]) as watcher:
            self.script.feed(watcher, change(today(self.days)))
            self.clock.now += 3600 * hours
            watcher.step()
        self.days += 1

    def held(self, model_id):
        return next(held for held in self.home.models.held() if held.id == model_id)

    def judge(self, verdict, service):
        """Give a verdict to the incidents whose sample flows are all of one service."""
        found = self.home.incidents.find(limit=1000)
        of_service = pl.col("samples").list.eval(pl.element().struct["service"] == service).list.all(ignore_nulls=False)
        ids = tuple(found.filter(of_service)["id"])
        self.home.triage.apply(Query(ids=ids), Change(verdict=verdict), who="ada")
        return len(ids)


@pytest.fixture
def site(home, script, clock):
    return Site(home, script, clock)


@pytest.mark.parametrize("first", [True, False])
def test_a_sound_model_goes_from_shadow_to_a_share_to_all_and_can_be_rolled_back(site, tocsin, first):
    old = None if first else site.use(trained(seed=1))
    new = site.home.models.offer(trained())
    for stage in ("shadow", "partial", "probation"):
        assert site.held(new).stage == stage
        site.live()
    assert site.held(new).stage == "current"
    assert tocsin("model", "rollback", "--home", site.home.path).code == 0
    with Watcher(site.home, [site.script]) as watcher:
        assert watcher.engine.setup.current == old


def test_a_stage_needs_both_its_hours_and_its_flows_and_outlives_restarts(site):
    new = site.home.models.offer(trained())
    site.live(48, lambda day: day.head(3000))
    assert site.held(new).stage == "shadow"
    site.live(1, lambda day: day.head(3000))
    assert site.held(new).stage == "partial"
    site.live(22)
    assert (site.held(new).stage, Evidence.model_validate_json(site.held(new).evidence).flows) == ("partial", 6000)


def test_in_shadow_a_noisy_model_raises_nothing_and_then_waits_for_a_person(site, tocsin):
    new = site.home.models.offer(trained("calls DNS an attack"))
    site.live()
    assert (site.held(new).stage, site.held(new).why[:11]) == ("waiting", "alerts jump")
    evidence = Evidence.model_validate_json(site.held(new).evidence)
    assert site.home.incidents.find(limit=1000)["flows"].sum() <= evidence.current.flows < evidence.trial.flows / 3
    site.live(1000)
    assert "It waits for you" in tocsin("model", "status", "--home", site.home.path).out
    tocsin("model", "adopt", "--home", site.home.path)
    assert (
        json.loads(tocsin("model", "status", "--json", "--home", site.home.path).out)["models"][0]["stage"] == "current"
    )


def test_on_a_share_a_model_decides_that_share(site):
    noisy = site.home.models.offer(trained("calls DNS an attack"))
    site.home.models.move(noisy, "partial", "for the test", who="ada")
    with Watcher(site.home, [site.script]) as watcher:
        found = watcher.engine.push(today())
    dns = found.scores.filter(today()["service"] == "dns")
    assert dns["family"].is_not_null().mean() == pytest.approx(0.25, abs=0.05)


def test_alerts_that_collapse_wait_for_a_person(site):
    site.use(trained("calls DNS an attack"))
    new = site.home.models.offer(trained())
    site.live()
    assert (site.held(new).stage, site.held(new).why[:15]) == ("waiting", "alerts collapse")


@pytest.mark.parametrize("home_network", ["10.0.0.0/8", "192.0.2.0/24"])
def test_a_model_that_misses_test_attacks_waits_though_the_site_saw_no_attack(site, home_network):
    site.settings(f'[detection]\nhome_networks = ["{home_network}"]\n')
    site.use(trained())
    new = site.home.models.offer(trained("knows only scans"))
    site.live(change=lambda day: day.filter(label="benign"))
    assert site.held(new).stage == "waiting"
    assert "misses test attacks" in site.held(new).why
    assert "flood" in site.held(new).why


def test_a_model_that_misses_confirmed_incidents_is_dropped(site):
    site.use(trained("knows the odd flows"))
    new = site.home.models.offer(trained())
    site.live(1, with_odd)
    assert site.judge("attack", "odd")
    site.live()
    assert site.held(new).stage == "dropped"
    assert "confirmed incidents" in site.held(new).why


def test_a_model_reverts_at_once_when_its_alerts_jump(site):
    old = site.use(trained())
    new = site.home.models.offer(trained("calls DNS an attack"))
    site.home.models.move(new, "probation", "for the test", who="ada")
    site.live(0.01)
    assert (site.held(new).stage, site.held(new).why[:24]) == ("waiting", "reverted, as alerts jump")
    with Watcher(site.home, [site.script]) as watcher:
        assert (watcher.engine.setup.current, watcher.engine.setup.share) == (old, 0)


def test_a_model_in_full_use_reverts_when_it_brings_only_false_alarms_but_a_person_has_the_last_word(site):
    old, new = site.use(trained()), site.use(trained("knows the odd flows"))
    site.live(1, lambda day: with_odd(day, 20))
    assert site.judge("benign", "odd") >= 5
    site.live(1)
    assert (site.held(old).stage, site.held(new).stage) == ("current", "dropped")
    site.home.models.adopt(new, who="ada")
    site.live(1)
    assert site.held(new).stage == "current"


def test_a_model_of_other_columns_is_dropped(site):
    size = pl.Series(range(2000))
    table = pl.DataFrame({"widget_size": size, "label": size > 1000})
    new = site.home.models.offer(train([table]).model)
    site.live(0.01)
    assert (site.held(new).stage, site.held(new).why[:22]) == ("dropped", "this site's flows lack")


def test_a_warning_from_training_waits_for_a_person(site):
    new = site.home.models.offer(replace(trained(), card=trained().card.model_copy(update={"triggers": ["port 9"]})))
    site.live()
    assert (site.held(new).stage, site.held(new).why) == ("waiting", "its training warned: port 9")


def test_a_site_may_ask_to_approve_every_model(site):
    site.settings("automatic = false\n")
    new = site.home.models.offer(trained())
    site.live()
    assert (site.held(new).stage, site.held(new).why[:25]) == ("waiting", "it did no worse in shadow")
