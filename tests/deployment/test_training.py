"""A real hub and real sites, as processes, over mutual TLS. The flows are synthetic."""

import json
import os
import re
import signal
from dataclasses import replace

import psutil
import pytest
from deployment.cluster import Cluster, answers_from, states, until

from tocsin.anonymization import load_policy
from tocsin.deployment import site_status
from tocsin.federation import Rules, in_process
from tocsin.methods import fit, make_method
from tocsin.methods.sites import load_site
from tocsin.site import Home
from tocsin.synthetic import traffic, write_zeek

THREE = ["east", "north", "south"]
FIVE = [*THREE, "up", "west"]
SMALL = {"trees": 60, "depth": 4, "values": 200_000, "family_trees": 4}
EXACT = {"exact": True, "settings": SMALL, "sites": THREE}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start("hub")
        for number, name in enumerate(FIVE):
            data = cluster.root / f"{name}.conn.log"
            write_zeek(traffic(4000, seed=1, site=number, attack_share=0.3), data, labelled=True)
            cluster.add(name, data)
            cluster.start(name)
        yield cluster
    finally:
        codes = cluster.close()
    assert set(codes.values()) == {0}


@pytest.fixture
def cluster(running):
    for name in {"hub", *FIVE} - running.processes.keys():
        running.start(name)
    until(lambda: all(states(running.hub)[name] == "connected" for name in FIVE))
    running.agree(THREE, "exact = true")
    yield running
    if any(run.state == "running" for run in running.hub.records.runs(1)):
        running.hub.cancel()


def trained_in_process(cluster, method, anonymization=None):
    """The same flows in one process. A deployed site offers every standard feature, so as not to say which it has."""
    sites = [load_site(name, cluster.root / f"{name}.conn.log", anonymization=anonymization)[0] for name in THREE]
    for site in sites:
        site.examples = replace(site.examples, codes={name: site.examples.column(name) for name in Rules().features})
    return fit(in_process(sites, method.steps), method, anonymization=anonymization).to_bytes()


@pytest.fixture(scope="module")
def in_process_model(running):
    return trained_in_process(running, make_method("boosted", SMALL))


def assert_same_model(cluster, run, expected):
    assert cluster.finish(run).state == "published", cluster.log("hub")
    assert cluster.hub.model_path(run.number).read_bytes() == expected


def assert_only_the_hub_listens(cluster):
    host, port = cluster.hub.settings.address.split(":")
    for name, started in cluster.processes.items():
        service = psutil.Process(started.pid)
        assert not [link for job in service.children() for link in job.net_connections("inet")]
        ends = [tuple(link.laddr if name == "hub" else link.raddr) for link in service.net_connections("inet")]
        assert set(ends) == {(host, int(port))}


def test_the_model_is_the_one_trained_in_process_and_reaches_every_site_signed(cluster, in_process_model, tocsin):
    run = cluster.hub.ask_for_run(**EXACT)
    with cluster.mid_sum("north", run):
        assert_only_the_hub_listens(cluster)
    assert_same_model(cluster, run, in_process_model)
    for name in FIVE:
        site = cluster.sites[name]
        until(lambda site=site: site.seal and site.seal.run == run.number)
        assert "signed by the hub" in tocsin("site", "verify", "--home", site.home).out
    with Home(cluster.sites["west"].home) as home:
        assert [held.id for held in home.models.held()] == [cluster.hub.seal(run.number).sha256[:12]]

    north, ended = cluster.sites["north"], cluster.finish(run)
    sent = json.loads(tocsin("site", "sent", "--json", "--home", north.home).out)
    ours = [message for message in sent if message["details"].get("run") == run.token]
    assert sum(message["bytes"] for message in ours) == ended.upload_bytes_per_site
    assert len(answers_from(north, run)) == ended.sums
    assert "exact, masked among east, north, south" in tocsin("site", "sent", "--home", north.home).out
    until(lambda: not cluster.job("north") and not north.snapshot_path(run.token).exists())


def test_training_outlives_killing_a_job_the_hub_and_a_site_in_the_middle_of_a_sum(cluster, in_process_model):
    run, data = cluster.hub.ask_for_run(**EXACT), cluster.root / "north.conn.log"
    try:
        with cluster.mid_sum("north", run):
            # The site's logs move on meanwhile, and the run must not notice.
            data.rename(data.with_suffix(".rotated"))
            os.kill(cluster.job("north"), signal.SIGKILL)
        with cluster.mid_sum("north", run):
            cluster.kill("hub")
        cluster.start("hub")
        with cluster.mid_sum("north", run):
            cluster.kill("north")
        until(lambda: cluster.hub.records.run(run.number).stage == "Waiting for north")
        cluster.start("north")
        assert_same_model(cluster, run, in_process_model)
    finally:
        data.with_suffix(".rotated").rename(data)
    # Only the three sums that were cut short are asked again.
    assert len(answers_from(cluster.sites["east"], run)) <= cluster.finish(run).sums + 3
    assert not cluster.hub.audit.verify().problem
    assert not cluster.sites["north"].audit.verify().problem


def test_with_noise_five_sites_finish_without_a_lost_one_and_each_pays(cluster):
    cluster.agree(FIVE)
    run = cluster.hub.ask_for_run(epsilon=3, settings={"trees": 20, "family_trees": 4})
    with cluster.mid_sum("west", run):
        cluster.kill("west")
    ended = cluster.finish(run)
    assert (ended.state, ended.remark) == ("published", "went on without west: it stopped answering")
    assert 2.5 < ended.epsilon_spent <= 3
    north = site_status(cluster.sites["north"])
    assert north.epsilon_spent == pytest.approx(ended.epsilon_spent)
    assert (north.runs[0].exact, north.runs[0].unmasked) == (0, 0)
    assert 0 < site_status(cluster.sites["west"]).epsilon_spent < north.epsilon_spent

    cluster.start("west")
    until(lambda: cluster.sites["west"].seal.run == run.number)
    again = cluster.finish(cluster.hub.ask_for_run(epsilon=north.epsilon_left + 0.1, sites=["north"]))
    assert again.state == "failed"
    assert "north refused: this run would pass its privacy budget" in again.remark


def test_a_sites_own_rules_and_troubles_stop_a_run_and_give_nothing_away(cluster, tocsin):
    def train():
        sites = [f"--site={name}" for name in THREE]
        result = tocsin("hub", "train", "--exact", *sites, "--home", cluster.hub.home)
        assert result.code == 1
        return result.err

    cluster.set_rules("south", "")
    cluster.set_rules("east", "secret_setting = 1")
    said = train()
    assert "south refused: it does not answer without noise" in said
    assert "east refused: it cannot read its flows or its settings" in said
    assert "secret_setting" in cluster.log("east")
    assert "secret_setting" not in said + cluster.log("hub") + cluster.hub.audit.path.read_text()

    assert re.search(r"exact +failed +.*south refused", tocsin("hub", "status", "--home", cluster.hub.home).out)


def test_a_run_with_an_anonymising_site_needs_its_policy_and_the_model_remembers_it(cluster, tocsin, tmp_path):
    command = ["hub", "train", "--home", cluster.root / "hub", "--exact", "--set", "trees=4", "--set", "family_trees=0"]
    command += [f"--site={name}" for name in THREE]
    settings = cluster.sites["north"].home / "settings.toml"
    settings.write_text('anonymize = "site"')
    try:
        refused = tocsin(*command)
        agreed = tocsin(*command, "--anonymize", "site", "-o", tmp_path / "model")
    finally:
        settings.unlink()
    assert "north refused: it anonymises its flows, so the run needs --anonymize site" in " ".join(refused.err.split())
    assert agreed.code == 0, agreed.err
    method = make_method("boosted", {"trees": 4, "family_trees": 0})
    assert (tmp_path / "model").read_bytes() == trained_in_process(cluster, method, load_policy("site"))


def test_a_revoked_site_is_told_and_the_run_that_needed_it_ends(cluster):
    roster = ["east", "north", "up"]
    cluster.agree(roster, "exact = true")
    run = cluster.hub.ask_for_run(**EXACT | {"sites": roster})
    with cluster.mid_sum("up", run):
        cluster.hub.revoke("up")
        assert cluster.finish(run).remark == "up refused: its certificate was revoked"
    assert cluster.processes["up"].wait(180) == 1
    del cluster.processes["up"]
    assert "the hub refused: the certificate of up was revoked" in cluster.log("up")
    assert [states(cluster.hub)[name] for name in ("north", "up")] == ["connected", "revoked"]
