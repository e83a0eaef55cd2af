"""Decode bulk v9 and IPFIX exports with Tocsin and with netflume's parser, and feed the collector on loopback.

The exports are synthetic: both directions of random IPv4 flows, 28 records a message, the template every 20 messages.
"""

import multiprocessing
import socket
import struct
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import TOCSIN, best_seconds, measure

from tocsin.flows import Tally, stream
from tocsin.flows.join import Joiner
from tocsin.flows.live.collector import Collector
from tocsin.flows.netflow.decoder import Decoder

RECORDS, PER_MESSAGE = 560_000, 28
FLOWS_A_SECOND, SECONDS = 100_000, 5
FIELDS = {8: 4, 12: 4, 7: 2, 11: 2, 4: 1, 6: 1, 5: 1, 61: 1, 10: 4, 14: 4, 2: 4, 1: 8, 22: 4, 21: 4}


def messages(version, count, seed=0):
    random = np.random.default_rng(seed)
    records = np.zeros(count, [(str(element), f">u{size}") for element, size in FIELDS.items()])
    for ours, theirs, low, high in (("8", "12", 1 << 24, 223 << 24), ("7", "11", 1, 1 << 16)):
        records[ours] = random.integers(low, high, count)
        records[theirs] = records[ours].reshape(-1, 2)[:, ::-1].ravel()
    records["4"], records["6"], records["2"] = 6, 27, random.integers(1, 100, count)
    records["1"], records["22"], records["21"] = records["2"] * 500, 1000, random.integers(1000, 9000, count)
    template = struct.pack(">4H", 0 if version == 9 else 2, 8 + 4 * len(FIELDS), 256, len(FIELDS))
    template += b"".join(struct.pack(">HH", *field) for field in FIELDS.items())
    for number, start in enumerate(range(0, count, PER_MESSAGE)):
        body = records[start : start + PER_MESSAGE].tobytes()
        sets = template * (number % 20 == 0) + struct.pack(">HH", 256, 4 + len(body)) + body
        if version == 9:
            yield struct.pack(">HHIIII", 9, PER_MESSAGE, 10_000, 1_700_000_000, number, 0) + sets
        else:
            yield struct.pack(">HHIII", 10, 16 + len(sets), 1_700_000_000, start, 0) + sets


def with_tocsin(datagrams):
    decoder, count = Decoder(Tally()), 0
    for datagram in datagrams:
        decoder.add(datagram, "192.0.2.1")
        if decoder.full:
            count += sum(batch.height for batch in decoder.take())
    return count + sum(batch.height for batch in decoder.take())


def with_netflume(datagrams):
    from netflume.parse import TemplateStore, parse_message

    store = TemplateStore()
    return sum(len(parse_message(datagram, "192.0.2.1", store)[1]) for datagram in datagrams)


def from_file(path):
    tally = Tally()
    for _ in stream(path, tally=tally):
        pass
    return tally.records


def rate(work, argument):
    def job():
        assert work(argument) == RECORDS

    return RECORDS / best_seconds(job, runs=2)


def send(port):
    datagrams = list(messages(9, 2 * FLOWS_A_SECOND * SECONDS))
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        start = time.monotonic()
        for number, datagram in enumerate(datagrams):
            if number % 20 == 0:
                time.sleep(max(0, start + SECONDS * number / len(datagrams) - time.monotonic()))
            sender.sendto(datagram, ("127.0.0.1", port))
        print(
            f"collector: sent {FLOWS_A_SECOND * SECONDS:,} flows, two records each, in {time.monotonic() - start:.1f} s"
        )


def collect(processes):
    """Poll and join about once a second, as `tocsin watch` does."""
    collector, tally, joiner, flows, behind = Collector(port=0), Tally(), Joiner(), 0, 0
    collector.open({})
    sender = processes.Process(target=send, args=(collector.port,))
    sender.start()
    start = time.process_time()
    while True:
        sender.join(1)
        ended, before = not sender.is_alive(), tally.records
        while (records := collector.poll(0.1 if ended else 0, tally).flows).height:
            flows += sum(batch.height for batch in joiner.push(records))
            if not ended and records.height < 60_000:
                break
        behind = max(behind, tally.records - before)
        if ended:
            break
    flows += sum(batch.height for batch in joiner.flush())
    collector.close()
    print(
        f"collector: got {flows:,} flows, dropped {tally.skipped.total():,} datagrams, "
        f"at most {behind:,} records in one round, {time.process_time() - start:.1f} CPU seconds"
    )


def main():
    processes = multiprocessing.get_context("forkserver")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "exports")
        for version, name in ((9, "v9"), (10, "IPFIX")):
            datagrams = list(messages(version, RECORDS))
            path.write_bytes(b"".join(datagrams))
            from_file(path)
            peer, decoded, joined = rate(with_netflume, datagrams), rate(with_tocsin, datagrams), rate(from_file, path)
            print(
                f"{name}: netflume {peer:,.0f} records a second; Tocsin {decoded:,.0f} ({decoded / peer:.1f}x), "
                f"or {joined:,.0f} ({joined / peer:.1f}x) from a file with the directions joined"
            )
        command = *TOCSIN, "flows", path, "-o", Path(folder, "flows.parquet")
        took, _ = measure(*command, NUMBA_CACHE_DIR=str(Path(folder, "kernels")))
        print(f"tocsin flows, the first time, compiling: {took:.1f} s")
        for times in (1, 10):
            with path.open("wb") as file:
                for seed in range(times):
                    file.writelines(messages(10, RECORDS, seed))
            took, megabytes = measure(*command)
            print(f"tocsin flows: {times * RECORDS:,} records in {took:.1f} s and {megabytes:.0f} MB")
    collect(processes)


if __name__ == "__main__":
    main()
