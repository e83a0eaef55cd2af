"""Incidents as a table."""

from typing import TYPE_CHECKING

from tocsin.cli.terminal import print_table

if TYPE_CHECKING:
    import polars as pl


def print_incidents(incidents: "pl.DataFrame") -> None:
    from tocsin.features.zero_trust import describe

    rows = (
        (
            incident["severity"],
            f"{incident['risk']:.2f}",
            incident["title"]
            + (f" ({incident['technique']})" if incident["technique"] else "")
            + "".join(f"\n{label}: {text}" for label, text in describe(incident["zero_trust"])),
            f"{incident['flows']:,}",
            incident["first"] and f"{incident['first']:%Y-%m-%d %H:%M}",
            "\n".join(driver["text"] for driver in incident["drivers"]),
        )
        for incident in incidents.iter_rows(named=True)
    )
    print_table(("Severity", "Risk", "Incident", "Flows", "First (UTC)", "Why"), rows, right={"Flows"})
