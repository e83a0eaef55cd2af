import csv
import json

import polars as pl
import pytest
from flows.logs import TABLE, ZEEK_ROWS, load, zeek

from tocsin.errors import InputError, TocsinError
from tocsin.flows import conform, read, write


@pytest.mark.parametrize("name", ["flows.csv", "flows.parquet"])
def test_a_written_table_reads_back_as_itself(tmp_path, name):
    odd = {
        "start": [1, 19_981_745, None, None],
        "label": ["attack", "attack", "attack", None],
        "family": ["scan", None, "other", None],
        "attack_name": [None, None, "=DDoS", None],
        "label_weight": [0.25, None, 1.0, None],
        "zone": ["=1+1", "'@a", 'two\n"lines", here', None],
    }
    batches = [load(tmp_path, zeek())[0], load(tmp_path, TABLE)[0], conform(pl.DataFrame(odd)).head(3)]
    assert write(batches, tmp_path / name) == 8
    assert read(tmp_path / name).equals(read(batches))


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write(
        [pl.DataFrame({"a": [-1.5]}), pl.DataFrame({"b": ["=cmd()", "+1", "-x", "@a", "\tb", "c=d"]})],
        tmp_path / "t.csv",
    )
    with (tmp_path / "t.csv").open(newline="") as file:
        assert [a or b for a, b in csv.reader(file)] == ["a", "-1.5", "'=cmd()", "'+1", "'-x", "'@a", "'\tb", "c=d"]


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    def failing():
        yield pl.DataFrame({"a": [1]})
        raise InputError("cut short")

    (tmp_path / "t.csv").write_text("old")
    with pytest.raises(InputError):
        write(failing(), tmp_path / "t.csv")
    with pytest.raises(TocsinError, match=r"\.csv or \.parquet"):
        write(failing(), tmp_path / "t.xlsx")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("t.csv", "old")]


def test_the_flows_command(tmp_path, tocsin):
    log, output = tmp_path / "conn.log", tmp_path / "flows.parquet"
    log.write_text(zeek([*ZEEK_ROWS, "cut"]))
    (tmp_path / "known.csv").write_text("address,family\n10.0.0.6,scan\n")
    result = tocsin("flows", log, "-o", output, "--json", "--incidents", tmp_path / "known.csv")
    counts = json.loads(result.out)
    assert (counts["records"], counts["flows"], counts["skipped"]) == (4, 3, {"wrong number of fields": 1})
    assert "skipped 1 of 4 records: wrong number of fields" in result.err
    flows = pl.read_parquet(output)
    assert flows["family"].to_list() == [None, None, "scan"]
    assert flows["community_id"].str.starts_with("1:").all(ignore_nulls=False)

    refused = tocsin("flows", output, "-o", output)
    assert (refused.code, "also an input" in refused.err) == (1, True)
