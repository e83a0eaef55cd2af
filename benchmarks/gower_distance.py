"""Gower distances between made-up rows shaped like TON_IoT's, with Tocsin on one core and with the `gower` package."""

import gower
import numpy as np
import pandas as pd
from timing import best_seconds

from tocsin import jit
from tocsin.methods.gower.distance import Gower

ROWS, LANDMARKS, NUMBERS, CATEGORIES = 500, 3000, 10, 32


def main():
    jit.CORES = 1
    random = np.random.default_rng(0)
    numbers = random.lognormal(5, 2, (ROWS + LANDMARKS, NUMBERS))
    codes = random.geometric(0.3, (ROWS + LANDMARKS, CATEGORIES))
    mixed = pd.concat([pd.DataFrame(numbers), pd.DataFrame(codes).astype(str)], axis=1, ignore_index=True)
    coded, categorical = np.hstack([numbers, codes]), np.arange(NUMBERS + CATEGORIES) >= NUMBERS

    def ours():
        return Gower.fit(coded[ROWS:], categorical, ranges=coded).distances(coded[:ROWS])

    def ours_from_text():
        table = np.column_stack([pd.factorize(mixed[name])[0] if categorical[name] else mixed[name] for name in mixed])
        return Gower.fit(table[ROWS:], categorical, ranges=table).distances(table[:ROWS])

    def theirs(table):
        return gower.gower_matrix(table[:ROWS], table[ROWS:], cat_features=categorical)

    np.testing.assert_allclose(ours(), theirs(coded), atol=1e-5)
    np.testing.assert_array_equal(ours(), ours_from_text())
    pairs = ROWS * LANDMARKS / 1e6
    print(f"{ROWS:,} rows against {LANDMARKS:,}, over {NUMBERS} columns of numbers and {CATEGORIES} of categories")
    for name, job, table in (("as text", ours_from_text, mixed), ("already coded", ours, coded)):
        own, peer = best_seconds(job, 20), best_seconds(lambda table=table: theirs(table), 2)
        print(
            f"categories {name:14} tocsin {pairs / own:6.1f} million pairs/s, gower {pairs / peer:5.2f}; "
            f"tocsin is {peer / own:.0f} times as fast"
        )


if __name__ == "__main__":
    main()
