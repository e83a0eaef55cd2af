"""The options that give a command zero-trust context."""

from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tocsin.cli.reading import report_tally
from tocsin.errors import TocsinError

if TYPE_CHECKING:
    from tocsin.features.zero_trust import ZeroTrust

PANEL = "Zero trust"

PolicyOption = Annotated[
    Path | None,
    typer.Option(
        "--zero-trust", metavar="FILE", help="A policy: segments, and who may reach what.", rich_help_panel=PANEL
    ),
]
AuthLogOption = Annotated[
    Path | None,
    typer.Option("--auth-log", metavar="PATH", help="Logins, as JSON Lines or CSV.", rich_help_panel=PANEL),
]
PoliciesOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--zero-trust", metavar="FILE", help="A policy for all the sites, or one for each.", rich_help_panel=PANEL
    ),
]
AuthLogsOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--auth-log", metavar="PATH", help="Logins for all the sites, or for each in turn.", rich_help_panel=PANEL
    ),
]


def load_for_sites(
    policies: list[Path], auth_logs: list[Path], date_order: Literal["dmy", "mdy"] | None
) -> "ZeroTrust | list[ZeroTrust | None] | None":
    """A policy or log that is given once serves every site."""
    count = max(len(policies), len(auth_logs), 1)
    if {len(policies), len(auth_logs)} - {0, 1, count}:
        raise TocsinError("give each of --zero-trust and --auth-log once, or once for each site")
    pairs = zip(cycle(policies or [None]), cycle(auth_logs or [None]))
    trusts = [load_zero_trust(policy, auth_log, date_order) for policy, auth_log in islice(pairs, count)]
    return trusts if count > 1 else trusts[0]


def load_zero_trust(
    policy: Path | None, auth_log: Path | None, date_order: Literal["dmy", "mdy"] | None = None
) -> "ZeroTrust | None":
    if policy is None:
        if auth_log:
            raise TocsinError("--auth-log needs a policy; give --zero-trust")
        return None
    from tocsin.features.zero_trust import ZeroTrust, ZeroTrustSettings

    trust = ZeroTrust.load(ZeroTrustSettings(policy=policy, auth_log=auth_log, date_order=date_order))
    if trust.log:
        report_tally(trust.log.tally, str(auth_log))
    return trust
