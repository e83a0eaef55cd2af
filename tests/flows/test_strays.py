"""Rows and files that lie among flows, and containers that cannot be opened."""

import bz2
import gzip
import lzma
import subprocess
import sys

import polars as pl
import pytest
from flows.logs import TABLE, load, zeek

from tocsin.errors import InputError
from tocsin.flows import Tally, read, write


def test_a_row_of_totals_in_a_table_without_addresses(tmp_path):
    flows, tally = load(tmp_path, "size,rate,label\n1,2,benign\n3,4,scan\nTotal,6,\n")
    assert (flows["size"].to_list(), tally.skipped) == ([1, 3], {"a row of totals": 1})


def test_a_row_of_totals_in_a_flow_table(tmp_path):
    flows = load(tmp_path, zeek())[0]
    write(flows, tmp_path / "flows.csv")
    saved = (tmp_path / "flows.csv").read_text() + "Total,1.501" + "," * (flows.width - 2) + "\n"
    assert load(tmp_path, saved)[0]["src_addr"].equals(flows["src_addr"])


def test_a_data_frame_keeps_every_row():
    frame = pl.DataFrame({"src_ip": [None, "10.0.0.1"], "dst_ip": [None, "10.0.0.2"], "proto": [None, "tcp"]})
    assert read(frame)["protocol"].to_list() == [None, "tcp"]


def test_a_separator_after_each_record_but_not_after_the_header(tmp_path):
    header, *records = TABLE.splitlines()
    text = header + "\n" + "".join(f"{record},\n" for record in records)
    assert load(tmp_path, text)[0].equals(load(tmp_path, TABLE)[0])


def test_other_tables_beside_flows_are_passed_over(tmp_path):
    (tmp_path / "a-incidents.csv").write_text("address,family\n10.0.0.1,scan\n")
    (tmp_path / "conn.log").write_text(zeek())
    pl.DataFrame({"probability": [0.5], "risk": [0.5]}).write_parquet(tmp_path / "scores.parquet")
    assert len(read(tmp_path, tally=(tally := Tally()))) == 3
    assert [reason.endswith("has no columns of flows") for reason in tally.passed_over] == [True, True]


def test_a_folder_of_only_unknown_tables_is_read_in_order(tmp_path):
    pl.DataFrame({"size": [1], "rate": [0]}).write_parquet(tmp_path / "1.parquet")
    (tmp_path / "2.csv").write_text("size,rate\n2,0\n")
    (tmp_path / "notes.txt").write_text("who,when\nus,now\n")
    assert read(tmp_path)["size"].to_list() == [1, 2]


def test_a_dash_is_standard_input(tmp_path):
    command = [sys.executable, "-m", "tocsin", "flows", "-", "-o", tmp_path / "flows.csv"]
    subprocess.run(command, input=gzip.compress(zeek().encode()), check=True)
    assert len(read(tmp_path / "flows.csv")) == 3


def test_the_files_of_a_glob(tmp_path):
    (tmp_path / "conn.log").write_text(zeek())
    assert len(read(tmp_path.glob("*.log"))) == 3


@pytest.mark.parametrize(("pack", "kind"), [(bz2.compress, "bzip2"), (lzma.compress, "xz")])
def test_another_compression_is_named(tmp_path, pack, kind):
    with pytest.raises(InputError, match=kind):
        load(tmp_path, pack(zeek().encode()))


def test_gzipped_parquet_is_not_called_damaged(tmp_path):
    write(load(tmp_path, zeek())[0], tmp_path / "flows.parquet")
    with pytest.raises(InputError, match="through gzip"):
        load(tmp_path, gzip.compress((tmp_path / "flows.parquet").read_bytes()))


@pytest.mark.parametrize("head", [b"PAR1", b"\xd4\xc3\xb2\xa1"])
def test_watch_says_which_command_reads_a_binary_file(tmp_path, tocsin, head):
    (tmp_path / "input").write_bytes(head + bytes(100))
    result = tocsin("watch", tmp_path / "input", "--once", "--home", tmp_path / "home")
    assert (result.code, "tocsin detect" in result.err) == (1, True)
