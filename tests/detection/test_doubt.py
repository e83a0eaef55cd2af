import numpy as np
import polars as pl
import pytest
from made_flows import flows_at, hosts

from tocsin import score, train
from tocsin.detection import Detector

RANDOM = np.random.default_rng(0)
MAIL = {"dst_addr": "10.0.0.25", "dst_port": 25, "src_packets": 40}


def spread(count, sources, hours=(0, 24), **columns):
    seconds = 3600 * RANDOM.uniform(*hours, count)
    sizes = RANDOM.integers(500, 5000, count)
    return flows_at(seconds, src_addr=RANDOM.choice(sources, count), src_bytes=sizes, **columns)


def office(*others):
    return pl.concat([spread(4000, hosts(40, "10.0"), label="benign"), *others]).sort("start")


@pytest.fixture(scope="module")
def stranger():
    """It has known port 25, and flows of 40 packets, only as attacks."""
    outbound = spread(500, ["10.0.0.5"], dst_addr="203.0.113.7", dst_port=25, src_packets=40, label="attack")
    return train([office(outbound, spread(500, hosts(50), **MAIL, label="attack"))]).model


def late_share_flagged(model, flows):
    """Of the flows to port 25, once there has been time to learn."""
    scores = score(flows, model)[1024:].filter(flows["dst_port"][1024:] == 25)
    assert (scores["probability"] > 0.5).mean() > 0.9
    return (scores["risk"] > 0.5).mean()


def test_a_model_is_doubted_about_a_service_that_many_hosts_use_calmly(stranger):
    assert late_share_flagged(stranger, office(spread(1000, hosts(200), **MAIL))) < 0.05


@pytest.mark.parametrize(
    "attack",
    [
        spread(12_000, ["198.18.0.1"], **MAIL),
        pl.concat([spread(20, ["10.0.0.1"], **MAIL), spread(900, hosts(300), (3, 3.01), **MAIL)]),
        spread(1000, hosts(12, "10.0"), dst_addr="203.0.113.7", dst_port=25, src_packets=40),
    ],
    ids=["most of the capture", "a flood from many", "a few infected hosts"],
)
def test_an_attack_does_not_silence_the_model(stranger, attack):
    flows = office(attack)
    assert late_share_flagged(stranger, flows) > 0.9
    detector = Detector(stranger)
    detector.push(flows)
    assert not detector.scorer.habits.share


def test_a_model_that_knows_only_context_cannot_flag_all_flows_without(stranger):
    flows = spread(1000, hosts(20), **MAIL)
    scores = score(flows.with_columns(flows["start"].clear(len(flows))), stranger)
    assert (scores["probability"] > 0.5).mean() > 0.9
    assert scores["risk"].max() < 0.5
