"""Make every record share its sensitive fields with at least k others."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.anonymization.crowds import Crowds, sensitive
from tocsin.flows.spool import Spool

#: Rows are shuffled in parts of about this size, until there would be too many parts.
_PART_ROWS, _MOST_PARTS = 200_000, 256


class Suppression:
    """Records in too small a crowd lose all their sensitive fields, and so make one crowd.

    If that crowd is too small as well, they are left out. The rest come out in random order: a record's place would
    tell its time, and its neighbours would tell what it lost. `folder` takes the scratch files.
    """

    def __init__(self, k: int, folder: Path | None = None) -> None:
        self._k, self._folder = k, folder
        self.blanked = self.left_out = 0

    def __call__(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """The batches wait on disk until all have been counted: a log may have grown if it were read again."""
        with tempfile.TemporaryFile(dir=self._folder) as file, tempfile.TemporaryFile(dir=self._folder) as counts:
            crowds, spool = Crowds(counts, self._k), Spool(file)
            for flows in batches:
                crowds.add(flows)
                spool.add(flows)
            bits = crowds.exposed()
            exposed = int(np.bitwise_count(bits).sum())
            self.blanked, self.left_out = (exposed, 0) if exposed > self._k else (0, exposed)
            yield from self._shuffled(self._suppressed(spool, bits), min(crowds.records // _PART_ROWS + 1, _MOST_PARTS))

    def _suppressed(self, batches: Iterable[pl.DataFrame], exposed: NDArray[np.uint8]) -> Iterator[pl.DataFrame]:
        first = 0
        for flows in batches:
            rows = first + np.arange(len(flows))
            first += len(flows)
            safe = pl.Series((exposed[rows // 8] >> (rows % 8)) & 1 == 0)
            yield flows.filter(safe) if self.left_out else blanked(flows, safe)

    def _shuffled(self, batches: Iterable[pl.DataFrame], parts: int) -> Iterator[pl.DataFrame]:
        """Each row is dealt to a part at random, and each part is then shuffled in memory. A seed would undo it."""
        draws = np.random.default_rng()
        with tempfile.TemporaryFile(dir=self._folder) as file:
            spools = [Spool(file) for _ in range(parts)]
            for flows in batches:
                dealt = draws.integers(parts, size=len(flows))
                for part, spool in enumerate(spools):
                    spool.add(flows.filter(dealt == part))
            for spool in spools:
                flows = pl.concat(spool, how="diagonal_relaxed")
                yield flows[draws.permutation(len(flows))]


def blanked(flows: pl.DataFrame, safe: pl.Series) -> pl.DataFrame:
    """With no sensitive field left in the flows that are not `safe`."""
    return flows.with_columns(pl.when(safe).then(pl.col(name)).alias(name) for name in sensitive(flows))
