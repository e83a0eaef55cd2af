"""What a user can tell the readers that the content does not."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tocsin.errors import InputError


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    format: str | None = None
    """A format's name, in place of recognising it from the content."""
    label: str | None = None
    """The column that says which flows are attacks."""
    label_required: bool = True
    """Whether to refuse an input that lacks the `label` column, or whose labels do not say which flows are benign."""
    benign: Sequence[str] = ()
    """Label values that mean benign. They replace `0`, `false` and `no`; `benign` and `normal` always count."""
    date_order: Literal["dmy", "mdy"] | None = None
    """How to read a date such as 01/02/2024."""
    incidents: str | os.PathLike[str] | None = None
    """A table of known incidents, to label flows by."""
    sampling: int | None = None
    """One packet in this many was counted: for one-way records whose exporter does not say so."""

    def __post_init__(self) -> None:
        values = [self.benign] if isinstance(self.benign, str | int) else self.benign or ()
        object.__setattr__(self, "benign", tuple(str(value) for value in values))
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"the date order is dmy or mdy, not {self.date_order!r}")
        if self.sampling is not None and self.sampling < 1:
            raise InputError(f"the sampling rate is 1 or more, not {self.sampling}")
