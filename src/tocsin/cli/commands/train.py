from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.atomic import check_output
from tocsin.cli.reading import BenignOption, DateOrderOption, FormatOption, LabelOption, report_tally
from tocsin.cli.terminal import print_json, print_table, progress

if TYPE_CHECKING:
    from tocsin.methods import Training

app = typer.Typer()


@app.command()
def train(
    sites: Annotated[
        list[Path], typer.Argument(metavar="SITE...", help="One file or folder of labelled flows a site.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    method: Annotated[str, typer.Option(help="The method to train.")] = "boosted",
    seed: Annotated[int, typer.Option(min=0, help="The same seed and flows give the same model.")] = 0,
    input_format: FormatOption = None,
    label: LabelOption = None,
    benign: BenignOption = None,
    date_order: DateOrderOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Train one detector across sites whose files you hold."""
    from tocsin import methods
    from tocsin.flows import ReadOptions

    check_output(output, sites)
    reading = ReadOptions(format=input_format, label=label, benign=benign or (), date_order=date_order)
    with progress() as report:
        training = methods.train(sites, method=method, seed=seed, reading=reading, progress=report)
    training.model.save(output)
    for site in training.sites:
        report_tally(site.tally, site.name)
    if as_json:
        print_json(training.report())
    else:
        _print_summary(training, output)


def _print_summary(training: "Training", output: Path) -> None:
    rows = []
    for site in training.sites:
        attacks = {family: count for family, count in site.classes.items() if family != "benign"}
        counts = site.classes.get("benign", 0), sum(attacks.values()), site.unlabelled, site.features
        rows.append((site.name, *(f"{count:,}" for count in counts), ", ".join(attacks)))
    numbers = "Benign", "Attack", "Unlabelled", "Features"
    print_table(("Site", *numbers, "Families"), rows, right=numbers)
    sums = "secure sums" if training.secure else "sums (masks need three sites)"
    megabytes = training.upload_bytes_per_site / 1e6
    print(f"\nWrote {output}: {training.sums} {sums}, at most {megabytes:.1f} MB sent by a site.")
