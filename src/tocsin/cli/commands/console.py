import os
import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from tocsin.cli.home import DEFAULT_HOME, HomeOption, open_home
from tocsin.cli.terminal import print_json, print_table, say
from tocsin.cli.triage import shown, user, when

app = typer.Typer()
console = typer.Typer()
token = typer.Typer(no_args_is_help=True, help="Issue, list and revoke the tokens that open the console and its API.")
app.add_typer(console, name="console")
console.add_typer(token, name="token")


@console.callback(invoke_without_command=True)
def serve(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=0, max=65535, help="With 0, any free one.")] = 8470,
    listen: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs TLS.")] = "127.0.0.1",
    certificate: Annotated[Path | None, typer.Option(metavar="FILE", help="A TLS certificate chain, as PEM.")] = None,
    key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its private key.")] = None,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Triage incidents in a browser, or through the JSON API under /api/."""
    if context.invoked_subcommand:
        # `--home` may stand before the subcommands as well as after them.
        context.default_map = {"token": {name: {"home": home} for name in ("issue", "list", "revoke")}}
        return
    from tocsin.console.launch import launch

    def announce(url: str, first: str | None) -> None:
        say(f"The console of {home} is at {url}; Ctrl-C stops it.")
        if first:
            say("Sign in with this link. Keep its token as you would a password: it is not shown again.")
            print(f"{url}/sign-in?token={first}")
        else:
            say("For a token to sign in with:")
            say(f"  tocsin console token issue NAME --role responder --home {shlex.quote(str(home))}")

    # systemd names its journal so when the output goes there, and that is no place for a token.
    output = os.fstat(1)
    reader = None if os.environ.get("JOURNAL_STREAM") == f"{output.st_dev}:{output.st_ino}" else user()
    launch(
        partial(open_home, home),
        address=listen,
        port=port,
        certificate=certificate,
        key=key,
        user=reader,
        announce=announce,
    )


@token.command()
def issue(
    name: Annotated[str, typer.Argument(help="The person or script. It stands in the log beside what they do.")],
    role: Annotated[
        Literal["viewer", "analyst", "responder"],
        typer.Option(help="A viewer reads, an analyst triages, and a responder also blocks and changes the detector."),
    ] = "analyst",
    expires: Annotated[str | None, typer.Option(help="A date or time in UTC, or a span such as 90d.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Revoke the token that this name has.")] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Print a new token, and nothing else, on standard output."""
    from tocsin.site.tokens import Tokens

    end = moment.timestamp() if (moment := when(expires, 1)) else None
    with open_home(home) as site:
        print(Tokens(site.store).issue(name, role, who=user(), expires=end, replace=replace))
    say(f"That token lets {name} into the console of {home} as {role}. It is not shown again.")


@token.command("list")
def list_tokens(
    as_json: Annotated[bool, typer.Option("--json", help="Print them as JSON.")] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Show who has been given a token."""
    from tocsin.site import Home
    from tocsin.site.tokens import Tokens

    with Home(home, create=False) as site:
        issued = Tokens(site.store).issued()
    if as_json:
        print_json([each._asdict() for each in issued])
        return
    rows = ((each.name, each.role, each.state, shown(each.issued), shown(each.expires)) for each in issued)
    print_table(("Name", "Role", "State", "Issued (UTC)", "Expires (UTC)"), rows)


@token.command()
def revoke(name: Annotated[str, typer.Argument(help="Whose token.")], home: HomeOption = DEFAULT_HOME) -> None:
    """Revoke a token at once, and sign out every browser that used it."""
    from tocsin.site import Home
    from tocsin.site.tokens import Tokens

    with Home(home, create=False) as site:
        Tokens(site.store).revoke(name, who=user())
    say(f"Revoked the token of {name}.")
