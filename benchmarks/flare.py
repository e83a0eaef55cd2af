"""Tocsin with the secure sum and mutual TLS, beside FLARE's own histogram XGBoost with neither.

    python -m venv /tmp/peer && /tmp/peer/bin/pip install nvflare==2.9.0 xgboost==3.2.0 tensorboard
    python benchmarks/flare.py --peer-python /tmp/peer/bin/python [LABELLED FILE...]

The peer needs a Python of its own, since xgboost-cpu lacks the federated plugin. That plugin listens on every
interface, so all of this runs in a network namespace that has only loopback.

The files are one data set, dealt evenly to three sites; without them the traffic is synthetic. A fifth is held out.
Tocsin has its default settings, but no family model. For equal accuracy, the peer grows the fewest trees with which
pooled XGBoost reaches Tocsin's held-out error. It is handed Tocsin's features ready made.

Each side is timed from the start of its first process to the end of its last. Every byte on loopback counts against
Tocsin, headers included. The peer's are counted without headers, and only between its processes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import network
import numpy as np
import polars as pl
import xgboost
from timing import TOCSIN

from tocsin.features import Examples, decode_numbers, is_text, with_context
from tocsin.flows import stream
from tocsin.methods import Model
from tocsin.synthetic import traffic

SITES, MOST_TREES = 3, 200
XGBOOST = {"objective": "binary:logistic", "max_depth": 6, "tree_method": "hist", "nthread": 1}


def matrix(examples: Examples) -> np.ndarray:
    """The label, then each feature. Text is its code, and absence is -1, since the peer's CSV cannot say it."""
    columns = [codes if is_text(name) else decode_numbers(codes) for name, codes in examples.codes.items()]
    return np.nan_to_num(np.column_stack([examples.attack, *columns]).astype(np.float32), nan=-1)


def deal(flows: pl.DataFrame, folder: Path) -> tuple[np.ndarray, np.ndarray, Examples]:
    """Write each site's rows for both sides. Returns the peer's training and held-out rows, and Tocsin's held-out."""
    part = pl.Series(np.random.default_rng(0).choice(SITES + 1, len(flows), p=[0.8 / SITES] * SITES + [0.2]))
    whole, held_out = Examples.gather([flows]), (part == SITES).to_numpy()
    rows = matrix(whole)
    for site in range(SITES):
        place = folder / f"site-{site + 1}"
        place.mkdir()
        flows.filter(part == site).write_parquet(place / "flows.parquet")
        own = pl.DataFrame(rows).filter(part == site)
        own.write_csv(place / "train.csv", include_header=False)
        own.head(100).write_csv(place / "valid.csv", include_header=False)
    print(f"{(~held_out).sum():,} training flows at {SITES} sites, {len(whole.codes)} features")
    return rows[~held_out], rows[held_out], whole.take(held_out)


def error(booster: xgboost.Booster, rows: np.ndarray, trees: int = 0) -> float:
    return float(np.mean((booster.inplace_predict(rows[:, 1:], iteration_range=(0, trees)) > 0.5) != rows[:, 0]))


def trees_to_match(target: float, train: np.ndarray, test: np.ndarray) -> int:
    booster = xgboost.train(XGBOOST, xgboost.DMatrix(train[:, 1:], train[:, 0]), MOST_TREES)
    return next((trees for trees in range(1, MOST_TREES) if error(booster, test, trees) <= target), MOST_TREES)


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    bytes: int


def run(log: Path, *command: object) -> Cost:
    traffic, began, before = network.Traffic(), time.perf_counter(), os.times()
    with log.open("w") as output, subprocess.Popen(list(map(str, command)), stdout=output, stderr=output) as process:
        while process.returncode is None:
            traffic.look()
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
    if process.returncode:
        sys.exit(f"{command} failed:\n{log.read_text()[-3000:]}")
    after = os.times()
    spent = after.children_user + after.children_system - before.children_user - before.children_system
    return Cost(time.perf_counter() - began, spent, traffic.total)


def report(title: str, cost: Cost, wrong: float) -> None:
    print(
        f"{title:36}{cost.seconds:6.1f} s ({cost.processor_seconds:.0f} s of processor), "
        f"{cost.bytes / SITES / 1e6:.1f} MB a site both ways, error {wrong:.3%}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of Tocsin's")
    options = parser.parse_args()
    network.isolate()
    source = options.files or traffic(200_000, seed=0, attack_share=0.2)
    flows = pl.concat(with_context(stream(source)), how="diagonal_relaxed").drop_nulls("label")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        train, test, examples = deal(flows, folder)
        log, model = folder / "log", folder / "tocsin.model"

        command = *TOCSIN, "train", *sorted(folder.glob("*/flows.parquet")), "-o", model, "--set=family_trees=0"
        command += tuple(f"--set={setting}" for setting in options.set)
        run(log, *command, "--set=trees=1")  # so that Numba's cache is full, as after any first use
        before = network.interface_bytes("lo")[1]
        ours = run(log, *command, "--engine=flare")._replace(bytes=network.interface_bytes("lo")[1] - before)
        probability = Model.load(model).predictor.probability(examples.codes, len(examples))
        our_error = float(np.mean((probability > 0.5) != examples.attack))
        report("Tocsin, secure sum", ours, our_error)

        trees, script = trees_to_match(our_error, train, test), Path(__file__).with_name("flare_peer.py")
        theirs = run(log, options.peer_python, script, folder, trees, json.dumps(XGBOOST))
        if not (saved := next(folder.glob("workspace/**/model.json"), None)):
            sys.exit(f"the peer gave no model:\n{log.read_text()[-3000:]}")
        title = f"FLARE XGBoost, {trees} trees of depth {XGBOOST['max_depth']}"
        report(title, theirs, error(xgboost.Booster(model_file=saved), test))
    speed, share = theirs.seconds / ours.seconds, ours.bytes / theirs.bytes
    print(f"Tocsin is {speed:.1f} times as fast, with {share:.3f} of the bytes.")


if __name__ == "__main__":
    main()
