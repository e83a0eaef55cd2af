import numpy as np
import polars as pl
import pytest
from made_flows import cut, flows_at
from polars.testing import assert_frame_equal

from tocsin import detect
from tocsin.detection import Detector
from tocsin.detection.order import in_time_order

BEACON = flows_at(np.arange(200) * 60)


@pytest.mark.parametrize("flows", [BEACON.reverse(), BEACON.sample(fraction=1, shuffle=True, seed=0)])
def test_a_log_far_out_of_order_gives_the_incidents_of_the_sorted_one(flows):
    assert_frame_equal(pl.concat(in_time_order(cut(flows, [100]))), BEACON)
    assert detect(flows)["id"].to_list() == detect(BEACON)["id"].to_list() != []
    detector = Detector()
    detector.push(flows)
    assert detector.out_of_order


def test_long_flows_that_are_written_as_they_end_stay_in_place():
    flows = flows_at(np.arange(100) * 60 - np.resize([0, 7200], 100), duration=np.resize([1.0, 7200.0], 100))
    assert next(in_time_order([flows])) is flows
