from ipaddress import ip_network
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli import reading as read
from tocsin.cli.detecting import HomeNetworkOption
from tocsin.cli.home import DEFAULT_HOME, HomeOption
from tocsin.cli.terminal import counted, print_json, say
from tocsin.errors import TocsinError

if TYPE_CHECKING:
    from tocsin.anonymization import Anonymized
    from tocsin.flows import ReadOptions

app = typer.Typer()

PolicyOption = Annotated[
    str | None,
    typer.Option(metavar="PRESET|FILE", help="A .toml file, or default, prefixes, site, binning or black-marker."),
]
KeyOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The key to pseudonyms.", show_default="HOME/anonymize.key")
]


@app.command()
@read.reads_flows
def anonymize(
    reading: "ReadOptions",
    inputs: read.InputsArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The table to write: .csv or .parquet.")],
    policy: PolicyOption = None,
    k: Annotated[
        int | None,
        typer.Option("--k", min=1, help="Search for the best policy under which each flow has this many like it."),
    ] = None,
    key: KeyOption = None,
    home: HomeOption = DEFAULT_HOME,
    home_network: HomeNetworkOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the policy and the counts as JSON.")] = False,
) -> None:
    """Write flows that are fit to share: pseudonyms for addresses, coarse times and sizes, and no other columns."""
    from tocsin import anonymization
    from tocsin.flows.networks import PRIVATE_NETWORKS

    try:
        networks = [ip_network(network) for network in home_network or ()] or list(PRIVATE_NETWORKS)
    except ValueError as error:
        raise TocsinError(f"--home-network: {error}") from None
    key = (key or home / anonymization.KEY_FILE).expanduser()
    had_key = key.exists()
    try:
        done = anonymization.anonymize(inputs, output, policy, k=k, key=key, home_networks=networks, reading=reading)
    finally:
        if key.exists() and not had_key:
            say(f"Made a new key, {key}. Keep it secret; the same key gives the same pseudonyms.")
    if done.policy.needs_key and key.stat().st_mode & 0o077:
        say(f"Other users can read the key {key}, and so undo the pseudonyms; run chmod 600 on it.")
    read.report_tally(done.tally)
    for hint in done.policy.hints:
        say(hint)
    if as_json:
        print_json(done.report())
    else:
        _print_summary(done, output)


@app.command()
def pseudonym(
    addresses: Annotated[list[str], typer.Argument(metavar="ADDRESS...", help="Addresses, or their pseudonyms.")],
    policy: PolicyOption = None,
    key: KeyOption = None,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Print an address's pseudonym, or the IPv4 address behind a pseudonym. It needs the key."""
    from tocsin.anonymization import KEY_FILE, Anonymizer, load_policy
    from tocsin.settings import read_toml
    from tocsin.site.home import SETTINGS
    from tocsin.site.settings import SiteSettings

    key, settings = (key or home / KEY_FILE).expanduser(), home.expanduser() / SETTINGS
    if not key.exists():
        raise TocsinError(f"there is no key at {key}; name the one that the flows were anonymised with")
    own = read_toml(SiteSettings, settings).anonymize if settings.exists() and not policy else None
    anonymizer = Anonymizer(own or load_policy(policy or "default"), key)
    for address in addresses:
        print(f"{address}\t{anonymizer.translate(address)}")


def _print_summary(done: "Anonymized", output: Path) -> None:
    print(f"Wrote {counted(done.flows, 'flow')} to {output}, and their policy to {done.policy_file}.")
    if done.dropped:
        say(f"Dropped: {', '.join(done.dropped)}")
    if done.blanked:
        print(f"{done.blanked:,} flows had fewer than {done.policy.k} like them, and lost their sensitive fields.")
    if done.left_out:
        print(f"{done.left_out:,} flows had fewer than {done.policy.k} like them, and were left out.")
    if done.unique:
        print(f"{done.unique:,} flows ({done.unique / done.flows:.1%}) are still unique in their sensitive fields.")
    else:
        print(f"0 flows are unique: each shares its sensitive fields with at least {done.k:,} others.")
