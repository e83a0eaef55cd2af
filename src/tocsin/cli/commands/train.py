from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tocsin.atomic import check_output
from tocsin.cli import reading as read
from tocsin.cli import training as shared
from tocsin.cli import zero_trust as trust
from tocsin.cli.terminal import print_json, print_table, progress

if TYPE_CHECKING:
    from tocsin.flows import ReadOptions
    from tocsin.training import Training

app = typer.Typer()


@app.command()
@read.reads_flows
def train(
    reading: "ReadOptions",
    sites: Annotated[
        list[Path], typer.Argument(metavar="SITE...", help="One file or folder of labelled flows a site.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    method: shared.MethodOption = "boosted",
    settings: shared.SetOption = None,
    engine: Annotated[
        Literal["local", "flare"], typer.Option(help="flare rehearses with a real hub and sites on loopback.")
    ] = "local",
    seed: shared.SeedOption = 0,
    epsilon: shared.EpsilonOption = None,
    delta: shared.DeltaOption = 1e-5,
    unit: shared.UnitOption = "flow",
    rule: shared.RuleOption = None,
    bad_sites: shared.BadOption = 1,
    over: shared.OverOption = "groups",
    validate: shared.ValidateOption = None,
    anonymize: Annotated[
        str | None,
        typer.Option(metavar="PRESET|FILE", help="Anonymise the flows first. The model does the same when it scores."),
    ] = None,
    policies: trust.PoliciesOption = None,
    auth_logs: trust.AuthLogsOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Train one detector across sites whose files you hold."""
    from tocsin import training
    from tocsin.methods import make_method

    check_output(output, [*sites, validate, reading.incidents, anonymize, *(policies or ()), *(auth_logs or ())])
    zero_trust = trust.load_for_sites(policies or [], auth_logs or [], reading.date_order)
    with progress() as report:
        result = training.train(
            sites,
            method=make_method(method, shared.parse_settings(settings)),
            engine=engine,
            epsilon=epsilon,
            delta=delta,
            unit=unit,
            defence=shared.parse_defence(rule, bad_sites, over),
            validation=validate,
            anonymize=anonymize,
            zero_trust=zero_trust,
            seed=seed,
            reading=reading,
            progress=report,
        )
    result.model.save(output)
    for site in result.sites:
        read.report_tally(site.tally, site.name)
    shared.report_troubles(result.model.card)
    if as_json:
        print_json(result.report())
    else:
        _print_summary(result, output)


def _print_summary(training: "Training", output: Path) -> None:
    rows = []
    for site in training.sites:
        attacks = {family: count for family, count in site.classes.items() if family != "benign"}
        counts = site.classes.get("benign", 0), sum(attacks.values()), site.unlabelled, site.features
        rows.append((site.name, *(f"{count:,}" for count in counts), ", ".join(attacks)))
    numbers = "Benign", "Attack", "Unlabelled", "Features"
    print_table(("Site", *numbers, "Families"), rows, right=numbers)
    sums = "secure sums" if training.secure else "sums"
    megabytes = training.upload_bytes_per_site / 1e6
    print(f"\nWrote {output}: {training.sums} {sums}, at most {megabytes:.1f} MB sent by a site.")
    if policy := training.model.card.anonymization:
        print(f"The flows were anonymised under policy {policy.id}, which the model applies when it scores.")
    if privacy := training.model.card.privacy:
        spent = training.model.card.epsilon_spent
        print(f"Each {privacy.unit} is protected at epsilon {spent:.3f}, delta {privacy.delta:g}.")
