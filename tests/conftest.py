import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from tocsin.cli import main

# The graph tests compare with references to tolerances that a GPU's coarser arithmetic would miss.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture
def tocsin(capsys):
    """Run the command in this process; the result has `code`, `out` and `err`."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=ended.value.code, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def samples():
    """A folder of real files that may not be redistributed, with `data/` and `formats/` inside."""
    if "TOCSIN_SAMPLES" not in os.environ:
        pytest.skip("no real samples: name their folder in TOCSIN_SAMPLES")
    return Path(os.environ["TOCSIN_SAMPLES"])
