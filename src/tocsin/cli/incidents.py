"""Incidents as a table."""

from typing import TYPE_CHECKING

from tocsin.cli.terminal import print_table

if TYPE_CHECKING:
    import polars as pl


def print_incidents(incidents: "pl.DataFrame") -> None:
    def several(example: object, count: int) -> object:
        return f"{example} and {count - 1:,} more" if count > 1 else example

    rows = (
        (
            f"{incident['risk']:.2f}",
            incident["family"],
            several(incident["src_addr"], incident["sources"]),
            several(incident["dst_addr"], incident["targets"]),
            several(incident["dst_port"], incident["ports"]),
            f"{incident['flows']:,}",
            incident["first"] and f"{incident['first']:%Y-%m-%d %H:%M}",
        )
        for incident in incidents.iter_rows(named=True)
    )
    print_table(("Risk", "Family", "From", "To", "Port", "Flows", "First (UTC)"), rows, right={"Flows"})
