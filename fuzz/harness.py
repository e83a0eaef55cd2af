"""What both harnesses share. Import it before anything of Tocsin's."""

import io
import os
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

os.environ["NUMBA_DISABLE_JIT"] = "1"
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
# The flow hash wraps on purpose.
warnings.filterwarnings("ignore", "overflow encountered in scalar")

with atheris.instrument_imports(include=["tocsin"]):
    from tocsin.errors import InputError
    from tocsin.flows import SCHEMA, Tally
    from tocsin.flows.capture import meter
    from tocsin.flows.capture.reader import CaptureReader
    from tocsin.flows.files import OpenFile
    from tocsin.flows.join import Joiner
    from tocsin.flows.netflow.reader import ExportReader

__all__ = ["CaptureReader", "ExportReader", "fuzz"]

meter._STEP = 8  # a small table is quick to make, and gets swept


def fuzz(reader_class, seeds):
    def read(content):
        tally, joiner = Tally(), Joiner()
        reader = reader_class(tally)
        try:
            batches = [*reader.read(OpenFile(Path("input"), io.BytesIO(content))), *reader.finish()]
        except InputError:
            return
        flows = [*(flow for batch in batches for flow in joiner.push(batch)), *joiner.flush()]
        assert sum(batch.height for batch in flows) <= tally.records
        for batch in flows:
            assert all(batch.schema[name] == dtype for name, dtype in SCHEMA.items())
            assert not batch["src_addr"].has_nulls()
            assert all((batch[name].min() or 0) >= 0 for name in ("duration", "src_bytes", "dst_bytes", "src_payload"))
            batch.rows()

    with tempfile.TemporaryDirectory() as folder:
        for number, seed in enumerate(seeds):
            Path(folder, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, "-timeout=10", "-rss_limit_mb=1024", folder], read)
        atheris.Fuzz()
