from typing import Annotated

import typer

from tocsin.cli.home import DEFAULT_HOME, HomeOption, open_home
from tocsin.cli.terminal import counted, print_json, print_table, say
from tocsin.cli.triage import print_stored, shown, user, when

app = typer.Typer()
allow = typer.Typer(no_args_is_help=True, help="Keep traffic that is known to be harmless out of incidents.")
app.add_typer(allow, name="allow")


@allow.command()
def add(
    reason: Annotated[str, typer.Option(help="Why this traffic is harmless.")],
    source: Annotated[str | None, typer.Option(help="An address or network that opens the flows.")] = None,
    destination: Annotated[str | None, typer.Option(help="An address or network that they go to.")] = None,
    port: Annotated[int | None, typer.Option(help="Their destination port.")] = None,
    family: Annotated[str | None, typer.Option(help="What they are flagged as, such as scan.")] = None,
    expires: Annotated[str | None, typer.Option(help="A date or time in UTC, or a span such as 30d.")] = None,
    preview: Annotated[bool, typer.Option("--preview", help="Show what it would hide, and add nothing.")] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Allow the flows that meet every condition given, and hide the past incidents made only of such flows."""
    from tocsin.settings import check
    from tocsin.site import Entry

    scope = {"source": source, "destination": destination, "port": port, "family": family}
    entry = check(Entry, {**scope, "reason": reason, "expires": when(expires, 1)}, "the entry")
    with open_home(home) as site:
        effect, is_anonymised = site.allow.preview(entry), site.settings.hides_addresses
        if preview:
            if effect.hidden:
                print_stored(effect.examples)
            say(f"It would hide {counted(effect.hidden, 'incident')}.")
        else:
            number, hidden = site.allow.add(entry, who=user())
            say(f"Added entry {number} ({entry}) to {site.path}. It hides {counted(hidden, 'past incident')}.")
    if effect.kept:
        say(f"It leaves {counted(effect.kept, 'matching incident')} in sight: taken up, or with other flows too.")
    elif not effect.hidden:
        say("No open incident matches it; check the entry if you expected one to.")
        if is_anonymised and (source or destination):
            say("This site anonymises addresses, so an entry must name them as incidents show them.")


@allow.command("list")
def list_entries(
    as_json: Annotated[bool, typer.Option("--json", help="Print them as JSON.")] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Show the entries, with the flows and incidents that each has kept out of sight."""
    from tocsin.site import Home

    with Home(home, create=False) as site:
        entries, active = site.allow.entries(), site.allow.active()
    if as_json:
        print_json([listed._asdict() | {"entry": listed.entry.model_dump(mode="json")} for listed in entries])
    elif entries:
        rows = (
            (
                *(listed.number, listed.entry, listed.entry.reason, listed.who),
                shown(listed.entry.expires) if listed.number in active else "expired",
                *(f"{listed.hits:,}", shown(listed.last_hit), f"{listed.incidents:,}"),
            )
            for listed in entries
        )
        headings = "Entry", "Allows", "Reason", "By", "Expires (UTC)", "Flows", "Last hit (UTC)", "Incidents"
        print_table(headings, rows, right={"Flows", "Incidents"})
    else:
        say("The allow-list is empty.")


@allow.command()
def remove(entry: Annotated[int, typer.Argument(min=1, help="Its number.")], home: HomeOption = DEFAULT_HOME) -> None:
    """Remove an entry, and open the incidents that it hid."""
    from tocsin.site import Home

    with Home(home, create=False) as site:
        reopened = site.allow.remove(entry, who=user())
    say(f"Removed entry {entry}, and opened {counted(reopened, 'incident')} again.")
