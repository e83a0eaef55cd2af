import struct

import pytest
from flows.exports import BASIC, VARIABLE, basic, data, decode, flow_set, message, options_template, template, v5, whole
from hypothesis import given
from hypothesis import strategies as st

from tocsin.flows import Tally
from tocsin.flows.netflow import decoder as decoding
from tocsin.flows.netflow import exporters
from tocsin.flows.netflow.decoder import CUT_RECORD, DAMAGED_MESSAGE, DAMAGED_TEMPLATE, NO_TEMPLATE, Decoder

both_versions = pytest.mark.parametrize("version", [9, 10])
REVERSED = BASIC[::-1]


@pytest.fixture
def decoder():
    return Decoder(Tally())


def test_templates_are_kept_by_exporter_version_and_domain():
    places = [("a", 9, 0, BASIC), ("b", 9, 0, REVERSED), ("a", 10, 0, REVERSED), ("a", 9, 1, REVERSED)]
    templates = [
        (message(version, template(version, fields), domain=domain), name) for name, version, domain, fields in places
    ]
    records = [
        (message(version, data(fields, basic() if fields is BASIC else basic()[::-1]), domain=domain), name)
        for name, version, domain, fields in places
    ]
    assert decode(*templates, *records)[0].select("exporter", "src_port").rows() == [(name, 40000) for name in "abaa"]


@both_versions
def test_a_restarted_exporter_may_redefine_a_template(version):
    records, _ = decode(whole(version, BASIC, basic(1)), whole(version, REVERSED, basic(2)[::-1]))
    assert records["src_port"].to_list() == [1, 2]


def test_a_withdrawal_is_no_damage():
    withdrawn = flow_set(2, struct.pack(">HH", 256, 0))
    records, tally = decode(message(10, withdrawn), whole(10, BASIC, basic()))
    assert (records.height, tally.skipped) == (1, {})


@both_versions
def test_records_wait_for_their_template_but_not_for_ever(version, decoder):
    decode(message(version, data(BASIC, basic(1), number=257)), decoder=decoder)
    decoder.tick(1000)
    assert decode(message(version, data(BASIC, basic(2))), decoder=decoder)[0] is None
    decoder.tick(2000)
    records, tally = decode(message(version, template(version, BASIC), template(version, BASIC, 257)), decoder=decoder)
    assert (records["src_port"].to_list(), tally.skipped) == ([2], {NO_TEMPLATE: 1})


def test_waiting_records_are_bounded(monkeypatch):
    monkeypatch.setattr(decoding, "MOST_WAITING_BYTES", 10_000)
    early = [message(9, data(BASIC, basic(port))) for port in range(100)]
    records, tally = decode(*early, message(9, template(9, BASIC)))
    assert records["src_port"].to_list() == list(range(81, 100))
    assert tally.skipped == {NO_TEMPLATE: 81}


def test_a_flood_of_templates_costs_only_its_sender(monkeypatch, decoder):
    monkeypatch.setattr(exporters, "MOST_TEMPLATES", 50)
    flood = [(message(9, template(9, BASIC), domain=domain), "noisy") for domain in range(500)]
    records, _ = decode(message(9, template(9, BASIC)), *flood, message(9, data(BASIC, basic())), decoder=decoder)
    assert (records.height, len(decoder.exporters["noisy"].templates)) == (1, 49)


def test_exporters_are_bounded_and_the_forgotten_are_deleted_from_the_saved_state(monkeypatch, decoder):
    monkeypatch.setattr(exporters, "MOST_EXPORTERS", 2)
    announcement = message(9, template(9, BASIC))
    decode((announcement, "a"), decoder=decoder)
    assert decoder.exporters.changes().keys() == {"a"}
    decode(*((announcement, name) for name in "bcde"), decoder=decoder)
    assert {name: bool(state) for name, state in decoder.exporters.changes().items()} == {"a": 0, "d": 1, "e": 1}


@both_versions
def test_templates_and_rates_outlive_a_restart(version, decoder):
    scope, fields = [(1 if version == 9 else 144, 4)], [(34, 4)]
    sets = template(version, BASIC), options_template(version, scope, fields), data(scope + fields, [0, 10], number=300)
    decode(message(version, *sets), decoder=decoder)
    restarted = Decoder(Tally())
    restarted.exporters.restore({"damaged": b"{", **decoder.exporters.changes()})
    assert decode(message(version, data(BASIC, basic())), decoder=restarted)[0]["src_packets"][0] == 30
    decode(message(version, *sets), decoder=restarted)
    assert restarted.exporters.changes() == {}


@both_versions
@pytest.mark.parametrize("fields", [[(8, 0)], [(999, 1)] * 600], ids=["no bytes", "too many fields"])
def test_a_damaged_template_also_ends_the_one_that_it_replaces(version, fields):
    records, tally = decode(
        message(version, template(version, BASIC)),
        message(version, template(version, fields), data(BASIC, basic())),
    )
    assert (records, tally.skipped) == (None, {DAMAGED_TEMPLATE: 1})


@pytest.mark.parametrize(
    "datagram", [v5(basic(1), basic(2)), *(whole(v, BASIC, basic(1), basic(2)) for v in (9, 10))], ids=[5, 9, 10]
)
def test_a_cut_datagram_keeps_its_whole_records(datagram):
    records, tally = decode(datagram[:-3])
    assert (records["src_port"].to_list(), tally.records, tally.skipped) == ([1], 2, {DAMAGED_MESSAGE: 1})


def test_a_variable_length_that_runs_past_its_set():
    fields = [*BASIC, (82, VARIABLE)]
    datagram = whole(10, fields, [*basic(1), b"eth0"], [*basic(2), b"eth1"]).replace(b"\x04eth1", b"\xffeth1")
    records, tally = decode(datagram, whole(10, BASIC[:2], basic()[:2]))
    assert (records["src_port"].to_list(), tally.skipped) == ([1, None], {CUT_RECORD: 1})


@both_versions
@pytest.mark.parametrize("zeros", [1, 3, 4, 64])
def test_zeros_after_the_last_set_are_padding(version, zeros):
    records, tally = decode(whole(version, BASIC, basic()) + bytes(zeros))
    assert (records.height, tally.skipped) == (1, {})


@given(
    st.sampled_from([9, 10]),
    st.lists(st.tuples(st.integers(0, 120), st.integers(0, 255)), max_size=6),
    st.integers(0, 140),
)
def test_no_datagram_raises_or_harms_another_exporter(version, changes, length):
    datagram = bytearray(whole(version, [*BASIC, (82, VARIABLE), (152, 8)], *[[*basic(), b"eth0", 1]] * 2))
    for at, value in changes:
        datagram[at] = value
    records, _ = decode(
        message(9, template(9, BASIC)), (bytes(datagram[:length]), "bad"), message(9, data(BASIC, basic(7)))
    )
    assert records.select("exporter", "src_port").row(-1) == ("192.0.2.254", 7)
