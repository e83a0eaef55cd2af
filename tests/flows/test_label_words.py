"""Labels in people's own words are read right or asked about, and are never misread in silence."""

import polars as pl
import pytest
from flows.logs import load, values, zeek

from tocsin.errors import InputError
from tocsin.flows import ReadOptions, read


def table(*labels):
    return "size,rate,label\n" + "".join(f"1,2,{label}\n" for label in labels)


@pytest.mark.parametrize(
    "word", ["ok", "Clean", "Not Attack", "non-malicious", "N", "negative", "Benign_Final", "Normal flow", "b'normal.'"]
)
def test_common_words_for_benign(tmp_path, word):
    assert load(tmp_path, table(word, "scan"))[0]["label"].to_list() == ["benign", "attack"]


@pytest.mark.parametrize("word", ["true", "False", "None", "-", ""])
def test_benign_may_name_a_truth_value_or_an_empty_cell(tmp_path, word):
    flows, _ = load(tmp_path, table(word, "scan", "?"), benign=[word])
    assert flows["label"].to_list() == ["benign", "attack", None]


@pytest.mark.parametrize("labels", [("gut", "scan"), ("-1", "1"), ("2", "1"), ("gut",)])
def test_labels_with_no_word_for_benign_are_refused(tmp_path, labels):
    with pytest.raises(InputError, match=f"whether '{labels[0]}' in .* means benign.*--benign"):
        load(tmp_path, table(*labels))
    assert load(tmp_path, table(*labels), benign=[labels[0]])[0]["label"][0] == "benign"
    assert len(load(tmp_path, table(*labels), label_required=False)[0]) == len(labels)


def test_a_file_of_plain_attacks_needs_no_option(tmp_path):
    flows, tally = load(tmp_path, table("1", "malicious", "neptune", "other", "Sybil attack"))
    assert (set(flows["label"]), tally.guessed) == ({"attack"}, {})


def test_an_unknown_word_beside_benign_is_reported(tmp_path, tocsin):
    (tmp_path / "in.csv").write_text(table("benign", "gut", "scan"))
    result = tocsin("flows", tmp_path / "in.csv", "-o", tmp_path / "out.csv")
    assert (result.code, "took 'gut' for attacks" in result.err) == (0, True)


def test_a_mistyped_benign_label_is_reported(tmp_path):
    assert load(tmp_path, table("gut", "scan"), benign=["gtu"])[1].guessed == {"gut": 1}


def test_a_flow_table_that_was_labelled_in_python(tmp_path):
    flows = load(tmp_path, zeek())[0]
    by_label = flows.with_columns(label=pl.Series(["Malicious", "0", "gut"]))
    assert read(by_label, ReadOptions(benign=["0", "gut"]))["label"].to_list() == ["attack", "benign", "benign"]
    by_family = flows.with_columns(label=pl.lit("attack"), family=pl.lit("DDoS"))
    assert values(read(by_family), "family attack_name")[0] == ("flood", "DDoS")


def test_columns_added_to_a_flow_table_are_named_and_dropped_like_any(tmp_path):
    flows = load(tmp_path, zeek())[0]
    again = read(flows.with_columns(FlowID=1, attack_cat=pl.lit("scan")))
    assert set(again.columns) - set(flows.columns) == {"flow_id"}
