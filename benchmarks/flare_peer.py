"""FLARE's histogram XGBoost on FOLDER/site-N/{train,valid}.csv. flare.py runs this, with the peer's Python.

It gets every advantage: FLARE's simulator, so no TLS and no provisioning; no TensorBoard and no SHAP plots.
"""

import json
import socket
import sys
from pathlib import Path

import xgboost
from nvflare.app_opt.xgboost.histogram_based_v2.csv_data_loader import CSVDataLoader
from nvflare.app_opt.xgboost.histogram_based_v2.fed_controller import XGBFedController
from nvflare.app_opt.xgboost.histogram_based_v2.fed_executor import FedXGBHistogramExecutor
from nvflare.job_config.api import FedJob


def main(folder: str, trees: str, parameters: str) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("XGBoost's federated plugin listens on every interface, so this runs only under flare.py")
    if not xgboost.build_info()["USE_FEDERATED"]:
        sys.exit("this XGBoost has no federated plugin; see `python benchmarks/flare.py --help`")
    names = sorted(path.name for path in Path(folder).glob("site-*"))
    job = FedJob("histogram", min_clients=len(names))
    options = {"early_stopping_rounds": 0, "enable_explainability": False}
    job.to_server(XGBFedController(int(trees), 0, False, json.loads(parameters), options))
    for name in names:
        job.to(FedXGBHistogramExecutor(data_loader_id="rows"), name)
        job.to(CSVDataLoader(folder), name, id="rows")
    job.simulator_run(str(Path(folder, "workspace")), threads=len(names))


if __name__ == "__main__":
    main(*sys.argv[1:])
