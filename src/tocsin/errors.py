"""The errors that a user can act on. The command line prints them as one message, with no traceback."""

from importlib.util import find_spec


class TocsinError(Exception):
    """Something is wrong with what Tocsin was given; the message says what, and how to fix it."""


class InputError(TocsinError):
    """An input cannot be read, or does not hold what the job needs."""


class ModelError(TocsinError):
    """A model file is damaged, is too new, or does not fit the flows."""


class FederationError(TocsinError):
    """A site refused a request, or the sites' answers cannot be summed."""


class PoisonError(FederationError):
    """The sums cannot have come from honest sites."""


def require_extra(extra: str, module: str, user: str, error: type[TocsinError] = TocsinError) -> None:
    if find_spec(module) is None:
        raise error(f'{user} needs the {extra} extra; in a clone of Tocsin, run: pip install ".[{extra}]"')
