"""A batch's matrices are too small to share out: BLAS's other threads would only spin, and stall a busy machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@contextmanager
def one_thread() -> Iterator[None]:
    with _blas().limit(limits=1):
        yield


@cache
def _blas() -> ThreadpoolController:
    """Finding the libraries takes milliseconds; limiting them, microseconds."""
    return ThreadpoolController().select(user_api="blas")
