import ipaddress

import polars as pl
import pytest
from flows.exports import BASIC, SENT, VARIABLE, basic, data, decode, message, options_template, template, v5, whole
from hypothesis import given
from hypothesis import strategies as st

from tocsin.flows import Tally
from tocsin.flows.netflow.decoder import FLOW_CREATED, REPEATED, Decoder

COLUMNS = ["src_addr", "dst_addr", "src_port", "dst_port", "protocol", "src_packets", "src_bytes"]
PORTS = st.integers(0, 0xFFFF)


def extended(version, extra, *values, **header):
    return decode(whole(version, BASIC + extra, basic() + list(values), **header))[0]


@given(st.data(), st.sampled_from([9, 10]), st.sampled_from([4, 6]), st.integers(1, 6), st.integers(0, 3))
def test_any_layout_gives_back_its_records(drawn, version, family, width, padding):
    addresses = st.ip_addresses(v=family).map(str)
    if family == 6:
        addresses = addresses.filter(lambda text: not ipaddress.IPv6Address(text).ipv4_mapped)
    counts = st.integers(0, 256**width - 1)
    known = [*([(8, 4), (12, 4)] if family == 4 else [(27, 16), (28, 16)]), *BASIC[2:5], (2, width), (1, width)]
    others = [(82, VARIABLE), (999, 0), (998, 11), (1, 4, 9) if version == 10 else (40001, 4)]
    values = [addresses, addresses, PORTS, PORTS, st.just(17), counts, counts]
    values += [st.sampled_from([b"", b"eth0", bytes(300)]), st.just(0), st.just(7), st.just(2**32 - 1)]
    order = drawn.draw(st.permutations(range(len(values))))
    rows = drawn.draw(st.lists(st.tuples(*values), min_size=1, max_size=5))
    fields = [(known + others)[place] for place in order]
    records = data(fields, *([row[place] for place in order] for row in rows), padding=padding)
    decoded, tally = decode(message(version, template(version, fields), records))
    assert decoded.select(COLUMNS).rows() == [(*row[:4], "udp", *row[5:7]) for row in rows]
    assert (tally.records, tally.skipped) == (len(rows), {})


@given(st.lists(st.tuples(*[st.ip_addresses(v=4).map(str)] * 2, PORTS, PORTS, st.just(6), PORTS, PORTS), min_size=1))
def test_version_5_gives_back_its_records(rows):
    assert decode(v5(*rows))[0].select(COLUMNS).rows() == [(*row[:4], "tcp", *row[5:]) for row in rows]


def times(records):
    return records["start"].dt.epoch("us")[0] / 1e6 - SENT, records["duration"][0]


@pytest.mark.parametrize(
    ("uptime", "first", "last", "expected"),
    [
        (100_000, 90_000, 95_000, (-10, 5)),
        (1000, 2**32 - 9000, 2**32 - 4000, (-10, 5)),
        (7000, 2**32 - 3000, 2000, (-10, 5)),
        (100_000, 95_002, 95_000, (-5, 0)),
        (100_000, 9_000_000, 9_005_000, (-5, 5)),
    ],
    ids=["plain", "wrapped since", "wrapped during", "ends before it starts", "another clock"],
)
def test_times_from_uptime(uptime, first, last, expected):
    assert times(decode(v5(basic(), uptime=uptime, first=first, last=last))[0]) == expected
    assert times(extended(9, [(22, 4), (21, 4)], first, last, uptime=uptime)) == expected


def ntp(seconds):
    return int((SENT + 2_208_988_800 + seconds) * 2) << 31


@pytest.mark.parametrize(
    ("fields", "values", "expected"),
    [
        ([(150, 4), (151, 4)], [SENT - 10, SENT - 5], (-10, 5)),
        ([(152, 8), (153, 8)], [SENT * 1000 - 1500, SENT * 1000], (-1.5, 1.5)),
        ([(152, 8), (153, 8)], [SENT * 1000, SENT * 1000 - 1], (0, 0)),
        ([(154, 8), (155, 8)], [ntp(-2.5), ntp(-1)], (-2.5, 1.5)),
        ([(158, 4), (159, 4)], [3_000_000, 500_000], (-3, 2.5)),
        ([(152, 8), (323, 8)], [SENT * 1000 - 4000, SENT * 1000 - 1000], (-4, 3)),
        ([(22, 4), (21, 4)], [1000, 3000], (-2, 2)),
        ([(161, 4)], [2000], (-2, 2)),
        ([(152, 8), (153, 8)], [2**63 - 1, 2**64 - 1], (0, None)),
    ],
)
def test_ipfix_times(fields, values, expected):
    assert times(extended(10, fields, *values)) == expected


def test_ipfix_uptime_counts_from_the_boot_time_in_options():
    scope, fields, layout = [(143, 4)], [(160, 8)], [*BASIC, (22, 4), (21, 4)]
    booted = message(
        10, options_template(10, scope, fields), data(scope + fields, [1, SENT * 1000 - 60_000], number=300)
    )
    assert times(decode(booted, whole(10, layout, [*basic(), 1000, 3000]))[0]) == (-59, 2)


@pytest.mark.parametrize(
    ("protocol", "port", "fields", "values"),
    [
        (1, 3 * 256 + 1, [], []),
        (1, 0, [(32, 2)], [3 * 256 + 1]),
        (1, 77, [(176, 1), (177, 1)], [3, 1]),
        (58, 0, [(139, 2)], [769]),
    ],
)
def test_icmp_type_and_code(protocol, port, fields, values):
    records, _ = decode(whole(10, BASIC + fields, ["10.0.0.1", "10.0.0.2", 0, port, protocol, 1, 56, *values]))
    assert records.select("src_port", "dst_port").row(0) == (3, 1)


def test_a_template_with_room_for_both_kinds_of_address():
    fields = [(8, 4), (12, 4), (27, 16), (28, 16)]
    rows = [["10.0.0.1", "10.0.0.2", "::", "::"], ["0.0.0.0", "0.0.0.0", "::", "ff02::1"]]
    assert decode(whole(9, fields, *rows))[0]["dst_addr"].to_list() == ["10.0.0.2", "ff02::1"]


@pytest.mark.parametrize(
    ("fields", "values", "expected"),
    [
        ([(86, 8), (85, 8)], [30, 3000], (3, 300, None, None)),
        ([(2, 4, 29305), (1, 4, 29305)], [2, 250], (3, 300, 2, 250)),
        ([(24, 4), (23, 4)], [3, 300], (3, 300, None, None)),
        ([(24, 4), (23, 4)], [2, 250], (3, 300, 2, 250)),
    ],
    ids=["deltas before totals", "biflow", "out repeats in", "out is the answer"],
)
def test_which_counters_count(fields, values, expected):
    assert (
        extended(10, fields, *values).select("src_packets", "src_bytes", "dst_packets", "dst_bytes").row(0) == expected
    )


def test_a_firewalls_flow_counts_once_with_headers_added_to_its_payload():
    created, ended = [*BASIC[:5], (233, 1)], [*BASIC[:5], (233, 1), (231, 4), (232, 4), (298, 4), (299, 4)]
    records, tally = decode(whole(9, created, [*basic()[:5], 1]), whole(9, ended, [*basic()[:5], 2, 30, 90, 1, 2]))
    assert records.select("src_bytes", "dst_bytes", "dst_payload").rows() == [(58, 146, 90)]
    assert (tally.records, tally.skipped) == (2, {FLOW_CREATED: 1})


@pytest.mark.parametrize(("engine", "size"), [(0, 300), (0x0101, 300), (0x2FD1, 258), (0x0505, 258)])
def test_open_vswitch_counts_lose_their_ethernet_headers(engine, size):
    assert decode(v5(basic(), engine=engine))[0]["src_bytes"][0] == size


def test_traffic_seen_entering_and_leaving_counts_once_across_batches():
    decoder, fields = Decoder(Tally()), [*BASIC, (61, 1), (10, 2), (14, 2)]
    first, _ = decode(whole(10, fields, [*basic(1), 0, 5, 0], [*basic(1), 0, 5, 0]), decoder=decoder)
    second, tally = decode(
        whole(10, fields, [*basic(1), 1, 5, 6], [*basic(2), 1, 5, 6], [*basic(2), 1, 5, 7]), decoder=decoder
    )
    assert pl.concat([first, second])["src_port"].to_list() == [1, 1, 2]
    assert tally.skipped == {REPEATED: 2}


def sampling(version, scope, fields, *rows, **header):
    return message(version, options_template(version, scope, fields), data(scope + fields, *rows, number=300), **header)


def test_sampling_in_a_version_5_header_and_in_a_record():
    assert decode(v5(basic(), sampling=0x4000 | 100))[0].select("src_packets", "src_bytes").row(0) == (300, 30_000)
    assert extended(9, [(34, 4)], 10).select("src_packets", "sampling_rate").row(0) == (30, 10)


@pytest.mark.parametrize(
    ("version", "fields", "values"),
    [(9, [(34, 4)], [100]), (10, [(305, 4), (306, 4)], [1, 99]), (10, [(309, 4), (310, 4)], [2, 200])],
)
def test_sampling_in_options_holds_for_its_own_domain(version, fields, values):
    options = sampling(version, [(1 if version == 9 else 144, 4)], fields, [7, *values])
    records, _ = decode(whole(version, BASIC, basic()), options, whole(version, BASIC, basic(), domain=1))
    assert records["src_packets"].to_list() == [300, 3]


def test_a_change_of_rate_leaves_earlier_records_alone():
    ten, hundred = (sampling(9, [(1, 4)], [(34, 4)], [0, rate]) for rate in (10, 100))
    flow = whole(9, BASIC, basic())
    assert decode(ten, flow, hundred, flow)[0]["src_packets"].to_list() == [30, 300]


def test_sampling_by_sampler_and_by_interface():
    samplers = sampling(9, [(1, 4)], [(48, 1), (50, 4)], [0, 1, 10], [0, 2, 100], domain=6)
    interfaces = sampling(9, [(2, 4)], [(34, 4)], [5, 1000])
    rows = [[*basic(), sampler, interface] for sampler, interface in [(1, 5), (2, 0), (0, 5), (0, 4)]]
    records, _ = decode(samplers, interfaces, whole(9, [*BASIC, (48, 1), (10, 2)], *rows))
    assert records["src_packets"].to_list() == [30, 300, 3000, 3]
