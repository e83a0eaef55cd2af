from datetime import UTC, datetime

import pytest
from chat_server import chat_server
from incident_frames import NOON, incident

from tocsin.detection.incidents import sensor_quiet
from tocsin.errors import TocsinError
from tocsin.response.summary import LanguageModel, SummaryError, UnfaithfulError, inventions, template
from tocsin.settings import check

CONTEXT = {"compliance": 0.25, "confidence": 0.7, "crossing": True, "severity": 0.8, "tier": 4, "user": "ana"}
SCAN = incident(flows=1400, zero_trust=CONTEXT | {"path": "office to servers"}).row(0, named=True)


@pytest.fixture
def server():
    with chat_server() as started:
        yield started


def test_the_template_has_the_tactic_the_reasons_and_the_context():
    assert template(SCAN) == (
        "Scan from 10.0.0.5. Tocsin flagged 1,400 flows (internal) at 12:00 on 2026-03-02 (UTC). "
        "The severity is medium and the risk is 0.75. "
        "In MITRE ATT&CK this is Network Service Discovery (T1046), under the tactic Discovery. "
        "It stood out for these reasons: 412 ports in a minute (usual here: 3). "
        "Zero trust: risk tier 4 of 5; policy compliance 25%; identity confidence 70% (ana); "
        "segments office to servers, a crossing of severity 0.8."
    )


def test_the_template_needs_no_times_or_flows():
    timeless = incident(first=None, last=None, direction=None, flows=1).row(0, named=True)
    assert "flagged 1 flow." in template(timeless)
    quiet = sensor_quiet(NOON, datetime.now(UTC)).row(0, named=True)
    assert template(quiet) == "The sensor has gone quiet. The severity is medium and the risk is 1.00."


@pytest.mark.parametrize(
    "invented",
    ["10.0.0.50", "10.0.0", "0.5", "413", "2001:db8::1", "::1", "evil.example", "t1047", "seven", "hundreds", "75%"],
)
def test_an_address_or_number_that_the_incident_lacks_is_noticed(invented):
    assert inventions(f"10.0.0.5 sent 1400 flows, e.g. to 412 ports: {invented}.", template(SCAN)) == [invented]


def test_a_faithful_answer_is_used_and_the_incident_goes_only_as_data(server, monkeypatch):
    monkeypatch.setenv("http_proxy", f"{server.url}/proxy")
    monkeypatch.setenv("no_proxy", "")
    server.text = " 10.0.0.5 tried 412 ports\nin 1,400 flows. "
    model = LanguageModel(url=server.url, model="small", api_key="key")
    assert model.write(SCAN) == "10.0.0.5 tried 412 ports in 1,400 flows."
    [(path, headers, request)] = server.asked
    assert (path, headers["Authorization"], request["model"]) == ("/v1/chat/completions", "Bearer key", "small")
    assert request["messages"][1] == {"role": "user", "content": template(SCAN)}


@pytest.mark.parametrize(
    ("answer", "error", "why"),
    [
        ({"text": "It came from 10.0.0.66."}, UnfaithfulError, "has no 10.0.0.66"),
        ({"finish": "length"}, UnfaithfulError, "end"),
        ({"text": " "}, UnfaithfulError, "plain text"),
        ({"text": "A scan\x1b[H"}, UnfaithfulError, "plain text"),
        ({"text": None}, SummaryError, "not a chat completion"),
        ({"body": b"<html>"}, SummaryError, "not a chat completion"),
        ({"body": b" " * 100_000}, SummaryError, "too long"),
        ({"status": 503}, SummaryError, "answered 503"),
        ({"status": 307}, SummaryError, "answered 307"),
    ],
)
def test_a_bad_answer_is_refused(server, answer, error, why):
    vars(server).update(answer)
    with pytest.raises(error, match=why):
        LanguageModel(url=server.url).write(SCAN)
    assert len(server.asked) == 1


def test_a_server_that_hangs_is_given_up_on(server):
    server.answering.clear()
    with pytest.raises(SummaryError, match="ReadTimeout"):
        LanguageModel(url=server.url, timeout_seconds=0.05).write(SCAN)


@pytest.mark.parametrize("host", ["192.0.2.1", "localhost.example", "127.0.0.1.example", "localhost@llm.example"])
def test_a_server_elsewhere_needs_a_setting(host):
    with pytest.raises(TocsinError, match="allow_remote"):
        check(LanguageModel, {"url": f"http://{host}/v1"}, "the settings")
    assert LanguageModel(url=f"http://{host}/v1", allow_remote=True).allow_remote


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]"])
def test_loopback_needs_none(host):
    assert not LanguageModel(url=f"http://{host}:8080/v1").allow_remote
