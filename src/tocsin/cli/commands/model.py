from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tocsin.cli.home import DEFAULT_HOME, HomeOption, open_home
from tocsin.cli.terminal import plain, print_json, print_table, say
from tocsin.cli.triage import shown, user
from tocsin.errors import TocsinError

app = typer.Typer()
model = typer.Typer(no_args_is_help=True, help="Try, adopt and roll back the shared models that `watch` uses.")
app.add_typer(model, name="model")


@model.command()
def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print it as JSON.")] = False, home: HomeOption = DEFAULT_HOME
) -> None:
    """Show each model's stage, how its trial is going, the threshold and recent drift."""
    from tocsin.site import Home
    from tocsin.site.adoption import Evidence
    from tocsin.site.engine import saved_threshold
    from tocsin.site.models import ON_TRIAL

    with Home(home, create=False) as site:
        models, threshold, drift = site.models.held(), saved_threshold(site), site.store.actions("drift", 5)
    trial = next((held for held in models if held.stage in ON_TRIAL), None)
    so_far = str(Evidence.model_validate_json(trial.evidence)) if trial and trial.evidence else None
    if as_json:
        listed = [held._asdict() | {"card": held.card.model_dump(mode="json")} for held in models]
        print_json(
            {
                "models": [{key: value for key, value in held.items() if key != "evidence"} for held in listed],
                "trial": so_far,
                "threshold": threshold and asdict(threshold),
                "drift": [{"at": row["at"], "what": row["what"]} for row in drift],
            }
        )
        return
    lines = [] if models else ["No shared model: the local baseline decides alone. Try one with `tocsin model offer`."]
    if models:
        rows = (
            (held.id, held.card.method, held.card.sites, held.stage, shown(held.since), held.why) for held in models
        )
        print_table(("Model", "Method", "Sites", "Stage", "Since (UTC)", "Why"), rows)
    if trial and so_far:
        lines.append(f"{trial.id} so far: {so_far}.")
    if trial and trial.stage == "waiting":
        lines.append("It waits for you: `tocsin model adopt` or `tocsin model reject`.")
    if threshold:
        volume = "" if threshold.alerts_per_day is None else f"; about {threshold.alerts_per_day:,.0f} alerts a day"
        lines.append(f"Threshold: risk {threshold.risk:.3g} ({threshold.basis}){volume}.")
    lines += [f"Drift, {shown(row['at'])}: {row['what']}." for row in drift]
    print(plain("\n".join(lines)))


@model.command()
def offer(
    file: Annotated[Path, typer.Argument(help="A model from `tocsin train` or a hub.")], home: HomeOption = DEFAULT_HOME
) -> None:
    """Put a model on trial: in shadow, then on a share of the traffic, and in full only if it does no worse."""
    from tocsin.methods import Model

    offered = Model.load(file)
    with open_home(home) as site:
        model_id = site.models.offer(offered, who=user())
        stage = next(held.stage for held in site.models.held() if held.id == model_id)
    if stage in ("dropped", "previous"):
        raise TocsinError(f"model {model_id} has had its turn here; to use it again: tocsin model adopt {model_id}")
    say(f"Model {model_id} is at the stage {stage}. Follow it with `tocsin model status`.")


@model.command()
def adopt(
    which: Annotated[
        str | None, typer.Argument(metavar="[FILE|ID]", help="The model.", show_default="the one on trial")
    ] = None,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Use a model in full now, with no further trial."""
    from tocsin.methods import Model

    given = Model.load(which) if which and Path(which).is_file() else None
    with open_home(home, create=bool(given)) as site, site.store.writing():
        model_id = site.models.adopt(site.models.offer(given, who=user()) if given else which, who=user())
    say(f"Model {model_id} is in use. To take it back: tocsin model rollback")


@model.command()
def reject(home: HomeOption = DEFAULT_HOME) -> None:
    """End the trial of a model."""
    from tocsin.site import Home

    with Home(home, create=False) as site:
        say(f"Model {site.models.reject(who=user())} is dropped.")


@model.command()
def rollback(home: HomeOption = DEFAULT_HOME) -> None:
    """Stop using the newest model, and go back to the one before it."""
    from tocsin.site import Home

    with Home(home, create=False) as site:
        dropped, current = site.models.roll_back(who=user())
    now = f"Model {current} is in use" if current else "The local baseline decides alone"
    say(f"Model {dropped} is dropped. {now}.")
