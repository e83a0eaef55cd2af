import polars as pl
import pytest
from flows.logs import TABLE, load, values, zeek

from tocsin.errors import InputError
from tocsin.flows import ReadOptions, read

UNFLAGGED = ("benign", None, 0.25)


def labelled(folder, incidents, log=None):
    (folder / "known.csv").write_text(incidents)
    flows, _ = load(folder, log or zeek(), incidents=folder / "known.csv")
    return values(flows.with_columns(pl.col("label_weight").cast(pl.Float64).round(2)), "label family label_weight")


def test_either_side_of_a_flow_matches_within_the_time_range(tmp_path):
    incidents = "Address;Start;End;Family\n192.0.2.0/24;2023-11-14 22:13:21;2023-11-14 22:13:21.9;Command and control\n"
    assert labelled(tmp_path, incidents) == [("attack", "command_and_control", 0.5), UNFLAGGED, UNFLAGGED]


def test_a_peer_or_port_narrows_an_incident_and_later_lines_win(tmp_path):
    incidents = """\
address,peer,port,end,family,name
192.0.2.7,10.0.0.0/8,,2023-11-14,,Port scan
2001:db8::/32,10.0.0.0/8,,,malware,
192.0.2.7,,443,,benign,our own monitor
"""
    assert labelled(tmp_path, incidents) == [("benign", None, 0.8), UNFLAGGED, ("attack", "scan", 0.8)]


def test_full_weight_labels_stay_and_flows_that_cannot_be_placed_get_none(tmp_path):
    incidents = "address,start,family\n10.0.0.9,2020-01-01,flood\n"
    assert labelled(tmp_path, incidents, TABLE) == [("benign", None, None), ("attack", "scan", None)]
    timeless = pl.DataFrame({"src_ip": ["10.0.0.9"], "dst_ip": ["10.0.0.1"]})
    assert read(timeless, ReadOptions(incidents=tmp_path / "known.csv"))["label"].to_list() == [None]


@pytest.mark.parametrize(
    ("incidents", "message"),
    [
        ("address,family\n10.0.0.5,scan\n10.0.0,scan\n", "line 3: '10.0.0'"),
        ("address,family\n10.0.0.5,sacn\n", "line 2: 'sacn' is not a family"),
        ("address,start\n10.0.0.5,45365.4\n", "line 2: '45365.4' is not a time"),
        ("address,start,end\n10.0.0.5,2024-03-02,2024-02-01\n", "ends before it starts"),
        ("address,until\n10.0.0.5,2024-03-02\n", "it has address, until"),
        ("address,family\n", "lists no incident"),
    ],
)
def test_a_mistake_is_shown_with_its_line(tmp_path, incidents, message):
    with pytest.raises(InputError, match=message):
        labelled(tmp_path, incidents)
