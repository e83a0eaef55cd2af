import polars as pl
import pytest

from tocsin.errors import InputError
from tocsin.synthetic import sdn
from tocsin.synthetic.software_defined.fabric import Fabric


def test_the_network_has_ten_switches_three_controllers_and_forty_hosts():
    fabric = Fabric(seed=0)
    assert (len(fabric.switches), len(fabric.controllers), len(fabric.accounts)) == (10, 3, 53)


def test_a_seed_fixes_the_day_and_its_end_has_every_attack():
    first, again = sdn(3000, seed=2), sdn(3000, seed=2)
    assert (first.log.equals(again.log), first.events.equals(again.events)) == (True, True)
    assert not first.log.equals(sdn(3000, seed=2, day=1).log)
    assert first.log.sort("ts").tail(600)["detailedlabel"].n_unique() == 4
    assert first.log.filter(pl.col("id.orig_h") == pl.col("id.resp_h")).is_empty()


@pytest.mark.parametrize(("flows", "share"), [(1, 0.1), (50, 0), (50, 1), (2000, 0.1)])
def test_the_counts_are_exact(flows, share):
    log = sdn(flows, attack_share=share).log
    assert (len(log), log["detailedlabel"].count()) == (flows, round(flows * share))


def test_a_count_out_of_range_is_refused():
    with pytest.raises(InputError, match="flows must be 1 or more"):
        sdn(0)
