from typing import Annotated, Literal

import typer

from tocsin.cli.home import DEFAULT_HOME, HomeOption
from tocsin.cli.terminal import counted, plain, print_table, say
from tocsin.cli.triage import print_stored, shown, user, when

app = typer.Typer()
incidents = typer.Typer()
app.add_typer(incidents, name="incidents")

_IdArgument = Annotated[str, typer.Argument(metavar="ID", help="An incident's id, or its first digits.")]


def _word(written: str | None) -> str | None:
    return written and written.strip().lower()


@incidents.callback(invoke_without_command=True)
def list_incidents(
    context: typer.Context,
    status: Annotated[
        list[str] | None,
        typer.Option(help="open, investigating, closed, allowed or all.", show_default="open and investigating"),
    ] = None,
    family: Annotated[str | None, typer.Option(help="Such as scan.")] = None,
    severity: Annotated[str | None, typer.Option(help="low, medium, high or critical; or worse.")] = None,
    address: Annotated[str | None, typer.Option(help="An address or network, at either end.")] = None,
    port: Annotated[int | None, typer.Option(help="A destination port.")] = None,
    owner: Annotated[str | None, typer.Option(help="Who has taken it up.")] = None,
    since: Annotated[str | None, typer.Option(help="A date or time in UTC, or an age such as 12h or 7d.")] = None,
    order: Annotated[Literal["risk", "time"], typer.Option(help="What comes first.")] = "risk",
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many to show.")] = 50,
    output_format: Annotated[Literal["table", "json", "eve", "ocsf"], typer.Option(help="How to print.")] = "table",
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """List the incidents that `watch` has stored, or work on one."""
    if context.invoked_subcommand:
        # `--home` may stand before the subcommand as well as after it.
        context.default_map = {context.invoked_subcommand: {"home": home}}
        return
    from tocsin.response import outputs
    from tocsin.settings import check
    from tocsin.site import Home, Query

    given = {"family": family, "severity": _word(severity), "address": address, "port": port, "owner": owner}
    wanted = [_word(each) for each in status or ("open", "investigating")]
    statuses = {} if "all" in wanted else {"status": wanted}
    query = check(Query, {**given, **statuses, "since": when(since, -1)}, "the filter")
    with Home(home, create=False) as site:
        found, total = site.incidents.find(query, order=order, limit=limit), site.incidents.count(query)
    if output_format == "json":
        print(found.write_json())
    elif output_format != "table":
        print(*(f"{line}\n" for line in getattr(outputs, output_format)(found)), sep="", end="")
    elif len(found):
        print_stored(found)
    say(f"{len(found):,} of {counted(total, 'incident')}")


@incidents.command()
def show(incident: _IdArgument, home: HomeOption = DEFAULT_HOME) -> None:
    """Show an incident: what drove it, its sample flows, and who did what."""
    from tocsin.response.outputs.records import records
    from tocsin.site import Change, Home, Query

    with Home(home, create=False) as site:
        incident = site.incidents.resolve(incident)
        (found,) = records(site.incidents.find(Query(ids=(incident,))))
        history = site.triage.history(incident)
    facts = {
        "Severity": f"{found['severity']}, risk {found['risk']:.2f}",
        "ATT&CK": found["technique"] and f"{found['technique']} {found['technique_name']} ({found['tactic_name']})",
        "When": found["first"] and f"{found['first']:%Y-%m-%d %H:%M:%S} to {found['last']:%Y-%m-%d %H:%M:%S} UTC",
        "Size": ", ".join(counted(found[f"{noun}s"], noun) for noun in ("flow", "source", "target", "port")),
        "Status": found["status"] + (f" by entry {found['allowed_by']}" if found["allowed_by"] else ""),
        "Owner": found["owner"],
        "Verdict": found["true_family"] or found["verdict"],
    }
    lines = [f"{incident}  {found['title']}", *(f"{name:9} {fact}" for name, fact in facts.items() if fact)]
    print(plain("\n".join([*lines, *(f"  - {driver['text']}" for driver in found["drivers"])])))
    if found["samples"]:
        columns = "src_addr", "src_port", "dst_addr", "dst_port", "protocol", "src_bytes", "dst_bytes", "community_id"
        print()
        print_table(
            ("Start (UTC)", "From", "Port", "To", "Port", "Protocol", "Sent", "Received", "Community ID"),
            ([shown(flow["start"]), *(flow[name] for name in columns)] for flow in found["samples"]),
        )
    if history:
        print()
        print_table(
            ("Change", "When (UTC)", "Who", "What"),
            (
                (number, shown(at), who, Change.model_validate_json(what) if kind == "triage" else what)
                for number, at, who, kind, what in history
            ),
        )


@incidents.command("set")
def set_incidents(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Incidents' ids, or their first digits.")],
    status: Annotated[str | None, typer.Option(help="open, investigating or closed.")] = None,
    owner: Annotated[str | None, typer.Option(help="Who takes it up; empty for nobody.")] = None,
    verdict: Annotated[str | None, typer.Option(help="attack, benign or none. It is a label for training.")] = None,
    family: Annotated[str | None, typer.Option(help="What the attack really was.")] = None,
    note: Annotated[str | None, typer.Option(help="Add a note.")] = None,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Give incidents a status, an owner, a verdict or a note."""
    from tocsin.settings import check
    from tocsin.site import Change, Home, Query

    given = {"status": _word(status), "owner": owner, "verdict": _word(verdict), "family": family, "note": note}
    change = check(Change, given, "the change")
    with Home(home, create=False) as site:
        query = check(Query, {"ids": [site.incidents.resolve(start) for start in ids]}, "the list")
        done = site.triage.apply(query, change, who=user())
    say(f"Changed {counted(done.incidents, 'incident')}. To take it back: tocsin incidents undo {done.action}")


@incidents.command()
def undo(change: Annotated[int, typer.Argument(min=1, help="Its number.")], home: HomeOption = DEFAULT_HOME) -> None:
    """Take back a change, wherever it has not been changed again."""
    from tocsin.site import Home

    with Home(home, create=False) as site:
        say(f"Undid change {change} in {counted(site.triage.undo(change, who=user()), 'incident')}")
