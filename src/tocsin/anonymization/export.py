"""Write any input as one anonymised file, with its policy beside it."""

import os
import tempfile
from collections import Counter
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
from tocsin.flows.reading import Source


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
    policy_files = [path for path in _paths([policy]) if path.is_file()]
    _check_outputs([output, record], [*sources, *policy_files, reading and reading.incidents], key)
    first_pass = _first_pass(sources, reading)
    applied = freeze(load_policy(policy or "default"), first_pass) if k is None else search_policy(first_pass, k)
    anonymizer, suppression = Anonymizer(applied, key, home_networks), Suppression(applied.k or 0, output.parent)
    columns = _Columns(anonymizer)
    with replacing(record) as scratch, tempfile.TemporaryFile(dir=output.parent) as spool:
        scratch.write_text(f"# The policy {applied.id}, as Tocsin applied it.\n{applied.to_toml()}", "utf-8")
        crowds = Crowds(spool)
        batches: Iterable[pl.DataFrame] = columns.anonymized(stream(inputs, reading, tally))
        batches = suppression(batches) if applied.k else batches
        write(with_policy(applied, _counted(batches, crowds)), output, alike=anonymizer.fixes_columns)
        unique, smallest = crowds.sizes()
    suppressed = suppression.blanked, suppression.left_out
    return Anonymized(applied, record, crowds.records, unique, smallest - 1, *suppressed, columns.dropped, tally)


def _paths(sources: Iterable[object]) -> list[Path]:
    return [Path(source) for source in sources if isinstance(source, str | os.PathLike)]


def _check_outputs(outputs: Sequence[Path], inputs: Sequence[object], key: KeySource) -> None:
    for output in outputs:
        if output.resolve() in (path.expanduser().resolve() for path in _paths([key])):
            raise TocsinError(f"{output} is also the key's file; name another file to write")
        check_output(output, inputs)
        # An output in a folder that is read would be read too, the next time.
        if inside := [folder for folder in _paths(inputs) if folder.resolve() in output.resolve().parents]:
            raise TocsinError(f"{output} is inside {inside[0]}, which is an input; write it somewhere else")


def _first_pass(sources: Sequence[Source], reading: ReadOptions | None) -> Iterator[pl.DataFrame]:
    """The flows, for a policy that must measure them first. Nothing is checked or read unless they are asked for."""
    if pipes := [path for path in _paths(sources) if path.is_fifo()]:
        raise InputError(f"{pipes[0]} is a pipe, but a median or a search reads the flows twice; save them to a file")
    yield from stream(sources, reading)


def _counted(batches: Iterable[pl.DataFrame], crowds: Crowds) -> Iterator[pl.DataFrame]:
    for flows in batches:
        crowds.add(flows)
        yield flows
    if not crowds.records:
        raise InputError("there are too few flows for k: none can have that many others like it")


class _Columns:
    """Follows which of the input's columns hold values, before the policy and after it."""

    def __init__(self, anonymizer: Anonymizer) -> None:
        self._anonymizer, self._policy = anonymizer, anonymizer.policy
        self._before, self._after = Counter[str](), Counter[str]()

    def anonymized(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for flows in batches:
            hidden = self._anonymizer(flows)
            self._before.update({column.name: column.count() for column in flows})
            self._after.update({column.name: column.count() for column in hidden})
            yield hidden
        if unknown := [name for name in self._policy.columns if name not in self._before]:
            raise InputError(
                f"the policy names {', '.join(unknown)}, which the input lacks; it has {', '.join(self._before)}"
            )
        for name, rule in self._policy.columns.items():
            if rule != BLACK_MARKER and name in self.dropped:
                raise InputError(f"{name} holds nothing that its technique is for, so it would come out empty")

    @property
    def dropped(self) -> list[str]:
        return [name for name, values in self._before.items() if values and not self._after[name] and name not in ADDED]
