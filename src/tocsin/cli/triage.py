"""What the commands that work on a site's store share."""

import getpass
import os
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from tocsin.cli.terminal import print_table

if TYPE_CHECKING:
    import polars as pl


def user() -> str:
    """The name that goes into the store's log."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"


def when(written: str | None, direction: int) -> datetime | None:
    """A date or time, or a span such as 7d ahead of now (`direction` 1) or behind it (-1)."""
    from tocsin.site.query import read_moment

    return None if written is None else read_moment(written, direction)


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
