"""The secret behind pseudonyms and shifted times. It is kept in a file of its own, and written nowhere else."""

import hmac
import os
import re
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tocsin.errors import TocsinError

KEY_BYTES = 32
#: The key's name in a site's home.
KEY_FILE = "anonymize.key"


@dataclass(frozen=True)
class Key:
    secret: bytes = field(repr=False)

    def __post_init__(self) -> None:
        if len(self.secret) != KEY_BYTES:
            raise TocsinError(f"a key has {KEY_BYTES} bytes, not {len(self.secret)}")

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        """The key in a file, which is made first, for its owner's eyes only, if there is none."""
        path = Path(path).expanduser()
        try:
            if not path.exists():
                _make(path)
            with path.open("rb") as file:
                written = file.read(1024)
        except OSError as error:
            raise TocsinError(f"cannot use the key {path}: {error.strerror}") from None
        if digits := re.fullmatch(rb"\s*(?:0x)?([0-9a-fA-F]{64})\s*", written):
            return cls(bytes.fromhex(digits[1].decode()))
        if len(written) == KEY_BYTES:
            return cls(written)
        raise TocsinError(f"{path} is not a key: a key file holds 64 hexadecimal digits, or {KEY_BYTES} bytes")

    def derive(self, purpose: str) -> bytes:
        """A key that tells nothing of the keys for other purposes."""
        return hmac.digest(self.secret, f"tocsin {purpose}".encode(), "sha256")


def _make(path: Path) -> None:
    """Linking never replaces a file, so two programs that start together end up with the same key."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".key") as scratch:
        print(secrets.token_hex(KEY_BYTES), file=scratch, flush=True)
        os.fsync(scratch.fileno())
        with suppress(FileExistsError):
            os.link(scratch.name, path)
