"""Read a synthetic Zeek conn log with Tocsin, zat and Polars alone; then at ten times the size, for memory."""

import contextlib
import gzip
import tempfile
from pathlib import Path

import polars as pl
from timing import TOCSIN, best_seconds, measure
from zat.log_to_dataframe import LogToDataFrame
from zat.log_to_polars import LogToPolars
from zat.zeek_log_reader import ZeekLogReader

from tocsin.flows import stream
from tocsin.synthetic import traffic, write_zeek

FLOWS = 1_000_000


def seconds(count_flows, runs=3):
    def job():
        with contextlib.redirect_stdout(None):
            assert count_flows() == FLOWS

    return best_seconds(job, runs)


def bare_polars(log):
    return pl.read_csv(log, separator="\t", comment_prefix="#", has_header=False, null_values="-", quote_char=None)


def main():
    with tempfile.TemporaryDirectory() as folder:
        log, packed, output = (Path(folder, name) for name in ("conn.log", "conn.log.gz", "flows.parquet"))
        write_zeek(traffic(FLOWS, seed=0), log, labelled=False)
        ours = seconds(lambda: sum(map(len, stream(log))))
        print(f"{'tocsin':22}{FLOWS / ours:12,.0f} flows/s, checked and turned into the flow table")
        peers = {
            "zat, rows": seconds(lambda: sum(1 for _ in ZeekLogReader(str(log)).readrows()), runs=1),
            "zat, pandas frame": seconds(lambda: len(LogToDataFrame().create_dataframe(str(log)))),
            "zat, Polars frame": seconds(lambda: len(LogToPolars().create_dataframe(str(log)))),
            "Polars alone": seconds(lambda: len(bare_polars(log))),
        }
        for name, theirs in peers.items():
            print(f"{name:22}{FLOWS / theirs:12,.0f} flows/s; tocsin is {theirs / ours:.1f} times as fast")

        content = gzip.compress(log.read_bytes(), 1)
        for times in (1, 10):
            packed.write_bytes(content * times)
            took, megabytes = measure(*TOCSIN, "flows", packed, "-o", output)
            print(f"tocsin flows, gzip to Parquet: {times * FLOWS:,} flows in {took:.1f} s and {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
