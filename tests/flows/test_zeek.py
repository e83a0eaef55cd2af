import gzip
from datetime import UTC, datetime

import pytest
from flows.logs import ZEEK_FIELDS, ZEEK_ROWS, json_lines, load, values, zeek
from hypothesis import given
from hypothesis import strategies as st

from tocsin.errors import InputError
from tocsin.flows import COLUMNS, SCHEMA, ReadOptions, Tally, read
from tocsin.flows.formats import line_parser

AS_JSON = {
    "ts": "2023-11-14T22:13:20.250000Z",
    "uid": "Ca1",
    "id.orig_h": "10.0.0.5",
    "id.orig_p": 51000,
    "id.resp_h": "192.0.2.7",
    "id.resp_p": 443,
    "proto": "tcp",
    "service": "ssl",
    "duration": 1.5,
    "orig_bytes": 500,
    "resp_bytes": 4000,
    "conn_state": "SF",
    "local_orig": True,
    "history": "ShADadFf",
    "orig_pkts": 8,
    "orig_ip_bytes": 916,
    "resp_pkts": 7,
    "resp_ip_bytes": 4364,
    "tunnel_parents": [],
}


def test_a_conn_log_fills_the_standard_columns(tmp_path):
    flows, tally = load(tmp_path, zeek())
    assert flows.select(*COLUMNS).schema == SCHEMA
    assert flows.row(0) == (
        *(datetime(2023, 11, 14, 22, 13, 20, 250000, UTC), 1.5, "10.0.0.5", 51000, "192.0.2.7", 443, "tcp"),
        *(8, 7, 916, 4364, 500, 4000, 27, 27, "SF", "ssl", None, None, None, None, "Ca1", "T", "ShADadFf", None),
    )
    assert values(flows, "duration src_payload src_flags dst_flags")[1:] == [(None,) * 4, (0.001, 0, 2, 4)]
    assert tally == Tally(records=3, flows=3)


def test_json_gives_the_same_flow_as_tsv(tmp_path):
    assert load(tmp_path, json_lines([AS_JSON]))[0].to_dicts() == load(tmp_path, zeek())[0].head(1).to_dicts()


def test_a_json_key_that_first_comes_late_is_read(tmp_path):
    early = {name: value for name, value in AS_JSON.items() if name != "service"}
    flows, _ = load(tmp_path, json_lines([early] * 1000 + [AS_JSON | {"orig_pkts": "9"}]))
    assert values(flows, "service src_packets")[-2:] == [(None, 8), ("ssl", 9)]


def test_damaged_json_lines_and_other_logs_leave_their_neighbours(tmp_path):
    good, other = json_lines([AS_JSON | {"_path": "conn"}]), json_lines([{"_path": "dns", "ts": 1, "query": "a"}])
    flows, tally = load(tmp_path, good + good[:40] + "\n[1]\n\n" + other + '{"a":' + "[" * 5000 + "\n" + good)
    assert (flows.height, tally.records, tally.skipped) == (2, 5, {"not a JSON object": 3})


def test_logs_joined_with_cat_may_change_columns(tmp_path):
    turned = zeek([" ".join(row.split()[::-1]) for row in ZEEK_ROWS], " ".join(ZEEK_FIELDS.split()[::-1]))
    flows, _ = load(tmp_path, zeek() + turned + zeek())
    assert flows.rows() == load(tmp_path, zeek())[0].rows() * 3


def test_labels_set_off_with_spaces(tmp_path):
    log = zeek([f"{ZEEK_ROWS[0]}~Malicious~C&C", f"{ZEEK_ROWS[1]}~Benign~-"], f"{ZEEK_FIELDS}~label~detailed-label")
    flows, _ = load(tmp_path, log.replace("~", "   "))
    assert values(flows, "label family") == [("attack", "command_and_control"), ("benign", None)]


def test_protocols_that_zeek_names_loosely(tmp_path):
    rows = [ZEEK_ROWS[1].replace("udp", "icmp") + " 58", ZEEK_ROWS[0].replace("tcp", "unknown_transport") + " 47"]
    assert load(tmp_path, zeek(rows, f"{ZEEK_FIELDS} ip_proto"))[0]["protocol"].to_list() == ["ipv6-icmp", "gre"]


def test_a_missing_column_is_named(tmp_path):
    with pytest.raises(InputError, match=r"without the column id\.resp_p"):
        load(tmp_path, zeek(fields=ZEEK_FIELDS.replace("id.resp_p", "other")))


def test_a_rotated_folder_is_read_in_order_without_its_other_logs(tmp_path):
    for day, row in zip(("day9", "day10", "day11"), ZEEK_ROWS, strict=True):
        (tmp_path / day).mkdir()
        (tmp_path / day / "conn.00_00_00-01_00_00.log.gz").write_bytes(gzip.compress(zeek([row]).encode()))
    others = {
        "dns.log": zeek(["1700000000.1 Cb2 example.org"], "ts uid query", "dns"),
        "http.log": json_lines([{"ts": 1700000000.1, "uid": "Ca1", "id.orig_h": "10.0.0.5", "method": "GET"}]),
        "stats.log": json_lines([{"ts": 1700000000.1, "peer": "zeek", "mem": 100}]),
        "conn-summary.log": ">== Total === 2023-11-14\n - Connections 3\n Ports | Sources |\n 443 33% | 10.0.0.5 |\n",
        "stderr.log": "",
    }
    for name, content in others.items():
        (tmp_path / "day9" / name).write_text(content)
    (tmp_path / "current").symlink_to(tmp_path / "day9")
    (tmp_path / "day10" / "loop").symlink_to(tmp_path)
    tally = Tally()
    assert read(tmp_path, tally=tally)["uid"].to_list() == ["Ca1", "Cb2", "Cc3"]
    assert (tally.records, len(tally.passed_over)) == (3, len(others))
    with pytest.raises(InputError, match="not a conn log"):
        read(tmp_path / "day9" / "dns.log")


@given(st.sets(st.integers(1, 9)))
def test_a_follower_gets_the_same_flows_however_the_lines_are_chunked(cuts):
    log = zeek(ZEEK_ROWS * 2).encode()
    lines, ends = log.splitlines(keepends=True), [0, *sorted(cuts), 10]
    parser, tally = line_parser(log, ReadOptions()), Tally()
    batches = [parser.parse(b"".join(lines[ends[k] : ends[k + 1]]), tally) for k in range(len(ends) - 1)]
    whole = line_parser(log, ReadOptions()).parse(log, Tally())
    assert [row for batch in batches for row in batch.rows()] == whole.rows()
    assert (tally.records, tally.skipped) == (6, {})
