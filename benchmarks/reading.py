"""Read a synthetic Zeek conn log with Tocsin and with zat; then check that memory stays flat at ten times the size."""

import contextlib
import gzip
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from zat.log_to_dataframe import LogToDataFrame
from zat.log_to_polars import LogToPolars
from zat.zeek_log_reader import ZeekLogReader

from tocsin.flows import read, stream
from tocsin.synthetic import traffic, write_zeek

FLOWS = 1_000_000


def best_seconds(job: Callable[[], int], runs: int = 3) -> float:
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        with contextlib.redirect_stdout(None):
            assert job() == FLOWS
        times.append(time.perf_counter() - began)
    return min(times)


def peak_megabytes(log: Path) -> float:
    """Streams the log. Run in a fresh process, so that nothing else counts."""
    return max(psutil.Process().memory_info().rss for _ in stream(log)) / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        log, small, large = (Path(folder, name) for name in ("conn.log", "small.log.gz", "large.log.gz"))
        write_zeek(traffic(FLOWS, seed=0), log, labelled=False)
        ours = best_seconds(lambda: read(log).height)
        print(f"{'tocsin':22}{FLOWS / ours:12,.0f} flows/s, checked and turned into the flow table")
        peers = {
            "zat, rows": best_seconds(lambda: sum(1 for _ in ZeekLogReader(str(log)).readrows()), runs=1),
            "zat, pandas frame": best_seconds(lambda: len(LogToDataFrame().create_dataframe(str(log)))),
            "zat, Polars frame": best_seconds(lambda: len(LogToPolars().create_dataframe(str(log)))),
        }
        for name, theirs in peers.items():
            print(f"{name:22}{FLOWS / theirs:12,.0f} flows/s; tocsin is {theirs / ours:.1f} times as fast")

        packed = gzip.compress(log.read_bytes(), 1)
        small.write_bytes(packed)
        large.write_bytes(packed * 10)
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            usual, tenfold = pool.map(peak_megabytes, [small, large], chunksize=1)
        print(f"memory: {usual:.0f} MB for {FLOWS:,} flows, {tenfold:.0f} MB for {10 * FLOWS:,}, both gzipped")
        print(f"ten times the input takes {tenfold / usual:.2f} times the memory")


if __name__ == "__main__":
    main()
