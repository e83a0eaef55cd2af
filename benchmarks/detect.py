"""`tocsin detect` on synthetic Zeek logs, beside a bare pandas and XGBoost script and beside parsing alone."""

import argparse
import sys
import tempfile
from pathlib import Path

from timing import TOCSIN, measure, write_logs

#: It reads six columns, and scores 100 trees of depth 8: no context, baseline, incidents or explanations.
PEER = """
import pathlib, sys, pandas, xgboost
model = xgboost.Booster(model_file=sys.argv[2])
for log in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    flows = pandas.read_csv(log, sep="\\t", comment="#", header=None, usecols=[5, 8, 16, 17, 18, 19], na_values="-")
    print((model.inplace_predict(flows.to_numpy("float32")) > 0.5).sum())
"""
PARSE = """
import sys, tocsin.flows
print(sum(map(len, tocsin.flows.stream(sys.argv[1]))))
"""
SIX = ("dst_port", "duration", "src_packets", "src_bytes", "dst_packets", "dst_bytes")


def train(folder: Path) -> tuple[Path, Path]:
    import xgboost

    import tocsin

    sites = [write_logs(folder / f"site-{site}", 50_000, site=site) for site in (1, 2, 3)]
    ours, theirs = folder / "model.tocsin", folder / "model.ubj"
    tocsin.train(sites).model.save(ours)
    flows = tocsin.read_flows(sites)
    examples = xgboost.DMatrix(flows.select(SIX).to_numpy(), (flows["label"] == "attack").to_numpy())
    xgboost.train({"objective": "binary:logistic", "max_depth": 8}, examples, 100).save_model(theirs)
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flows", type=int, default=5_000_000)
    count = parser.parse_args().flows
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours, theirs = train(folder)
        logs = {size: write_logs(folder / str(size), size, labelled=False) for size in (1000, count // 10, count)}
        detect = (*TOCSIN, "detect", "--model", ours)
        cold, _ = measure(*detect, logs[1000], NUMBA_CACHE_DIR=str(folder / "cache"))
        print(f"First run, with compiling: {cold:.1f} s")
        measure(*detect, logs[1000])
        for size, log in logs.items():
            jobs = {
                "pandas and XGBoost": (sys.executable, "-c", PEER, log, theirs),
                "parsing alone": (sys.executable, "-c", PARSE, log),
                "tocsin detect": (*detect, log),
                "tocsin score": (*TOCSIN, "score", "--model", ours, log, "-o", folder / "scores.parquet"),
            }
            results = {job: measure(*command) for job, command in jobs.items()}
            print(f"\n{size:,} flows")
            for job, (seconds, megabytes) in results.items():
                print(f"  {job:20} {seconds:6.2f} s {size / seconds:12,.0f} flows/s {megabytes:6.0f} MB")
            peer, parsing, detecting, _ = (seconds for seconds, _ in results.values())
            print(
                f"  detect is {peer / detecting:.2f} times as fast as the script, {parsing / detecting:.2f} as parsing"
            )


if __name__ == "__main__":
    main()
