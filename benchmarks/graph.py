"""The graph method's scoring, in batches and one flow at a time: the same model and flows, through the same calls.

python benchmarks/graph.py [LABELLED FILE...]      synthetic traffic unless files are named
"""

import sys

import numpy as np
import polars as pl
from timing import best_seconds

from tocsin import train
from tocsin.detection import Detector
from tocsin.features import Context, encode
from tocsin.flows import read
from tocsin.jit import CORES
from tocsin.methods.graph import Graph
from tocsin.methods.graph.network import device
from tocsin.synthetic import traffic

BATCH, SINGLES = 20_000, 200


def main() -> None:
    flows = read(sys.argv[1:] or traffic(BATCH, seed=0, attack_share=0.1))[:BATCH]
    model = train([flows], method=Graph(rounds=10)).model
    codes = encode(Context(trail=True).see(flows).flows)
    rows = np.linspace(0, len(flows) - 1, SINGLES).astype(int)
    singles = [{name: column[row : row + 1] for name, column in codes.items()} for row in rows]

    def score(batches: list[pl.DataFrame]) -> None:
        detector = Detector(model)
        for batch in batches:
            detector.feed(detector.see(batch))

    probability = model.predictor.probability
    together = probability(codes, len(flows))[rows]
    apart = np.concatenate([probability(single, 1) for single in singles])
    print(f"{len(flows):,} flows, {CORES} cores, device {device()}; scores differ by {abs(together - apart).max():.1e}")
    jobs = {
        "the network alone": (lambda: probability(codes, len(flows)), lambda: [probability(one, 1) for one in singles]),
        "flows to risk": (lambda: score([flows]), lambda: score([flows[int(row)] for row in rows])),
    }
    print(f"{'flows a second':<20}{'batched':>10}{'one at a time':>15}{'ratio':>8}")
    for name, (batched, singly) in jobs.items():
        fast, slow = len(flows) / best_seconds(batched), SINGLES / best_seconds(singly)
        print(f"{name:<20}{fast:>10,.0f}{slow:>15,.0f}{fast / slow:>8.1f}")


if __name__ == "__main__":
    main()
