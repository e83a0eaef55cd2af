"""What the commands that work on a site's store share."""

import getpass
import os
import re
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from tocsin.cli.terminal import print_table
from tocsin.errors import TocsinError

if TYPE_CHECKING:
    import polars as pl

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def user() -> str:
    """The name that goes into the store's log."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"


def when(written: str | None, direction: int) -> datetime | None:
    """A date or time, or a span such as 7d ahead of now (`direction` 1) or behind it (-1)."""
    if written is None:
        return None
    if span := re.fullmatch(r"(\d{1,4}) ?([mhdw])", written.strip()):
        return datetime.now(UTC) + direction * timedelta(**{_UNITS[span[2]]: int(span[1])})
    try:
        return datetime.fromisoformat(written.strip())
    except ValueError:
        raise TocsinError(f"cannot read the time {written!r}; write 2027-03-01, 2027-03-01T14:00, 12h or 7d") from None


def shown(moment: datetime | float | None) -> str:
    if moment is None:
        return ""
    utc = moment.astimezone(UTC) if isinstance(moment, datetime) else datetime.fromtimestamp(moment, UTC)
    return f"{utc:%Y-%m-%d %H:%M:%S}"


def print_stored(incidents: "pl.DataFrame") -> None:
    rows = (
        (
            *(row["id"][:8], f"{row['risk']:.2f}", row["severity"], row["title"], f"{row['flows']:,}"),
            *(shown(row["last"]), ", ".join(filter(None, (row["status"], row["verdict"], row["owner"])))),
        )
        for row in incidents.iter_rows(named=True)
    )
    print_table(("Id", "Risk", "Severity", "What", "Flows", "Last (UTC)", "Status"), rows, right={"Flows"})
