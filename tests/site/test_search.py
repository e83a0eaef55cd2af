from contextlib import suppress

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from incident_frames import incident

from tocsin.errors import TocsinError
from tocsin.site import Change, Home, Query
from tocsin.site.query import STATUSES
from tocsin.site.search import INBOX, KEYS, search

#: From the specification: TCP from 128.232.110.120:34855 to 66.35.250.204:80.
FLOW = "1:LQU9qZlK+B5F3KDmev6m5PMibrg="


@pytest.mark.parametrize(
    ("text", "conditions"),
    [
        ("  ", {}),
        ("10.0.0.0/24 22 Password guessing", {"address": "10.0.0.0/24", "port": 22, "family": "password_guessing"}),
        ("10.0.0.5:443", {"address": "10.0.0.5", "port": 443}),
        ("2001:DB8::1", {"address": "2001:db8::1"}),
        ("SRC:fe80::1 dst:10.0.0.1", {"source": "fe80::1", "destination": "10.0.0.1"}),
        (
            "command and control HIGH inbound",
            {"family": "command_and_control", "severity": "high", "direction": "inbound"},
        ),
        ('owner:"Ada L" status:closed,allowed', {"owner": "Ada L", "status": ["closed", "allowed"]}),
        ("owner:me until:2027-03-01T14:00Z", {"owner": "bo", "until": "2027-03-01T14:00"}),
        ("owner:nobody 0A1B2C3D", {"owner": "", "id": "0a1b2c3d", "status": STATUSES}),
        ("3fa2 status:open", {"id": "3fa2", "status": ["open"]}),
        ("http://127.0.0.1:8470/incidents/3fa2", {"id": "3fa2", "status": STATUSES}),
        ("(192.0.2[.]1:51234 -> [2001:db8::1]:443),", {"address": "192.0.2.1", "peer": "2001:db8::1", "port": 443}),
        (f'"{FLOW}",', {"community_id": FLOW, "status": STATUSES}),
        (f"community_id:{FLOW[:-1]}", {"community_id": FLOW, "status": STATUSES}),
        ('Dead "see: ticket"', {"words": ["dead", "see: ticket"]}),
    ],
)
def test_what_people_type(text, conditions):
    assert search(text, me="bo") == Query(**{"status": INBOX, **conditions})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("22 23", "twice"),
        ("?!", "nothing to search for"),
        ("99999", "65535"),
        ("a " * 501, "at most"),
    ],
    ids=lambda text: text[:12],
)
def test_what_is_unclear_is_refused(text, message):
    with pytest.raises(TocsinError, match=message):
        search(text)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (FLOW, [1]),
        ("66.35.250.204 128.232.110.120", [1]),
        ("66.35.250.204 10.0.0.5", []),
        ("HTTP", [1]),
        ("brute force", [2]),
        ("T1046", [1]),
        ("t1595", [3]),
        ("tromsø tcp", [3]),
        ("bo", [3]),
        ("kittens", []),
    ],
)
def test_what_people_find(tmp_path, text, found):
    ends = {"src_addr": "128.232.110.120", "dst_addr": "66.35.250.204", "src_port": 34855, "dst_port": 80}
    flow = ends | {"protocol": "tcp", "service": "ssl,http"}
    rows = [
        incident(1, src=[flow["src_addr"]], dst=[flow["dst_addr"]], samples=[flow]),
        incident(2, family="password_guessing", samples=[]),
        incident(3, direction="inbound"),
    ]
    with Home(tmp_path) as home:
        home.incidents.record(pl.concat(rows))
        home.triage.apply(Query(ids=[f"{3:016x}"]), Change(owner="bo", note="Ask TROMSØ"), who="ada")
        assert [int(name, 16) for name in home.incidents.find(search(text))["id"]] == found
        assert home.incidents.quick_count(search(text)) == (len(found), True)


_PIECES = st.sampled_from(
    [*(f"{key}:" for key in KEYS), " ", '"', "::ffff:", "10.0.0.1", "/8", "0001-01-01", "9999w", "+23:00"]
)


@given(st.lists(_PIECES | st.text(max_size=4), max_size=6).map("".join))
def test_any_text_is_a_query_that_runs_or_a_clear_refusal(tmp_path_factory, text):
    with Home(tmp_path_factory.getbasetemp() / "searched") as home, suppress(TocsinError):
        assert home.incidents.quick_count(search(text)) == (0, True)
