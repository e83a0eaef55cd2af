"""Incidents as a table."""

from typing import TYPE_CHECKING

from tocsin.cli.terminal import print_table

if TYPE_CHECKING:
    import polars as pl


def print_incidents(incidents: "pl.DataFrame") -> None:
    rows = (
        (
            incident["severity"],
            f"{incident['risk']:.2f}",
            f"{incident['title']}{' (' + incident['technique'] + ')' if incident['technique'] else ''}",
            f"{incident['flows']:,}",
            incident["first"] and f"{incident['first']:%Y-%m-%d %H:%M}",
            "\n".join(driver["text"] for driver in incident["drivers"]),
        )
        for incident in incidents.iter_rows(named=True)
    )
    print_table(("Severity", "Risk", "Incident", "Flows", "First (UTC)", "Why"), rows, right={"Flows"})
