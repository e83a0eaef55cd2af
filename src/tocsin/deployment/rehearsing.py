"""A real hub and real sites on this machine's loopback, for flows that one user holds."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tocsin.deployment import keys
from tocsin.deployment.folder import toml_value
from tocsin.deployment.hub.folder import HubFolder
from tocsin.deployment.messages import Ticket, new_token
from tocsin.deployment.site import snapshot
from tocsin.deployment.site.folder import SiteFolder
from tocsin.errors import FederationError, TocsinError
from tocsin.federation import Defence, Link, Rules, Site

#: Every site has a process, and another for its job.
MOST_SITES = 32
_START_SECONDS = 600


@contextmanager
def rehearsal(sites: Sequence[Site], defence: Defence | None = None, *, method: str) -> Iterator[Link]:
    """Yield a link to the sites, each in processes of its own behind mutual TLS. Their rules allow everything.

    They are called site-01, site-02 and so on, in the order of their names. Keys and ledgers are thrown away after.
    """
    if sys.platform != "linux":
        raise TocsinError("NVIDIA FLARE runs on Linux only; use the local engine")
    if len(sites) > MOST_SITES:
        raise TocsinError(f"a rehearsal has {MOST_SITES} sites at most; use the local engine")
    from tocsin.deployment.hub.door import Door
    from tocsin.deployment.hub.link import FlareLink

    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tocsin-rehearsal-")))
        hub = HubFolder.create(root, "127.0.0.1:0")
        door = stack.enter_context(Door(hub))
        ticket = Ticket(new_token(), method)
        rules = Rules.permissive({}, defence.group_size if defence else None)
        rules = rules.model_copy(update={"epsilon": 1000, "delta": 0.01})
        lines = (f"{key} = {toml_value(value)}\n" for key, value in rules.model_dump(exclude_defaults=True).items())
        settings = f"verdicts = false\n[rules]\n{''.join(lines)}"
        folders = {f"site-{place:02}": SiteFolder(root / str(place)) for place in range(1, len(sites) + 1)}
        for (name, folder), site in zip(folders.items(), sorted(sites, key=lambda site: site.name), strict=True):
            folder.prepare()
            folder.settings_path.write_text(settings)
            certificate = keys.certificate_pem(hub.certify(name, keys.public(folder.key), "joined"))
            folder.enrol(f"127.0.0.1:{door.port}", hub.hub_certificate_path.read_bytes(), certificate)
            snapshot.save(site.examples, folder.snapshot_path(ticket.token))
        roster = {name: folder.fingerprint for name, folder in folders.items()}
        processes = {}
        for name, folder in folders.items():
            folder.pin(roster)
            # Leaving a `Popen` closes the site's input, which stops it, and then waits for it.
            command = [sys.executable, "-P", "-c", f"import {__name__} as r; r.play_site()", str(folder.home)]
            processes[name] = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0))
        stack.callback(lambda: [process.stdin.close() for process in processes.values() if process.stdin])

        def check() -> None:
            if ended := [name for name, process in processes.items() if process.poll() is not None]:
                raise FederationError(f"the process of {ended[0]} ended")

        link = FlareLink(door, list(folders), ticket, round_seconds=3600, check=check)
        link.gather(_START_SECONDS)
        yield link


def play_site() -> None:
    """Serve until standard input closes, as it does however the rehearsal ends. Then remove the copied flows."""
    from tocsin.deployment.site.service import serve

    logging.basicConfig(format="%(message)s", level=logging.ERROR)
    site, stop = SiteFolder(Path(sys.argv[1])), threading.Event()

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()

    threading.Thread(target=watch, daemon=True).start()
    try:
        serve(site, stop)
    finally:
        shutil.rmtree(site.home, ignore_errors=True)
