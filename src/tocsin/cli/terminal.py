"""Results go to standard output; progress and messages go to standard error."""

import json
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(value: object) -> str:
    """Text from traffic must not drive the terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(value))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, right: Collection[str] = (), title: str | None = None
) -> None:
    """Cells are never cut, and are wrapped only on a terminal. `right` names the columns that align right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, title=title, title_justify="left", pad_edge=False, show_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*("" if cell is None else plain(cell) for cell in row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000).print(table)


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yield `report(stage, done, total)`: a bar on a terminal, and one line for each stage elsewhere."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

    live = sys.stderr.isatty()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    stages: dict[str, TaskID] = {}
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not live) as bars:

        def report(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(plain(stage))
                if not live:
                    say(f"{stage}...")
            bars.update(stages[stage], completed=done, total=total)

        yield report
