"""SIGKILL at random moments, while a log grows and rotates. TOCSIN_KILLS sets how many."""

import gzip
import os
import random
import shutil
import subprocess
import sys
from contextlib import suppress

from tocsin.site import Home
from tocsin.site.sensors import sensor_health

HEADER = "#separator \\x09\n#fields\tts\tuid\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tproto\torig_ip_bytes\n"
# The real command, with no pause between batches, and noting each flow in the transaction that commits it.
WATCH = """
import sys
from tocsin.cli import main
from tocsin.site import engine, watch

prepare, write = engine.Engine.prepare, engine.Engine.write
engine.Engine.prepare = lambda self, pushed: (prepare(self, pushed), pushed)
def noting(self, prepared):
    saving, pushed = prepared
    write(self, saving)
    for flows in pushed:
        self._home.store.run_many("INSERT INTO seen VALUES (?)", flows.select("src_bytes").rows())

engine.Engine.write, engine._MOST_BATCHES, watch._PAUSE_SECONDS = noting, 5, 0
main(sys.argv[1:])
"""


class Sensor:
    def __init__(self, log, rng):
        self.log, self.rng, self.flows, self.rotations, self.unwritten = log, rng, 0, 0, HEADER
        log.touch()

    def write(self, *, whole=False):
        for number in range(self.flows, self.flows + self.rng.randint(1, 20)):
            self.unwritten += f"{1.7e9 + number}\tC{number}\t10.0.0.1\t5000\t10.0.0.2\t80\ttcp\t{number}\n"
            self.flows += 1
        cut = len(self.unwritten) if whole else self.rng.randint(1, len(self.unwritten))
        with self.log.open("a") as log:
            log.write(self.unwritten[:cut])
        self.unwritten = self.unwritten[cut:]

    def rotate(self):
        self.write(whole=True)
        self.rotations += 1
        old, way = self.log.with_name(f"conn.log.{self.rotations}"), self.rng.choice(["move", "gzip", "copy"])
        (shutil.copy if way == "copy" else shutil.move)(self.log, old)
        self.log.write_text("")
        self.unwritten = HEADER
        if way == "gzip":
            old.with_name(f"{old.name}.gz").write_bytes(gzip.compress(old.read_bytes()))
            old.unlink()

    def run_beside(self, process):
        (self.rotate if self.rng.random() < 0.05 else self.write)()
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.01)
        assert process.returncode is None


def test_no_flow_is_lost_or_doubled(tmp_path):
    rng = random.Random(0)
    sensor = Sensor(tmp_path / "conn.log", rng)
    command = [sys.executable, "-c", WATCH, "watch", sensor.log, "--home", tmp_path / "home"]
    with Home(tmp_path / "home") as home:
        home.store.run("CREATE TABLE seen (flow)")
        subprocess.run([*command, "--once"], check=True)
        for _ in range(int(os.environ.get("TOCSIN_KILLS", "4"))):
            before = home.store.value("SELECT count(*) FROM seen")
            with subprocess.Popen(command) as process:
                try:
                    while home.store.value("SELECT count(*) FROM seen") == before:
                        sensor.run_beside(process)
                    for _ in range(rng.randint(0, 100)):
                        sensor.run_beside(process)
                finally:
                    process.kill()
        sensor.write(whole=True)
        subprocess.run([*command, "--once"], check=True)
        assert sorted(flow for (flow,) in home.store.rows("SELECT * FROM seen")) == [*range(sensor.flows)]
        (health,) = sensor_health(home.store).values()
    assert (health.flows, health.skipped) == (sensor.flows, {})
    assert sensor.rotations > 2
