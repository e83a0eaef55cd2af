"""What the hub's and a site's commands share."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli.terminal import plain
from tocsin.errors import TocsinError

if TYPE_CHECKING:
    from tocsin.deployment.audit import Verdict
    from tocsin.deployment.folder import Folder

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(super().format(record))


def require_linux() -> None:
    if sys.platform != "linux":
        raise TocsinError("a hub or a site needs Linux, as NVIDIA FLARE does")


@contextmanager
def as_service() -> Iterator[threading.Event]:
    """Log to standard error, and yield an event that Ctrl-C or SIGTERM sets."""
    handler, stop = logging.StreamHandler(), threading.Event()
    handler.setFormatter(_Plain())
    logging.basicConfig(handlers=[handler], level=logging.ERROR)
    logging.getLogger("tocsin").setLevel(logging.INFO)
    # Setting an event takes a lock that the interrupted thread may hold, so another thread does it.
    earlier = {
        number: signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield stop
    finally:
        for number, action in earlier.items():
            signal.signal(number, action)


def minute(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def describe_audit(verdict: "Verdict") -> str:
    return f"BROKEN: {verdict.problem}" if verdict.problem else f"{verdict.entries:,} entries, intact"


def print_verdict(folder: "Folder") -> None:
    verdict = folder.audit.verify()
    if verdict.problem:
        raise TocsinError(f"{folder.audit.path} is not intact: {verdict.problem}")
    print(f"{folder.audit.path}: {describe_audit(verdict)}. The last one's SHA-256 is {verdict.head}")
