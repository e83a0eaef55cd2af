from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.deployed import JsonOption, as_service, describe_audit, minute, print_verdict, require_linux
from tocsin.cli.home import DEFAULT_HOME, HomeOption
from tocsin.cli.reading import report_tally
from tocsin.cli.terminal import plain, print_json, print_table, say
from tocsin.errors import TocsinError

app = typer.Typer()
site = typer.Typer(no_args_is_help=True, callback=require_linux)
app.add_typer(site, name="site", help="Take part in a federation, under your own rules.")


@site.command()
def join(
    invitation: Annotated[Path, typer.Argument(metavar="INVITATION", help="The file that the hub's operator sent.")],
    data: Annotated[
        list[Path] | None, typer.Option(metavar="INPUT", help="A file or folder of labelled flows. Repeatable.")
    ] = None,
    new_key: Annotated[
        bool, typer.Option("--new-key", help="Replace this site's key. The others must pin it again.")
    ] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Make this site's key, and have the hub certify it."""
    from tocsin.deployment.site import enrolment

    folder = enrolment.join(home, invitation, data=data or (), new_key=new_key)
    print(f"Joined {folder.membership.hub}. This site's rules are in {folder.settings_path}.")
    print("Give this line to the other sites yourself, never through the hub:")
    print(f"\n  {folder.site_name}={folder.fingerprint}\n")
    print("Next: `tocsin site pin` with their lines, `tocsin site check`, then `tocsin site run`.")


@site.command()
def pin(
    lines: Annotated[
        list[str] | None, typer.Argument(metavar="NAME=FINGERPRINT...", help="As each site's operator gave it to you.")
    ] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Unpin this site. Repeatable.")] = None,
    exact_too: Annotated[
        bool, typer.Option("--exact-too", help="Go on answering exactly, though the roster has changed.")
    ] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Name the sites that this one sums with. Every site must pin the same ones."""
    from tocsin.deployment import SiteFolder

    folder = SiteFolder.open(home)
    if lines or remove or exact_too:
        folder.pin(_pairs(lines or []), remove=remove or (), exact_too=exact_too)
    pinned = folder.membership.pinned
    print_table(
        ("Site", "Fingerprint"), sorted({**pinned, f"{folder.site_name} (this site)": folder.fingerprint}.items())
    )
    if len(pinned) + 1 < (least := folder.settings.rules.least_sites):
        say(f"This site answers only in sums of {least} or more sites: pin {least - len(pinned) - 1} more.")
    if folder.membership.exact_withheld:
        say(
            "This site now answers only with noise: exact sums before and after a change of roster give away the site "
            "that came or went. If that site agrees, run `tocsin site pin --exact-too`."
        )


@site.command()
def check(home: HomeOption = DEFAULT_HOME) -> None:
    """Read this site's flows as a run would, and show what it would train on. Nothing is sent."""
    import numpy as np

    from tocsin.deployment import SiteFolder
    from tocsin.deployment.site.examples import gather
    from tocsin.flows import Tally
    from tocsin.methods.fitting import by_class

    folder, tally = SiteFolder.open(home), Tally()
    examples = gather(folder, tally)
    report_tally(tally)
    if not len(examples):
        raise TocsinError(f"this site has no labelled flows; see `data` and [reading] in {folder.settings_path}")
    rows = [(name, f"{count:,}") for name, count in by_class(np.bincount(examples.classes)).items()]
    print_table(("Class", "Flows"), rows, right=["Flows"])
    print(plain(f"\nFeatures that its rules let into sums: {', '.join(examples.codes)}"))


@site.command()
def run(home: HomeOption = DEFAULT_HOME) -> None:
    """Connect to the hub and answer it, within this site's rules, until stopped."""
    from tocsin.deployment import SiteFolder
    from tocsin.deployment.site.service import serve

    with as_service() as stop:
        serve(SiteFolder.open(home), stop)


@site.command()
def status(as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """Show the connection, the privacy budget and the latest runs."""
    from tocsin.deployment import SiteFolder, site_status

    state = site_status(SiteFolder.open(home, member=False))
    if as_json:
        print_json(state.model_dump(mode="json"))
        return
    rules, expires, model = state.rules, state.certificate_expires, state.model
    facts = {
        "Site": f"{state.name}={state.fingerprint}" if state.name else "in no federation",
        "Service": state.connection,
        "Certificate": f"until {expires:%Y-%m-%d}" if expires else "none",
        "Pinned": ", ".join(state.pinned) or "none: see `tocsin site pin`",
        "Answers": f"{'with or without' if rules.exact else 'with'} noise, in sums of {rules.least_sites} or more sites"
        + (", or alone (collect)" if rules.collect else "")
        + ("; exact ones are withheld, see `tocsin site pin`" if state.exact_withheld else ""),
        "Budget": f"epsilon {state.epsilon_spent:.2f} of {rules.epsilon:g} spent; "
        f"one more run may take up to {state.epsilon_left:.2f}",
        "Model": f"from run {model.run}, {minute(model.finished)}" if model else "none yet",
        "Audit log": describe_audit(state.audit),
    }
    for name, fact in facts.items():
        print(plain(f"{name:<12} {fact}"))
    rows = [
        (
            minute(run.started),
            run.answers,
            run.exact,
            run.unmasked,
            f"{run.bytes / 1e6:.1f}",
            f"{run.epsilon:.2f}",
            run.refusal,
        )
        for run in state.runs[:10]
    ]
    if rows:
        numbers = "Answers", "Exact", "Unmasked", "MB", "Epsilon"
        print()
        print_table(("Run", *numbers, "Refused"), rows, right=numbers)


@site.command()
def sent(
    last: Annotated[int, typer.Option(min=0, help="Show only this many of the latest; 0 shows all.")] = 0,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """List the messages that have left this site."""
    from tocsin.deployment import SiteFolder
    from tocsin.deployment.status import sent_messages

    messages = list(sent_messages(SiteFolder.open(home, member=False)))[-last:]
    if as_json:
        print_json([message.model_dump(mode="json") for message in messages])
        return
    for message in messages:
        time = f"{message.time.astimezone():%Y-%m-%d %H:%M:%S}"
        print(plain(f"{time}  {message.kind:<8}{message.bytes:>11,} B  {message.sha256[:12]}  {message.summary}"))


@site.command()
def renew(home: HomeOption = DEFAULT_HOME) -> None:
    """Get a fresh certificate now. `tocsin site run` does this by itself, two months before the old one ends."""
    from tocsin.deployment import SiteFolder
    from tocsin.deployment.site import enrolment

    enrolment.renew(folder := SiteFolder.open(home))
    print(f"The certificate now lasts until {folder.certificate.not_valid_after_utc:%Y-%m-%d}.")


@site.command()
def leave(home: HomeOption = DEFAULT_HOME) -> None:
    """Leave the federation. The key, the privacy ledger, the audit log and the models stay."""
    from tocsin.deployment import SiteFolder
    from tocsin.deployment.site import enrolment

    folder = SiteFolder.open(home)
    name, trouble = folder.site_name, enrolment.leave(folder)
    if trouble:
        say(f"The hub was not told ({trouble}); ask its operator to revoke {name}.")
    print(f"Left. The other sites should run `tocsin site pin --remove {name}`.")


@site.command()
def verify(home: HomeOption = DEFAULT_HOME) -> None:
    """Check the audit log, and the hub's signature on the shared model."""
    from tocsin.deployment import SiteFolder

    print_verdict(folder := SiteFolder.open(home, member=False))
    if seal := folder.verify_model():
        print(f"{folder.model_path}: signed by the hub as the model of run {seal.run}.")


@site.command()
def backup(
    output: Annotated[Path, typer.Argument(metavar="FILE", help="Keep it secret: the key in it is not encrypted.")],
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Write this site's key, rules, privacy ledger, audit log and store to one file."""
    from tocsin.deployment import SiteFolder
    from tocsin.deployment.backup import back_up

    back_up(SiteFolder.open(home, member=False), output)
    print(f"Wrote {output}. It holds this site's private key and its incidents: keep it secret.")


@site.command()
def restore(
    source: Annotated[Path, typer.Argument(metavar="FILE", help="The backup.")],
    spent: Annotated[
        list[float] | None,
        typer.Option(metavar="EPSILON", help="The epsilon of a run since the backup, once for each run; 0 for none."),
    ] = None,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Make a site from a backup."""
    from tocsin.deployment.backup import restore_site

    if not spent:
        raise TocsinError(
            "an old ledger would give privacy budget back: add --spent EPSILON for each run since the backup "
            "(`tocsin hub status` lists them), or --spent 0 if there was none"
        )
    restore_site(home, source, spent_since=spent)
    print(f"Restored the site into {home}.")


def _pairs(lines: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for line in lines:
        name, equals, fingerprint = (part.strip() for part in line.partition("="))
        if not equals:
            raise TocsinError(f"{line!r} is not NAME=FINGERPRINT, as `tocsin site status` prints it at the other site")
        if pairs.setdefault(name.lower(), fingerprint) != fingerprint:
            raise TocsinError(f"{name} is given twice")
    return pairs
