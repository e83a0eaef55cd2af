"""The boosted method beside XGBoost: training on the same rows, and scoring the very same forest.

python benchmarks/boosted.py [LABELLED FILE...]      synthetic traffic unless files are named
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxmltools
import onnxruntime
import tl2cgen
import treelite
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from timing import best_seconds

from tocsin.features import Examples, decode_numbers, encode_numbers, is_text
from tocsin.federation import Site, in_process
from tocsin.jit import CORES
from tocsin.methods import fit
from tocsin.methods.boosted import Boosted
from tocsin.methods.boosted.forest import Forest
from tocsin.methods.sites import load_site
from tocsin.methods.trees import UNIT
from tocsin.synthetic import traffic

XGBOOST = {"objective": "binary:logistic", "max_depth": 8}


def as_xgboost(forest: Forest, names: list[str], template: xgboost.Booster) -> xgboost.Booster:
    """The attack/benign trees in XGBoost's JSON format."""
    attack, trees = forest.attack, []
    for number, (first, last) in enumerate(zip(attack.bounds, attack.bounds[1:], strict=False)):
        size = 2 * int(last - first) + 1
        left, parent, column, value, absent_left = [-1] * size, [2**31 - 1] * size, [0] * size, [0.0] * size, [0] * size
        node_of = [0]
        for leaf, feature, bound, absent_moves in attack.splits[first:last].tolist():
            node, child = node_of[leaf], 2 * len(node_of) - 1
            edges = decode_numbers(forest.bins.runs[forest.bins.runs[:, 0] == feature, 1])
            left[node], parent[child], parent[child + 1] = child, node, node
            column[node], absent_left[node] = names.index(forest.bins.features[feature]), 1 - absent_moves
            value[node] = float(edges[bound]) if bound < len(edges) else 3e38
            node_of[leaf] = child
            node_of.append(child + 1)
        for leaf, node in enumerate(node_of):
            value[node] = float(attack.values[first + number + leaf, 0] / UNIT)
        trees.append(
            {"id": number, "left_children": left, "right_children": [child + (child > 0) for child in left]}
            | {"parents": parent, "split_indices": column, "split_conditions": value, "default_left": absent_left}
            | {
                "split_type": [0] * size,
                "base_weights": value,
                "loss_changes": [0.0] * size,
                "sum_hessian": [1.0] * size,
            }
            | {name: [] for name in ("categories", "categories_nodes", "categories_segments", "categories_sizes")}
            | {"tree_param": {"num_feature": str(len(names)), "num_nodes": str(size), "size_leaf_vector": "1"}}
        )
    document = json.loads(template.save_raw("json"))
    document["learner"]["learner_model_param"]["base_score"] = "[5E-1]"
    model = document["learner"]["gradient_booster"]["model"]
    model |= {"trees": trees, "tree_info": [0] * len(trees), "iteration_indptr": list(range(len(trees) + 1))}
    model["gbtree_model_param"]["num_trees"] = str(len(trees))
    return xgboost.Booster(model_file=bytearray(json.dumps(document).encode()))


def main() -> None:
    examples = load_site("all", sys.argv[1:] or traffic(600_000, seed=0, attack_share=0.2))[0].examples
    # Both sides get the same matrix of non-negative numbers, with text as its code.
    columns = {
        name.replace(":", "_"): codes.astype(np.float32) if is_text(name) else np.abs(decode_numbers(codes))
        for name, codes in examples.codes.items()
    }
    names, matrix = list(columns), np.column_stack(list(columns.values()))
    part = np.random.default_rng(0).choice(4, len(examples), p=[0.8 / 3] * 3 + [0.2])
    test, truth = part == 3, examples.attack
    print(f"{(~test).sum():,} training rows, {len(names)} columns")

    def encoded(rows: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: encode_numbers(column) for name, column in rows.items()}

    owned = [({name: column[part == site] for name, column in columns.items()}, part == site) for site in range(3)]
    pooled, models = matrix[~test], {}

    def federated(method: Boosted) -> None:
        sites = [
            Site(str(site), Examples(encoded(rows), examples.classes[mask], examples.weights[mask]))
            for site, (rows, mask) in enumerate(owned)
        ]
        federation = in_process(sites, method.steps)
        models["ours"], models["cost"] = fit(federation, method).predictor, federation.cost()

    theirs = best_seconds(
        lambda: models.update(xgboost=xgboost.train(XGBOOST, xgboost.DMatrix(pooled, truth[~test]), 100)), 2
    )
    wrong = (models["xgboost"].inplace_predict(matrix[test]) > 0.5) != truth[test]
    print(f"pooled XGBoost, 100 trees of depth 8   {theirs:6.2f} s, error {wrong.mean():.3%}")
    for title, method in (("attack/benign", Boosted(family_trees=0)), ("with families", Boosted())):
        ours = best_seconds(lambda method=method: federated(method), 2)
        wrong = (models["ours"].probability(encoded(columns), len(truth)) > 0.5)[test] != truth[test]
        print(
            f"three sites, secure sum, {title} {ours:6.2f} s, error {wrong.mean():.3%}, "
            f"{models['cost'].upload_bytes_per_site / 1e6:.0f} MB a site: {ours / theirs:.2f} of XGBoost's time"
        )

    forest = models["ours"]
    same = as_xgboost(forest, names, models["xgboost"])
    onnx = onnxmltools.convert_xgboost(same, initial_types=[("rows", FloatTensorType([None, len(names)]))])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(onnx.SerializeToString(), options)
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "forest.so")
        tl2cgen.export_lib(
            treelite.frontend.from_xgboost(same), "gcc", library, {"parallel_comp": CORES, "quantize": 1}
        )
        compiled, prepared = tl2cgen.Predictor(library, nthread=CORES), tl2cgen.DMatrix(matrix)
    scorers = {
        "tocsin, binning included": lambda: forest.probability(encoded(columns), len(truth)),
        "XGBoost inplace_predict": lambda: same.inplace_predict(matrix),
        # The converter adds XGBoost's base score of one half to the margin.
        "ONNX Runtime": lambda: 1 / (1 + np.exp(0.5 - session.run(None, {"rows": matrix})[0].ravel())),
        "tl2cgen, compiled": lambda: compiled.predict(prepared).ravel(),
    }
    print(f"\none forest of {len(forest.attack)} trees and {len(forest.attack.splits):,} splits")
    first = next(iter(scorers.values()))
    ours = best_seconds(first)
    for title, scorer in scorers.items():
        seconds, differs = ours if scorer is first else best_seconds(scorer), np.abs(scorer() - first()) > 1e-5
        print(
            f"{title:26}{len(truth) / seconds:12,.0f} rows/s, "
            f"{seconds / ours:5.1f} of tocsin's time, {differs.sum()} rows differ"
        )


if __name__ == "__main__":
    main()
