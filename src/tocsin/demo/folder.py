"""The demo's folder. A rerun replaces the demo's own files, and nothing that anybody else put or changed there."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tocsin.atomic import replacing
from tocsin.errors import TocsinError

_RECORD = ".tocsin-demo"
_TITLE = b"SHA-256 of the files that tocsin demo wrote here, format 1"


@contextmanager
def filling(folder: Path, names: Collection[str]) -> Iterator[Path]:
    """Yield a scratch folder in which to write the files `names`. They move to `folder` if the block succeeds."""
    if folder.exists() and not folder.is_dir():
        raise TocsinError(f"{folder} is not a folder; name another with --folder")
    _own_digests(folder, names)
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(".part", ".", folder) as made:
        scratch = Path(made)
        yield scratch
        # Old and new are both on record before any file moves, so a run that is cut short blocks no later one.
        digests = _own_digests(folder, names) | {_digest(scratch / name) for name in names}
        with replacing(folder / _RECORD) as record:
            record.write_bytes(b"\n".join([_TITLE, *sorted(digests), b""]))
        for name in names:
            (scratch / name).replace(folder / name)


def _own_digests(folder: Path, names: Collection[str]) -> set[bytes]:
    """The digests of those of `names` that exist, each of which must be just as an earlier run left it."""
    record = folder / _RECORD
    recorded = record.read_bytes().splitlines() if _is_plain_file(record) else []
    if _is_taken(record) and recorded[:1] != [_TITLE]:
        raise _in_the_way(record)
    digests = set()
    for path in filter(_is_taken, (folder / name for name in names)):
        if not _is_plain_file(path) or (digest := _digest(path)) not in recorded:
            raise _in_the_way(path)
        digests.add(digest)
    return digests


def _in_the_way(path: Path) -> TocsinError:
    return TocsinError(
        f"the demo would replace {path}, which it did not write or which has changed since; "
        "move it, or name another folder with --folder"
    )


def _is_taken(path: Path) -> bool:
    return path.exists() or path.is_symlink()


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()
