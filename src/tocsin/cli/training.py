"""Options and messages that every command which trains shares."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tocsin.cli.terminal import say
from tocsin.errors import TocsinError

if TYPE_CHECKING:
    from tocsin.federation import Defence
    from tocsin.methods import Card

_PRIVACY, _DEFENCE = "Privacy", "Against a bad site"

MethodOption = Annotated[str, typer.Option(help="boosted, logistic, forest, gower, graph, or one that you installed.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One of the method's settings. Repeatable.")
]
SeedOption = Annotated[int, typer.Option(min=0, help="Without noise, the same seed and flows give the same model.")]
EpsilonOption = Annotated[
    float | None, typer.Option(help="Add noise for differential privacy with this budget.", rich_help_panel=_PRIVACY)
]
DeltaOption = Annotated[float, typer.Option(help="The budget's delta.", rich_help_panel=_PRIVACY)]
UnitOption = Annotated[Literal["flow", "site"], typer.Option(help="What the noise hides.", rich_help_panel=_PRIVACY)]
RuleOption = Annotated[
    str | None,
    typer.Option(
        "--robust",
        metavar="RULE",
        help="nearest, median, trimmed-mean, krum, three-sigma, weight-cap or norm-clip.",
        rich_help_panel=_DEFENCE,
    ),
]
BadOption = Annotated[
    int, typer.Option("--bad-sites", help="How many the rule must withstand.", rich_help_panel=_DEFENCE)
]
OverOption = Annotated[
    Literal["groups", "collect"],
    typer.Option(help="Compare secure sums of groups of three, or answers in clear.", rich_help_panel=_DEFENCE),
]
ValidateOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Trusted labelled flows: stop if their loss rises, and test for backdoors.",
        rich_help_panel=_DEFENCE,
    ),
]


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """A value is JSON if it can be, and otherwise text."""
    settings = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise TocsinError(f"--set takes KEY=VALUE, such as trees=200, not {pair!r}")
        try:
            settings[key.strip()] = json.loads(value)
        except ValueError:
            settings[key.strip()] = value
    return settings


def parse_defence(rule: str | None, bad: int, over: str) -> "Defence | None":
    from tocsin.federation import Defence
    from tocsin.settings import check

    return None if rule is None else check(Defence, {"rule": rule, "bad": bad, "over": over}, "the robust rule")


def report_troubles(card: "Card") -> None:
    """Say on standard error what went wrong in a run that still gave a model, or makes that unfit to share."""
    for name, why in card.left_out.items():
        say(f"Went on without {name}: {why}")
    if card.stopped:
        say(f"Stopped early and kept the last good model: {card.stopped}")
    for trigger in card.triggers:
        say(f"Possible backdoor: {trigger}")
    if card.settings.get("against") == "own-rows":
        say("This model's file holds the features of a site's own flows. Do not share it.")
