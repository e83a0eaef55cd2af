import os
import subprocess
import sys

CALL = "import numpy, tocsin.features; tocsin.features.encode_numbers(numpy.ones(3))"


def test_compiling_is_announced_on_the_first_run_only(tmp_path):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run([sys.executable, "-c", CALL], env=environment, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert (first.stdout, first.stderr.count("Compiling"), second.stderr) == ("", 1, "")
