"""A network of a benchmark's own, and the bytes that cross it."""

import os
import re
import socket
import subprocess
import sys
from collections import Counter

_INSIDE = "TOCSIN_BENCHMARK_NAMESPACE"


def isolate() -> None:
    """Start this script again in a new network namespace that has nothing but loopback. It needs no root."""
    if os.environ.get(_INSIDE) != str(os.getpid()):
        command = ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv]
        os.execvpe(command[0], command, {**os.environ, _INSIDE: str(os.getpid())})
    if (interfaces := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        sys.exit(f"the namespace should have only loopback, but has {', '.join(interfaces)}")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


class Traffic:
    """What TCP has carried between processes in this namespace. A process that talks to itself is not counted."""

    def __init__(self) -> None:
        self._received: Counter[tuple[str, str]] = Counter()

    def look(self) -> None:
        """Call this often: a connection's bytes after the last look are missed."""
        listing = subprocess.run(["ss", "-HOtinp", "state", "established"], capture_output=True, text=True, check=True)
        ends = {}
        for line in listing.stdout.replace("[::ffff:127.0.0.1]", "127.0.0.1").splitlines():
            owner, received = re.search(r"pid=(\d+)", line), re.search(r"bytes_received:(\d+)", line)
            if owner:
                ends[tuple(line.split()[2:4])] = owner[1], int(received[1]) if received else 0
        for (here, there), (owner, received) in ends.items():
            if (there, here) in ends and ends[there, here][0] != owner:
                self._received[here, there] = received

    @property
    def total(self) -> int:
        return self._received.total()


def interface_bytes(name: str) -> tuple[int, int]:
    """Received and sent, with every header."""
    listing = subprocess.run(["ip", "-s", "link", "show", name], capture_output=True, text=True, check=True).stdout
    received, sent = re.findall(r"[RT]X:.*\n\s*(\d+)", listing)
    return int(received), int(sent)
