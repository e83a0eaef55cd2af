"""A hub and sites on loopback, each a process started with the command that an operator would use."""

import fcntl
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tocsin.deployment import HubFolder, hub_status
from tocsin.deployment.site.enrolment import join
from tocsin.deployment.status import sent_messages

#: Room for a loaded machine. Nothing waits this long unless it fails.
PATIENCE = 180


def until(condition):
    """Wait for other processes to make `condition` true, and return its value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def states(hub):
    return {site.name: site.state for site in hub_status(hub).sites}


def answers_from(site, run):
    return [sent for sent in sent_messages(site) if sent.kind == "answer" and sent.details["run"] == run.token]


class Cluster:
    def __init__(self, root):
        self.root, self.sites, self.processes = root, {}, {}
        self.hub = HubFolder.create(root / "hub", free_address())

    def add(self, name, data):
        until(lambda: "listening" in self.log("hub"))
        (invitation,) = self.hub.invite([name], self.root)
        self.sites[name] = join(self.root / name, invitation, data=[data])

    def agree(self, names, rules=""):
        """Have these sites pin each other and no other, under these rules."""
        for name in names:
            site = self.sites[name]
            pins = {other: self.sites[other].fingerprint for other in names}
            site.pin(pins, remove=list(site.membership.pinned), exact_too=True)
            self.set_rules(name, rules)

    def set_rules(self, name, rules):
        path = self.sites[name].settings_path
        path.write_text(path.read_text().partition("[rules]")[0] + f"[rules]\n{rules}\n")

    def start(self, name):
        command = [
            sys.executable,
            "-m",
            "tocsin",
            "hub" if name == "hub" else "site",
            "run",
            "--home",
            self.root / name,
        ]
        with (self.root / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(command, stderr=log)

    def log(self, name):
        return (self.root / f"{name}.log").read_text()

    def job(self, name):
        return self.sites[name].service_note()[1]["job"]

    def kill(self, name):
        """As a power cut would: the service and its job, with no warning."""
        job = name != "hub" and self.job(name)
        process = self.processes.pop(name)
        process.kill()
        process.wait()
        if job:
            with suppress(ProcessLookupError):
                os.kill(job, signal.SIGKILL)

    @contextmanager
    def mid_sum(self, name, run):
        """Hold a site, a few sums on, between working out a reply and sending it: each is logged before it leaves."""
        site = self.sites[name]
        enough = len(answers_from(site, run)) + 6
        with site.audit.path.open("rb") as log:

            def caught():
                fcntl.flock(log, fcntl.LOCK_EX)
                if len(answers_from(site, run)) >= enough:
                    return True
                fcntl.flock(log, fcntl.LOCK_UN)
                assert self.hub.records.run(run.number).state == "running", self.log("hub")
                return False

            until(caught)
            job = until(lambda: self.job(name))
            until(lambda: re.search(rf"-> FLOCK .* {job} ", Path("/proc/locks").read_text()))
            yield

    def finish(self, run):
        until(lambda: self.hub.records.run(run.number).state != "running")
        return self.hub.records.run(run.number)

    def close(self):
        for process in self.processes.values():
            process.terminate()
        codes = {}
        for name, process in self.processes.items():
            with suppress(subprocess.TimeoutExpired):
                process.wait(PATIENCE)
            process.kill()
            codes[name] = process.wait()
        return codes
