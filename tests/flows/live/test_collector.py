import socket
import subprocess
import sys
from contextlib import ExitStack

import polars as pl
import pytest
from flows.exports import BASIC, basic, data, message, template, v5
from flows.packets import CLIENT, SERVER, conversation, ethernet, icmp, pcap, udp
from system import need

from tocsin.errors import InputError
from tocsin.flows import Tally, read
from tocsin.flows.join import Joiner
from tocsin.flows.live import collector as collecting
from tocsin.flows.live.collector import KERNEL_DROPPED, NOT_ALLOWED, QUEUE_FULL, Collector

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture
def listen():
    with ExitStack() as stack:

        def start(state=None, **options):
            collector = Collector(port=0, **options)
            collector.open(state or {})
            stack.callback(collector.close)
            return collector

        yield start


def send(collector, *datagrams, source="127.0.0.1"):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.bind((source, 0))
        for datagram in datagrams:
            sender.sendto(datagram, ("127.0.0.1", collector.port))


def gather(collector, enough):
    """Poll until the tally and the state satisfy `enough`."""
    tally, batches, state = Tally(), [], {}
    for _ in range(2000):
        polled = collector.poll(0.01, tally)
        batches.append(polled.flows)
        state |= polled.state
        if enough(tally, state):
            return pl.concat(batches, how="diagonal"), tally, state
    pytest.fail(f"only this came: {tally}")


def test_it_listens_on_loopback_unless_told_otherwise():
    assert Collector().name == Collector("").name == "udp:127.0.0.1:2055"


def test_templates_outlive_a_restart_and_bad_datagrams_are_counted(listen):
    first = listen()
    send(first, message(9, template(9, BASIC)))
    _, _, state = gather(first, lambda tally, state: state)
    second = listen(state)
    send(second, b"", b"junk", message(9, data(BASIC, basic())))
    records, tally, _ = gather(second, lambda tally, state: tally.records == 3)
    assert (records.select("exporter", "src_bytes").rows(), tally.damaged) == ([("127.0.0.1", 300)], 2)


@linux
def test_only_allowed_exporters_are_heard(listen):
    collector = listen(exporters=["127.0.0.2/31", "2001:db8::1"])
    send(collector, v5(basic(1)))
    send(collector, v5(basic(2)), source="127.0.0.3")
    records, tally, _ = gather(collector, lambda tally, state: tally.records and tally.skipped)
    assert (records["src_port"].to_list(), tally.skipped) == ([2], {NOT_ALLOWED: 1})


@linux
def test_under_overload_every_datagram_is_read_or_counted(listen, monkeypatch):
    monkeypatch.setattr(collecting, "_SOCKET_BYTES", 4096)
    collector = listen(queue_bytes=1000)
    send(collector, *[v5(basic())] * 20_000)
    _, tally, _ = gather(collector, lambda tally, state: tally.records + tally.skipped.total() == 20_000)
    assert tally.records
    assert tally.skipped
    assert tally.skipped.keys() <= {QUEUE_FULL, KERNEL_DROPPED}


def test_what_cannot_be_listened_on_is_a_clear_error(listen):
    with pytest.raises(InputError, match=r"cannot listen on udp:127\.0\.0\.1:\d+: Address already in use"):
        Collector(port=listen().port).open({})
    with pytest.raises(InputError, match="from 0 to 65535"):
        Collector(port=70_000).open({})
    with pytest.raises(InputError, match="an exporter is an address or a network"):
        Collector(exporters=["router"])


@pytest.mark.parametrize("version", [5, 9, 10])
@pytest.mark.parametrize("rate", [1, 4])
def test_softflowd_exports_what_the_capture_holds(listen, tmp_path, version, rate):
    need("softflowd")
    if rate > 1:
        packets = [udp(src_port=port) for port in range(50_000, 50_020) for _ in range(2 * rate)]
    else:
        packets = [one for port in range(40_000, 40_050) for one in conversation("ShADddFfA", port=port, service=80)]
        packets += [*conversation("Sr"), udp(dst_port=53), udp(SERVER, 53, CLIENT, 40000), icmp(CLIENT, SERVER, 8)]
        packets += conversation("ShADd", client="2001:db8::1", server="2001:db8::2") if version > 5 else []
    # softflowd counts Ethernet's padding, so these frames have none.
    (tmp_path / "in.pcap").write_bytes(pcap([ethernet(packet)[: 14 + len(packet)] for packet in packets], link=1))
    expected = read(tmp_path / "in.pcap")
    collector = listen()
    command = ["softflowd", "-d", "-r", "in.pcap", "-a", "-v", str(version), "-s", str(rate), "-p", "pid", "-c", "none"]
    subprocess.run(
        [*command, "-n", f"127.0.0.1:{collector.port}"], cwd=tmp_path, check=True, capture_output=True, timeout=60
    )
    count = expected.height + (expected["dst_packets"] > 0).sum()
    records, tally, _ = gather(collector, lambda tally, state: tally.records >= count)
    joiner = Joiner()
    flows = pl.concat([*joiner.push(records), *joiner.flush()])
    key = ["src_addr", "src_port", "dst_addr", "dst_port", "protocol"]
    columns = [*key, "src_packets", "dst_packets", "src_bytes", "dst_bytes", "src_flags", "dst_flags", "state"]
    assert flows.select(columns).sort(key).rows() == expected.select(columns).sort(key).rows()
    assert (tally.records, tally.skipped) == (count, {})
