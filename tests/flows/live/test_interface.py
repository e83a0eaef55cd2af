"""Each capture runs in a process with a network namespace of its own, where only its own traffic passes."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest
from system import need

from tocsin.errors import InputError
from tocsin.flows import Tally
from tocsin.flows.capture.ring import Ring
from tocsin.flows.live.interface import Interface

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def in_namespace(function):
    need("unshare", "ip", root=True)
    command = ["unshare", "--net", sys.executable, "-m", "flows.live.test_interface", function.__name__]
    tests = Path(__file__).parents[2]
    return json.loads(subprocess.run(command, cwd=tests, stdout=subprocess.PIPE, check=True, timeout=120).stdout)


def talk():
    now, tally = [time.time()], Tally()
    source = Interface("lo", clock=lambda: now[0])
    source.open({})
    with socket.create_server(("127.0.0.1", 8080)) as server, socket.create_connection(("127.0.0.1", 8080)) as client:
        client.sendall(b"GET " + bytes(996))
        with server.accept()[0] as accepted:
            accepted.recv(1000, socket.MSG_WAITALL)
            accepted.sendall(bytes(5000))
        client.recv(5000, socket.MSG_WAITALL)
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 9999))
        receiver.sendto(b"hello", ("127.0.0.1", 9999))
    early = sum(source.poll(0.2, tally).flows.height for _ in range(3))
    now[0] += 30
    closed, still_open = source.poll(0, tally).flows, source.drain()
    source.close()
    columns = pl.col("dst_port", "state", "service", "src_payload", "dst_payload")
    return early, closed.select(columns).rows(), still_open.select("dst_port", "src_packets", "src_bytes").rows()


def flood():
    ring = Ring("lo", blocks=1)
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 9999))
        for _ in range(10_000):
            receiver.sendto(bytes(300), ("127.0.0.1", 9999))
    return sum(len(frames.table) for _ in range(3) for frames in ring.read(0.2)), ring.dropped()


def test_traffic_on_an_interface_becomes_flows():
    early, closed, still_open = in_namespace(talk)
    assert (early, closed) == (0, [[8080, "SF", "http", 1000, 5000]])
    assert still_open == [[9999, 1, 33]]


def test_under_overload_every_packet_is_read_or_counted():
    seen, dropped = in_namespace(flood)
    assert (seen + dropped, seen > 0, dropped > 0) == (10_000, True, True)


def test_an_unknown_interface_is_a_clear_error():
    with pytest.raises(InputError, match=r"there is no interface 'no such'; choose from .*lo"):
        Interface("no such").open({})


if __name__ == "__main__":
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    print(json.dumps(globals()[sys.argv[1]]()))
