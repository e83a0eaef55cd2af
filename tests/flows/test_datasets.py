import pandas as pd
import polars as pl
import pytest
from flows.logs import load, values

from tocsin.errors import InputError
from tocsin.flows import COLUMNS, FAMILIES, ReadOptions, read
from tocsin.flows.labels import family_of

KDD_ROW = "2,tcp,http,SF,300,4000," + ",".join(["0"] * 35)


@pytest.mark.parametrize(("tail", "label"), [("", None), (",normal.", "benign"), (",smurf,21", "attack")])
def test_kdd_with_and_without_labels(tmp_path, tail, label):
    flows, _ = load(tmp_path, f"{KDD_ROW}{tail}\n" * 2)
    assert values(flows, "duration state src_payload src_bytes label") == [(2, "SF", 300, None, label)] * 2
    assert read(pd.read_csv(tmp_path / "input", header=None)).to_dicts() == flows.to_dicts()


def test_a_damaged_first_record_is_not_taken_for_a_title(tmp_path):
    _, tally = load(tmp_path, f"{KDD_ROW[9:]}\n{KDD_ROW}\n")
    assert (tally.flows, tally.skipped) == (1, {"wrong number of fields": 1})


@pytest.mark.parametrize(
    "header",
    [
        " Protocol, Flow Duration, Total Fwd Packets,Total Length of Fwd Packets, Fwd Header Length,"
        "Init_Win_bytes_forward,Flow Bytes/s, Label, Fwd Header Length",
        "Protocol,Flow Duration,Total Fwd Packet,Total Length of Fwd Packet,Fwd Header Length,"
        "FWD Init Win Bytes,Flow Bytes/s,Label,Attempted Category",
        "protocol,flow_duration,tot_fwd_pkts,totlen_fwd_pkts,fwd_header_len,init_fwd_win_byts,flow_byts_s,label,",
    ],
)
def test_cic_releases_share_names_and_units(tmp_path, header):
    flows, _ = load(tmp_path, f"{header}\n6,1500000,2,100,64,-1,Infinity,BENIGN,64\n17,3,1,50,-9,0,7,DoS Hulk,-9\n")
    assert flows.columns[len(COLUMNS) :] == ["fwd_header_length", "fwd_init_win_bytes", "flow_bytes_s"]
    assert values(flows, "duration src_payload src_bytes fwd_init_win_bytes flow_bytes_s attack_name") == [
        (1.5, 100, 100 + 64 + 40, None, None, None),
        (3e-6, 50, 50 + 28, 0, 7, "DoS Hulk"),
    ]


def test_nf_durations_are_unwrapped_and_label_columns_stay_behind(tmp_path):
    header = "PROTOCOL,IN_BYTES,IN_PKTS,CLIENT_TCP_FLAGS,FLOW_DURATION_MILLISECONDS,Label,Attack"
    flows, _ = load(tmp_path, f"{header}\n6.0,80.0,2.0,2.0,4294467.0,1.0,scanning\n17,60,1,0,250,0,Benign\n")
    assert values(flows, "duration src_flags family") == [(0.5, 2, "scan"), (0.25, None, None)]
    assert flows.columns[len(COLUMNS) :] == ["flow_duration_milliseconds"]


def test_ton_iot_counts_payload_under_the_name_bytes(tmp_path):
    flows, _ = load(tmp_path, "src_bytes,src_ip_bytes,dst_ip_bytes,conn_state,label,type\n10,62,0,S0,1,xss\n")
    assert values(flows, "src_payload src_bytes family") == [(10, 62, "web_attack")]
    assert flows.columns == list(COLUMNS)


@pytest.mark.parametrize(
    ("written", "verdict"),
    [
        *((word, ("benign", None, None)) for word in ("normal.", " BENIGN", "0.0", "False", "flow=From-Normal-V42")),
        *(
            (word, (None,) * 3)
            for word in ("Background", "flow=To-Background-UDP", "-", "?", "BENI", "DoS - Attempted")
        ),
        *((word, ("attack", None, None)) for word in ("1", "1.0", "-1", "Malicious", "true")),
        ("Malicious   C&C", ("attack", "command_and_control", "C&C")),
        (" Fuzzers", ("attack", "exploit", "Fuzzers")),
        ("not normal", ("attack", "other", "not normal")),
        ("never seen", ("attack", "other", "never seen")),
    ],
)
def test_label_spellings(written, verdict):
    flows = read(pl.DataFrame({"x": [1, 2], "Label": [written, "benign"]}))
    assert values(flows, "label family attack_name")[0] == verdict


def test_families_map_to_themselves_and_short_names_match_only_whole():
    assert tuple(map(family_of, FAMILIES)) == FAMILIES
    assert [family_of(name) for name in ("back", "backdoor", "call back")] == ["flood", "command_and_control", "other"]


def test_the_user_names_the_label_column_and_its_benign_values():
    table = pl.DataFrame({"x": [1, 2, 3], "Is OK": [1, 0, None], "attack_cat": ["", "Worms", ""]})
    flows = read(table, ReadOptions(label="is ok", benign=["1"]))
    assert values(flows, "label family") == [("benign", None), ("attack", "malware"), (None, None)]
    assert flows.columns == [*COLUMNS, "x"]
    with pytest.raises(InputError, match=r"no column named 'truth'.*Is OK"):
        read(table, ReadOptions(label="truth"))
