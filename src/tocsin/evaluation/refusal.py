"""Find out, without training, whether a method will refuse its privacy budget or its robust rule."""

from contextlib import suppress
from typing import NoReturn, cast

from tocsin.errors import TocsinError
from tocsin.evaluation.experiment import Entry
from tocsin.federation import Federation
from tocsin.methods.fitting import quiet


class _BegunError(Exception):
    """The method has turned to the sites, so it has accepted the terms."""


class _Terms:
    """Stands in for a federation, and tells only what the run's terms are."""

    def __init__(self, entry: Entry, size: int) -> None:
        self.privacy, self.defence, self.size = entry.privacy, entry.defence, size

    def __getattr__(self, name: str) -> NoReturn:
        raise _BegunError


def refuse_early(entry: Entry, sites: int) -> None:
    try:
        with suppress(_BegunError):
            next(entry.method.fit(cast(Federation, _Terms(entry, sites)), seed=0, progress=quiet), None)
    except TocsinError as error:
        raise TocsinError(f"{entry.label} cannot run: {error}") from None
