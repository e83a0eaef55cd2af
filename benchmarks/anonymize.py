"""Anonymisation: flows a second and peak memory on synthetic Zeek logs, and Crypto-PAn against yacryptopan."""

import argparse
import tempfile
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import polars as pl
from timing import TOCSIN, best_seconds, measure, write_logs
from yacryptopan import CryptoPAn

from tocsin.anonymization import Anonymizer, Key, load_policy

RUNS = {"default": (), "prefixes": ("--policy", "prefixes"), "binning": ("--policy", "binning"), "k = 10": ("--k", 10)}


def command(flows: int, folder: Path) -> None:
    """The larger input is the same log several times over, which is quick to make."""
    (log,) = write_logs(folder / "logs", min(flows, 1_000_000)).iterdir()
    copies = max(1, flows // 1_000_000)

    def run(name: str, times: int, suffix: str = "parquet") -> None:
        output = folder / f"out.{suffix}"
        seconds, megabytes = measure(*TOCSIN, "anonymize", *[log] * times, "-o", output, "--home", folder, *RUNS[name])
        count = min(flows, 1_000_000) * times
        print(f"{name:>9} to {suffix:<8}{count:>12,} flows {count / seconds:>11,.0f} a second {megabytes:>6,.0f} MB")

    print("The whole command, start-up and reading included:")
    for name in RUNS:
        run(name, copies)
    run("default", copies, "csv")
    run("default", 3 * copies)


def crypto_pan(count: int) -> None:
    key, draws = Key(bytes(range(32))), np.random.default_rng(0)
    ours, theirs = Anonymizer(load_policy("prefixes"), key), CryptoPAn(key.secret)
    print("Crypto-PAn, distinct addresses a second, from text to text:")
    for name, width in (("IPv4", 4), ("IPv6", 16)):
        frame = pl.DataFrame({"src_addr": [str(ip_address(draws.bytes(width))) for _ in range(count)]}).unique()
        some = frame["src_addr"][: 8000 // width].to_list()
        if ours(frame)["src_addr"][:100].to_list() != [str(ip_address(theirs.anonymize(own))) for own in some[:100]]:
            raise SystemExit("the two implementations disagree")
        rate = len(frame) / best_seconds(lambda frame=frame: ours(frame))
        other = len(some) / best_seconds(lambda some=some: [theirs.anonymize(own) for own in some])
        print(f"{name}: Tocsin {rate:,.0f}, yacryptopan {other:,.0f}: {rate / other:,.0f} times")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flows", type=int, default=3_000_000)
    parser.add_argument("--addresses", type=int, default=100_000)
    given = parser.parse_args()
    crypto_pan(given.addresses)
    with tempfile.TemporaryDirectory() as scratch:
        command(given.flows, Path(scratch))
