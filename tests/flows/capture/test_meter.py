import json
from collections import Counter

import numpy as np
import polars as pl
import pytest
from flows.packets import CLIENT, FIN, SERVER, T0, conversation, icmp, ip, pcap, tcp, udp
from hypothesis import given
from hypothesis import strategies as st

from tocsin.flows import SCHEMA, read
from tocsin.flows.capture import packets as p
from tocsin.flows.capture.flows import as_flows
from tocsin.flows.capture.meter import Meter


def at(seconds, *packets):
    return [(int((T0 + seconds) * 10**6) + n, packet) for n, packet in enumerate(packets)]


@pytest.mark.parametrize(
    ("script", "state", "history"),
    [
        ("S", "S0", "S"),
        ("Sr", "REJ", "Sr"),
        ("ShADd", "S1", "ShADd"),
        ("ShADTdFfA", "SF", "ShADTdFf"),
        ("ShAFa", "S2", "ShAFa"),
        ("ShAfA", "S3", "ShAf"),
        ("ShR", "RSTO", "ShR"),
        ("ShADr", "RSTR", "ShADr"),
        ("SR", "RSTOS0", "SR"),
        ("SF", "SH", "SF"),
        ("hr", "OTH", "HR"),
        ("ShADFRf", "SF", "ShADFRf"),
        ("DdA", "OTH", "DdA"),
        ("hADd", "S1", "^hADd"),
    ],
)
def test_states_and_history(meter, script, state, history):
    assert meter(pcap(conversation(script)))[0].select("state", "history").rows() == [(state, history)]


def test_a_history_longer_than_one_word(meter):
    assert meter(pcap(conversation("ShAaDdTtHFfRr")))[0]["history"][0] == "ShAaDdTtHFfRr"


@pytest.mark.parametrize("first", [1000, 2**32 - 150])
def test_payload_counts_lost_packets_and_not_repeated_ones(meter, first):
    packets = conversation("ShADTDDdFfA", first=first)
    del packets[5]
    assert meter(pcap(packets))[0].select("src_payload", "dst_payload", "src_packets").row(0) == (300, 100, 7)


@pytest.mark.parametrize(
    ("packets", "opener"),
    [
        (conversation("dAD", service=443), CLIENT),
        (conversation("hS"), CLIENT),
        ([udp(SERVER, 53, CLIENT, 40000), udp(CLIENT, 40000, SERVER, 53)], CLIENT),
        ([icmp(SERVER, CLIENT, 0), icmp(CLIENT, SERVER, 8)], CLIENT),
        (conversation("ShA", port=20, service=50000), CLIENT),
        ([tcp(CLIENT, 53, SERVER, 8080, FIN), *conversation("r", port=53, service=8080)], CLIENT),
        ([udp(SERVER, 123, CLIENT, 40000)], SERVER),
    ],
    ids=["midway", "handshake reordered", "udp answer", "echo reply", "active ftp", "fin scan", "unanswered"],
)
def test_who_opened_the_flow(meter, packets, opener):
    assert meter(pcap(packets))[0]["src_addr"].to_list() == [opener]


def test_icmp_pairs_requests_with_replies_and_other_protocols_have_no_ports(meter):
    six = ("2001:db8::1", "2001:db8::2")
    packets = [icmp(CLIENT, SERVER, 8), icmp(SERVER, CLIENT, 0), icmp(SERVER, CLIENT, 3, 1)]
    packets += [icmp(*six, 128), icmp(*six[::-1], 129), ip(CLIENT, SERVER, 50, bytes(9)), ip(SERVER, CLIENT, 50, b"x")]
    assert meter(pcap(packets))[0].select("protocol", "src_port", "dst_port", "dst_packets").rows() == [
        ("icmp", 8, 0, 1),
        ("icmp", 3, 1, 0),
        ("ipv6-icmp", 128, 0, 1),
        ("esp", None, None, 1),
    ]


@pytest.mark.parametrize(
    ("packets", "counts"),
    [
        (at(0, udp()) + at(59, udp()) + at(120, udp()), [2, 1]),
        (at(0, udp(dst_port=53)) + at(11, udp(dst_port=53)), [1, 1]),
        ([one for seconds in (0, 1, 3, 7) for one in at(seconds, *conversation("S"))], [3, 1]),
        (at(0, *conversation("ShA")) + at(299, *conversation("A")) + at(600, *conversation("A")), [3, 1]),
        (at(0, *conversation("ShAFfA")) + at(1, *conversation("ShA")), [4, 2]),
        (at(0, *conversation("ShAD")) + at(1, *conversation("ShA", first=7)), [3, 2]),
    ],
    ids=["udp", "dns", "unanswered", "idle tcp", "ports used again", "ports used again with no close"],
)
def test_where_one_flow_ends_and_the_next_begins(meter, packets, counts):
    assert meter(pcap(packets))[0]["src_packets"].to_list() == counts


@pytest.mark.parametrize(
    ("data", "port", "service"),
    [
        (b"GET / HTTP/1.1", 81, "http"),
        (b"\x16\x03\x01\x02", 8443, "ssl"),
        (b"SSH-2.0", 2222, "ssh"),
        (b"data", 80, None),
    ],
)
def test_service_comes_from_the_first_bytes(meter, data, port, service):
    assert meter(pcap(conversation("ShADd", data=data, service=port)))[0]["service"][0] == service


HOSTS = st.sampled_from([("10.0.0.1", "10.0.0.2"), ("10.0.0.2", "10.0.0.1"), ("::1", "fe80::1"), ("fe80::1", "::1")])


@given(
    st.lists(
        st.tuples(HOSTS, st.integers(1, 3), st.integers(0, 63), st.integers(0, 99), st.integers(0, 999)), min_size=1
    )
)
def test_every_packet_and_byte_is_counted_once_for_its_sender(meter, sent):
    packets = [tcp(src, port, dst, 2, flags, size, 0, bytes(size)) for (src, dst), port, flags, size, _ in sent]
    flows, _ = meter(pcap([at(entry[4], packet)[0] for entry, packet in zip(sent, packets, strict=True)]))
    expected, counted = Counter(), Counter()
    for ((src, _), port, *_), packet in zip(sent, packets, strict=True):
        expected.update({(src, port, "packets"): 1, (src, port, "bytes"): len(packet)})
    for flow in flows.iter_rows(named=True):
        for side in ("src", "dst"):
            sender = flow[f"{side}_addr"], flow[f"{side}_port"]
            counted.update({(*sender, unit): flow[f"{side}_{unit}"] for unit in ("packets", "bytes")})
    assert +counted == expected


def scan(count):
    packets = np.zeros((count, p.PACKET_COLUMNS), np.int64)
    packets[:, [p.SRC + 2, p.DST + 2, p.PROTOCOL, p.IP_BYTES, p.SEEN]] = 0xFFFF, 0xFFFF, p.UDP, 28, T0 * 10**6
    packets[:, p.DST + 3] = np.arange(count)
    return packets


def test_a_flood_of_flows_ends_some_early_and_loses_none():
    counter = Meter(most_open=1000)
    early, rest = counter.add(scan(200_000)), counter.drain()
    assert len(rest) < 70_000
    assert as_flows(np.concatenate([*early, rest]))["dst_addr"].n_unique() == 200_000


def test_a_long_connection_is_reported_in_parts():
    counter, now = Meter(), T0 * 10**6
    counter.add(scan(2))
    assert not len(counter.expire(now, began_before=now))
    assert as_flows(counter.expire(now, began_before=now + 1))["src_bytes"].to_list() == [28, 28]
    counter.add(scan(1))
    assert as_flows(counter.drain())["src_bytes"].to_list() == [28]


def test_real_captures_agree_with_zeek(samples, tocsin, tmp_path):
    logs = sorted((samples / "formats/pcap").glob("*.conn.log"))
    assert len(logs) >= 8
    for log in logs:
        name = log.name.removesuffix(".conn.log")
        (capture,) = log.parent.glob(f"{name}.pcap*")
        expected = json.loads((log.parent / f"{name}.expected.json").read_text())
        counts = json.loads(tocsin("flows", capture, "-o", tmp_path / "out.parquet", "--json").out)
        ours = pl.read_parquet(tmp_path / "out.parquet").sort("start")
        assert counts["records"] == counts["flows"] == expected["zeek_connections"]
        assert ours["src_packets"].sum() + ours["dst_packets"].sum() == expected["zeek_packets"]
        assert ours["src_bytes"].sum() + ours["dst_bytes"].sum() == expected["zeek_ip_bytes"]
        if "XXXX" not in log.read_text():
            columns = [*(column for column in SCHEMA if column != "service"), "history"]
            assert ours.select(columns).rows() == read(log).sort("start").select(columns).rows(), name
