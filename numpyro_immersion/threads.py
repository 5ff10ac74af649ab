"""Share the cores with BLAS, whose threads would fight ours, and bound the memory in use."""

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

CORES = cpu_count()
# Past this many columns, BLAS's own threads gain more than they cost.
WIDEST_SERIAL = 512
# A full collection takes about 0.1 s, and making results of this many bytes takes far longer.
MOST_UNCOLLECTED = 2**28
_uncollected = 0


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas(threads: int = 1) -> Iterator[int]:
    """Hold BLAS to at most `threads`, and give the number that it had.

    The setting is for the whole process. Only the main thread changes it, so that changes nest and
    are undone in order.
    """
    found = min((library.num_threads for library in _libraries().lib_controllers), default=1)
    if found <= threads or threading.current_thread() is not threading.main_thread():
        yield found
    else:
        with _libraries().limit(limits=threads):
            yield found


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


def free_dropped_trees(new_bytes: int) -> None:
    """Call before making a tree of this size, so that those that were dropped cannot pile up.

    A tree's nodes refer to each other, so only Python's collector frees it. That counts objects and
    not bytes, and can wait for thousands of calls.
    """
    global _uncollected
    if _uncollected > MOST_UNCOLLECTED and gc.isenabled():
        _uncollected = 0
        gc.collect()
    _uncollected += new_bytes


def batches(count: int, length: int) -> list[slice]:
    """Runs of at most `length` of `count` items, which bound the working memory."""
    length = max(length, 1)
    return [slice(first, min(first + length, count)) for first in range(0, count, length)]
