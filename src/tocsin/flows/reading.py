"""Read any mix of files, folders and data frames as one stream of flows."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import polars as pl

from tocsin.errors import InputError
from tocsin.flows.files import Carried, NotFlowsError, UnknownTableError, files_under, opened
from tocsin.flows.formats import check_format, read_file
from tocsin.flows.frames import from_pandas, read_frame
from tocsin.flows.join import Joiner
from tocsin.flows.known import KnownIncidents
from tocsin.flows.options import ReadOptions
from tocsin.flows.tally import Tally, listed


class PandasFrame(Protocol):
    @property
    def iloc(self) -> Any: ...


Source: TypeAlias = str | os.PathLike[str] | pl.DataFrame | PandasFrame
Inputs: TypeAlias = Source | Sequence[Source]

_STANDARD_INPUT = "/dev/stdin"

# A file is refused when its damaged records pass both limits.
MOST_DAMAGED = 100
MOST_DAMAGED_SHARE = 0.05


def read(inputs: Inputs, options: ReadOptions | None = None, tally: Tally | None = None) -> pl.DataFrame:
    """All the flows in one frame, with the union of the inputs' columns."""
    return pl.concat(stream(inputs, options, tally), how="diagonal_relaxed")


def stream(inputs: Inputs, options: ReadOptions | None = None, tally: Tally | None = None) -> Iterator[pl.DataFrame]:
    """Yield flow tables in input order, in bounded memory. None is empty; no flow at all is an `InputError`."""
    options, tally = options or ReadOptions(), Tally() if tally is None else tally
    check_format(options.format)
    sources = list(inputs) if isinstance(inputs, Sequence | Iterator) and not isinstance(inputs, str) else [inputs]
    sources = [
        _STANDARD_INPUT if isinstance(source, str | Path) and str(source) == "-" else source for source in sources
    ]
    paths = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{missing[0]} does not exist")
    before, guessed_before, has_benign = tally.flows, tally.guessed.copy(), False
    known = KnownIncidents(options.incidents, options.date_order) if options.incidents else None
    for batch in _joined(_records(sources, options, tally), options.sampling):
        tally.flows += batch.height
        has_benign = has_benign or (batch["label"] == "benign").any()
        yield known.label(batch) if known else batch
    where = ", ".join(map(str, paths)) or "the input"
    if not has_benign and not options.benign and (guessed := tally.guessed - guessed_before):
        raise InputError(
            f"cannot tell whether {listed(guessed)} in {where} means benign or attack. "
            "Name the label that means benign with --benign; if all the flows are attacks, give --benign benign"
        )
    if tally.flows == before:
        causes = [f"{count:,} skipped: {cause}" for cause, count in tally.skipped.items()]
        causes += [f"{count:,} ignored: {kind}" for kind, count in tally.ignored.items()] + tally.passed_over[:3]
        raise InputError(f"no flows in {where}" + (f" ({'; '.join(causes)})" if causes else ""))


@contextmanager
def naming(name: str, inputs: Inputs) -> Iterator[None]:
    """Put `name` before an error from reading `inputs` if they hold a data frame, which has no name of its own."""
    try:
        yield
    except InputError as error:
        sources = inputs if isinstance(inputs, list | tuple) else [inputs]
        if sources and all(isinstance(source, str | os.PathLike) for source in sources):
            raise
        raise InputError(f"{name}: {error}") from None


def _joined(batches: Iterator[pl.DataFrame], sampling: int | None) -> Iterator[pl.DataFrame]:
    joiner = Joiner(sampling=sampling)
    for batch in batches:
        yield from joiner.push(batch)
    yield from joiner.flush()


def _records(sources: Sequence[Source], options: ReadOptions, tally: Tally) -> Iterator[pl.DataFrame]:
    carried: dict[str, Carried] = {}
    for source in sources:
        if not isinstance(source, str | os.PathLike):
            yield from _read_frame(source, options, tally)
        elif Path(source).is_dir():
            yield from _read_folder(Path(source), options, tally, carried)
        else:
            yield from _read_path(Path(source), options, tally, carried)
    for held in carried.values():
        yield from held.finish()


def _read_frame(frame: object, options: ReadOptions, tally: Tally) -> Iterator[pl.DataFrame]:
    if not isinstance(frame, pl.DataFrame) and not (hasattr(frame, "iloc") and hasattr(frame, "columns")):
        advice = "; call its collect() first" if isinstance(frame, pl.LazyFrame) else ""
        raise InputError(f"flows come from a path or a data frame, not from a {type(frame).__name__}{advice}")
    try:
        yield from read_frame(frame if isinstance(frame, pl.DataFrame) else from_pandas(frame), options, tally)
    except InputError as error:
        raise InputError(f"the data frame: {error}") from None


def _read_folder(
    folder: Path, options: ReadOptions, tally: Tally, carried: dict[str, Carried]
) -> Iterator[pl.DataFrame]:
    """Tables of unknown columns are read only if the folder has no other flows: they may be scores, or incidents."""
    files = files_under(folder)
    refused: dict[Path, NotFlowsError] = {}
    for path in files:
        try:
            yield from _read_path(path, options, tally, carried, in_folder=True)
        except NotFlowsError as error:
            refused[path] = error
    for path, reason in refused.items():
        if isinstance(reason, UnknownTableError) and len(refused) == len(files):
            yield from _read_path(path, options, tally, carried)
        else:
            tally.passed_over.append(str(reason))


def _read_path(
    path: Path, options: ReadOptions, tally: Tally, carried: dict[str, Carried], *, in_folder: bool = False
) -> Iterator[pl.DataFrame]:
    records, damaged, tally.first_damaged = tally.records, tally.damaged, None
    try:
        with opened(path, in_folder=in_folder, carried=carried) as file:
            yield from read_file(file, options, tally)
    except InputError as error:
        # A file that has given flows can no longer be passed over.
        kind = type(error) if tally.records == records else InputError
        raise kind(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    records, damaged = tally.records - records, tally.damaged - damaged
    if damaged > max(MOST_DAMAGED, MOST_DAMAGED_SHARE * records):
        raise InputError(f"{path}: {damaged:,} of {records:,} records are damaged. The first, {tally.first_damaged}")
