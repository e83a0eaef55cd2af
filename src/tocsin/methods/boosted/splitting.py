"""The best split of each examined leaf, from its summed histogram."""

import numpy as np
from numpy.typing import NDArray

from tocsin.federation import Integers
from tocsin.jit import kernel


@kernel
def best_splits(
    histograms: NDArray[np.float64], offsets: Integers, least_hessian: float, l2: float
) -> NDArray[np.float64]:
    """Rows of (gain, column, last group that stays, whether absent rows move, hessian that stays, hessian that moves).

    `histograms` has shape (leaves, places, 2): hessian, then gradient. The gain is zero where no split is allowed.
    """
    best = np.zeros((len(histograms), 6))
    for leaf in range(len(histograms)):
        for column in range(len(offsets) - 1):
            groups = histograms[leaf, offsets[column] : offsets[column + 1]]
            hessian, gradient = 0.0, 0.0
            for group in range(len(groups)):
                hessian, gradient = hessian + groups[group, 0], gradient + groups[group, 1]
            unsplit = gradient**2 / (max(hessian, 0.0) + l2)
            any_absent = groups[0, 0] != 0 or groups[0, 1] != 0
            for absent_moves in range(1 + any_absent):
                stay_hessian, stay_gradient = 0.0, 0.0
                for group in range(absent_moves, len(groups)):
                    if groups[group, 0] == 0 and groups[group, 1] == 0:
                        continue
                    stay_hessian, stay_gradient = stay_hessian + groups[group, 0], stay_gradient + groups[group, 1]
                    move_hessian, move_gradient = hessian - stay_hessian, gradient - stay_gradient
                    if min(stay_hessian, move_hessian) < least_hessian:
                        continue
                    gain = stay_gradient**2 / (stay_hessian + l2) + move_gradient**2 / (move_hessian + l2) - unsplit
                    if gain > best[leaf, 0]:
                        # Cut midway through the empty groups that follow; unseen absence goes with the larger side.
                        last = group
                        while last + 1 < len(groups) and groups[last + 1, 0] == 0 and groups[last + 1, 1] == 0:
                            last += 1
                        cut = last if last + 1 == len(groups) else (group + last) // 2 if group else 0
                        moves = absent_moves if any_absent else move_hessian > stay_hessian
                        best[leaf, 0], best[leaf, 1], best[leaf, 2], best[leaf, 3] = gain, column, cut, moves
                        best[leaf, 4], best[leaf, 5] = stay_hessian, move_hessian
    return best
