"""Run JAX in double precision, on few array sizes, so that compiled code is reused and bounded."""

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax._src import xla_bridge

# Each compiled function holds about 10 MB and 100 memory maps.
MOST_COMPILED = 64
_forked_after_jax = False


def _note_fork() -> None:
    """A child has none of the threads that JAX had started, and would wait for them for ever."""
    global _forked_after_jax
    # JAX has no public way to ask this without starting them.
    _forked_after_jax = bool(getattr(xla_bridge, "_backends", None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


@contextmanager
def double_precision() -> Iterator[None]:
    """Compute at once and in float64, whatever JAX's settings and even under the caller's `jit`."""
    if _forked_after_jax:
        raise RuntimeError(
            "This process was forked after its parent had used JAX, which would hang here. Start "
            "workers with multiprocessing.get_context('spawn')."
        )
    with jax.enable_x64(), jax.core.eval_context(), jax.numpy_rank_promotion("allow"):
        yield


@lru_cache(maxsize=MOST_COMPILED)
def compiled(function: Callable[..., Any], *static: Hashable, shape: Hashable) -> Any:
    """`function` under `jit` with its first arguments bound, for arrays of one `shape`.

    JAX keeps code for as long as its function lives, so this cache decides what is kept.
    """
    return jax.jit(partial(function, *static))


def size_class(size: int) -> int:
    """The next of 12, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160 and so on."""
    if size <= 24:
        return 12 if size <= 12 else 24
    step = max(2 ** ((size - 1).bit_length() - 3), 8)
    return -(-size // step) * step


def padded(array: np.ndarray, shape: tuple[int, ...], fill: float = 0) -> np.ndarray:
    if array.shape == shape:
        return array
    result = np.full(shape, fill, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result
