"""Both ends of real TLS connections on loopback, in this process."""

import random
import socket
import threading
from contextlib import ExitStack, closing
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from deployment.cluster import PATIENCE, until
from hypothesis import given
from hypothesis import strategies as st

from tocsin.deployment import HubFolder, compression, keys
from tocsin.deployment.channel import Channel
from tocsin.deployment.messages import RefusedError, UnreachableError
from tocsin.deployment.site.enrolment import channel_to_hub
from tocsin.errors import TocsinError

LIMIT = 8 << 20


class Bench:
    """A hub that echoes, and sites that do what their topic says."""

    def __init__(self, root, stack):
        self.root, self.stack, self.release = root, stack, threading.Event()
        self.folder = HubFolder.create(root, "127.0.0.1:0")
        self.hub = stack.enter_context(closing(Channel(self.folder.credentials, self.handle, lambda _: LIMIT)))
        self.port = self.hub.listen("127.0.0.1", 0)
        stack.callback(self.release.set)

    def handle(self, peer, topic, request):
        if topic == "crash":
            raise ValueError("10.1.2.3 is a secret")
        if topic == "refuse":
            raise RefusedError(request.decode())
        if topic == "stall":
            self.release.wait(PATIENCE)
        return peer.name.encode() if topic == "who" else request

    def credentials(self, name, *, issuer=None, start=None):
        key, paths = Ed25519PrivateKey.generate(), (self.root / f"{name}.key", self.root / f"{name}.crt")
        certificate = keys.issue(issuer or self.folder.key, name, keys.public(key), start or keys.now(), timedelta(1))
        paths[0].write_bytes(keys.key_pem(key))
        paths[1].write_bytes(keys.certificate_pem(certificate))
        return keys.Credentials(*paths, self.folder.hub_certificate_path)

    def dial(self, credentials, port=None):
        channel = channel_to_hub(credentials, f"127.0.0.1:{port or self.port}", self.handle)
        return self.stack.enter_context(closing(channel))

    def site(self, name):
        """A connected site, its view of the hub, and the hub's of it."""
        channel = self.dial(self.credentials(name))
        seen = until(lambda: [peer for peer in self.hub.peers if peer.name == name])
        return channel, until(lambda: channel.peers)[0], seen[0]

    def assert_goes_on(self):
        site, hub, _ = self.site("bystander")
        assert site.ask(hub, "who").result(PATIENCE) == b"bystander"


@pytest.fixture
def bench(tmp_path):
    with ExitStack() as stack:
        yield Bench(tmp_path, stack)


def test_bytes_go_both_ways_unchanged(bench):
    site, hub, north = bench.site("north")

    @given(st.binary(), st.sampled_from([1, 1, 1, 10_000]))
    def echoes(content, times):
        assert site.ask(hub, "echo", content * times).result(PATIENCE) == content * times
        assert bench.hub.ask(north, "echo", content * times).result(PATIENCE) == content * times

    echoes()


def test_an_errors_text_stays_at_the_site_and_a_refusal_cannot_forge_a_log_line(bench, caplog):
    _, _, north = bench.site("north")
    error = bench.hub.ask(north, "crash").exception(PATIENCE)
    assert (type(error), str(error)) == (UnreachableError, "north could not answer; its own log says why")
    assert "10.1.2.3 is a secret" in caplog.text
    refusal = bench.hub.ask(north, "refuse", b"no\nsouth connected" + b"!" * 1000).exception(PATIENCE)
    assert (type(refusal), str(refusal)[:18], len(str(refusal))) == (RefusedError, "no?south connected", 300)


@pytest.mark.parametrize("fault", ["unknown", "expired"])
def test_a_certificate_that_is_unknown_or_expired_gets_no_connection(bench, fault):
    wrong = {"issuer": Ed25519PrivateKey.generate()} if fault == "unknown" else {"start": keys.now() - timedelta(2)}
    site = bench.dial(bench.credentials("north", **wrong))
    assert "hung up" in until(lambda: site.failure)
    assert not bench.hub.peers
    bench.assert_goes_on()


def test_a_site_takes_no_other_hub_even_one_that_the_system_trusts(bench, tmp_path, monkeypatch):
    impostor = Bench(tmp_path / "impostor", bench.stack)
    monkeypatch.setenv("SSL_CERT_FILE", str(impostor.folder.hub_certificate_path))
    welcome = impostor.credentials("north")
    site = bench.dial(
        keys.Credentials(welcome.key, welcome.certificate, bench.folder.hub_certificate_path), impostor.port
    )
    assert "not the one that this site trusts" in until(lambda: site.failure)
    assert not impostor.hub.peers


def test_an_oversized_message_is_refused_unread(bench, caplog):
    site, hub, _ = bench.site("north")
    assert isinstance(site.ask(hub, "echo", bytes(LIMIT + 2000)).exception(PATIENCE), UnreachableError)
    assert "from CN=north: the limit is 8,388,608" in caplog.text
    bench.assert_goes_on()


def test_another_protocol_is_refused_by_number_and_nonsense_is_hung_up_on(bench, caplog):
    site, hub, _ = bench.site("north")
    send = site._send
    site._send = lambda peer, headers, content=b"": send(peer, headers | {"protocol": 2}, content)
    assert "speaks protocol 1, not 2" in str(site.ask(hub, "echo").exception(PATIENCE))
    site._send = lambda peer, headers, content=b"": send(peer, {"number": [], "topic": 7}, content)
    assert isinstance(site.ask(hub, "echo").exception(PATIENCE), UnreachableError)
    assert "refused a malformed message from north" in caplog.text
    bench.assert_goes_on()


def test_a_caller_that_says_nothing_or_no_tls_holds_no_one_up(bench):
    with (
        socket.create_connection(("127.0.0.1", bench.port)),
        socket.create_connection(("127.0.0.1", bench.port)) as web,
    ):
        web.sendall(b"GET / HTTP/1.1\r\n\r\n")
        bench.assert_goes_on()


def test_a_site_cannot_reply_for_another_and_a_lost_one_fails_at_once(bench):
    (north, _, asked), (south, hub, _) = bench.site("north"), bench.site("south")
    reply = bench.hub.ask(asked, "stall")
    ((_, number),) = bench.hub._asked
    south._send(hub, {"reply": number}, b"forged")
    assert south.ask(hub, "who").result(PATIENCE) == b"south"
    assert not reply.done()
    north.close()
    assert "the connection to north was lost" in str(reply.exception(PATIENCE))


def test_a_flood_of_requests_is_cut_off(bench):
    _, _, north = bench.site("north")
    replies = [bench.hub.ask(north, "stall", b"done") for _ in range(9)]
    assert isinstance(replies.pop().exception(PATIENCE), UnreachableError)
    bench.release.set()
    assert {reply.result(PATIENCE) for reply in replies} == {b"done"}


def test_a_port_in_use_is_named(bench):
    second = bench.stack.enter_context(closing(Channel(bench.folder.credentials, bench.handle, lambda _: 0)))
    with pytest.raises(TocsinError, match=rf"cannot listen on 127.0.0.1:{bench.port}: .*in use"):
        second.listen("127.0.0.1", bench.port)


def test_a_repeated_request_costs_little_and_one_that_expands_too_far_is_refused(monkeypatch):
    hub, site, model = compression.Stream(), compression.Stream(), random.Random(0).randbytes(500_000)
    assert site.expand(hub.shrink(model)) == model
    again = hub.shrink(b"next" + model)
    assert len(again) < 5000
    assert site.expand(again) == b"next" + model
    monkeypatch.setattr(compression, "MOST_BYTES", 1000)
    assert site.expand(hub.shrink(bytes(1000))) == bytes(1000)
    assert site.expand(hub.shrink(bytes(1001))) is None
    assert compression.Stream().expand(b"not a stream") is None
