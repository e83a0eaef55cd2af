"""The papers' methods under `tocsin train --engine flare`, on synthetic flows."""

import pytest

from tocsin import train
from tocsin.methods import make_method
from tocsin.synthetic import traffic

QUICK = {"logistic": {"rounds": 2}, "forest": {"trees": 2}, "gower": {"rounds": 2, "landmarks": 16}}


@pytest.mark.parametrize("name", QUICK)
def test_flare_gives_the_local_model_bit_for_bit(name):
    sites = [traffic(300, seed=1, site=number, attack_share=0.3, attacks=["scan"]) for number in range(2)]
    method = make_method(name, QUICK[name])
    local, rehearsed = (train(sites, method=method, engine=engine) for engine in ("local", "flare"))
    assert rehearsed.model.to_bytes() == local.model.to_bytes()
