"""The `tocsin` command. It parses and prints; the library does the work.

Commands import the library inside their functions, so that `--help` never waits for Polars or Numba.
"""

import gc
import importlib
import pkgutil
import sys
from typing import Annotated

import typer

from tocsin.cli import commands
from tocsin.cli.terminal import say
from tocsin.errors import TocsinError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{_module.name}").app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tocsin {version('tocsin')}")
        raise typer.Exit


@app.callback()
def _tocsin(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Train one intrusion detector across sites that may not share their traffic, and run it on your own."""


def main(arguments: list[str] | None = None) -> None:
    # Imports make many objects and no garbage; looking through them at the usual pace takes a fifth of a short run.
    gc.set_threshold(100_000)
    try:
        app(arguments, prog_name="tocsin")
    except TocsinError as error:
        say(f"tocsin: {error}")
        sys.exit(1)
    except OSError as error:
        say(f"tocsin: {error.filename}: {error.strerror}" if error.filename else f"tocsin: {error}")
        sys.exit(1)
