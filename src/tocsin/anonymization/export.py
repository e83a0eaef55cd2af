"""Write any input as one anonymised file, with its policy beside it."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from tocsin.anonymization.anonymizer import Anonymizer, KeySource
from tocsin.anonymization.crowds import Crowds
from tocsin.anonymization.fields import ADDED
from tocsin.anonymization.key import KEY_FILE
from tocsin.anonymization.measuring import freeze
from tocsin.anonymization.policy import Policy, PolicySource, load_policy
from tocsin.anonymization.recording import with_policy
from tocsin.anonymization.search import search_policy
from tocsin.anonymization.suppression import Suppression
from tocsin.anonymization.techniques import BLACK_MARKER
from tocsin.atomic import check_output, replacing
from tocsin.errors import InputError, TocsinError
from tocsin.flows import Inputs, ReadOptions, Tally, stream, write
from tocsin.flows.networks import PRIVATE_NETWORKS, Network


@dataclass(frozen=True)
class Anonymized:
    #: As it was applied, with its medians worked out; and the file that records it.
    policy: Policy
    policy_file: Path
    #: Flows written, and those of them whose sensitive fields no other flow has.
    flows: int
    unique: int
    #: Every flow shares its sensitive fields with at least this many others.
    k: int
    #: Flows that lost their sensitive fields, or were left out, to reach the policy's k.
    blanked: int
    left_out: int
    #: The input's columns that are gone or empty.
    dropped: list[str]
    tally: Tally

    def report(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("flows", "unique", "k", "blanked", "left_out", "dropped")},
            **{name: getattr(self.tally, name) for name in ("records", "skipped", "nulled", "ignored")},
            "policy_id": self.policy.id,
            "policy": self.policy.model_dump(mode="json"),
        }


def anonymize(
    inputs: Inputs,
    output: str | os.PathLike[str],
    policy: PolicySource | None = None,
    *,
    k: int | None = None,
    key: KeySource | None = None,
    home_networks: Iterable[Network] = PRIVATE_NETWORKS,
    reading: ReadOptions | None = None,
) -> Anonymized:
    """Write .csv or .parquet under a policy: a preset's name, a TOML file or a mapping. With `k`, search for one.

    `key` is a key or its file. It defaults to the one in Tocsin's home folder, which is made when first needed.
    """
    if k is not None and policy is not None:
        raise TocsinError(
            "k searches for a policy, so it cannot go with one; to add k to a policy, write it in the file"
        )
    output, tally = Path(output), Tally()
    record = output.with_name(f"{output.name}.policy.toml")
    key = key or Path(os.environ.get("TOCSIN_HOME") or "~/.tocsin").expanduser() / KEY_FILE
    sources = list(inputs) if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs]
    _check_outputs(output, record, policy, [*sources, key, reading and reading.incidents])
    if k is None:
        applied = freeze(load_policy("default" if policy is None else policy), stream(inputs, reading))
    else:
        applied = search_policy(stream(inputs, reading), k)
    anonymizer, suppression = Anonymizer(applied, key, home_networks), Suppression(applied.k or 0, output.parent)
    columns = _Columns(applied)
    with replacing(record) as scratch, tempfile.TemporaryFile(dir=output.parent) as spool:
        scratch.write_text(f"# The policy {applied.id}, as Tocsin applied it.\n{applied.to_toml()}", "utf-8")
        crowds = Crowds(spool)
        batches: Iterable[pl.DataFrame] = map(anonymizer, columns.noted(stream(inputs, reading, tally)))
        batches = suppression(batches) if applied.k else batches
        write(with_policy(applied, _counted(batches, crowds)), output, alike=anonymizer.fixes_columns)
        unique, smallest = crowds.sizes()
    suppressed = suppression.blanked, suppression.left_out
    return Anonymized(applied, record, crowds.records, unique, smallest - 1, *suppressed, columns.dropped, tally)


def _check_outputs(output: Path, record: Path, policy: object, inputs: Sequence[object]) -> None:
    for path in (output, record):
        check_output(path, [*inputs, policy])
    # An output in a folder that is read would be read too, the next time.
    folders = [Path(source) for source in inputs if isinstance(source, str | os.PathLike)]
    if inside := [folder for folder in folders if output.resolve().is_relative_to(folder.resolve())]:
        raise TocsinError(f"{output} is inside {inside[0]}, which is an input; write it somewhere else")


def _counted(batches: Iterable[pl.DataFrame], crowds: Crowds) -> Iterator[pl.DataFrame]:
    for flows in batches:
        crowds.add(flows)
        yield flows
    if not crowds.records:
        raise InputError("there are too few flows for k: none can have that many others like it")


class _Columns:
    """The columns that the input has."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._filled = policy, dict[str, bool]()

    def noted(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for flows in batches:
            self._filled |= {column.name: self._filled.get(column.name) or column.count() > 0 for column in flows}
            yield flows
        if unknown := [name for name in self._policy.columns if name not in self._filled]:
            raise InputError(
                f"the policy names {', '.join(unknown)}, which the input lacks; it has {', '.join(self._filled)}"
            )

    @property
    def dropped(self) -> list[str]:
        filled = (name for name, filled in self._filled.items() if filled and name not in ADDED)
        return [name for name in filled if self._policy.rule(name) == BLACK_MARKER]
