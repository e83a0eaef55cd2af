"""Captures and flow exports as formats. Their readers load Numba, so they are imported only when such a file comes."""

from collections.abc import Iterator
from typing import cast

import polars as pl

from tocsin.flows.files import OpenFile
from tocsin.flows.options import ReadOptions
from tocsin.flows.tally import Tally


def read_capture(file: OpenFile, options: ReadOptions, tally: Tally) -> Iterator[pl.DataFrame]:
    from tocsin.flows.capture.reader import CaptureReader

    if "capture" not in file.carried:
        file.carried["capture"] = CaptureReader(tally)
    return cast(CaptureReader, file.carried["capture"]).read(file)


def read_exports(file: OpenFile, options: ReadOptions, tally: Tally) -> Iterator[pl.DataFrame]:
    from tocsin.flows.netflow.reader import ExportReader

    if "netflow" not in file.carried:
        file.carried["netflow"] = ExportReader(tally)
    return cast(ExportReader, file.carried["netflow"]).read(file)
