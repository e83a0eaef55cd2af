"""What the benchmarks share: clocks, peak memory and synthetic logs."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

TOCSIN = (sys.executable, "-m", "tocsin")


def best_seconds(job: Callable[[], object], runs: int = 3) -> float:
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        job()
        times.append(time.perf_counter() - began)
    return min(times)


def measure(*command: object, **environment: str) -> tuple[float, float]:
    """A command's seconds and peak megabytes. GNU time starts it, as a child would inherit this process's peak."""
    began = time.perf_counter()
    done = subprocess.run(
        ["time", "-f", "%M", *map(str, command)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **environment},
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return time.perf_counter() - began, int(done.stderr.split()[-1]) * 1024 / 1e6


def write_logs(folder: Path, flows: int, *, site: int = 0, labelled: bool = True, first_day: int = 0) -> Path:
    """A folder of synthetic Zeek logs, a day of at most a million flows in each."""
    from tocsin.synthetic import traffic, write_zeek

    folder.mkdir()
    days = -(-flows // 1_000_000)
    for day in range(first_day, first_day + days):
        write_zeek(traffic(flows // days, seed=0, site=site, day=day), folder / f"conn.{day:03}.log", labelled=labelled)
    return folder
