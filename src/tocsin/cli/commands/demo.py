import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli.incidents import print_incidents
from tocsin.cli.terminal import plain, print_json, print_table, progress

if TYPE_CHECKING:
    from tocsin.demo import Demo, Flagged

app = typer.Typer()
_TOP_INCIDENTS = 3


@app.command()
def demo(
    folder: Annotated[Path, typer.Option(help="Where to write the logs, the model and a home.")] = Path("tocsin-demo"),
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other networks and attacks.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Show, on synthetic traffic, what four sites catch alone and with a shared model."""
    from tocsin.demo import run

    with progress() as report:
        result = run(folder, seed=seed, progress=report)
    if as_json:
        print_json(result.report())
        return
    _print_comparison(result)
    site = result.sites[0]
    top = result.incidents.head(_TOP_INCIDENTS)
    print(f"\nThe {site.name}'s top {len(top)} of {len(result.incidents):,} incidents, by the shared model:\n")
    print_incidents(top)
    print("\nTry next:")
    for command in (
        ("detect", result.sites[1].later_log, "--model", result.model),
        ("score", site.later_log, "--model", result.model, "-o", folder / "scores.csv"),
        ("train", *(each.training_log for each in result.sites[:3]), "-o", folder / "three-sites.model"),
    ):
        print(plain(f"  tocsin {shlex.join(map(str, command))}"))
    print(f"\nOpen the {site.name}'s incidents in the console:")
    print(plain(f"  tocsin console --home {shlex.quote(str(result.home))}"))


def _print_comparison(result: "Demo") -> None:
    print(
        "\nAll traffic here is synthetic: it shows how Tocsin works, not how well it does on real networks.\n"
        "Four sites each label one day that holds two kinds of attack (*). On a later day they meet all five.\n"
        "\nFlows flagged on the later day, by the site's own model -> by the shared model:\n"
    )
    rows = [
        [
            family,
            *(
                f"{'*' if family in site.trained_on else ' '}{_change(site.attacks[family], '4.0%')}"
                for site in result.sites
            ),
        ]
        for family in result.sites[0].attacks
    ]
    rows.append(["benign (false alarms)", *(_change(site.benign, ".2%") for site in result.sites)])
    names = [site.name.capitalize() for site in result.sites]
    print_table(("", *names), rows, right=names)
    megabytes = result.upload_bytes_per_site / 1e6
    print(
        f"\nAttacks that a site had not seen:  {_change(result.attacks(seen=False), '6.1%')}\n"
        f"Attacks that it had seen:          {_change(result.attacks(seen=True), '6.1%')}\n"
        f"False alarms:                      {_change(result.benign, '6.2%')}\n"
        f"\nThe hub saw no flow: it grew the detector from {result.sums} secure sums, {megabytes:.1f} MB a site."
    )


def _change(flagged: "Flagged", style: str) -> str:
    return f"{flagged.alone / flagged.flows:{style}} -> {flagged.shared / flagged.flows:{style}}"
