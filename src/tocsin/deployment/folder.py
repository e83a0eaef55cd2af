"""What the hub's and a site's folders have in common: one key, an audit log, and at most one running service."""

import fcntl
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tocsin.deployment import keys
from tocsin.deployment.audit import AuditLog
from tocsin.errors import TocsinError


def toml_value(value: object) -> str:
    """JSON's text, numbers and lists are also TOML's."""
    return json.dumps(value, ensure_ascii=False)


class Folder:
    #: The folder's name under the home folder, and the command that runs its service.
    name: ClassVar[str]
    command: ClassVar[str]

    def __init__(self, home: Path) -> None:
        self.home = home.expanduser().absolute()
        self.path = self.home / self.name
        self.key_path = self.path / "private.key"
        self.hub_certificate_path = self.path / "hub.crt"
        self._lock_path = self.path / "service.lock"

    @property
    def key(self) -> Ed25519PrivateKey:
        return keys.read_key(self.key_path)

    @property
    def audit(self) -> AuditLog:
        return AuditLog(self.path, self.key)

    def make(self) -> None:
        self.home.mkdir(0o700, parents=True, exist_ok=True)
        self.path.mkdir(0o700, exist_ok=True)

    @contextmanager
    def serving(self) -> Iterator[Callable[[Any], None]]:
        """Be this folder's one service. Yields a call that leaves a note for `service_note`."""
        with self._lock_path.open("a+b", buffering=0) as lock:
            # `service_note` holds the lock for an instant.
            for _ in range(10):
                if _takes(lock, fcntl.LOCK_EX):
                    break
                time.sleep(0.05)
            else:
                raise TocsinError(f"`tocsin {self.command} run` is already running for {self.home}")

            def note(value: Any) -> None:
                lock.truncate(0)
                lock.write(json.dumps(value).encode())

            lock.truncate(0)
            yield note

    def service_note(self) -> tuple[bool, Any]:
        """Whether the service is running, and its last note."""
        with self._lock_path.open("a+b") as lock:
            if _takes(lock, fcntl.LOCK_SH):
                return False, None
            lock.seek(0)
            return True, json.loads(lock.read() or "null")


def _takes(lock: Any, how: int) -> bool:
    try:
        fcntl.flock(lock, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
