import json
import os
import socket
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_address

import polars as pl
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from incident_frames import incident

from tocsin.response.outputs.destinations import DeliveryError, File, Syslog, Webhook
from tocsin.site import Entry


@pytest.fixture
def server():
    """Answers with the next of `statuses`, and with 200 when there is none."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            served.requests.append((self.headers["Authorization"], body["finding_info"]["uid"][-1], body["type_uid"]))
            self.send_response(served.statuses.pop(0) if served.statuses else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.requests, served.statuses = [], []
        served.url = f"http://127.0.0.1:{served.server_port}/secret-path"
        threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
        yield served
        served.shutdown()


def queue(home, output, *incidents):
    home.outbox.queue({"out": output}, home.incidents.record(pl.concat(incidents)))


@pytest.mark.parametrize("status", [302, 400, 503])
def test_a_refused_incident_is_sent_again_and_holds_up_no_other(home, clock, server, status):
    hook = Webhook(type="webhook", url=server.url, headers={"Authorization": "Bearer t"})
    queue(home, hook, incident(1), incident(2))
    server.statuses.append(status)
    with pytest.raises(DeliveryError, match=f"^127.0.0.1 answered {status}$"):
        home.outbox.deliver("out", hook)
    assert [home.outbox.deliver("out", hook) for _ in range(2)] == [1, 0]
    assert home.outbox.backlog() == {"out": (1, f"127.0.0.1 answered {status}")}
    clock.now += 2
    queue(home, hook, incident(2, severity="high"))
    assert [home.outbox.deliver("out", hook) for _ in range(3)] == [1, 1, 0]
    assert [request[1:] for request in server.requests] == [("1", 200401), ("2", 200401), ("1", 200401), ("2", 200402)]
    assert {request[0] for request in server.requests} == {"Bearer t"}


def test_an_incident_that_changed_while_its_output_was_down_arrives_once_and_as_new(home, server):
    hook = Webhook(type="webhook", url=server.url)
    queue(home, hook, incident())
    server.statuses.append(503)
    with pytest.raises(DeliveryError):
        home.outbox.deliver("out", hook)
    queue(home, hook, incident(severity="high"))
    assert [home.outbox.deliver("out", hook) for _ in range(2)] == [2, 0]
    assert [request[1:] for request in server.requests[1:]] == [("1", 200401)]


def test_an_output_that_cannot_work_says_why(tmp_path, server):
    with pytest.raises(DeliveryError, match="not a plain file"):
        File(type="file", path=os.devnull).send(incident())
    with pytest.raises(DeliveryError, match=r"absent\.pem: No such file"):
        Webhook(type="webhook", url=server.url, ca_file=tmp_path / "absent.pem").send(incident())
    with pytest.raises(ValueError, match="not a host's name"):
        Syslog(type="syslog", url="udp://logs..example.org")
    with pytest.raises(ValueError, match="not encrypted"):
        Syslog(type="syslog", url="tcp://127.0.0.1", ca_file="ca.pem")


def test_a_dead_webhook_keeps_its_incidents_and_its_secret(home):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hook = Webhook(type="webhook", url=f"http://127.0.0.1:{closed.getsockname()[1]}/secret-path")
        queue(home, hook, incident())
        with pytest.raises(DeliveryError):
            home.outbox.deliver("out", hook)
    waiting, error = home.outbox.backlog()["out"]
    assert waiting == 1
    assert "secret" not in error


def test_a_file_gets_whole_lines_of_what_is_severe_enough_and_not_allowed(home, tmp_path):
    output = File(type="file", path=tmp_path / "eve.json", severity="medium")
    output.path.write_text('{"cut short by a full disk')
    queue(home, output, incident(1), incident(2, severity="low"), incident(3, ports=[80]))
    home.allow.add(Entry(port=80, reason="ours"), who="ada")
    home.outbox.deliver("out", output)
    assert [json.loads(line)["tocsin"]["id"][-1] for line in output.path.read_text().splitlines()[1:]] == ["1"]
    assert home.outbox.backlog() == {}


def test_a_message_says_what_the_rules_decided(home, tmp_path):
    output = File(type="file", path=tmp_path / "eve.json")
    queue(home, output, incident(1), incident(2))
    reasons = json.dumps([["protected", "escalate", "It is the gateway."], ["protected", "escalate", "And DNS."]])
    home.store.run("INSERT INTO decisions VALUES (2, 'escalate', ?)", [reasons])
    home.outbox.deliver("out", output)
    plain, decided = (json.loads(line)["tocsin"] for line in output.path.read_text().splitlines())
    assert (decided["response"], decided["rules"], "response" in plain) == ("escalate", ["protected"], False)
    assert plain["summary"].startswith(plain["title"])


def test_syslog_over_udp():
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        Syslog(type="syslog", url=f"udp://127.0.0.1:{listener.getsockname()[1]}").send(incident())
        assert json.loads(listener.recv(9000).split(b" ", 7)[7])["event_type"] == "alert"


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=syslog")
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    made = made.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
    pem, path = serialization.Encoding.PEM, tmp_path / "syslog.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(made.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    return path


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_syslog_over_a_stream(scheme, certificate):
    listener, received = socket.create_server(("127.0.0.1", 0)), []
    if scheme == "tls":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        listener = context.wrap_socket(listener, server_side=True)

    def receive():
        with listener, listener.accept()[0] as link:
            received.append(b"".join(iter(lambda: link.recv(9000), b"")))

    url = f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"
    output = Syslog(type="syslog", url=url, ca_file=certificate if scheme == "tls" else None)
    receiver = threading.Thread(target=receive, daemon=True)
    receiver.start()
    output.send(incident())
    receiver.join(10)
    if scheme == "tls":
        length, message = received[0].split(b" ", 1)
        assert int(length) == len(message)
    else:
        (message,) = received[0].splitlines()
    assert message.startswith(b"<132>1 ")
