import gzip
import struct

import pytest
from flows.packets import (
    CLIENT,
    SERVER,
    T0,
    block,
    conversation,
    ether_type,
    ethernet,
    ip,
    pcap,
    pcapng,
    udp,
    udp_segment,
)
from hypothesis import given
from hypothesis import strategies as st

from tocsin.errors import InputError
from tocsin.flows import read
from tocsin.flows.capture import fragments, frames
from tocsin.flows.capture.dissector import DAMAGED_HEADER, DAMAGED_RECORD, MISSING_FRAGMENT

V6 = ("2001:db8::1", "2001:db8::2")
PACKETS = [*conversation("ShADdFfA"), udp(V6[0], 40000, V6[1], 53), udp(V6[1], 53, V6[0], 40000)]
MACS = b"\x02" * 12


def ppp(packet):
    return (b"\x00\x21" if packet[0] >> 4 == 4 else b"\x00\x57") + packet


def pppoe(packet):
    return struct.pack(">BBHH", 0x11, 0, 1, len(packet) + 2) + ppp(packet)


LINKS = {
    "ethernet": (1, ethernet),
    "vlan": (1, lambda p: MACS + b"\x81\x00\x00\x07" + ether_type(p) + p),
    "qinq": (1, lambda p: MACS + b"\x88\xa8\x00\x07\x81\x00\x00\x08" + ether_type(p) + p),
    "mpls": (1, lambda p: MACS + b"\x88\x47\x00\x01\x00\x40\x00\x02\x01\x40" + p),
    "pppoe in a vlan": (1, lambda p: MACS + b"\x81\x00\x00\x07\x88\x64" + pppoe(p)),
    "pppoe": (51, pppoe),
    "ppp": (9, lambda p: b"\xff\x03" + ppp(p)),
    "cooked": (113, lambda p: bytes(14) + ether_type(p) + p),
    "cooked 2": (276, lambda p: ether_type(p) + bytes(18) + p),
    "null": (0, lambda p: (b"\x02\0\0\0" if p[0] >> 4 == 4 else b"\x1e\0\0\0") + p),
    "loop": (108, lambda p: b"\0\0\0\x02" + p),
}


@pytest.fixture(scope="module")
def plain(meter):
    flows, _ = meter(pcap(PACKETS))
    assert flows.select("src_addr", "src_packets", "dst_packets", "src_bytes", "dst_bytes", "duration").rows() == [
        (CLIENT, 5, 3, 300, 220, 0.006),
        (V6[0], 1, 1, 53, 53, 0.001),
    ]
    return flows


@pytest.mark.parametrize("name", LINKS)
def test_every_link_gives_the_same_flows(meter, plain, name):
    link, wrap = LINKS[name]
    assert meter(pcap(map(wrap, PACKETS), link=link))[0].equals(plain)


@pytest.mark.parametrize("write", [pcap, pcapng])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("nanoseconds", [False, True])
def test_every_kind_of_file_gives_the_same_flows(meter, plain, write, order, nanoseconds):
    content = write(PACKETS, order=order, nanoseconds=nanoseconds)
    assert meter(content)[0].equals(plain)
    assert meter(gzip.compress(content))[0].equals(plain)


def test_a_short_snapshot_length_changes_no_count(meter, plain):
    assert meter(pcap(PACKETS, snap=52))[0].equals(plain)


def test_sections_of_both_byte_orders_in_one_file(meter):
    flows, tally = meter(pcapng([udp(src_port=1)], order=">") + pcapng([ethernet(udp(src_port=2))], link=1))
    assert (flows["src_port"].to_list(), tally.skipped) == ([1, 2], {})


def test_simple_and_obsolete_packet_blocks(meter):
    first, second = udp(src_port=1), udp(src_port=2)
    start = block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)) + block(1, struct.pack("<H6x", 101))
    old = block(2, struct.pack("<HH4I", 0, 7, *divmod(T0 * 10**6, 2**32), len(first), len(first)) + first)
    flows, _ = meter(start + old + block(3, struct.pack("<I", len(second)) + second))
    assert flows.select("src_port", flows["start"].dt.epoch("s")).rows() == [(1, T0), (2, T0)]


def test_ipv6_extension_headers_are_stepped_over(meter):
    headers = bytes([43, 0]) + bytes(6) + bytes([60, 1]) + bytes(14) + bytes([17, 0]) + bytes(6)
    flows, _ = meter(pcap([ip(*V6, 0, headers + udp_segment(40000, 53, b"query"))]))
    assert flows.select("protocol", "dst_port", "src_bytes").row(0) == ("udp", 53, 85)


def test_a_length_left_at_zero_by_offloading_is_the_frames(meter):
    packet = conversation("D", data=bytes(3000))[0]
    assert meter(pcap([packet[:2] + b"\0\0" + packet[4:]]))[0]["src_bytes"][0] == 3040


@given(st.sampled_from([(CLIENT, SERVER), V6]), st.permutations([0, 1000, 2000, 2000]))
def test_fragments_in_any_order_are_one_packet(meter, ends, offsets):
    segment = udp_segment(40000, 53, bytes(2500))
    pieces = [ip(*ends, 17, segment[at : at + 1000], fragment=(7, at, at < 2000)) for at in offsets]
    flows, _ = meter(pcap(pieces))
    assert flows.select("dst_port", "src_packets", "src_bytes").rows() == [(53, 1, len(ip(*ends, 17, segment)))]


def test_fragments_that_never_complete_are_bounded_and_counted(meter, monkeypatch):
    monkeypatch.setattr(fragments, "MOST_HELD_BYTES", 10_000)
    first = [ip(CLIENT, SERVER, 17, udp_segment(1, 2, bytes(8)), fragment=(n, 0, True)) for n in range(500)]
    last = [ip(CLIENT, SERVER, 17, bytes(8), fragment=(n, 16, False)) for n in (499, 0)]
    flows, tally = meter(pcap(first + last))
    assert (flows["src_packets"].to_list(), tally.skipped) == ([1], {MISSING_FRAGMENT: 500})


@pytest.mark.parametrize("write", [pcap, pcapng])
@pytest.mark.parametrize("missing", [1, 30, 45])
def test_a_cut_file_keeps_what_came_before(meter, write, missing):
    flows, tally = meter(write([udp(src_port=port) for port in range(5)])[:-missing])
    assert (flows.height, tally.records, tally.skipped) == (4, 5, {DAMAGED_RECORD: 1})


@pytest.mark.parametrize(("write", "length_at"), [(pcap, -8), (pcapng, -24)])
@pytest.mark.parametrize("chunk", [50, 1 << 22])
def test_a_damaged_record_costs_no_neighbour(meter, monkeypatch, write, length_at, chunk):
    monkeypatch.setattr(frames, "CHUNK_BYTES", chunk)
    content = bytearray(write([udp(src_port=port) for port in range(5)]))
    at = content.index(udp(src_port=2)) + length_at
    content[at : at + 4] = b"\xff" * 4
    flows, tally = meter(bytes(content))
    assert (flows["src_port"].to_list(), tally.skipped) == ([0, 1, 3, 4], {DAMAGED_RECORD: 1})


def test_damage_is_weighed_against_packets(meter):
    bad = b"\x41" + udp()[1:]
    flows, tally = meter(pcap([udp()] * 4000 + [bad] * 101))
    assert (flows["src_packets"][0], tally.skipped) == (4000, {DAMAGED_HEADER: 101})
    with pytest.raises(InputError, match=r"101 of 111 frames are damaged\. The first, .*frame 11$"):
        meter(pcap([udp()] * 10 + [bad] * 101))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (pcap([])[:10], "cut short"),
        (pcap([]), "no flows"),
        (pcap([udp()], link=127), "link type 127"),
        (pcap([MACS + b"\x08\x06" + bytes(46)], link=1), "not IP"),
        (pcapng([]) + block(1, struct.pack("<H6xHHB", 1, 9, 1, 127)), "impossible clock"),
        (pcapng([]) + block(1, bytes(8)) * 5000, "more than 4,096 interfaces"),
    ],
    ids=range(6),
)
def test_a_capture_with_no_flows_says_why(meter, content, reason):
    with pytest.raises(InputError, match=reason):
        meter(content)


def test_connections_carry_on_in_the_next_file_unless_it_starts_earlier(tmp_path, plain):
    times = [(T0 * 10**6 + n * 1000, packet) for n, packet in enumerate(PACKETS)]
    (tmp_path / "9.pcap").write_bytes(pcap(times[:4]))
    (tmp_path / "10.pcap").write_bytes(pcap(times[4:]))
    assert read(tmp_path).equals(plain)
    (tmp_path / "11.pcap").write_bytes(pcap([(time - 10**9, packet) for time, packet in times]))
    assert read(tmp_path)["src_packets"].to_list() == [5, 1, 5, 1]
