"""Does a model trained on one sensor's records score the same traffic from another alike?

    python benchmarks/sensors.py LABELLED_ZEEK_LOG... [--same FILE FILE...]

The first seven tenths of each log train a model. The rest is scored twice: as Zeek wrote it, and cut down to what an
IPFIX exporter would have sent of the same packets. `--same` names real records of one capture from different sensors.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import tocsin
from tocsin.flows.table import conform
from tocsin.flows.tcp import connection_state

KEY = ["src_addr", "src_port", "dst_addr", "dst_port", "protocol"]
EXPORTED = [*KEY, "start", "duration", "src_packets", "dst_packets", "src_bytes", "dst_bytes", "src_flags", "dst_flags"]


def as_exported(flows: pl.DataFrame) -> pl.DataFrame:
    in_milliseconds = pl.col("duration").fill_null(0).round(3), pl.col("start").dt.truncate("1ms")
    return conform(flows.select(EXPORTED)).with_columns(*in_milliseconds, state=connection_state())


def compare(title: str, ours: np.ndarray, theirs: np.ndarray) -> None:
    alike = np.mean((ours > 0.5) == (theirs > 0.5))
    gap = np.abs(ours - theirs)
    print(f"{title:44}{len(ours):7,} flows: same verdict {alike:7.2%}; gap {gap.mean():.4f}, at most {gap.max():.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+")
    parser.add_argument("--same", nargs="+", default=[])
    options = parser.parse_args()
    # Zeek's word on which end is local stands for the home networks, which a site sets whatever its sensor.
    logs = [tocsin.read_flows(log).drop("local_orig", "local_resp", strict=False) for log in options.logs]
    cuts = [len(log) * 7 // 10 for log in logs]
    model = tocsin.train([log[:cut] for log, cut in zip(logs, cuts, strict=True) if log[:cut]["label"].count()]).model

    def probability(flows: pl.DataFrame) -> np.ndarray:
        return tocsin.score(flows, model)["probability"].to_numpy()

    zeek, exported = (
        np.concatenate([probability(view(log))[cut:] for log, cut in zip(logs, cuts, strict=True)])
        for view in (pl.DataFrame.clone, as_exported)
    )
    compare("the logs, cut down to IPFIX's fields", zeek, exported)
    # Sensors write the same flows in different orders, and context follows the order.
    for order, arrange in {"as written": pl.DataFrame.clone, "in one order": lambda flows: flows.sort(KEY)}.items():
        print(order)
        records = [arrange(tocsin.read_flows(path)) for path in options.same]
        scores = [flows.select(KEY).with_columns(probability=probability(flows)) for flows in records]
        for path, theirs in zip(options.same[1:], scores[1:], strict=True):
            both = scores[0].join(theirs, KEY, nulls_equal=True)
            compare(Path(path).name, both["probability"].to_numpy(), both["probability_right"].to_numpy())


if __name__ == "__main__":
    main()
