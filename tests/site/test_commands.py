import json
import signal
import socket
import struct
import subprocess
import sys

import pytest
from incident_frames import incident

from tocsin.site import Home
from tocsin.site.sensors import sensor_health
from tocsin.synthetic import traffic, write_zeek

TOCSIN = sys.executable, "-m", "tocsin"


@pytest.fixture
def log(tmp_path):
    write_zeek(traffic(4000, seed=5, attack_share=0.2), tmp_path / "conn.log", labelled=False)
    return tmp_path / "conn.log"


def test_from_a_log_to_a_verdict_an_entry_and_a_rollback(tocsin, tmp_path, log, model, monkeypatch):
    monkeypatch.setenv("TOCSIN_HOME", str(tmp_path / "home"))
    model.save(tmp_path / "shared.model")
    assert tocsin("model", "adopt", tmp_path / "shared.model").code == 0
    watched = tocsin("watch", log, "--once")
    assert "in 4,000 flows" in watched.err
    assert "0 incidents in 0 flows" in tocsin("watch", log, "--once").err

    first, *others = json.loads(tocsin("incidents", "--output-format", "json").out)
    assert first["id"] in watched.out
    assert first["id"][:8] in tocsin("incidents").out
    tocsin("incidents", "set", first["id"][:8], "--verdict", "Attack", "--note", "seen on the host")
    assert "note: seen on the host" in tocsin("incidents", "show", first["id"]).out

    family = others[-1]["family"]
    assert "would hide" in tocsin("allow", "add", "--family", family, "--reason", "a drill", "--preview").err
    tocsin("allow", "add", "--family", family, "--reason", "a drill", "--expires", "7d")
    assert others[-1]["id"][:8] in tocsin("incidents", "--status", "allowed").out
    assert "a drill" in tocsin("allow", "list").out
    assert tocsin("allow", "remove", json.loads(tocsin("allow", "list", "--json").out)[0]["number"]).code == 0
    assert tocsin("incidents", "--status", "allowed").out == ""

    assert "Threshold" in tocsin("model", "status").out
    assert "baseline decides alone" in tocsin("model", "rollback").err
    assert json.loads(tocsin("model", "status", "--json").out)["models"][0]["stage"] == "dropped"
    assert "model adopt" in tocsin("model", "offer", tmp_path / "shared.model").err


def test_home_may_come_before_or_after_the_subcommand(tocsin, home):
    home.incidents.record(incident(0xABC << 52))
    assert tocsin("incidents", "--home", home.path, "show", "abc").code == 0
    assert tocsin("incidents", "show", "ABC", "--home", home.path).code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["watch"], "nothing to watch"),
        (["watch", "no-such.log"], "does not exist"),
        (["watch", "--listen", "::1"], "ADDRESS:PORT"),
        (["watch", "--listen", "2055", "--once"], "no end"),
        (["incidents", "--since", "yesterday"], "cannot read the time"),
        (["incidents", "--status", "done"], "'closed'"),
        (["incidents", "show", "f00"], "no incident f00"),
        (["incidents", "set", "0"], "give a status"),
        (["incidents", "undo", "9" * 30], "no change"),
        (["allow", "remove", "3"], "no entry 3"),
        (["model", "rollback"], "nothing to roll back"),
        (["model", "adopt"], "no model is on trial"),
        (["model", "adopt", "typo.model"], "not a file"),
    ],
)
def test_mistakes_are_named(tocsin, home, arguments, message):
    result = tocsin(*arguments, "--home", home.path)
    assert result.code == 1
    assert message in result.err


def test_every_problem_in_the_settings_is_named_at_once(tocsin, home, log):
    (home.path / "settings.toml").write_text(
        'keep_day = 3\n[detection]\nhome_networks = ["10.0.0/8"]\n[outputs.a]\ntype = "syslog"\nurl = "http://x"\n'
    )
    message = tocsin("watch", log, "--home", home.path).err
    assert all(key in message for key in ("keep_day: there is no such", "detection.home_networks", "outputs.a"))


def test_standard_input(tmp_path, log):
    done = subprocess.run([*TOCSIN, "watch", "-", "--home", tmp_path], input=log.read_bytes(), capture_output=True)
    assert (done.returncode, done.stderr.endswith(b"in 4,000 flows\n")) == (0, True)


def test_a_collector_keeps_what_it_received_before_sigterm(tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as free:
        free.bind(("127.0.0.1", 0))
        address = free.getsockname()
    header = struct.pack("!HHIIIIBBH", 5, 1, 60_000, 1_700_000_000, 0, 0, 0, 0, 0)
    record = struct.pack("!4B4B8xIIIIHHxBB9x", 10, 0, 0, 1, 10, 0, 0, 2, 1, 60, 59_000, 59_000, 5000, 80, 2, 6)
    command = [*TOCSIN, "watch", "--listen", str(address[1]), "--home", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process, socket.socket(type=socket.SOCK_DGRAM) as sender:
        try:
            assert b"Watching udp:127.0.0.1" in process.stderr.readline()
            sender.sendto(header + record, address)
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    with Home(tmp_path) as home:
        assert [health.flows for health in sensor_health(home.store).values()] == [1]


def test_making_a_home_is_announced(tocsin, tmp_path):
    def issue(name):
        return tocsin("console", "token", "issue", name, "--home", tmp_path / "mistyped").err

    assert f"new, empty store in {tmp_path / 'mistyped'}" in issue("ada")
    assert "new, empty store" not in issue("bo")


def test_one_incident_is_not_plural(tocsin, home):
    home.incidents.record(incident(0xABC << 52))
    assert tocsin("incidents", "--home", home.path).err == "1 of 1 incident\n"
    assert "Changed 1 incident." in tocsin("incidents", "set", "abc", "--status", "closed", "--home", home.path).err
