"""The forest so far, as the hub holds it: it asks the sites about gradients, and turns a tree's totals into leaves."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tocsin.errors import FederationError, PoisonError
from tocsin.federation import Federation, Integers
from tocsin.methods.bins import Bins
from tocsin.methods.boosted.histograms import HISTOGRAMS, SCALE
from tocsin.methods.trees import UNIT, Split, Trees

#: No leaf moves the log-odds by more than this.
LARGEST_STEP = 2.0

Floats = NDArray[np.float64]


class Ensemble:
    def __init__(self, federation: Federation, bins: Bins, targets: list[int]) -> None:
        """`targets` are the attack classes to tell apart, or [0] for attack against benign."""
        self._federation, self._bins, self._targets = federation, bins, targets
        census = federation.census
        ones = census[1:].sum(keepdims=True) if targets == [0] else census[targets]
        zeros = census[:1] if targets == [0] else ones.sum() - ones
        self.finished = Trees.of([[]], np.rint(UNIT * np.log((ones + 1) / (zeros + 1)))[None])
        #: What each output has yet to learn: its hessians' sum.
        self.unlearned: Floats = ones * zeros / (ones + zeros)
        #: The sites that the forest was wrong about, more often than not, at the last exact sum.
        self.dissent = 0
        self._flows, self._least_error = int((ones + zeros)[0]), np.inf

    def measure(
        self,
        *,
        closing: Sequence[Split] | None,
        growing: Sequence[tuple[int, Sequence[Split]]] = (),
        examined: Integers | None = None,
        view: Integers | None = None,
        share: float | None = None,
    ) -> tuple[Floats, Floats]:
        """One sum: the examined leaves' histograms, end to end, and the closing tree's totals by leaf and output.

        `growing` has each tree's output and splits. The last axis of both results is (hessian, gradient).
        """
        arguments = {
            "features": self._bins.features,
            "runs": self._bins.runs,
            "targets": self._targets,
            "clipped": bool(self._federation.privacy),
            "view": np.zeros((0, 4), np.int64) if view is None else view,
            "examined": np.zeros((0, 2), np.int64) if examined is None else examined,
            "outputs": np.array([output for output, _ in growing], np.int64),
            **self.finished.arrays("finished"),
            **Trees.of([splits for _, splits in growing]).arrays("growing"),
            **Trees.of([] if closing is None else [closing]).arrays("closing"),
        }
        sums = self._federation.sum(HISTOGRAMS, arguments, share=share).reshape(-1, 2) / SCALE
        if not self._federation.privacy:
            self._watch(sums[-1, 0])
            self.dissent = round(sums[-1, 1] * SCALE)
        counted = len(sums) - 1 - (0 if closing is None else (len(closing) + 1) * len(self._targets))
        return sums[:counted], sums[counted:-1].reshape(-1, len(self._targets), 2)

    def add(self, splits: Sequence[Split], totals: Floats, learning_rate: float, l2: float) -> Floats:
        """Finish a tree with a Newton step in each leaf. Returns the hessians by leaf and output."""
        hessians, gradients = np.maximum(totals[..., 0], 0), totals[..., 1]
        steps = np.clip(-learning_rate * gradients / (hessians + l2), -LARGEST_STEP, LARGEST_STEP)
        self.finished += Trees.of([splits], np.rint(UNIT * steps))
        self.unlearned = hessians.sum(0)
        return hessians

    def require_consent(self) -> None:
        """Sites that mislabel and outweigh the rest lead downhill too, but to a forest that fails the others."""
        if self._targets == [0] and self.dissent > self._federation.size / 2:
            raise FederationError(
                f"the model is wrong about most flows at {self.dissent} of {self._federation.size} sites: "
                "the others outweigh them with contrary labels. Check their labels, or use --robust"
            )

    def _watch(self, error: float) -> None:
        """Honest gradients lead downhill, so the sites' summed error cannot climb far."""
        if error > 1.5 * self._least_error + 0.01 * self._flows + 20:
            raise PoisonError(f"the sites' error rose from {self._least_error:,.0f} to {error:,.0f} flows")
        self._least_error = min(self._least_error, error)
