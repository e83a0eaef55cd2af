"""`tocsin train` on three sites with the secure sum, beside a script that pools the same files for XGBoost.

python benchmarks/training.py [FLOWS]      synthetic Zeek logs, a million flows unless told
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from timing import TOCSIN, measure, write_logs

NUMBERS = ["id.resp_p", "duration", "orig_bytes", "resp_bytes"]
NUMBERS += ["orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes"]
TEXT = ["proto", "service", "conn_state", "history"]


def read(folders: list[Path]) -> pd.DataFrame:
    logs = [log for folder in folders for log in sorted(folder.iterdir())]
    with logs[0].open() as lines:
        names = next(line for line in lines if line.startswith("#fields")).split()[1:]
    options = {"sep": "\t", "comment": "#", "names": names, "na_values": "-", "usecols": [*NUMBERS, *TEXT, "label"]}
    rows = pd.concat(pd.read_csv(log, **options) for log in logs)
    return rows.astype(dict.fromkeys(TEXT, "category"))


def matrix(rows: pd.DataFrame) -> xgboost.DMatrix:
    return xgboost.DMatrix(rows[NUMBERS + TEXT], rows["label"] == "Malicious", enable_categorical=True)


def pool(model: str, *folders: str) -> None:
    parameters = {"objective": "binary:logistic", "max_depth": 8}
    xgboost.train(parameters, matrix(read(list(map(Path, folders)))), 100).save_model(model)


def main(flows: int = 1_000_000) -> None:
    import tocsin

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sites = [write_logs(folder / f"site-{site}", flows // 3, site=site) for site in range(3)]
        later = [write_logs(folder / f"later-{site}", 100_000, site=site, first_day=100) for site in range(3)]
        train = *TOCSIN, "train", "-o", folder / "model"
        subprocess.run([*train, *later], check=True, capture_output=True)  # compile
        theirs, their_peak = measure(sys.executable, __file__, "pool", folder / "model.json", *sites)
        ours, our_peak = measure(*train, *sites)
        report = json.loads(subprocess.run([*train, *sites, "--json"], check=True, capture_output=True).stdout)

        rows = read(later)
        truth = (rows["label"] == "Malicious").to_numpy()
        pooled = xgboost.Booster(model_file=folder / "model.json").predict(matrix(rows))
        federated = np.concatenate([tocsin.score(logs, folder / "model")["probability"] for logs in later])
    print(f"{flows:,} flows; error on a later day")
    print(f"pooled XGBoost {theirs:6.1f} s {their_peak:6,.0f} MB, error {np.mean((pooled > 0.5) != truth):.3%}")
    print(
        f"tocsin train   {ours:6.1f} s {our_peak:6,.0f} MB, error {np.mean((federated > 0.5) != truth):.3%}, "
        f"{report['upload_bytes_per_site'] / 1e6:.0f} MB a site: {ours / theirs:.2f} of XGBoost's time"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["pool"]:
        pool(*sys.argv[2:])
    else:
        main(*map(int, sys.argv[1:]))
