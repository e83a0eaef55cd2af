"""Meter one capture with Tocsin and with nfstream, without its protocol detection.

The capture is synthetic: whole TCP connections of ten packets, a thousand of them open at a time.
"""

import struct
import tempfile
from pathlib import Path

import numpy as np
from timing import TOCSIN, best_seconds, measure

from tocsin.flows import stream

CONNECTIONS, AT_ONCE = 50_000, 1000
# Whether the server sends it, its flags and its payload.
SCRIPT = [(0, 2, 0), (1, 18, 0), (0, 16, 0), (0, 24, 200), (1, 16, 1000), (1, 24, 400), (0, 16, 0), (0, 17, 0)]
SCRIPT += [(1, 17, 0), (0, 16, 0)]


def write_capture(path, connections):
    random, clock = np.random.default_rng(0), 0
    with path.open("wb") as file:
        file.write(struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, 1))
        for _ in range(connections // AT_ONCE):
            hosts = random.integers(1 << 24, 223 << 24, (2, AT_ONCE)).astype(">u4")
            ports = np.array([random.integers(1024, 1 << 16, AT_ONCE), np.full(AT_ONCE, 443)], ">u2")
            sent = [0, 0]
            for side, flags, size in SCRIPT:
                frame = bytes(12) + struct.pack(">HBxH4xBB10x", 0x0800, 0x45, 40 + size, 64, 6)
                frame += struct.pack(">4xIIBBH4x", sent[side], sent[1 - side], 0x50, flags, 999) + bytes(size)
                record = struct.pack("<8xII", len(frame), len(frame)) + frame
                rows = np.tile(np.frombuffer(record, np.uint8), (AT_ONCE, 1))
                seconds, fraction = np.divmod(clock + 100 * np.arange(AT_ONCE), 10**6)
                columns = {0: (seconds + 1_700_000_000).astype("<u4"), 4: fraction.astype("<u4")}
                columns |= {42: hosts[side], 46: hosts[1 - side], 50: ports[side], 52: ports[1 - side]}
                for at, values in columns.items():
                    rows[:, at : at + values.itemsize] = values.view(np.uint8).reshape(AT_ONCE, -1)
                file.write(rows.tobytes())
                sent[side] += size + bool(flags & 3)
                clock += 100 * AT_ONCE


def with_tocsin(path):
    return sum(flows["src_bytes"].sum() + flows["dst_bytes"].sum() for flows in stream(path))


def with_nfstream(path):
    from nfstream import NFStreamer

    return sum(flow.bidirectional_bytes for flow in NFStreamer(str(path), accounting_mode=1, n_dissections=0))


def main():
    packets = CONNECTIONS * len(SCRIPT)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "capture.pcap")
        write_capture(path, CONNECTIONS)
        assert with_nfstream(path) == with_tocsin(path), "the two count different bytes"
        peer, ours = best_seconds(lambda: with_nfstream(path), 2), best_seconds(lambda: with_tocsin(path))
        print(f"nfstream {packets / peer:,.0f} packets a second; Tocsin {packets / ours:,.0f} ({peer / ours:.1f}x)")
        command = *TOCSIN, "flows", path, "-o", Path(folder, "flows.parquet")
        took, _ = measure(*command, NUMBA_CACHE_DIR=str(Path(folder, "kernels")))
        print(f"tocsin flows, the first time, compiling: {took:.1f} s")
        for connections in (CONNECTIONS, 10 * CONNECTIONS):
            write_capture(path, connections)
            took, megabytes = measure(*command)
            print(f"tocsin flows: {connections * len(SCRIPT):,} packets in {took:.1f} s and {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
