import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from tocsin.features import Context, encode
from tocsin.features import trail as t
from tocsin.flows import SCHEMA

CALLS = st.lists(st.tuples(st.integers(0, 200), st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=60)


def calls(rows, *, network="10.0"):
    """Flows from (second, source, destination). Each sends more bytes than the one before."""
    seconds, sources, destinations = zip(*rows, strict=True)
    columns = {
        "start": [1_700_000_000_000_000 + int(second * 1e6) for second in seconds],
        "src_addr": [f"{network}.{host >> 8}.{host & 255}" for host in sources],
        "dst_addr": [f"{network}.{host >> 8}.{host & 255}" for host in destinations],
        "src_bytes": [int(100 * 1.2 ** (row % 80)) for row in range(len(rows))],
        "protocol": "tcp",
        "dst_port": 443,
        "src_packets": 1,
    }
    return pl.DataFrame(columns).select(
        (pl.col(name) if name in columns else pl.lit(None)).cast(kind).alias(name) for name, kind in SCHEMA.items()
    )


def trails(flows, context=None):
    return (context or Context(trail=True)).see(flows).flows[t.TRAIL].to_numpy()


def parts(rows):
    return t.parts_of(trails(calls(rows)).view(np.uint8))


def test_a_sequence_is_the_sources_last_twenty_flows_latest_first():
    sequences, _ = parts([(1000 * second, 1 + second % 2, 9) for second in range(50)])
    sizes = sequences[:, 0, t.SRC_BYTES]
    assert sequences[49, :, t.SRC_BYTES].tolist() == sizes[49:9:-2].tolist()
    assert sequences[4, :, t.SRC_BYTES].tolist() == [*sizes[4::-2], *[0] * 17]


def test_a_graph_holds_two_hops_of_the_last_minute():
    rows = [(0, 1, 7), (30, 5, 3), (50, 3, 2), (55, 4, 1), (56, 4, 1), (61, 1, 2)]
    sequences, graphs = parts(rows)
    sizes, graph = sequences[:, 0, t.SRC_BYTES], graphs[-1]
    # Host 7 is out of the window, host 4 counts once, and host 5 is three hops away.
    assert np.flatnonzero(graph[:, t.MARKS]).tolist() == [0, 1, 2, 1 + t.NEAR]
    assert graph[[1, 2, 1 + t.NEAR], t.SRC_BYTES].tolist() == sizes[[5, 4, 2]].tolist()
    assert (graph[[1, 2, 1 + t.NEAR], t.MARKS] & t.INCOMING > 0).tolist() == [False, True, True]
    assert graph[0, t.RECEIVED] > graph[0, t.OPENED] > graph[2, t.RECEIVED]


def test_a_flow_that_arrived_first_but_began_later_is_not_seen():
    sequences, graphs = parts([(10, 1, 3), (10, 4, 2), (5, 1, 2)])
    assert np.count_nonzero(sequences[2, :, t.MARKS]) == 1
    assert np.count_nonzero(graphs[2, :, t.MARKS]) == 2


@given(CALLS, st.integers(0, 60))
def test_later_flows_batches_restarts_and_addresses_change_nothing(rows, cut):
    flows, before, after = calls(rows), Context(trail=True), Context(trail=True)
    whole, first = trails(flows), trails(flows[:cut], before)
    after.restore(before.state())
    assert (np.vstack([first, trails(flows[cut:], after)]) == whole).all()
    assert (trails(calls([(second, 9 - src, 9 - dst) for second, src, dst in rows], network="192.168")) == whole).all()


def test_a_forgotten_host_lends_its_place_and_nothing_else():
    crowd = [(1, 2 * pair + 10, 2 * pair + 11) for pair in range(20_000)]
    sequences, graphs = parts([(0, 1, 2), *crowd])
    assert not sequences[:, 1:].any()
    assert not graphs[:, 2:].any()


def test_a_flow_with_no_host_or_time_has_no_trail():
    for column in ("start", "src_addr", "dst_addr"):
        flows = calls([(0, 1, 2)]).with_columns(pl.lit(None, SCHEMA[column]).alias(column))
        assert not any(map(t.is_trail, encode(Context(trail=True).see(flows).flows)))


def test_a_stored_flow_keeps_its_trail_unless_none_is_wanted():
    flows = calls([(second, 1, 2) for second in range(5)])
    stored = Context(trail=True).see(flows).flows[4]
    again = trails(pl.concat([stored, flows[0]], how="diagonal"))
    assert (again[0] == trails(flows)[4]).all()
    assert (again[1] == trails(flows)[0]).all()
    assert (t.trail_words(encode(stored), np.array([0])) == again[:1]).all()
    assert t.TRAIL not in Context().see(stored).flows
