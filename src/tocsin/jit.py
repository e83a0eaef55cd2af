"""Numba, set up once: kernels are cached on disk, release the interpreter lock, and keep their annotations."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Announcer(event.Listener):
    """Numba reports a compilation only when its cache lacks the kernel."""

    said = False

    def on_start(self, compilation: event.Event) -> None:
        if not self.said and compilation.data["dispatcher"].py_func.__module__.startswith("tocsin."):
            self.said = True
            logging.getLogger(__name__).warning("Compiling for this machine. This takes some seconds, once.")

    def on_end(self, compilation: event.Event) -> None:
        """Nothing to say."""


event.register("numba:compile", _Announcer())  # type: ignore[no-untyped-call]


def kernel(function: Kernel) -> Kernel:
    """Compile `function` on its first call. Indices are not checked: validate them before they get here."""
    return cast(Kernel, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def in_parts(work: Callable[[int, int], Result], count: int, *, least: int) -> list[Result]:
    """Call `work(start, stop)` on ranges that cover `count` items, a range a core, each of `least` items or more.

    Plain threads, unlike Numba's own, compile quickly and are safe to use from several callers at once.
    """
    parts = max(1, min(CORES, count // least))
    ends = [count * part // parts for part in range(parts + 1)]
    others = [_pool(os.getpid()).submit(work, ends[part], ends[part + 1]) for part in range(1, parts)]
    return [work(ends[0], ends[1]), *(other.result() for other in others)]


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads do not survive a fork, so each process has its own."""
    return ThreadPoolExecutor(CORES, thread_name_prefix=f"tocsin-{process}")
