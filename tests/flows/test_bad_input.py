import contextlib
import gzip
import random

import polars as pl
import pytest
from flows.logs import TABLE, ZEEK_ROWS, json_lines, load, zeek
from flows.test_sensors import NFDUMP_CSV, alert, event
from flows.test_zeek import AS_JSON
from hypothesis import given, settings
from hypothesis import strategies as st

from tocsin.errors import InputError
from tocsin.flows import COLUMNS, SCHEMA, ReadOptions, lines, read

REFUSED = {
    "is empty": b" \n",
    "binary file": random.Random(0).randbytes(5000),
    "UTF-16": TABLE.encode("utf-16"),
    "carriage return": TABLE.replace("\n", "\r"),
    "damaged gzip": gzip.compress(zeek().encode())[:-20],
    "damaged Parquet": b"PAR1" + bytes(50),
    "not a table": "Dear all,\nthe logs are late.\nSorry.\nThey come on Monday.\n",
    "no header line": "1,2,3\n4,5,6\n",
    "no flows in": zeek([]),
    "is JSON, but": '{\n "a": 1\n}\n',
    "the limit is 2,000": ",".join(f"c{k}" for k in range(2001)) + "\n" + ",".join(["1"] * 2001),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_unreadable_file_is_named_with_the_cause(tmp_path, message):
    with pytest.raises(InputError, match=message) as raised:
        load(tmp_path, REFUSED[message], "today.log")
    assert "today.log" in str(raised.value)


def test_inputs_that_are_not_there(tmp_path):
    for inputs, message in [(tmp_path / "x", "does not exist"), (tmp_path, "no flows"), ([], "no flows"), (5, "int")]:
        with pytest.raises(InputError, match=message):
            read(inputs)
    with pytest.raises(InputError, match=r"choose from .*zeek"):
        read(pl.DataFrame({"a": [1]}), ReadOptions(format="bro"))


def test_damaged_records_are_counted_and_their_neighbours_kept(tmp_path):
    rows = [ZEEK_ROWS[0], ZEEK_ROWS[1][:30], ZEEK_ROWS[1] + " extra", "total" + " 1" * 5 + " -" * 13, ZEEK_ROWS[2]]
    flows, tally = load(tmp_path, zeek(rows).encode() + b"\xff\xfe cut")
    assert flows["uid"].to_list() == ["Ca1", "Cc3"]
    assert (tally.records, tally.skipped) == (6, {"wrong number of fields": 3, "no addresses and no protocol": 1})


@pytest.mark.parametrize(("sound", "damaged", "refused"), [(1, 100, False), (1919, 101, False), (1918, 101, True)])
def test_a_file_is_refused_past_100_damaged_records_and_5_percent(tmp_path, sound, damaged, refused):
    log = zeek(ZEEK_ROWS[:1] * sound + [f"cut{k}" for k in range(damaged)])
    with pytest.raises(InputError, match=r"101 of 2,019 .* cut0$") if refused else contextlib.nullcontext():
        assert load(tmp_path, log)[0].height == sound


def test_an_endless_line_is_dropped_without_being_held(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(lines, "LONGEST_LINE", 2000)
    flows, tally = load(tmp_path, zeek([ZEEK_ROWS[0], "x" * 20_000, ZEEK_ROWS[2]]))
    assert (flows.height, tally.skipped) == (2, {"line too long": 1})


SEEDS = [zeek(), TABLE, NFDUMP_CSV, json_lines([AS_JSON] * 3), json_lines([alert(1, 1, "a"), event("flow", 1)])]
INSERTS = st.sampled_from([b'"', b"\n", b"\r", b",", b"\t", b"-", b"#", b"9" * 30, b"{", b"\xff"]) | st.binary(
    max_size=3
)


@settings(max_examples=150)
@given(st.sampled_from(SEEDS), st.lists(st.tuples(st.integers(0, 999), st.integers(0, 9), INSERTS), max_size=4))
def test_any_damage_gives_a_flow_table_or_a_message(tmp_path_factory, seed, edits):
    content = bytearray(seed.encode())
    for place, length, insert in edits:
        start = place * len(content) // 1000
        content[start : start + length] = insert
    with contextlib.suppress(InputError):
        flows, tally = load(tmp_path_factory.getbasetemp(), bytes(content))
        assert flows.select(*COLUMNS).schema == SCHEMA
        assert 0 < tally.flows <= tally.records - tally.skipped.total()
