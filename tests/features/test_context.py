from ipaddress import ip_address, ip_network

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_flows import UNANSWERED, cut, day_of, flows_at, hosts, renumbered
from polars.testing import assert_frame_equal

from tocsin.features import CONTEXT, Context, encode, with_context
from tocsin.features.addresses import AWAY, GROUP, HOME, UNKNOWN, Scopes
from tocsin.features.slots import Slots, record_type
from tocsin.flows.tcp import ACK, PSH
from tocsin.packing import pack, unpack

DAY = day_of(2000)
few = settings(max_examples=12)


def context(flows):
    return Context().see(flows).flows.select(CONTEXT)


def last(flows, feature):
    return context(flows)[-1, f"context_{feature}"]


@few
@given(st.integers(1, len(DAY)))
def test_later_flows_change_nothing(count):
    assert_frame_equal(context(DAY[:count]), context(DAY)[:count], check_exact=True)


@few
@given(st.lists(st.integers(0, len(DAY)), max_size=5))
def test_any_cut_into_batches_gives_the_same(places):
    assert_frame_equal(pl.concat(with_context(cut(DAY, places))).select(CONTEXT), context(DAY), check_exact=True)


@few
@given(st.integers(0, len(DAY)))
def test_a_saved_context_carries_on(count):
    before, after = Context(), Context()
    before.see(DAY[:count])
    after.restore(unpack(pack(before.state())))
    assert_frame_equal(after.see(DAY[count:]).flows.select(CONTEXT), context(DAY)[count:], check_exact=True)


@few
@given(st.integers(0, 1000))
def test_renumbering_changes_nothing(seed):
    assert_frame_equal(context(renumbered(DAY, seed)), context(DAY), check_exact=True)


def test_a_steady_rate_reads_as_that_many_a_window():
    seconds = np.arange(1200) / 2
    assert last(flows_at(seconds), "repeats_minute") == pytest.approx(120, rel=0.03)
    assert last(flows_at(seconds, dst_port=np.arange(1200)), "ports_minute") == pytest.approx(120, rel=0.03)
    assert last(flows_at(seconds, dst_addr=hosts(1200)), "hosts_minute") == pytest.approx(120, rel=0.03)
    assert last(flows_at(seconds), "hosts_minute") == pytest.approx(1, rel=0.03)


def test_a_log_written_out_of_order_gives_nearly_the_same_counts():
    seconds = np.arange(1200) / 2
    written = np.argsort(seconds + np.random.default_rng(0).uniform(0, 10, 1200))
    flows = flows_at(seconds, dst_port=np.arange(1200), **UNANSWERED)
    for feature in ("ports_minute", "failed_ports_hour", "src_flows_minute"):
        assert last(flows[written], feature) == pytest.approx(last(flows, feature), rel=0.1)


def test_an_older_log_read_after_a_newer_one_starts_anew():
    newer, older = flows_at(np.arange(50) + 5 * 86400), flows_at(np.arange(50) * 30)
    assert last(pl.concat([newer, older]), "repeats_hour") == last(older, "repeats_hour")


@pytest.mark.parametrize(
    ("gaps", "regular"),
    [
        (np.random.default_rng(0).uniform(57, 63, 200), True),
        (np.tile([7, 8.5, 17, 48], 50), True),
        (np.random.default_rng(0).exponential(60, 200), False),
    ],
    ids=["jitter", "retries", "random"],
)
def test_regularity_tells_timers_from_chance(gaps, regular):
    regularity = context(flows_at(np.cumsum(gaps)))["context_regularity"][50:].mean()
    assert regularity > 0.9 if regular else regularity < 0.3


def test_pieces_of_one_long_connection_are_not_calls():
    assert last(flows_at(np.arange(100) * 60, src_flags=ACK | PSH), "turns") == 0
    assert last(flows_at(np.arange(100) * 60), "turns") == 99


def test_a_refusal_is_seen_without_flags():
    bare = {"state": None, "src_flags": None, "dst_flags": None, "src_packets": 1, "src_bytes": 60, "dst_packets": 1}
    assert last(flows_at([0], dst_bytes=40, **bare), "src_failed") == 1
    assert last(flows_at([0], dst_bytes=60, **bare), "src_failed") == 0


@pytest.mark.parametrize(
    ("lacking", "left"),
    [
        (["start"], {"context_from_home", "context_to_home"}),
        (["src_addr"], {"context_to_home"}),
        (["src_addr", "dst_addr"], set()),
    ],
)
def test_context_is_absent_without_addresses_or_times(lacking, left):
    flows = DAY.drop("local_orig", "local_resp").with_columns(DAY[name].clear(len(DAY)) for name in lacking)
    assert encode(Context().see(flows).flows).keys() & CONTEXT == left


def test_memory_is_bounded_and_keeps_the_busy_hosts():
    memory, sizes = Context(), []
    for part in range(4):
        seconds = part * 10 + np.arange(150_000) / 15_000
        sources = np.array(
            [f"{part + 20}.{number >> 16}.{number >> 8 & 255}.{number & 255}" for number in range(150_000)]
        )
        sources[::1000] = "10.0.0.5"
        seen = memory.see(flows_at(seconds, src_addr=sources, **UNANSWERED)).flows
        sizes.append(sum(array.nbytes for array in memory.state().values()))
    assert sizes[1] == sizes[3] < 60e6
    assert seen[-1000, "context_repeats_hour"] == pytest.approx(600, rel=0.02)


@given(st.lists(st.integers(0, 20), max_size=200))
def test_a_slot_is_only_ever_found_by_its_last_owner(keys):
    owners = {}
    for key, place in zip(keys, Slots(record_type(), 3).claim(np.array(keys, np.uint64)).tolist(), strict=True):
        if place < 0:
            assert key not in owners.values()
            owners[~place] = key
        assert owners[max(place, ~place)] == key
    assert len(owners) == min(len(set(keys)), 8)


@given(st.ip_addresses(), st.data())
def test_an_address_is_at_home_in_its_own_network_only(address, data):
    network = ip_network((address, data.draw(st.integers(1, address.max_prefixlen))), strict=False)
    outside = ip_address(bytes([address.packed[0] ^ 128, *address.packed[1:]]))
    addresses = pl.Series([str(address), address.exploded, str(outside)])
    found, usual = Scopes([network]).of(addresses), Scopes([]).of(addresses).scopes
    assert found.keys[0] == found.keys[1] != found.keys[2]
    assert found.scopes.tolist() == [GROUP if usual[0] == GROUP else HOME] * 2 + [usual[2]]


def test_scopes():
    addresses = pl.Series(["10.1.2.3", "8.8.8.8", "224.0.0.251", "fe80::1", "laptop", "1.2.3.400", None])
    assert Scopes().of(addresses).scopes.tolist() == [HOME, AWAY, GROUP, HOME, UNKNOWN, UNKNOWN, UNKNOWN]
    assert Scopes().of(addresses[1:2], local=pl.Series(["T"])).scopes.tolist() == [HOME]
    assert Scopes().of(addresses[:2], stated=pl.Series(["away", None])).scopes.tolist() == [AWAY, AWAY]
