"""A hub and three sites, each in a network namespace of its own, with a delay on every packet between them.

    python benchmarks/wan.py [--delay MILLISECONDS] [--flows N]

The federation is set up with the commands that operators use, and trains once with noise and once exactly, on synthetic
traffic. Packets cross a relay between two TUN devices, so TCP feels the delay and the kernel needs no netem.
"""

import argparse
import fcntl
import json
import os
import re
import select
import struct
import subprocess
import tempfile
import threading
import time
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path

import network
from timing import TOCSIN, write_logs

HUB = "198.51.100.1"
SITES = {"north": "198.51.100.11", "south": "198.51.100.12", "east": "198.51.100.13"}
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def tun(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
    return device


def relay(far_ends: dict[int, int], seconds: float) -> None:
    """Write each packet that a device gives to its far end, this much later, until the devices are gone."""
    held: deque[tuple[float, int, bytes]] = deque()
    with suppress(OSError):
        while True:
            wait = max(0, held[0][0] - time.monotonic()) if held else None
            for device in select.select(far_ends, [], [], wait)[0]:
                held.append((time.monotonic() + seconds, far_ends[device], os.read(device, 2048)))
            while held and held[0][0] <= time.monotonic():
                os.write(*held.popleft()[1:])


def wire(stack: ExitStack, seconds: float) -> dict[str, list[str]]:
    """This namespace is the hub's. Returns, for each site, the words that run a command in its namespace."""
    inside, far_ends = {}, {}
    for name, address in SITES.items():
        # The namespace lasts until this process's input closes. It echoes a line once the namespace exists.
        holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        stack.enter_context(holder).stdin.write(b"\n")
        holder.stdout.readline()
        inside[name] = ["nsenter", f"--target={holder.pid}", "--net"]
        near, far = tun(name), tun("uplink")
        far_ends |= {near: far, far: near}
        run("ip", "link", "set", "uplink", "netns", holder.pid)
        for where, device, here, there in (([], name, HUB, address), (inside[name], "uplink", address, HUB)):
            run(*where, "ip", "address", "add", here, "peer", there, "dev", device)
            run(*where, "ip", "link", "set", device, "txqueuelen", 10_000, "up")
    threading.Thread(target=relay, args=(far_ends, seconds), daemon=True).start()
    return inside


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--delay", type=float, default=50, help="milliseconds each way")
    parser.add_argument("--flows", type=int, default=100_000, help="at each site")
    options = parser.parse_args()
    network.isolate()
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        inside = wire(stack, options.delay / 1000)

        def command(name: str, *words: object) -> list[object]:
            role = ("hub",) if name == "hub" else ("site",)
            return [*inside.get(name, ()), *TOCSIN, *role, *words, "--home", root / name]

        def serve(name: str) -> None:
            log = stack.enter_context((root / f"{name}.log").open("w"))
            stack.callback(stack.enter_context(subprocess.Popen(command(name, "run"), stderr=log)).terminate)

        def wait_until(words: str, name: str) -> None:
            deadline = time.monotonic() + 60
            while words not in (said := (root / f"{name}.log").read_text()):
                if time.monotonic() > deadline:
                    raise SystemExit(f"{name} did not start:\n{said}")
                time.sleep(0.1)

        run(*command("hub", "create", HUB))
        serve("hub")
        run(*command("hub", "invite", *SITES, "-o", root))
        wait_until("listening", "hub")
        lines = []
        for number, name in enumerate(SITES):
            logs = write_logs(root / f"{name}-logs", options.flows, site=number)
            lines += re.findall(r"\S+=\S+", run(*command(name, "join", root / f"{name}.invitation", "--data", logs)))
        for name in SITES:
            run(*command(name, "pin", *lines))
            settings = root / name / "federation" / "site.toml"
            settings.write_text(settings.read_text().replace("# exact = false", "exact = true"))
            serve(name)
        for name in SITES:
            wait_until("connected", name)

        print(f"3 sites of {options.flows:,} synthetic flows, {options.delay:g} ms each way. IP bytes, busiest site:")
        for title, words in (("with noise, the default", ()), ("exact", ("--exact",))):
            before, began = [network.interface_bytes(name) for name in SITES], time.perf_counter()
            result = json.loads(run(*command("hub", "train", "--json", *words)))
            seconds, after = time.perf_counter() - began, [network.interface_bytes(name) for name in SITES]
            up, down = (max(now[way] - then[way] for now, then in zip(after, before, strict=True)) for way in (0, 1))
            print(f"{title:24}{result['sums']:4} sums {seconds:6.1f} s {up / 1e6:6.1f} MB up {down / 1e6:6.1f} MB down")


if __name__ == "__main__":
    main()
