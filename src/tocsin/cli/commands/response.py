from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli.home import DEFAULT_HOME, HomeOption
from tocsin.cli.terminal import plain, print_json, print_table, say
from tocsin.cli.triage import shown, user
from tocsin.errors import TocsinError

if TYPE_CHECKING:
    from tocsin.site import Block

app = typer.Typer()
response = typer.Typer(no_args_is_help=True, help="See, approve and undo blocks, and the rules behind them.")
app.add_typer(response, name="response")

BlockArgument = Annotated[int, typer.Argument(metavar="BLOCK", min=1, help="Its number in `tocsin response list`.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
LimitOption = Annotated[int, typer.Option(min=1, max=1_000_000, help="The most to show.")]


@response.command("list")
def list_blocks(
    everything: Annotated[bool, typer.Option("--all", help="Also those that have ended.")] = False,
    limit: LimitOption = 50,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Show the blocks that are proposed or in force, the latest first."""
    from tocsin.site import Home
    from tocsin.site.blocks import UNFINISHED

    with Home(home, create=False) as site:
        blocks = site.responses.blocks(states=None if everything else UNFINISHED, limit=limit)
        decisions = [site.responses.decision(block.incident) for block in blocks]
        escalated = site.responses.escalated(limit)
    rules = [decision.rules if decision else [] for decision in decisions]
    if as_json:
        print_json([block._asdict() | {"rules": names} for block, names in zip(blocks, rules, strict=True)])
    elif blocks:
        rows = (
            (
                *(block.number, block.address, ": ".join(filter(None, (block.state, block.error)))),
                *(block.ended_by or block.approved_by, shown(block.ended or block.expires)),
                *(block.incident[:8], ", ".join(names)),
            )
            for block, names in zip(blocks, rules, strict=True)
        )
        print_table(("Block", "Address", "State", "By", "Until (UTC)", "Incident", "Rules"), rows)
    else:
        say("There are no blocks.")
    if escalated:
        say(f"Escalated: {', '.join(incident[:8] for incident in escalated)}. See `tocsin response show INCIDENT`.")


@response.command()
def show(
    incident: Annotated[str, typer.Argument(help="The start of its id.")],
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Show an incident's summary, the guardrail's decision with its rules, and its blocks."""
    from tocsin.site import Home, Query

    with Home(home, create=False) as site:
        row = site.incidents.find(Query(ids=(site.incidents.resolve(incident),))).row(0, named=True)
        summary, decision = site.summaries.of(row), site.responses.decision(row["id"])
        blocks = site.responses.blocks(row["id"])
    reasons = decision.reasons if decision else ()
    if as_json:
        print_json(
            {
                "incident": row["id"],
                "summary": summary._asdict(),
                "zero_trust": row["zero_trust"],
                "action": decision and decision.action,
                "reasons": [reason._asdict() for reason in reasons],
                "blocks": [block._asdict() for block in blocks],
            }
        )
        return
    lines = [summary.text, *([f"(Written by the language model {summary.model}.)"] if summary.model else []), ""]
    lines.append(f"Decision: {decision.action if decision else 'none yet; `tocsin watch` makes it'}")
    lines += [f"  {' '.join(filter(None, (r.effect, r.address)))} ({r.rule}): {r.text}" for r in reasons]
    lines += [f"Block {block.number} of {block.address}: {block.state}" for block in blocks]
    print(plain("\n".join(lines)))


@response.command()
def approve(number: BlockArgument, home: HomeOption = DEFAULT_HOME) -> None:
    """Make a proposed block, or an ended one anew. It expires by itself."""
    from tocsin.site import Home

    with Home(home, create=False) as site:
        block = site.responses.approve(number, who=user())
    _check_done(block)
    say(f"{block.address} is blocked until {shown(block.expires)} UTC. To lift it: tocsin response undo {block.number}")


@response.command()
def undo(number: BlockArgument, home: HomeOption = DEFAULT_HOME) -> None:
    """Lift a block, or decline a proposed one."""
    from tocsin.site import Home

    with Home(home, create=False) as site:
        block = site.responses.undo(number, who=user())
    _check_done(block)
    say(f"{'Lifted' if block.approved else 'Declined'} {block}.")


@response.command()
def log(limit: LimitOption = 50, as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """Show who did what, the latest first."""
    from tocsin.site import Home

    with Home(home, create=False) as site:
        actions = site.store.actions("response", limit)
    if as_json:
        print_json([{name: action[name] for name in ("at", "who", "what")} for action in actions])
    else:
        print_table(("When (UTC)", "Who", "What"), ((shown(a["at"]), a["who"], a["what"]) for a in actions))


@response.command()
def check(home: HomeOption = DEFAULT_HOME) -> None:
    """Check the rule files, the zero-trust policy and the authentication log, and list the rules."""
    from tocsin.cli.zero_trust import load_zero_trust
    from tocsin.response.guardrail import Guardrail
    from tocsin.site import Home

    if not home.expanduser().exists():
        raise TocsinError(f"there is no home {home}, so there is nothing to check")
    with Home(home) as site:
        settings = site.settings
    problems = []
    try:
        with Guardrail(Guardrail.read(settings.response.rules)) as guardrail:
            rules = guardrail.rules
    except TocsinError as error:
        problems.append(str(error))
    try:
        if trust := settings.zero_trust:
            load_zero_trust(trust.policy, trust.auth_log, trust.date_order)
    except TocsinError as error:
        problems.append(str(error))
    if problems:
        raise TocsinError("\n".join(problems))
    print_table(("Rule", "Says"), rules.items())
    if settings.response.enforce:
        say("Blocks that no rule holds back are made at once.")
    else:
        say("Blocks wait for approval." if settings.response.enforcers else "No firewall is set, so none is changed.")


def _check_done(block: "Block") -> None:
    if block.state in ("approved", "lifting"):
        why = block.error or "`tocsin watch` has not got to it yet"
        raise TocsinError(f"{block} is {block.state}, but the firewall has not followed: {why}. Watch keeps trying.")
