"""The errors that a user can act on. The command line prints them as one message, with no traceback."""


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
