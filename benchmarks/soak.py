"""Run `tocsin watch` on a synthetic Zeek log that grows fast and rotates, through kills and a change of model.

It is killed at random in the first quarter and the last tenth. Between them one process runs unbroken, takes a new
model through its trial, and shows whether memory is flat. Each second a new host scans, and must give one incident.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from timing import TOCSIN

from tocsin import train
from tocsin.site import Home
from tocsin.site.sensors import sensor_health
from tocsin.synthetic import traffic, write_zeek

DAY_FLOWS, SCAN_PORTS = 1_000_000, 300
TICK_SECONDS, ROTATE_SECONDS, RECOVER_SECONDS = 0.1, 10, 10
MOST_GROWTH = 1.15
SETTINGS = """
[watch]
logs = ["../logs/conn.log"]
[adoption]
shadow_hours = {hours}
partial_hours = {hours}
probation_hours = {hours}
[outputs.eve]
type = "file"
path = "eve.json"
"""


class Sensor:
    """Writes one synthetic day again and again, a day later each time."""

    def __init__(self, folder):
        folder.mkdir()
        self.log, self.written, self.place, self.rotated = folder / "conn.log", 0, 0, {}
        write_zeek(traffic(DAY_FLOWS, seed=0), self.log, labelled=False)
        lines = pl.Series(self.log.read_text().splitlines())
        self.header = "".join(f"{line}\n" for line in lines.filter(lines.str.starts_with("#")).head(-1))
        day = lines.filter(~lines.str.starts_with("#")).str.splitn("\t", 2).struct.rename_fields(["ts", "rest"])
        self.day = day.struct.unnest().cast({"ts": pl.Float64})
        self.now = self.day["ts"][0]
        self.log.write_text(self.header)

    def write_up_to(self, place):
        while self.place < place:
            days, start = divmod(self.place, DAY_FLOWS)
            rows = self.day.slice(start, place - self.place).with_columns(pl.col("ts") + 86_400 * days)
            self.place, self.now = self.place + len(rows), rows["ts"].max()
            self._append(rows)

    def scan(self, source):
        line = "C\t{}\t40000\t10.0.0.12\t{}\ttcp\t-\t-\t-\t-\tS0\tT\tT\t0\tS\t1\t60\t0\t0\t-"
        lines = [line.format(source, port + 1) for port in range(SCAN_PORTS)]
        self._append(pl.DataFrame({"ts": self.now + np.arange(SCAN_PORTS) / 1000, "rest": lines}))

    def rotate(self, read):
        """Old logs are deleted once `read` flows cover them, so that the disk does not fill."""
        self.rotated[self.log.rename(self.log.with_name(f"conn.log.{self.written}"))] = self.written
        self.log.write_text(self.header)
        for old, end in self.rotated.items():
            if end <= read:
                old.unlink(missing_ok=True)

    def _append(self, rows):
        with self.log.open("ab", buffering=0) as log:
            rows.write_csv(log, include_header=False, separator="\t", quote_style="never", float_precision=6)
        self.written += len(rows)


class Soak:
    def __init__(self, folder, seconds, rate):
        self.seconds, self.rate = seconds, rate
        self.sensor, self.home = Sensor(folder / "logs"), Home(folder / "home")
        (self.home.path / "settings.toml").write_text(SETTINGS.format(hours=seconds / 20 / 3600))
        self.eve = self.home.path / "eve.json"
        self.eve.touch()
        self.command = [*TOCSIN, "watch", "--home", self.home.path]
        old, self.new_model = (train([traffic(100_000, seed=0, day=day)]).model for day in (1, 2))
        self.home.models.adopt(self.home.models.offer(old), who="soak")
        self.kills, self.most_behind, self.megabytes, self.delays = 0, 0, [], []
        #: When each scan was written, or None if `watch` was starting or about to be killed.
        self.scans = {}

    def flows_read(self):
        return sum(health.flows for health in sensor_health(self.home.store).values())

    def run(self):
        self.sensor.write_up_to(self.rate)
        self.catch_up()  # so that compiling is not timed
        self.began, chance = time.monotonic(), random.Random(0)
        self.next_scan = self.next_rotation = 1
        while (now := time.monotonic() - self.began) < self.seconds:
            unbroken = self.seconds / 4 <= now < self.seconds * 0.6
            until = self.seconds * 0.9 if unbroken else now + chance.uniform(2, min(self.seconds / 10, 30) + 2)
            with subprocess.Popen(self.command, stdout=subprocess.DEVNULL) as process, self.eve.open() as eve:
                try:
                    self.feed(process, eve, until, measured_from=now + RECOVER_SECONDS if unbroken else until)
                finally:
                    process.kill()
            self.kills += 1
        self.catch_up()

    def catch_up(self):
        subprocess.run([*self.command, "--once"], stdout=subprocess.DEVNULL, check=True)

    def feed(self, process, eve, until, measured_from):
        eve.seek(0, 2)
        unfinished = ""
        while (now := time.monotonic() - self.began) < until:
            if process.poll() is not None:
                sys.exit(f"watch ended by itself, with status {process.returncode}")
            self.sensor.write_up_to(int((now + 1) * self.rate))
            if now >= self.next_rotation:
                self.next_rotation = now + ROTATE_SECONDS
                self.sensor.rotate(self.flows_read())
            if now >= self.next_scan:
                self.next_scan, number = now + 1, len(self.scans)
                source = f"10.200.{number // 250}.{number % 250 + 1}"
                self.sensor.scan(source)
                self.scans[source] = now if now >= measured_from else None
            *lines, unfinished = (unfinished + eve.read()).split("\n")
            if now >= measured_from:
                self.measure(process, lines, now)
            time.sleep(TICK_SECONDS)

    def measure(self, process, alerts, now):
        if not self.megabytes:
            self.home.models.offer(self.new_model)
        self.megabytes.append(psutil.Process(process.pid).memory_info().rss / 1e6)
        self.most_behind = max(self.most_behind, self.sensor.written - self.flows_read())
        for source in (json.loads(line).get("src_ip") for line in filter(None, alerts)):
            if self.scans.get(source):
                self.delays.append(now - self.scans[source])
                self.scans[source] = None

    def report(self):
        """Prints the figures, and returns whether every check held."""
        stored = self.home.incidents.find(limit=10_000_000)
        planted = stored.filter(pl.col("src_addr").is_in(list(self.scans)), family="scan")
        sent = set(re.findall(r'"incident": ?\["(\w+)"', self.eve.read_text()))
        (health,) = sensor_health(self.home.store).values()
        peaks = [part.max() for part in np.array_split(np.array(self.megabytes), 6)]
        written, stages = self.sensor.written, [held.stage for held in self.home.models.held()]
        print(
            f"{self.seconds:,.0f} s at {self.rate:,} flows/s: {self.kills} kills, {len(self.sensor.rotated)} rotations"
        )
        print(f"at most {self.most_behind / self.rate:.1f} s of flows unread in the unbroken run")
        print(
            f"from a scan's flows to its alert: median {np.median(self.delays):.2f} s, longest {max(self.delays):.2f} s"
        )
        checks = {
            f"flows: {written:,} written, {health.flows:,} read, {health.skipped.total()} skipped": (
                health.flows == health.records == written
            ),
            f"scans: {len(self.scans):,} made, {len(planted):,} incidents of {planted['flows'].min()} to "
            f"{planted['flows'].max()} flagged flows in {SCAN_PORTS}": (
                sorted(planted["src_addr"]) == sorted(self.scans) and planted["flows"].max() <= SCAN_PORTS
            ),
            f"incidents: {len(stored):,} stored, {len(sent):,} in the output": set(stored["id"]) == sent,
            f"models: {', '.join(stages)}": "previous" in stages,
            f"peak MB in each sixth of the unbroken run: {', '.join(f'{peak:.0f}' for peak in peaks)}": (
                max(peaks[4:]) <= MOST_GROWTH * max(peaks[:4])
            ),
        }
        for text, held in checks.items():
            print(f"{'ok    ' if held else 'FAILED'} {text}")
        return all(checks.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=30, help="2 or more; 30 by default")
    parser.add_argument("--rate", type=int, default=50_000, help="flows a second; 50,000 by default")
    options = parser.parse_args()
    if options.minutes < 2:
        parser.error("a model's trial needs a run of 2 minutes or more")
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder), 60 * options.minutes, options.rate)
        with soak.home:
            soak.run()
            sys.exit(0 if soak.report() else 1)


if __name__ == "__main__":
    main()
