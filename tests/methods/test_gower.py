import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from toy import Network, deal, examples

from tocsin.errors import FederationError
from tocsin.federation import Federation, Site, in_process
from tocsin.methods import fit
from tocsin.methods.gower import GowerNetwork
from tocsin.methods.gower.distance import Gower
from tocsin.methods.gower.landmarks import categorical

CELLS = st.sampled_from([np.nan, -1000.0, -3.0, 0.0, 1.0, 2.0, 80.0, 443.0])
PAPER = GowerNetwork(preset="paper", rounds=1, local_epochs=1, landmarks=30)


def by_the_definition(row, landmark, landmarks, is_category):
    parts = []
    for ours, theirs, column, category in zip(row, landmark, landmarks.T, is_category, strict=True):
        if not np.isnan(ours + theirs):
            span = np.nanmax(column) - np.nanmin(column)
            parts.append(float(ours != theirs) if category or not span else min(1, abs(ours - theirs) / span))
    return np.mean(parts) if parts else 1


@given(arrays(float, (4, 7), elements=CELLS), arrays(float, (2, 7), elements=CELLS), arrays(bool, 7))
def test_distances_follow_the_definition_with_absent_constant_and_negative_columns(rows, landmarks, is_category):
    expected = [[by_the_definition(row, own, landmarks, is_category) for own in landmarks] for row in rows]
    assert Gower.fit(landmarks, is_category).distances(rows) == pytest.approx(np.array(expected), abs=1e-5)


def test_ranges_are_frozen_at_fit():
    gower = Gower.fit(np.array([[0.0], [10.0]]), np.array([False]))
    assert gower.distances(np.array([[5.0], [1e9]])).tolist() == [[0.5, 0.5], [1, 1]]


def test_ports_and_codes_are_categories():
    names = ["dst_port", "dns_qclass", "dns_qtype", "dns_rcode", "http_status_code", "http_trans_depth", "state:text"]
    assert categorical([*names, "src_flags"]).all()
    assert not categorical(["duration", "src_bytes", "dst_host_same_src_port_rate", "context_src_ports"]).any()


def test_blocks_cover_the_matrix_and_never_hold_it():
    table = np.random.default_rng(0).random((6000, 2))
    gower, diagonal = Gower.fit(table, np.zeros(2, bool)), []
    gower.distances(table[:1])
    tracemalloc.start()
    for block in gower.blocks(table):
        diagonal += block.diagonal(len(diagonal)).tolist()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert diagonal == [0] * len(table)
    assert peak < 4 * len(table) ** 2 / 3


def test_shared_landmarks_come_from_secure_sums_alone():
    """So they are the same whichever site holds which flow, and whichever values share a flow."""
    whole, method, random = examples(3000), GowerNetwork(rounds=1, landmarks=32), np.random.default_rng(0)
    federation = in_process(deal(whole, 3), method.steps)
    points = fit(federation, method).predictor.shape.points
    assert federation.secure
    scrambled = whole.take(np.arange(len(whole)))
    for codes in scrambled.codes.values():
        for rows in (whole.attack, ~whole.attack):
            codes[rows] = random.permutation(codes[rows])
    assert (fit(in_process([Site("a", scrambled)], method.steps), method).predictor.shape.points == points).all()


def test_the_presets_model_holds_raw_flows():
    sites = deal(examples(900), 3)
    shape = fit(in_process(sites, PAPER.steps), PAPER).predictor.shape
    flows = np.column_stack([sites[0].examples.codes[name] for name in shape.features])
    assert {*map(tuple, shape.points)} <= {*map(tuple, flows)}


def test_a_site_elsewhere_refuses_the_preset_even_if_it_allows_everything():
    class Elsewhere(Network):
        def exchange(self, messages):
            with ThreadPoolExecutor(1) as other:
                return other.submit(super().exchange, messages).result()

    network = Elsewhere(deal(examples(900), 3), PAPER.steps, exact=True, collect=True)
    with pytest.raises(FederationError, match="only in one process"):
        fit(Federation(network), PAPER)
