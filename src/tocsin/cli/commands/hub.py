from pathlib import Path
from typing import Annotated

import typer

from tocsin.atomic import check_output
from tocsin.cli import training as shared
from tocsin.cli.deployed import JsonOption, as_service, describe_audit, minute, print_verdict, require_linux
from tocsin.cli.home import DEFAULT_HOME, HomeOption
from tocsin.cli.terminal import plain, print_json, print_table, progress, say
from tocsin.errors import TocsinError

app = typer.Typer()
hub = typer.Typer(no_args_is_help=True, callback=require_linux)
app.add_typer(hub, name="hub", help="Run a federation: admit sites, and train with them.")


@hub.command()
def create(
    address: Annotated[str, typer.Argument(metavar="HOST[:PORT]", help="Where the sites will reach this machine.")],
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where to listen, if not on every interface at that port.")
    ] = None,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Make a hub: its key, its certificate and its settings."""
    from tocsin.deployment import HubFolder

    folder = HubFolder.create(home, address, listen)
    print(f"Made a hub that will listen on {folder.settings.listen}. Its settings are in {folder.settings_path}.")
    print("Next: `tocsin hub invite NAME...`, then `tocsin hub run`.")


@hub.command()
def invite(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="The sites' names, such as north.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write NAME.invitation in.")] = Path(),
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Write an invitation for each site. Each works once, for seven days; send it privately."""
    from tocsin.deployment import HubFolder

    for path in HubFolder.open(home).invite(names, output):
        print(f"Wrote {path}")
    print("Send each privately. With the hub running, its site runs `tocsin site join FILE`.")


@hub.command()
def run(home: HomeOption = DEFAULT_HOME) -> None:
    """Serve the sites until stopped. An unfinished run is resumed."""
    from tocsin.deployment import HubFolder
    from tocsin.deployment.hub.service import serve

    with as_service() as stop:
        serve(HubFolder.open(home), stop)


@hub.command()
def train(
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Also write the model here.")] = None,
    method: Annotated[str | None, typer.Option(help="The method to train.")] = None,
    settings: shared.SetOption = None,
    epsilon: Annotated[float | None, typer.Option(help="What the run takes from each site's privacy budget.")] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Add no noise. Every site must allow it.")] = False,
    sites: Annotated[
        list[str] | None, typer.Option("--site", metavar="NAME", help="Train with only these. Repeatable.")
    ] = None,
    rule: shared.RuleOption = None,
    bad_sites: shared.BadOption = 1,
    over: shared.OverOption = "groups",
    validate: shared.ValidateOption = None,
    anonymize: Annotated[
        str | None, typer.Option(metavar="PRESET|FILE", help="The anonymisation policy that the sites have agreed on.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="It never seeds the noise.")] = None,
    wait: Annotated[bool, typer.Option(help="Wait for the run to end. It goes on if you stop waiting.")] = True,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Train with the sites, and send them the signed model. What is left out here comes from hub.toml."""
    from tocsin.anonymization import load_policy
    from tocsin.deployment import HubFolder

    folder = HubFolder.open(home)
    if output and not wait:
        raise TocsinError("--output needs the run's end, so it cannot go with --no-wait")
    if output:
        check_output(output, [folder.path, anonymize])
    given = {
        "method": method,
        "settings": shared.parse_settings(settings),
        "epsilon": epsilon,
        "exact": exact or None,
        "sites": sites,
        "defence": shared.parse_defence(rule, bad_sites, over),
        "validation": validate and str(validate.absolute()),
        "anonymization": anonymize and load_policy(anonymize),
        "seed": seed,
    }
    result = folder.ask_for_run(**{name: value for name, value in given.items() if value is not None})
    say(f"Run {result.number} is queued, with {', '.join(result.plan.sites)}.")
    if wait:
        with progress() as report:
            result = folder.follow(result.number, report)
    if output:
        folder.export(result.number, output)
    if as_json:
        print_json(result.model_dump(mode="json"))
    elif wait:
        noise = "exact" if result.plan.exact else f"epsilon {result.epsilon_spent:.2f}"
        megabytes = (result.upload_bytes_per_site or 0) / 1e6
        print(f"Run {result.number}: {result.sums} sums ({noise}), at most {megabytes:.1f} MB sent by a site.")
        print(f"The model is {output or folder.model_path(result.number)}.")
    if result.state == "held":
        raise TocsinError(f"the model is held back: {result.remark}. `tocsin hub publish {result.number}` sends it")
    if result.remark:
        say(f"The run {result.remark}.")


@hub.command()
def status(as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """Show the sites and the latest runs."""
    from tocsin.deployment import HubFolder, hub_status

    state = hub_status(HubFolder.open(home))
    if as_json:
        print_json(state.model_dump(mode="json"))
        return
    print(f"The hub at {state.address} is {'running' if state.running else 'not running'}.")
    if state.next_run:
        print(f"It retrains at {minute(state.next_run)}.")
    print(plain(f"Audit log: {describe_audit(state.audit)}.\n"))
    sites = [(site.name, site.state, f"{site.expires:%Y-%m-%d}", site.fingerprint) for site in state.sites]
    print_table(("Site", "State", "Expires", "Fingerprint"), sites)
    runs = [
        (
            run.number,
            minute(run.asked),
            run.plan.method,
            "exact" if run.plan.exact else run.plan.epsilon,
            run.state,
            f"{run.stage} ({run.done}/{run.total})" if run.state == "running" else run.remark,
        )
        for run in state.runs
    ]
    if runs:
        print()
        print_table(("Run", "Asked", "Method", "Epsilon", "State", "Remark"), runs)


@hub.command()
def cancel(home: HomeOption = DEFAULT_HOME) -> None:
    """End the unfinished run. What it spent of the sites' budgets stays spent."""
    from tocsin.deployment import HubFolder

    print(f"Cancelled run {HubFolder.open(home).cancel()}.")


@hub.command()
def publish(
    number: Annotated[int, typer.Argument(metavar="RUN", min=1, max=1 << 62, help="Its number.")],
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Send the sites a model that was held back because it failed a check."""
    from tocsin.deployment import HubFolder

    HubFolder.open(home).publish(number)
    print(f"Published the model of run {number}.")


@hub.command()
def revoke(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The site's name, such as north.")],
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Shut a site out at once, and its key for good."""
    from tocsin.deployment import HubFolder

    HubFolder.open(home).revoke(name)
    print(f"Revoked {name}. The other sites should run `tocsin site pin --remove {name}`.")


@hub.command()
def verify(home: HomeOption = DEFAULT_HOME) -> None:
    """Check that no entry of the audit log was changed, moved or removed."""
    from tocsin.deployment import HubFolder

    print_verdict(HubFolder.open(home))


@hub.command()
def backup(
    output: Annotated[Path, typer.Argument(metavar="FILE", help="Keep it secret: the key in it is not encrypted.")],
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Write the hub's key, records, models and audit log to one file."""
    from tocsin.deployment import HubFolder
    from tocsin.deployment.backup import back_up

    back_up(HubFolder.open(home), output)
    print(f"Wrote {output}. It holds the hub's private key: keep it secret.")


@hub.command()
def restore(
    source: Annotated[Path, typer.Argument(metavar="FILE", help="The backup.")], home: HomeOption = DEFAULT_HOME
) -> None:
    """Make a hub from a backup."""
    from tocsin.deployment.backup import restore_hub

    restore_hub(home, source)
    print(f"Restored the hub into {home}. Revoke again any site that was revoked since the backup.")
