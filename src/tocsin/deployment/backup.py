"""One zip file of everything that a hub or a site could not make again. It holds the private key."""

import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from tocsin.anonymization import KEY_FILE
from tocsin.atomic import check_output, replacing
from tocsin.deployment.folder import Folder
from tocsin.deployment.hub.folder import HubFolder
from tocsin.deployment.site.folder import SiteFolder
from tocsin.errors import TocsinError
from tocsin.federation.privacy import mu_squared
from tocsin.site.home import SETTINGS, STORE

FORMAT_VERSION = 1
_KEPT = (".crt", ".head", ".jsonl", ".key", ".model", ".seal", ".sqlite", ".toml")


def back_up(folder: Folder, output: Path) -> None:
    """Safe while the service runs. A site's store, its settings for `watch` and its anonymisation key go in too."""
    check_output(output, [folder.path, *(folder.home / name for name in _beside(folder))])
    folder.audit.append("backed up")
    # In the order of their names, the audit log's head is copied before the log, so it is never ahead of it.
    own = sorted(path for path in folder.path.iterdir() if path.suffix in _KEPT)
    paths = own + [folder.home / name for name in _beside(folder) if (folder.home / name).exists()]
    with (
        replacing(output, private=True) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive,
        tempfile.TemporaryDirectory(dir=folder.path) as copies,
    ):
        archive.comment = _label(folder)
        for path in paths:
            source = _consistent_copy(path, Path(copies)) if path.suffix == ".sqlite" else path
            archive.write(source, path.relative_to(folder.home))


def restore_hub(home: Path, backup: Path) -> None:
    _restore(HubFolder(home), backup, ())


def restore_site(home: Path, backup: Path, *, spent_since: Sequence[float]) -> None:
    """`spent_since` has the epsilon of each run since the backup, which could otherwise be spent again."""
    if not all(0 <= epsilon <= 1000 for epsilon in spent_since):
        raise TocsinError("a run's epsilon is from 0 to 1000")
    _restore(SiteFolder(home), backup, [epsilon for epsilon in spent_since if epsilon])


def _restore(folder: Folder, backup: Path, spent_since: Sequence[float]) -> None:
    """The folder appears last and whole, with its ledger already raised."""
    if folder.path.exists():
        raise TocsinError(f"{folder.path} exists; restore into a new home, or move it away first")
    folder.home.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.home) as scratch:
        staged = type(folder)(Path(scratch))
        _unpack(backup, staged)
        beside = [name for name in _beside(folder) if (staged.home / name).exists()]
        if taken := [folder.home / name for name in beside if (folder.home / name).exists()]:
            raise TocsinError(f"{taken[0]} exists; restore into a new home, or move it away first")
        if isinstance(staged, SiteFolder):
            delta = staged.settings.rules.delta
            staged.ledger.raise_to(staged.ledger.spent() + sum(mu_squared(epsilon, delta) for epsilon in spent_since))
        staged.audit.append("restored", spent_since=list(spent_since))
        for name in [*beside, folder.name]:
            (staged.home / name).rename(folder.home / name)


def _unpack(backup: Path, staged: Folder) -> None:
    staged.make()
    try:
        with zipfile.ZipFile(backup) as archive:
            if archive.comment != _label(staged):
                raise TocsinError(f"{backup} is not a {staged.command}'s backup from this version of Tocsin")
            for name in archive.namelist():
                path = staged.home / name
                if name not in _beside(staged) and (path.parent != staged.path or path.suffix not in _KEPT):
                    raise TocsinError(f"{backup} holds {name!r}, which no backup does")
                path.touch(0o600)
                with archive.open(name) as source, path.open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError):
        raise TocsinError(f"{backup} is damaged, or is not a backup") from None


def _consistent_copy(path: Path, folder: Path) -> Path:
    try:
        with closing(sqlite3.connect(path, timeout=60)) as source, closing(sqlite3.connect(folder / path.name)) as copy:
            source.backup(copy)
    except sqlite3.Error as error:
        raise TocsinError(f"{path} cannot be copied: {error}") from error
    return folder / path.name


def _beside(folder: Folder) -> tuple[str, ...]:
    return (STORE, SETTINGS, KEY_FILE) if isinstance(folder, SiteFolder) else ()


def _label(folder: Folder) -> bytes:
    return f"tocsin {folder.command} backup {FORMAT_VERSION}".encode()
