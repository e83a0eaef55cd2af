import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tocsin.cli.home import DEFAULT_HOME, HomeOption
from tocsin.cli.reading import DateOrderOption, FormatOption, SamplingOption
from tocsin.cli.terminal import counted, plain, say

if TYPE_CHECKING:
    import polars as pl

app = typer.Typer()


@app.command()
def watch(
    logs: Annotated[
        list[Path] | None, typer.Argument(metavar="[LOG...]", help="Logs or folders to follow; - is standard input.")
    ] = None,
    listen: Annotated[
        list[str] | None,
        typer.Option(metavar="[ADDRESS:]PORT", help="Receive NetFlow and IPFIX over UDP. A port alone is on loopback."),
    ] = None,
    exporter: Annotated[
        list[str] | None, typer.Option(metavar="NETWORK", help="Hear only these exporters. Repeatable.")
    ] = None,
    interface: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Capture packets here.")] = None,
    metrics: Annotated[str | None, typer.Option(metavar="[ADDRESS:]PORT", help="Serve Prometheus metrics.")] = None,
    once: Annotated[bool, typer.Option("--once", help="Read what the logs hold that is new, and end.")] = False,
    output_format: Annotated[
        Literal["text", "eve", "ocsf"], typer.Option(help="How incidents are printed as they come.")
    ] = "text",
    home: HomeOption = DEFAULT_HOME,
    input_format: FormatOption = None,
    date_order: DateOrderOption = None,
    sampling: SamplingOption = None,
) -> None:
    """Detect as flows come, into the site's store. Sources named here replace those in settings.toml."""
    from tocsin.flows import ReadOptions
    from tocsin.flows.formats import check_format
    from tocsin.response import outputs
    from tocsin.site import Home
    from tocsin.site.sensors import make_sources
    from tocsin.site.watch import Watcher

    def show(incidents: "pl.DataFrame") -> None:
        lines = _as_text(incidents) if output_format == "text" else getattr(outputs, output_format)(incidents)
        print(*lines, sep="\n", flush=True)

    check_format(input_format)
    with Home(home) as site:
        settings = site.settings.watch.overridden(
            logs=[str(log) for log in logs or ()],
            listen=listen,
            interfaces=interface,
            exporters=exporter,
            metrics=metrics,
            sampling=sampling,
        )
        reading = ReadOptions(format=input_format, date_order=date_order, label_required=False)
        sources = make_sources(settings, reading, once=once)
        with Watcher(site, sources, settings, say=say, show=show) as watcher:

            def stop(number: int, _: object) -> None:
                signal.signal(number, signal.SIG_DFL)  # a second one ends it at once
                watcher.stop()

            handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
            model = watcher.engine.setup.current
            using = f"model {model} and the local baseline" if model else "the local baseline"
            say(f"Watching {', '.join(source.name for source in sources)} with {using}, into {site.path}")
            try:
                watcher.run(hurry=once)
            finally:
                for number, handler in handlers.items():
                    signal.signal(number, handler)
        say(f"{counted(watcher.incidents, 'incident')} in {counted(watcher.flows, 'flow')}")


def _as_text(incidents: "pl.DataFrame") -> list[str]:
    rows = incidents.select("last", "id", "severity", "risk", "title").iter_rows()
    return [
        plain(f"{f'{last:%Y-%m-%d %H:%M:%S}' if last else '':19}  {incident}  {severity:8}  {risk:.2f}  {title}")
        for last, incident, severity, risk, title in rows
    ]
