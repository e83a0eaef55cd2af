"""`tocsin train --engine flare`, on synthetic flows."""

import tempfile

import pytest

from tocsin import train
from tocsin.methods import make_method
from tocsin.synthetic import traffic


@pytest.mark.parametrize("count", [1, 3])
def test_a_rehearsal_gives_the_local_model_bit_for_bit_and_leaves_no_flows_behind(tmp_path, monkeypatch, count):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    sites = [traffic(2000, seed=1, site=number, attack_share=0.3) for number in range(count)]
    method = make_method("boosted", {"trees": 8, "family_trees": 2})
    local, rehearsed = (train(sites, method=method, engine=engine) for engine in ("local", "flare"))
    assert rehearsed.secure == (count == 3)
    assert rehearsed.model.to_bytes() == local.model.to_bytes()
    assert not list(tmp_path.iterdir())
