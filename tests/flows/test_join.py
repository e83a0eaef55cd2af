import communityid
import polars as pl
from flows.logs import values
from hypothesis import given
from hypothesis import strategies as st

from tocsin.flows import conform, with_community_id
from tocsin.flows.join import Joiner, one_way
from tocsin.flows.protocols import PROTOCOLS

CLIENT, SERVER = ("10.0.0.5", 51000), ("10.0.0.1", 443)


def record(sender, receiver, second=0, *, flags=27, protocol="tcp", **others):
    ends = dict(zip(("src_addr", "src_port", "dst_addr", "dst_port"), sender + receiver, strict=True))
    counts = {"src_packets": 1, "src_bytes": 100, "src_flags": flags if protocol == "tcp" else None}
    return ends | counts | {"start": int(second * 1e6), "duration": 1.0, "protocol": protocol} | others


def marked(records):
    return one_way(conform(pl.DataFrame(records, infer_schema_length=None)))


def joined(*records):
    joiner = Joiner()
    return pl.concat([*joiner.push(marked(records)), *joiner.flush()])


def test_two_directions_and_their_continuations_make_one_flow():
    flows = joined(
        record(SERVER, CLIENT, 0.5, flags=18), record(CLIENT, SERVER, flags=26), record(CLIENT, SERVER, 40, flags=17)
    )
    assert values(flows, "src_port duration src_packets dst_packets src_flags dst_flags state") == [
        (51000, 41, 2, 1, 27, 18, "S2")
    ]


def test_who_opened_the_flow():
    def opener(*records):
        return joined(*records)["src_port"].item()

    assert opener(record(SERVER, CLIENT, 1, flags=2), record(CLIENT, SERVER, flags=20)) == 443, "a bare SYN"
    assert opener(record(CLIENT, SERVER, 1), record(SERVER, CLIENT)) == 443, "who spoke first"
    assert opener(record(SERVER, CLIENT), record(CLIENT, SERVER)) == 51000, "the higher port"
    assert opener(record(SERVER, CLIENT, flags=16), record(CLIENT, SERVER, 1, flags=16)) == 51000, "seen midway"
    ping, pong = (("10.0.0.5", 8), ("10.0.0.1", 0)), (("10.0.0.1", 0), ("10.0.0.5", 0))
    assert opener(record(*pong, protocol="icmp"), record(*ping, protocol="icmp")) == 8, "the request"


def test_what_stays_apart():
    both = [(CLIENT, SERVER), (SERVER, CLIENT)]
    reopened = joined(*(record(*ends, second) for second in (0, 5) for ends in both))
    assert values(reopened, "src_packets dst_packets") == [(1, 1)] * 2
    assert joined(*(record(*both[0], second, protocol="udp") for second in (0, 30, 100))).height == 2
    assert joined(record(*both[0], exporter="a"), record(*both[1], exporter="b")).height == 2
    assert joined(*(record(("10.0.0.1", 3), ("10.0.0.5", code), protocol="icmp") for code in (1, 3))).height == 2
    two_way = joined(record(*both[0], dst_packets=5), record(*both[1]))
    assert values(two_way, "src_port dst_packets") == [(51000, 5), (443, 0)]


def test_sampled_counts_are_scaled():
    flows = joined(record(CLIENT, SERVER, sampling_rate=100), record(SERVER, CLIENT, sampling_rate=None))
    assert values(flows, "src_bytes dst_bytes") == [(10000, 100)]


def test_a_live_joiner_releases_by_arrival_and_survives_a_restart():
    joiner = Joiner()
    assert joiner.push(marked([record(CLIENT, SERVER)]), now=100) == joiner.release(before=100) == []
    restarted = Joiner()
    restarted.push(joiner.pending(), now=200)
    restarted.push(marked([record(SERVER, CLIENT), record(CLIENT, ("10.0.0.2", 22))]), now=205)
    assert values(*restarted.release(before=201), "dst_port dst_packets") == [(443, 1)]
    assert restarted.pending()["dst_port"].to_list() == [22]


ENDS = st.tuples(st.sampled_from(["10.0.0.1", "10.0.0.2", None]), st.sampled_from([0, 8, 80, None]))
PROTOCOL = st.sampled_from(["tcp", "udp", "icmp", None])
RECORDS = st.builds(record, ENDS, ENDS, st.integers(0, 200), flags=st.integers(0, 31), protocol=PROTOCOL)


@given(st.lists(st.lists(RECORDS, min_size=1, max_size=8), min_size=1, max_size=4))
def test_no_packet_is_lost_or_doubled_and_little_is_held(batches):
    joiner, out = Joiner(window=3), []
    for batch in batches:
        out += joiner.push(marked(batch))
        assert joiner.pending().height <= 6
    flows = pl.concat([*out, *joiner.flush()])
    assert flows["src_packets"].sum() + flows["dst_packets"].sum() == sum(map(len, batches))


@st.composite
def five_tuples(draw):
    addresses = st.ip_addresses(v=draw(st.sampled_from([4, 6]))).map(str)
    number, src = draw(st.sampled_from([1, 6, 17, 47, 58, 132])), draw(addresses)
    ports = st.sampled_from([0, 3, 8, 9, 10, 13, 128, 129, 135, 136]) if number in (1, 58) else st.integers(0, 65535)
    return number, src, draw(st.just(src) | addresses), draw(ports), draw(ports)


@given(st.lists(five_tuples(), min_size=5, max_size=20))
def test_community_id_agrees_with_the_reference(tuples):
    rows = [(PROTOCOLS[number], *rest) for number, *rest in tuples] + [("tcp", "10.0.0.1", None, 1, 2)]
    flows = conform(pl.DataFrame(rows, ["protocol", "src_addr", "dst_addr", "src_port", "dst_port"], orient="row"))
    reference = [communityid.FlowTuple(*(row[:3] if row[0] == 47 else row)) for row in tuples]
    assert with_community_id(flows)["community_id"].to_list() == [*map(communityid.CommunityID().calc, reference), None]
