"""Starts a site's job process when a run needs one, starts it again if it dies, and ends it afterwards."""

import logging
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe

from tocsin.deployment.messages import RefusedError, Ticket, UnreachableError
from tocsin.deployment.site.folder import SiteFolder

log = logging.getLogger(__name__)

IDLE_SECONDS = 3600


@dataclass(frozen=True)
class _Job:
    #: The run, and the site's files as the job read them.
    purpose: tuple[Ticket, list[bytes]]
    process: subprocess.Popen[bytes]
    pipe: Connection


class Supervisor:
    def __init__(self, site: SiteFolder) -> None:
        self._site = site
        self._lock = threading.Lock()
        self._job: _Job | None = None
        self._used = time.monotonic()
        self._closed = False

    @property
    def process_id(self) -> int | None:
        return job.process.pid if (job := self._job) else None

    def handle(self, ticket: Ticket, message: bytes | None) -> bytes:
        """The job's reply. With no message, only get the job ready."""
        with self._lock:
            try:
                job = self._ready(ticket)
                if message is None:
                    return b""
                job.pipe.send_bytes(message)
                return job.pipe.recv_bytes()
            except (EOFError, ConnectionError):
                self._stop()
                raise UnreachableError("the job process ended; the next message starts another") from None
            finally:
                self._used = time.monotonic()

    def end(self, ticket: Ticket) -> None:
        if (job := self._job) and job.purpose[0] == ticket:
            job.process.kill()
        with self._lock:
            if self._job and self._job.purpose[0] == ticket:
                self._stop()
            self._site.snapshot_path(ticket.token).unlink(missing_ok=True)

    def end_if_idle(self) -> None:
        """The snapshot stays, since the run may yet go on."""
        if time.monotonic() - self._used > IDLE_SECONDS and self._lock.acquire(blocking=False):
            self._stop()
            self._lock.release()

    def close(self) -> None:
        self._closed = True
        while not self._lock.acquire(timeout=0.05):
            if job := self._job:
                job.process.kill()
        self._stop()
        self._lock.release()

    def _ready(self, ticket: Ticket) -> _Job:
        site = self._site
        purpose = ticket, [path.read_bytes() for path in (site.settings_path, site.membership_path)]
        if self._job and self._job.purpose == purpose:
            return self._job
        self._stop()
        if self._closed:
            raise UnreachableError("the service is stopping")
        site.drop_snapshots(but=ticket.token)
        pipe, theirs = Pipe()
        with theirs:
            arguments = [str(site.home), *ticket, str(theirs.fileno()), str(log.getEffectiveLevel())]
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tocsin.deployment.site.job", *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        job = self._job = _Job(purpose, process, pipe)
        if refusal := pipe.recv_bytes():
            self._stop()
            raise RefusedError(refusal.decode())
        return job

    def _stop(self) -> None:
        job, self._job = self._job, None
        if job:
            job.process.kill()
            job.process.wait()
            job.pipe.close()
