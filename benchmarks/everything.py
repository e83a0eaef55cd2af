"""Time every command and Python call, and then each part beside its peers. Run it on an otherwise idle machine.

The benchmarks that need root, real data or half an hour are left out: flare.py, wan.py, sensors.py and soak.py.
"""

import subprocess
import sys
from pathlib import Path

PARTS = (
    *("commands", "detect", "training", "boosted", "federation", "reading", "netflow", "captures"),
    *("anonymize", "gower_distance", "graph", "console"),
)

if __name__ == "__main__":
    failed = []
    for part in sys.argv[1:] or PARTS:
        print(f"\n==== {part}", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{part}.py")]).returncode:
            failed.append(part)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
