"""Make every record share its sensitive fields with at least k others."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from tocsin.anonymization.crowds import Crowds, sensitive


class Suppression:
    """Records in too small a crowd lose all their sensitive fields, and so make one crowd.

    If that crowd is too small as well, they are left out. `folder` takes the scratch files.
    """

    def __init__(self, k: int, folder: Path | None = None) -> None:
        self._k, self._folder = k, folder
        self.blanked = self.left_out = 0

    def __call__(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """The batches wait on disk until all have been counted: a log may have grown if it were read again."""
        with tempfile.TemporaryFile(dir=self._folder) as spool, tempfile.TemporaryFile(dir=self._folder) as counts:
            crowds, sizes = Crowds(counts, self._k), []
            for flows in batches:
                crowds.add(flows)
                sizes.append(spool.write(flows.write_ipc_stream(None, compression="lz4").getbuffer()))
            bits = crowds.exposed()
            exposed = int(np.bitwise_count(bits).sum())
            self.blanked, self.left_out = (exposed, 0) if exposed > self._k else (0, exposed)
            spool.seek(0)
            first = 0
            for size in sizes:
                flows = pl.read_ipc_stream(spool.read(size))
                rows = np.arange(first, first := first + len(flows))
                safe = pl.Series(bits[rows // 8] >> rows % 8 & 1 == 0)
                yield flows.filter(safe) if self.left_out else blanked(flows, safe)


def blanked(flows: pl.DataFrame, safe: pl.Series) -> pl.DataFrame:
    """With no sensitive field left in the flows that are not `safe`."""
    return flows.with_columns(pl.when(safe).then(pl.col(name)).alias(name) for name in sensitive(flows))
