"""The `tocsin` command. It parses and prints; the library does the work.

Commands import the library inside their functions, so that `--help` never waits for Polars or Numba.
"""

import gc
import importlib
import pkgutil
import signal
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
    try:
        app(arguments, prog_name="tocsin")
    except TocsinError as error:
        _fail(error)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error)
    except UnicodeEncodeError as error:
        _fail(f"{error.object[:80]!a} is not UTF-8 text")


def program() -> None:
    """`main` as a process of its own."""
    # Imports make many objects and no garbage; looking through them at the usual pace takes a fifth of a short run.
    gc.set_threshold(100_000)
    # Unwinding removes half-written files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        main()
    finally:
        gc.freeze()


def _fail(why: object) -> None:
    say(f"tocsin: {why}")
    sys.exit(1)
