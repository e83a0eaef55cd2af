import gzip
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tocsin.errors import InputError
from tocsin.features.zero_trust import AuthLog
from tocsin.features.zero_trust.events import EventParser
from tocsin.flows import Tally

HEADER = "time,user,address,result,mfa,certificate,similarity\n"
EVENT = (datetime(2026, 3, 14, 8, tzinfo=UTC), "ana", "2001:db8::1", "success", True, False, 0.5)


def line(second, user="ana"):
    return json.dumps({"time": 1_772_438_400 + second, "user": user, "ip": "10.0.0.5", "result": "success"}) + "\n"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "2026-03-14T08:00:00Z,ana,2001:db8::1,success,true,false,0.5",
        HEADER.replace("\n", "\r") + "2026-03-14 08:00,ana,2001:db8::1,Success.,true,false,0.5\r",
        "\ufeffLogins\r\n\r\nTime;User Name;Source IP;Outcome;MFA;Cert;Similarity\r\n;;;;;;\r\n"
        "14.03.2026 08:00;ANA;2001:DB8:0::1;OK;Yes;expired;0,5\r\n",
        '"ts"\t"user"\t"ip"\t"success"\t"mfa"\t"cert"\t"similarity"\n1773475200\t"ana"\t2001:db8::1\t1\t1\t0\t50%\n',
        '\n{"@timestamp": "2026-03-14T09:00:00+01:00", "username": "ana", "src_ip": "2001:db8::1", "success": true, '
        '"mfa": true, "certificate": "revoked", "similarity": 0.5, "other": {"a": 1}}\n',
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "log").write_text(text, newline="")
    log = AuthLog.read(tmp_path / "log")
    assert (log.events.rows(), log.tally.skipped, log.tally.nulled) == ([EVENT], {}, {})


def test_a_users_name_stays_on_one_line():
    assert EventParser().parse(line(0, "ana\nDecision: none"), Tally())["user"][0] == "ana\ufffddecision: none"


def test_bad_events_are_counted_and_cost_no_others(tmp_path):
    rows = ['1772438400,"bo,10.0.0.5,success,,,', "soon,bo,10.0.0.5,success,,,", "1772438400,bo,host,success,,,"]
    rows += ["1772438400,bo,10.0.0.5,maybe,,,", "1772438400,ana,10.0.0.5,success,perhaps,,7"]
    (tmp_path / "log").write_text(HEADER + "\n".join(rows))
    log = AuthLog.read(tmp_path / "log")
    assert log.events["user"].to_list() == ["ana"]
    assert (log.tally.records, len(log.tally.skipped), log.tally.nulled) == (5, 4, {"mfa": 1, "similarity": 1})


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "no authentication events"),
        ("time,user,address\n1,a,b\n", "no column for result"),
        ("time,ts,user,address,result\n", "more than one column for time"),
        (HEADER + "01/02/2026 08:00,ana,10.0.0.5,success,,,\n", "day first or month first"),
        ('{"time": 1772438400, "user": "ana", "address": "10.0.0.5"}', "no readable result"),
    ],
)
def test_a_log_that_gives_nothing_sure_is_refused(tmp_path, text, why):
    (tmp_path / "log").write_text(text)
    with pytest.raises(InputError, match=why):
        AuthLog.read(tmp_path / "log")


def test_a_log_that_grows_and_is_rotated_gives_what_a_fresh_reading_does(tmp_path):
    path, log = tmp_path / "auth.log", AuthLog()
    path.write_text(line(5) + line(1)[:20])
    log.catch_up(tmp_path)
    assert len(log.events) == 1
    with path.open("a") as file:
        file.write(line(1)[20:])
    log.catch_up(tmp_path)
    (tmp_path / "auth.log.1.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.write_text(line(7, "bo") + line(8) + line(9))
    log.catch_up(tmp_path)
    assert (len(log.events), log.events["time"].is_sorted(), log.tally.skipped) == (5, True, {})
    assert log.events.equals(AuthLog.read(tmp_path).events)


@given(st.sampled_from([HEADER, line(0)]), st.lists(st.text(max_size=30) | st.just('{"user": "\\ud800"}'), max_size=5))
def test_every_line_is_an_event_or_is_counted(head, lines):
    tally = Tally()
    events = EventParser().parse(head + "\n".join(lines), tally)
    assert len(events) + tally.skipped.total() == tally.records
