from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tocsin.errors import TocsinError
from tocsin.site import Home, Query
from tocsin.site.search import INBOX, KEYS, search


@pytest.mark.parametrize(
    ("text", "conditions"),
    [
        ("  ", {}),
        ("10.0.0.0/24 22 Password", {"address": "10.0.0.0/24", "port": 22, "family": "password_guessing"}),
        ("10.0.0.5:443", {"address": "10.0.0.5", "port": 443}),
        ("2001:DB8::1", {"address": "2001:db8::1"}),
        ("SRC:fe80::1 dst:10.0.0.1", {"source": "fe80::1", "destination": "10.0.0.1"}),
        (
            "command and control HIGH inbound",
            {"family": "command_and_control", "severity": "high", "direction": "inbound"},
        ),
        ('owner:"Ada L" status:closed,allowed', {"owner": "Ada L", "status": ["closed", "allowed"]}),
        ("owner:me until:2027-03-01T14:00Z", {"owner": "bo", "until": "2027-03-01T14:00"}),
        ("owner:nobody 0A1B2C3D", {"owner": "", "id": "0a1b2c3d"}),
    ],
)
def test_what_people_type(text, conditions):
    assert search(text, me="bo") == Query(**{"status": INBOX, **conditions})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("unusual", "could mean"),
        ("22 23", "twice"),
        ("99999", "65535"),
        ("kittens", "not an address"),
        ("a " * 501, "at most"),
    ],
    ids=lambda text: text[:12],
)
def test_what_is_unclear_is_refused(text, message):
    with pytest.raises(TocsinError, match=message):
        search(text)


_PIECES = st.sampled_from(
    [*(f"{key}:" for key in KEYS), " ", '"', "::ffff:", "10.0.0.1", "/8", "0001-01-01", "9999w", "+23:00"]
)


@given(st.lists(_PIECES | st.text(max_size=4), max_size=6).map("".join))
def test_any_text_is_a_query_that_runs_or_a_clear_refusal(tmp_path_factory, text):
    with Home(tmp_path_factory.getbasetemp() / "searched") as home, suppress(TocsinError):
        assert home.incidents.quick_count(search(text)) == (0, True)
