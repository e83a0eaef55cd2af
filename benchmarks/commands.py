"""Every command and Python call on a small, a large and a ten times larger input: seconds and peak memory.

    python benchmarks/commands.py [FLOWS]      synthetic Zeek logs; the largest has five million flows unless told

Each is a new process, with bytecode and kernels compiled beforehand. Last, `detect` is timed with no kernel compiled.
"""

import compileall
import shutil
import sys
import tempfile
from pathlib import Path

from timing import TOCSIN, measure, write_logs

import tocsin


def jobs(folder: Path, sites: list[Path]) -> dict[str, tuple[object, ...]]:
    model, output, home = folder / "model", folder / "out.parquet", folder / "home"
    names = list(map(str, sites))

    def python(call: str) -> tuple[str, ...]:
        return sys.executable, "-c", f"import tocsin; tocsin.{call}"

    return {
        "flows": (*TOCSIN, "flows", *sites, "-o", output),
        "train": (*TOCSIN, "train", *sites, "-o", folder / "trained"),
        "score": (*TOCSIN, "score", *sites, "--model", model, "-o", output),
        "detect": (*TOCSIN, "detect", *sites, "--model", model),
        "anonymize": (*TOCSIN, "anonymize", *sites, "-o", output, "--home", home),
        "watch --once": (*TOCSIN, "watch", *sites, "--once", "--home", home),
        "incidents": (*TOCSIN, "incidents", "--home", home),
        "read_flows()": python(f"read_flows({names})"),
        "train()": python(f"train({names})"),
        "score()": python(f"score({names}, {str(model)!r})"),
        "detect()": python(f"detect({names}, {str(model)!r})"),
        "anonymize()": python(f"anonymize({names}, {str(output)!r}, key={str(home / 'key')!r})"),
    }


def main(most: int = 5_000_000) -> None:
    compileall.compile_dir(Path(tocsin.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as name:
        folder, sizes = Path(name), (1000, most // 10, most)
        inputs = {
            size: [write_logs(folder / f"{size}-{site}", size // 3, site=site) for site in range(3)] for size in sizes
        }
        measure(*TOCSIN, "train", *inputs[most // 10], "-o", folder / "model")
        for command in jobs(folder, inputs[1000]).values():
            measure(*command)

        cells: dict[str, list[tuple[float, float]]] = {}
        for sites in inputs.values():
            shutil.rmtree(folder / "home")
            for title, command in jobs(folder, sites).items():
                cells.setdefault(title, []).append(measure(*command))
        print(f"{'flows':14}" + "".join(f"{size:>20,}" for size in sizes) + f"{'growth':>16}{'flows/s':>12}")
        for title, (small, large, largest) in cells.items():
            shown = "".join(f"{seconds:9.2f} s{peak:6,.0f} MB" for seconds, peak in (small, large, largest))
            growth = f"{largest[0] / large[0]:.1f}x, {largest[1] / large[1]:.1f}x"
            print(f"{title:14}{shown}{growth:>16}{most / largest[0]:12,.0f}")

        print(f"\n--help {min(measure(*TOCSIN, '--help')[0] for _ in range(5)):.2f} s")
        print(f"demo {measure(*TOCSIN, 'demo', '--folder', folder / 'demo')[0]:.1f} s")
        report = folder / "report.html"
        print(f"evaluate, 1,000 flows {measure(*TOCSIN, 'evaluate', *inputs[1000], '-o', report)[0]:.1f} s")
        for title in ("detect", "train"):
            seconds, _ = measure(*jobs(folder, inputs[1000])[title], NUMBA_CACHE_DIR=str(folder / f"cold-{title}"))
            print(f"{title}, first run {seconds:.1f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
