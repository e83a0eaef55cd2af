import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tocsin.errors import TocsinError
from tocsin.features.zero_trust import Policy
from tocsin.synthetic.software_defined.fabric import POLICY


def problems(text):
    with pytest.raises(TocsinError) as refused:
        Policy.parse(text)
    return [(int(line), why) for line, why in re.findall(r"line (\d+): (.*)", str(refused.value))]


FAULTY = """\
time_zone = "Mars/Olympus"  # !
critical = [
  "10.0.0.1",
  "10.0.0.300",  # !
]
[segments.office]
networks = ["10.0.0.0/24"]
sensitivity = 3  # !
[segments.lab]
networks = "10.0.0.0/24"  # !
[segments.any]  # !
networks = "10.0.1.0/24"
[[access]]
from = "office"
to = "lab"
[[access]]
from = "ofice"  # !
to = "lab"
ports = [22, "90-80"]  # !
protocols = "tpc"  # !
days = ["funday"]  # !
hours = "8-18"  # !
groups = "admins"  # !
users = []  # !
port = 22  # !
[[access]]  # !
from = "lab"
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_problem_is_named_with_its_line(newline):
    found = problems(FAULTY.replace("\n", newline))
    assert [line for line, _ in found] == [n for n, line in enumerate(FAULTY.splitlines(), 1) if line.endswith("!")]
    assert dict(found)[17].startswith("access.from: there is no segment 'ofice'; write an address, or one of office")


def test_syntax_errors_do_not_hide_each_other_or_other_problems():
    text = '[segments.a]\nnetworks = "10.0.0.0/8"\nsensitivity = high\n[[access]]\nfrom = "b"\nto = "a\n'
    assert [(line, "TOML" in why) for line, why in problems(text)] == [(3, True), (5, False), (6, True)]


def test_a_setting_given_twice_has_its_line():
    assert problems('[segments.a]\nnetworks = "10.0.0.0/8"\nnetworks = "10.0.0.0/9"\n')[0][0] == 3


@given(st.integers(0, len(POLICY)), st.integers(0, 30), st.text('[]"\n=.,{}a1 ', max_size=4))
def test_a_damaged_policy_is_read_or_refused_with_lines(place, cut, typed):
    text = POLICY[:place] + typed + POLICY[place + cut :]
    try:
        assert Policy.parse(text).segments
    except TocsinError:
        assert all(1 <= line <= text.count("\n") + 1 for line, _ in problems(text) or [(0, "")])


@pytest.mark.parametrize(
    ("content", "why"),
    [(None, "No such file"), (b"\xff\xfe", "UTF-8"), (b"#" * 2**21, "1 MB")],
    ids=["absent", "binary", "large"],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, why):
    if content:
        (tmp_path / "policy.toml").write_bytes(content)
    with pytest.raises(TocsinError, match=why):
        Policy.load(tmp_path / "policy.toml")
