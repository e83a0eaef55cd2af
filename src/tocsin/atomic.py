"""Outputs appear whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tocsin.errors import TocsinError


def check_output(path: Path, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work is done, an output that cannot be written or that would replace an input."""
    if path.is_dir():
        raise TocsinError(f"{path} is a folder; name a file to write")
    if not path.parent.is_dir():
        raise TocsinError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(path.resolve().parent, os.W_OK):
        raise TocsinError(f"cannot write {path}: its folder is read-only to this user")
    if not path.exists():
        return
    if not path.is_file():
        raise TocsinError(f"{path} is not an ordinary file; name a file to write")
    for source in inputs:
        if isinstance(source, str | os.PathLike) and path.resolve().is_relative_to(Path(source).resolve()):
            raise TocsinError(f"{path} is also an input; name another file to write")


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a scratch file that takes the place of `path` if the block succeeds. `private` makes it owner-only."""
    check_output(path)
    path = path.resolve()
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    scratch.touch(0o600 if private else 0o666, exist_ok=False)
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
