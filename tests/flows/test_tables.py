import gzip
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from flows.logs import TABLE, load, values, zeek

from tocsin.errors import InputError
from tocsin.flows import COLUMNS, ReadOptions, lines, read, stream

HEADER, *ROWS = TABLE.splitlines()
SAVED_OTHERWISE = {
    "windows": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "no last line end": TABLE.rstrip(),
    "tabs": TABLE.replace(",", "\t"),
    "pipes": TABLE.replace(",", "|"),
    "spaces around cells": TABLE.replace(",", " , "),
    "all quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in TABLE.splitlines()),
    "title": "Flows, by protocol\nexport,,,,,,,,\n\n" + TABLE,
    "empty rows": TABLE.replace("benign\n", "benign\n\n,,,,,,,,\n") + "\n\n",
    "header again": "\n".join([HEADER, ROWS[0], HEADER, ROWS[1]]),
    "upper case": TABLE.replace(HEADER, HEADER.upper()).replace("tcp", "TCP").replace("benign", "BENIGN"),
    "index and trailing separator": "\n".join([f",{HEADER},", f"0,{ROWS[0]},", f"1,{ROWS[1]},"]),
    "whole numbers with a point": TABLE.replace("443", "443.0").replace("tcp", "6.0"),
    "thousands": TABLE.replace("12345", '"12,345"').replace("1234.25", '"1,234.25"'),
    "decimal comma": TABLE.replace(",", ";").replace(";1.5", ";1,5").replace("1234.25", "1.234,25"),
    "points between thousands": TABLE.replace(",", ";").replace("12345", "12.345").replace("1000", "1.000"),
    "gzip": gzip.compress(TABLE.encode()),
}


def test_an_unknown_table_gives_what_it_has_and_the_rest_rides_along(tmp_path):
    flows, _ = load(tmp_path, TABLE)
    assert flows.columns == [*COLUMNS, "risk_score", "zone"]
    assert values(flows, "src_addr dst_port protocol src_bytes dst_bytes label family risk_score zone") == [
        ("10.0.0.1", 443, "tcp", 12345, None, "benign", None, 1.5, "office"),
        ("10.0.0.2", 22, "tcp", 1000, None, "attack", "scan", 1234.25, "lab"),
    ]


@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_a_table_saved_another_way_reads_the_same(tmp_path, way):
    flows, tally = load(tmp_path, SAVED_OTHERWISE[way])
    assert flows.to_dicts() == load(tmp_path, TABLE)[0].to_dicts()
    assert not tally.skipped + tally.nulled


def test_beside_decimal_commas_a_point_sets_off_thousands(tmp_path):
    assert load(tmp_path, "a;b;c;d\n1.500;0,5;0,5;0,5\n1,5;1,5;1,5;1,5\n1,5;1,5;1,5;1,5\n")[0]["a"][0] == 1500
    assert load(tmp_path, "a;b\n1.500;0.5\n")[0]["a"].item() == 1.5


def test_frames_and_parquet_read_as_their_file_does(tmp_path):
    expected, _ = load(tmp_path, TABLE)
    polars = pl.read_csv(tmp_path / "input", try_parse_dates=True)
    polars.write_parquet(tmp_path / "table[1]")
    pandas = pd.read_csv(tmp_path / "input", parse_dates=["Time"])
    for source in (polars, tmp_path / "table[1]", pandas, pandas.astype(str), pandas.set_index("Time")):
        assert read(source).to_dicts() == expected.to_dicts()


def test_a_flow_table_passes_through(tmp_path):
    flows = load(tmp_path, zeek())[0].with_columns(note=pl.lit(" - "))
    assert read(flows).equals(flows)


def test_inputs_are_read_in_order_with_the_union_of_their_columns(tmp_path):
    table, _ = load(tmp_path, TABLE, "b")
    load(tmp_path, zeek(), "a")
    flows = read([table, str(tmp_path / "a")])
    assert values(flows, "zone uid")[1:3] == [("lab", None), (None, "Ca1")]


@pytest.mark.parametrize(
    "written",
    [
        *("1710426600", "1710426600000", "1710426600000000", "1710426600000000000", "2024-03-14T14:30:00Z"),
        *("2024-03-14T10:30:00.000-0400", "2024-03-14 15:30:00+01:00", "2024/03/14 14:30:00", "2024-03-14 14:30"),
        "14/03/24 14:30:00",
        *("14/03/2024 14:30", "3/14/2024 2:30:00 PM", "14.03.24 14:30", "14-Mar-2024 14:30", "March 14 2024 14:30"),
    ],
)
def test_spellings_of_a_time(written):
    flows = read(pl.DataFrame({"time": ["2020-01-01 00:00:00", written, None]}))
    assert flows["start"].to_list()[1:] == [datetime(2024, 3, 14, 14, 30, tzinfo=UTC), None]


def test_an_ambiguous_date_needs_an_order():
    table = pl.DataFrame({"time": ["13/02/2024", "01/02/2024"]})
    with pytest.raises(InputError, match=r"01/02/2024.*--date-order"):
        read(table)
    assert [read(table, ReadOptions(date_order=order))["start"][1].month for order in ("dmy", "mdy")] == [2, 1]


def test_addresses_are_canonical():
    written = ["2001:0DB8:0:0:0:0:0:1", "::ffff:10.0.0.1", "fe80::1%eth0", " 10.0.0.1", "10.0.0.256", "host"]
    expected = ["2001:db8::1", "10.0.0.1", "fe80::1", "10.0.0.1", None, None]
    assert read(pl.DataFrame({"src_ip": written}))["src_addr"].to_list() == expected


def test_unreadable_cells_are_null_and_counted(tmp_path):
    rows = ["80,10.0.0.1,1,45365.5", "70000,-5,-7,soon", "0x0050,0.5,-0.001,1700000000", "-,,NaN,"]
    flows, tally = load(tmp_path, "\n".join(["dport,src_bytes,duration,time", *rows, "1,2,3,1700000000"]))
    assert values(flows, "dst_port src_bytes duration")[:4] == [(80, None, 1), (None,) * 3, (80, None, 0), (None,) * 3]
    assert tally.nulled == {"dst_port": 1, "src_bytes": 3, "duration": 1, "start": 2}


def test_a_column_turns_to_text_only_in_the_batch_that_has_text(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 200)
    (tmp_path / "t").write_text("a,b\n" + "1,2.5\n" * 100 + "1,high\n" + "1,2.5\n" * 100)
    columns = [batch["b"] for batch in stream(tmp_path / "t")]
    assert [column.dtype for column in columns].count(pl.String) == 1
    assert [str(cell) for column in columns for cell in column] == ["2.5"] * 100 + ["high"] + ["2.5"] * 100


def test_quotes_never_swallow_a_neighbour(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "CHUNK_BYTES", 32)
    rows = '1,"two\nlines"\n2,a 5" disk\n3,"a, ""b"""\n4,"open\n5,plain\n'
    flows, tally = load(tmp_path, "n,text\n" + "0,x\n" * 9 + rows)
    assert flows["text"].to_list()[9:] == ["two\nlines", 'a 5" disk', 'a, "b"', '"open', "plain"]
    assert not tally.skipped


def test_the_manual_lists_the_columns_as_they_are_defined():
    manual = (Path(__file__).parents[2] / "docs/inputs.md").read_text()
    assert [name for name, column in COLUMNS.items() if f"| `{name}` | {column.meaning} |" not in manual] == []
