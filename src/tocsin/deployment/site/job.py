"""A site's job process. It holds one run's flows and answers the hub's messages through `Member`.

It is a process of its own so that the memory goes back to the system after the run, and so that a crash in a step
costs one sum and not the site's connection. It reads messages from a pipe, and ends when the pipe closes.
"""

import logging
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from tocsin.deployment.messages import RefusedError, Ticket
from tocsin.deployment.site import snapshot
from tocsin.deployment.site.examples import gather
from tocsin.deployment.site.folder import SiteFolder
from tocsin.errors import TocsinError
from tocsin.federation import Member, Site
from tocsin.flows import Tally
from tocsin.methods import Method, find_method

log = logging.getLogger(__name__)


def make_member(site: SiteFolder, ticket: Ticket) -> Member:
    """Raises `RefusedError` in fixed words. The real cause may name paths or data, so it stays in the site's log."""
    path, method, tally = site.snapshot_path(ticket.token), _installed(ticket.method), Tally()
    try:
        rules, ledger = site.rules, site.ledger
        if path.exists():
            examples = snapshot.load(path)
        elif len(examples := gather(site, tally, trail=method.trail, wanted=ticket.anonymization)):
            snapshot.save(examples, path)
    except RefusedError as refusal:
        log.error(f"cannot take part: {refusal}")
        raise
    except (TocsinError, OSError) as error:
        log.error(f"cannot take part: {error}")
        raise RefusedError("it cannot read its flows or its settings; its own log says why") from None
    for cause, count in tally.skipped.most_common():
        log.warning(f"skipped {count:,} of {tally.records:,} records: {cause}")
    if not len(examples):
        raise RefusedError("it has no labelled flows")
    log.info(f"training on {len(examples):,} labelled flows")
    return Member(
        Site(site.site_name, examples),
        steps=method.steps,
        rules=rules,
        identity=site.key,
        ledger=ledger,
        record=lambda sent: site.record_sent(sent.kind, sent.content, run=ticket.token, **sent.details),
    )


def _installed(name: str) -> type[Method]:
    try:
        return find_method(name)
    except (ImportError, TocsinError) as error:
        log.error(f"cannot take part: {error}")
        raise RefusedError("it has no such method installed") from None


def main(home: str, token: str, method: str, anonymization: str, descriptor: str, level: str) -> None:
    """The first reply is empty once the site is ready, and otherwise says why it refuses."""
    logging.basicConfig(format="%(message)s", level=logging.ERROR)
    log.setLevel(int(level))
    with Connection(int(descriptor)) as pipe, suppress(EOFError, ConnectionError):
        try:
            member = make_member(SiteFolder(Path(home)), Ticket(token, method, anonymization))
        except RefusedError as refusal:
            pipe.send_bytes(str(refusal).encode())
            return
        pipe.send_bytes(b"")
        while True:
            pipe.send_bytes(member.handle(pipe.recv_bytes()))


if __name__ == "__main__":
    main(*sys.argv[1:])
