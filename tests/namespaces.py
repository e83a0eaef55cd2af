"""Test hosts, each a process in a network namespace of its own. A namespace has no name, and ends with its processes.

Run as a program, this file is such a host: it echoes on one port, and takes orders on standard input.
"""

import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

_ECHO_PORT = 7777


class Host:
    def __init__(self, stack: ExitStack):
        self._stack = stack
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = self._own(["unshare", "--net", sys.executable, "-I", __file__], **pipes)
        self.pid = self._process.pid
        assert self._process.stdout.readline() == "ready\n"
        assert Path(f"/proc/{self.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
        self.run("ip link set lo up")

    def run(self, command, *arguments, env=None):
        done = subprocess.run(self._inside([*command.split(), *arguments]), capture_output=True, text=True, env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, *command, **options):
        return self._own(self._inside(command), **options)

    def plug(self, other, port, address):
        """Join this host's `eth0` to a new interface of another's."""
        other.run(f"ip link add {port} type veth peer name eth0 netns {self.pid}")
        other.run(f"ip link set {port} up")
        self.run(f"ip address add {address} dev eth0")
        self.run("ip link set eth0 up")
        self.run("ethtool -K eth0 tx off")  # a switch in user space does not fill in checksums

    def reaches(self, address):
        return self._order("reach", address) == "True"

    def knock(self, address):
        """Try to connect to a few hundred closed ports."""
        self._order("knock", address)

    def _order(self, *words):
        print(*words, file=self._process.stdin, flush=True)
        return self._process.stdout.readline().strip()

    def _inside(self, command):
        return ["nsenter", f"--net=/proc/{self.pid}/ns/net", *map(str, command)]

    def _own(self, command, **options):
        process = self._stack.enter_context(subprocess.Popen(command, **options))
        self._stack.callback(process.kill)
        return process


def _echo(server):
    while True:
        with suppress(OSError), server.accept()[0] as client:
            client.settimeout(1)
            client.sendall(client.recv(100))


def _reach(address):
    with suppress(OSError), socket.create_connection((address, _ECHO_PORT), timeout=0.5) as link:
        link.sendall(b"hello")
        return link.recv(100) == b"hello"
    return False


def _knock(address):
    for port in range(1000, 1300):
        with suppress(OSError):
            socket.create_connection((address, port), timeout=0.02).close()


if __name__ == "__main__":
    listener = socket.create_server(("", _ECHO_PORT), family=socket.AF_INET6, dualstack_ipv6=True)
    threading.Thread(target=_echo, args=[listener], daemon=True).start()
    print("ready", flush=True)
    for line in sys.stdin:
        order, target = line.split()
        print({"reach": _reach, "knock": _knock}[order](target), flush=True)
