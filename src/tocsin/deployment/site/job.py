"""A site's job process. It holds one run's flows and answers the hub's messages through `Member`.

It is a process of its own so that the memory goes back to the system after the run, and so that a crash in a step
costs one sum and not the site's connection. It reads messages from a pipe, and ends when the pipe closes.
"""

import logging
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from tocsin.deployment.messages import RefusedError
from tocsin.deployment.site import snapshot
from tocsin.deployment.site.folder import SiteFolder
from tocsin.errors import TocsinError
from tocsin.features import Examples
from tocsin.federation import Member, Site, Step
from tocsin.flows import ReadOptions, Tally, stream
from tocsin.methods import find_method, method_names
from tocsin.site.home import STORE, Home

log = logging.getLogger(__name__)


def gather(site: SiteFolder) -> Examples:
    """The site's labelled flows, with only the features that its rules let out."""
    settings, tally = site.settings, Tally()
    only = None if settings.rules.features == "all" else settings.rules.features
    parts = []
    if settings.data:
        reading = settings.reading.model_dump()
        reading["incidents"] = settings.reading.incidents and site.path / settings.reading.incidents
        paths = [site.path / path.expanduser() for path in settings.data]
        parts.append(Examples.gather(stream(paths, ReadOptions(**reading), tally), only))
    if settings.verdicts and (site.home / STORE).exists():
        with Home(site.home) as home:
            judged = home.labelled_flows()
        parts += [Examples.gather([judged], only)] if len(judged) else []
    for cause, count in tally.skipped.most_common():
        log.warning(f"skipped {count:,} of {tally.records:,} records: {cause}")
    return parts[0] if len(parts) == 1 else Examples.join(parts)


def make_member(site: SiteFolder, token: str) -> Member:
    """Raises `RefusedError` in fixed words. The real cause may name paths or data, so it stays in the site's log."""
    path = site.snapshot_path(token)
    try:
        rules, ledger = site.rules, site.ledger
        examples = snapshot.load(path) if path.exists() else gather(site)
        if len(examples) and not path.exists():
            snapshot.save(examples, path)
    except (TocsinError, OSError) as error:
        log.error(f"cannot take part: {error}")
        raise RefusedError("it cannot read its flows or its settings; its own log says why") from None
    if not len(examples):
        raise RefusedError("it has no labelled flows")
    log.info(f"training on {len(examples):,} labelled flows")
    return Member(
        Site(site.site_name, examples),
        steps=_installed_steps(),
        rules=rules,
        identity=site.key,
        ledger=ledger,
        record=lambda sent: site.record_sent(sent.kind, sent.content, run=token, **sent.details),
    )


def _installed_steps() -> list[Step]:
    steps: list[Step] = []
    for name in method_names():
        # A method whose optional packages are not installed here has no steps here.
        with suppress(ImportError, TocsinError):
            steps += find_method(name).steps
    return steps


def main(home: str, token: str, descriptor: str, level: str) -> None:
    """The first reply is empty once the site is ready, and otherwise says why it refuses."""
    logging.basicConfig(format="%(message)s", level=logging.ERROR)
    log.setLevel(int(level))
    with Connection(int(descriptor)) as pipe, suppress(EOFError, ConnectionError):
        try:
            member = make_member(SiteFolder(Path(home)), token)
        except RefusedError as refusal:
            pipe.send_bytes(str(refusal).encode())
            return
        pipe.send_bytes(b"")
        while True:
            pipe.send_bytes(member.handle(pipe.recv_bytes()))


if __name__ == "__main__":
    main(*sys.argv[1:])
