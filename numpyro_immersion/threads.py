"""Share the cores between our own threads and those of BLAS, which would fight them."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

CORES = os.cpu_count() or 1
# Past this many columns, BLAS's own threads gain more than they cost.
WIDEST_SERIAL = 512


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _Limit:
    """The setting is for the whole process: the first caller sets it and the last restores it."""

    def __init__(self) -> None:
        self.lock, self.callers, self.original, self.restore = Lock(), 0, 1, ExitStack()

    @contextmanager
    def __call__(self, threads: int = 1) -> Iterator[int]:
        """Hold BLAS to at most `threads`, and give the number that it had."""
        with self.lock:
            if not self.callers:
                found = _libraries().lib_controllers
                self.original = min((library.num_threads for library in found), default=1)
                self.restore.enter_context(_libraries().limit(limits=min(threads, self.original)))
            self.callers += 1
        try:
            yield self.original
        finally:
            with self.lock:
                self.callers -= 1
                if not self.callers:
                    self.restore.close()


limit_blas = _Limit()


def blas_for(columns: int) -> AbstractContextManager:
    """One thread for a small problem: idle BLAS threads spin, and slow whatever comes next."""
    return limit_blas() if columns <= WIDEST_SERIAL else nullcontext()


def map_on_cores(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Apply a function that releases the GIL to each item."""
    workers = min(len(items), CORES)
    if workers <= 1:
        return list(map(function, items))
    with limit_blas(CORES // workers), ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, items))
