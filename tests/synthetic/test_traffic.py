from ipaddress import ip_address, ip_network

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tocsin.errors import InputError
from tocsin.synthetic import ATTACKS, traffic, write_zeek

SRC, DST = "id.orig_h", "id.resp_h"


@pytest.fixture(scope="module")
def day():
    return traffic(60_000, seed=1)


def test_the_seed_fixes_the_traffic():
    assert_frame_equal(traffic(2_000, seed=3), traffic(2_000, seed=3))
    assert not traffic(2_000, seed=3).equals(traffic(2_000, seed=4))


@given(
    flows=st.integers(1, 3_000),
    seed=st.integers(0, 2**40),
    site=st.integers(0, 255),
    attacks=st.sets(st.sampled_from(ATTACKS)),
    share=st.floats(0, 1),
)
def test_any_size_gives_rows_that_a_sensor_could_have_written(flows, seed, site, attacks, share):
    rows = traffic(flows, seed=seed, site=site, attacks=attacks, attack_share=share)
    assert len(rows) == rows["uid"].n_unique() == flows
    assert (rows["label"] == "Malicious").sum() == (round(flows * share) if attacks else 0)
    assert set(rows["detailedlabel"].drop_nulls()) <= attacks
    assert (rows["ts"] + rows["duration"].fill_null(0)).is_sorted()

    tcp = pl.col("proto") == "tcp"
    history = pl.col("history").fill_null("")
    rules = {
        "a lone packet has no duration": pl.col("duration").is_null()
        == (pl.col("orig_pkts") + pl.col("resp_pkts") == 1),
        "S0 is unanswered": (pl.col("proto") == "icmp")
        | ((pl.col("conn_state") == "S0") == (pl.col("resp_pkts") == 0)),
        "a service needs data": pl.col("service").is_null() | history.str.contains("D"),
        "ports fit": pl.col("id.orig_p").is_between(1, 65_535) & pl.col("id.resp_p").is_between(0, 65_535),
    }
    for side, letter in ("orig", "D"), ("resp", "d"):
        packets, wire, payload = (
            pl.col(f"{side}_pkts"),
            pl.col(f"{side}_ip_bytes"),
            pl.col(f"{side}_bytes").fill_null(0),
        )
        rules[f"{side} headers fit"] = wire >= payload + packets * pl.when(tcp).then(40).otherwise(28)
        rules[f"{side} packets fit the link"] = wire <= packets * 1_500
        rules[f"{side} history shows data"] = ~tcp | (history.str.contains(letter) == (payload > 0))
    kept = rows.select(**rules).select(pl.all().all(ignore_nulls=False)).row(0, named=True)
    assert [rule for rule, holds in kept.items() if not holds] == []


def test_addresses_are_the_sites_own_or_set_aside_for_benchmarks():
    rows = traffic(20_000, seed=0, site=7)
    for column, local in (SRC, "local_orig"), (DST, "local_resp"):
        for address, inside in rows.select(column, local).unique().rows():
            assert ip_address(address) in ip_network("10.7.0.0/16" if inside else "198.18.0.0/15")


def test_attacks_are_episodes_of_few_actors_in_both_directions(day):
    hostile = day.filter(label="Malicious")
    assert set(hostile["detailedlabel"]) == set(ATTACKS)
    assert set(hostile["local_orig"]) == {True, False}
    assert hostile.filter(pl.col("detailedlabel") != "scan")[SRC].n_unique() < 25


def test_beacons_keep_time(day):
    beacons = day.filter(detailedlabel="command_and_control").sort("ts")
    gaps = beacons.group_by(SRC, DST).agg(spread=pl.col("ts").diff().std() / pl.col("ts").diff().mean())
    assert gaps["spread"].max() < 0.25


def test_benign_traffic_has_look_alikes(day):
    ordinary = day.filter(label="Benign")
    assert {"S0", "REJ", "RSTO"} <= set(ordinary["conn_state"])
    assert ordinary["orig_bytes"].max() > day.filter(detailedlabel="exfiltration")["orig_bytes"].max()
    guess = day.filter(detailedlabel="password_guessing", service="ssh")["orig_bytes"]
    assert ordinary.filter(service="ssh")["orig_bytes"].is_between(guess.min(), guess.max()).sum() > 10


def test_days_are_busier_than_nights(day):
    hours = day.filter(label="Benign").group_by(pl.col("ts") // 3_600).len()["len"]
    assert hours.max() > 2.5 * hours.min()


def test_a_site_keeps_its_habits_from_day_to_day():
    def clocks(rows):
        return set(rows.filter(service="ntp").select(SRC, DST).rows())

    first, second = (traffic(20_000, seed=2, day=number) for number in (0, 1))
    assert first["ts"].max() <= second["ts"].min()
    assert clocks(first) == clocks(second) != clocks(traffic(20_000, seed=2, site=1))


def test_a_day_without_attacks_has_the_timers_of_a_day_with_them():
    def timers(rows):
        gaps = pl.col("ts").sort().diff()
        pairs = rows.filter(label="Benign", service="ssl").group_by(SRC, DST)
        steady = pairs.agg(steady=(pl.len() > 20) & (gaps.std() < 0.1 * gaps.mean())).filter("steady")
        return set(steady.select(SRC, DST).rows())

    quiet = timers(traffic(100_000, seed=2, attacks=()))
    attacked = timers(traffic(100_000, seed=2, day=1, attack_share=0.2))
    assert len(quiet & attacked) > len(attacked) / 2 > 2


def test_more_flows_come_from_more_hosts(day):
    small = traffic(10_000, seed=1)
    assert day.filter("local_orig")[SRC].n_unique() > 3 * small.filter("local_orig")[SRC].n_unique()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"attacks": ["scans"]}, "unknown attacks: scans"),
        ({"flows": 0}, "flows must be 1 or more"),
        ({"seed": -1}, "seed must be 0 or more"),
        ({"site": 256}, "site must be from 0 to 255"),
        ({"attack_share": float("nan")}, "attack_share must be from 0 to 1"),
    ],
)
def test_wrong_arguments_are_named(wrong, message):
    with pytest.raises(InputError, match=message):
        traffic(**{"flows": 10, "seed": 0} | wrong)


@pytest.mark.parametrize("labelled", [True, False])
def test_the_log_holds_the_rows_under_zeeks_header(tmp_path, labelled):
    rows = traffic(3_000, seed=0)
    path = tmp_path / "conn.log"
    write_zeek(rows, path, labelled=labelled)
    lines = path.read_text().splitlines()
    assert lines[0] == "#separator \\x09"
    assert lines[-1].startswith("#close\t2026-03-0")
    fields = lines[6].split("\t")[1:]
    assert ("label" in fields) == labelled
    assert len(lines[7].split("\t")[1:]) == len(fields)

    expected = rows.select(fields).with_columns(pl.col(pl.Boolean).replace_strict({True: "T", False: "F"}))
    read = pl.read_csv(
        path, separator="\t", comment_prefix="#", has_header=False, null_values="-", schema=expected.schema
    )
    assert_frame_equal(read, expected, rel_tol=0, abs_tol=1e-6)
