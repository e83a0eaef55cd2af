"""Spellings that keyboards and spreadsheets bring into a file."""

import pytest
from flows.logs import TABLE, ZEEK_ROWS, load, values, zeek

from tocsin.flows import write

NFDUMP = "ts;te;sa;da;sp;dp;pr;ipkt;ibyt\n2024-03-14 10:00:00;2024-03-14 10:00:01;10.0.0.5;10.0.0.1;900;{};UDP;1;70\n"


def full_width(text):
    return "".join(chr(ord(letter) + 0xFEE0) for letter in text)


@pytest.mark.parametrize("word", ["benign", "tcp", "443", "1.5"])
def test_full_width_letters_and_digits(tmp_path, word):
    typed, tally = load(tmp_path, TABLE.replace(word, full_width(word)))
    assert typed.equals(load(tmp_path, TABLE)[0])
    assert not tally.nulled


def test_a_typographic_minus_leaves_a_column_numbers(tmp_path):
    assert load(tmp_path, TABLE.replace("1.5", "\N{MINUS SIGN}1.5"))[0]["risk_score"].to_list() == [-1.5, 1234.25]


def test_an_nfdump_port_with_a_thousands_point(tmp_path):
    assert load(tmp_path, NFDUMP.format("5.353"))[0]["dst_port"].to_list() == [5353]


@pytest.mark.parametrize("port", ["5.353", "http", "70000"])
def test_an_nfdump_port_that_is_none_is_counted(tmp_path, port):
    flows, tally = load(tmp_path, NFDUMP.format(port).replace(";", ","))
    assert (flows["dst_port"].to_list(), tally.nulled) == ([None], {"dst_port": 1})


def test_a_flow_table_saved_again_with_decimal_commas(tmp_path):
    write([load(tmp_path, zeek())[0]], tmp_path / "flows.csv")
    saved = (tmp_path / "flows.csv").read_text().replace(",", ";").replace(";1.5;", ";1,5;").replace("4364", "4.364")
    assert values(load(tmp_path, saved)[0], "duration dst_bytes")[0] == (1.5, 4364)


def test_a_zeek_record_that_starts_with_a_spreadsheets_error_is_no_comment(tmp_path):
    flows, tally = load(tmp_path, zeek([ZEEK_ROWS[0].replace("1700000000.250000", "#VALUE!"), *ZEEK_ROWS[1:]]))
    assert (len(flows), tally.nulled) == (3, {"start": 1})
