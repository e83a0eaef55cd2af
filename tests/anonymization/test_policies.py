import tomllib
from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tocsin.anonymization import PRESETS, Anonymizer, Key, freeze, load_policy
from tocsin.errors import TocsinError
from tocsin.flows import SCHEMA, conform

KEY = Key(bytes(range(32)))
KEYED = {"addresses": "permute", "ports": "permute", "times": "shift", "protocol": "among", "bytes": "round"}


def hide(policy, **columns):
    flows = conform(pl.DataFrame(columns))
    hidden = Anonymizer(freeze(load_policy(policy), [flows]), KEY)(flows)
    return hidden.select(list(columns)).to_dict(as_series=False)


def test_the_papers_four_binnings():
    hidden = hide(
        "binning",
        dst_port=[0, 1023, 1024, 65535, None],
        src_packets=[0, 2, 3, 900, None],
        protocol=["icmp", "tcp", "udp", "gre", None],
        src_bytes=[10, 60, 61, 9000, 40],
    )
    assert hidden == {
        "dst_port": [1023, 1023, 1024, 1024, None],
        "src_packets": [2, 2, 3, 3, None],
        "protocol": ["common", "common", "common", "other", None],
        "src_bytes": [60, 60, 61, 61, 60],
    }


@given(st.lists(st.integers(0, 99_999), min_size=1, max_size=30), st.integers(1, 7))
def test_the_median_does_not_depend_on_the_batches(values, size):
    batches = pl.DataFrame({"src_bytes": values}).iter_slices(size)
    assert freeze(load_policy("binning"), batches).rule("src_bytes").edges == (sorted(values)[(len(values) - 1) // 2],)


def test_finer_bins():
    values = [0, 1, 5, 100, 1500, 1 << 40]
    assert hide("default", src_bytes=values)["src_bytes"] == [0, 1, 4, 64, 1024, 1 << 40]
    assert hide("site", src_bytes=values)["src_bytes"] == [0, 1, 5, 100, 1472, 1 << 40]
    assert hide("default", duration=[0.0004, 0.3, 100.0])["duration"] == [0, 0.25, 64]
    assert hide({"bytes": {"technique": "round", "step": 100}}, src_bytes=values[:5])["src_bytes"][2:] == [0, 100, 1500]
    quartiles = hide({"bytes": {"technique": "quantiles", "bins": 4}}, src_bytes=list(range(1, 9)))
    assert quartiles["src_bytes"] == [2, 2, 4, 4, 6, 6, 7, 7]


def test_shifted_times_keep_their_gaps(day):
    rounded, shifted = (Anonymizer(load_policy({"start": own}), KEY)(day)["start"] for own in ("round", "shift"))
    assert (rounded == day["start"].dt.truncate("1m")).all()
    (moved,) = (rounded - shifted).unique()
    assert timedelta(0) < moved <= timedelta(days=365)
    assert moved.total_seconds() % 60 == 0


@pytest.mark.parametrize("written", [*PRESETS, KEYED], ids=str)
def test_a_policy_changes_flows_only_once(day, written):
    policy = freeze(load_policy(written), [day])
    once = Anonymizer(policy, KEY)(day)
    assert all(once.schema[name] == dtype for name, dtype in SCHEMA.items())
    assert freeze(load_policy(written), [once]).id == policy.id
    mixed = pl.concat([once[:100], day[100:]], how="diagonal")
    for flows in (once, mixed):
        assert_frame_equal(Anonymizer(policy, KEY)(flows), once)
    assert load_policy(tomllib.loads(policy.to_toml())).id == policy.id


def test_a_mark_lets_no_column_through(day):
    anonymizer = Anonymizer(load_policy("default"), KEY)
    assert_frame_equal(anonymizer(day.with_columns(policy_id=pl.lit(anonymizer.policy.id))), anonymizer(day))


@pytest.mark.parametrize(
    ("written", "gone"),
    [
        ({"dst_port": "black-marker"}, ["service"]),
        ({"protocol": "black-marker"}, ["service", "state", "src_flags", "dst_flags"]),
        ({"counters": "keep", "src_bytes": "black-marker"}, ["src_payload"]),
        ({"counters": "keep", "packets": "black-marker"}, ["src_payload", "dst_payload"]),
        ({"label": "black-marker"}, ["family", "attack_name"]),
    ],
)
def test_columns_that_tell_of_a_hidden_one_go_with_it(day, written, gone):
    hidden = Anonymizer(load_policy(written), KEY)(day)
    assert all(day[name].count() and not hidden[name].count() for name in gone)
    assert all(name in " ".join(load_policy(written | dict.fromkeys(gone, "keep")).hints) for name in gone)


def test_a_source_port_does_not_get_out_as_a_replys_destination():
    ports = {"src_port": [443, 51234, 700, 50000], "dst_port": [51234, 443, 2049, 60000]}
    assert hide("default", **ports)["dst_port"] == [None, 443, 2049, 60000]
    assert hide({"ports": "keep"}, **ports) == ports
    anonymizer = Anonymizer(load_policy({"src_port": {"technique": "bins", "edges": [9]}}), KEY)
    once = anonymizer(conform(pl.DataFrame(ports)))
    assert_frame_equal(anonymizer(once), once)


def test_an_edge_above_the_last_port_loses_no_port():
    hidden = hide({"dst_port": {"technique": "bins", "edges": [1023, 70000]}}, dst_port=[80, 8080, None])
    assert hidden["dst_port"] == [1023, 65535, None]


def test_a_sources_own_columns_pass_only_by_name():
    policy = {"columns": {"next_hop": "truncate", "missed_bytes": "powers", "tos": "keep"}}
    flows = pl.DataFrame({"next_hop": ["10.1.2.3"], "missed_bytes": ["100"], "tos": [8.0], "query": ["example.org"]})
    assert Anonymizer(load_policy(policy), KEY)(flows).drop("policy_id").row(0) == ("10.1.2.0", 64, 8)


def test_names_and_addresses_do_not_pass_as_services():
    assert hide("default", service=["dns", "db.example.org", "10.0.0.1"])["service"] == ["dns", None, None]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"adresses": "keep"}, "no field 'adresses'"),
        ({"ports": "blur"}, "no technique 'blur'"),
        ({"ports": ["bins"]}, "no technique"),
        ({"ports": {"edges": [1]}}, "name a technique"),
        ({"ports": "bins"}, "edges: this setting is required"),
        ({"ports": {"technique": "bins", "edges": [1], "step": 2}}, "no such setting"),
        ({"ports": "prefix-preserving"}, "src_port can take only"),
        ({"protocol": {"technique": "among", "values": ["tpc"]}}, "no protocol 'tpc'"),
        ({"preset": "safe"}, "no preset 'safe'"),
        ({"columns": {"src_addr": "keep"}}, "cannot stand under"),
        ({"columns": {"community_id": "keep"}}, "would give src_addr"),
        ({"columns": {"context_upload_hour": "keep"}}, "would give start and src_bytes back"),
        ({"columns": {"subflow_fwd_bytes": "keep"}}, "would give src_bytes"),
        ({"columns": {"fwd_iat_total": "keep"}}, "would give duration"),
        ({"k": 0}, "k: "),
        ("missing.toml", "neither a policy file nor a preset"),
    ],
)
def test_bad_policies_are_refused(written, message):
    with pytest.raises(TocsinError, match=message):
        load_policy(written)


def test_an_anonymizer_needs_its_medians_and_its_key():
    with pytest.raises(TocsinError, match="depend on the flows"):
        Anonymizer(load_policy("binning"))
    with pytest.raises(TocsinError, match="needs a key"):
        Anonymizer(load_policy("default"))
