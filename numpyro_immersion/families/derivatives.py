"""Derivatives of any family's log density, by JAX.

Arrays are flattened into tiles of two fixed lengths, so that nothing compiles again for other data.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..compilation import compiled, double_precision, padded
from ..solver import Array
from ..threads import batches
from .base import Family, Given, Statistic
from .links import LINKS

SHORT_TILE, LONG_TILE = 2**11, 2**16


@np.errstate(over="ignore")
def score(family: Family, statistic: Statistic, eta: np.ndarray, given: Given) -> np.ndarray:
    """The derivative in the linear predictor, which has the shape (columns, ...)."""
    if (own := family.quick_score(statistic, eta, given)) is not None:
        return own
    length = LONG_TILE if eta[0].size > 8 * SHORT_TILE else SHORT_TILE
    return _by_tiles(_score, (family,), length, statistic, eta, given)[0]


def derivatives(
    family: Family, statistic: Statistic, eta: np.ndarray, given: Given
) -> tuple[np.ndarray, np.ndarray]:
    """The score, (k, ...), and the observed information, (k, k, ...).

    They are in the columns of the linear predictor, and then in each of the family's parameters on
    the scale of its link.
    """
    own = [LINKS[link].forward(given[role]) for role, link in family.parameters.items()]
    columns = np.stack(np.broadcast_arrays(*eta, *own))
    data = {role: given[role] for role in family.data if role in given}
    first, second = _by_tiles(_derivatives, (family,), SHORT_TILE, statistic, columns, data)
    return first, second


def information(family: Family, y: np.ndarray | None, eta: np.ndarray, given: Given) -> np.ndarray:
    """The Fisher information of the linear predictor, (columns, columns, ...)."""
    expected = family.expected(y, family.columns(eta), given)
    return derivatives(family, expected, eta, given)[1][: len(eta), : len(eta)]


def matrix_root(matrices: np.ndarray) -> np.ndarray:
    """For each symmetric matrix along the first two axes, its symmetric root."""
    if len(matrices) == 1:
        return np.sqrt(matrices.clip(min=0))
    values, vectors = np.linalg.eigh(np.moveaxis(matrices, (0, 1), (-2, -1)))
    roots = vectors * np.sqrt(values.clip(min=0))[..., None, :] @ vectors.mT
    return np.moveaxis(roots, (-2, -1), (0, 1))


def _score(family: Family, statistic: Statistic, eta: Array, given: Given) -> tuple[Array]:
    return (jax.grad(lambda at: family.kernel(statistic, family.columns(at), given).sum())(eta),)


def _derivatives(
    family: Family, statistic: Statistic, columns: Array, data: Given
) -> tuple[Array, Array]:
    width = len(columns) - len(family.parameters)

    def total(at: Array) -> Array:
        pairs = zip(family.parameters.items(), at[width:])
        given = {**data, **{role: LINKS[link].inverse(value) for (role, link), value in pairs}}
        kernel = family.kernel(statistic, family.columns(at[:width]), given)
        return (kernel + family.constant(statistic, given)).sum()

    first, along = jax.linearize(jax.grad(total), columns)
    directions = jnp.broadcast_to(jnp.eye(len(columns))[..., None], (len(columns), *columns.shape))
    return first, -jax.vmap(along)(directions)


def _by_tiles(
    function: Callable[..., Any],
    static: tuple,
    length: int,
    statistic: Statistic,
    columns: np.ndarray,
    given: Given,
) -> list[np.ndarray]:
    shape, size = columns.shape[1:], prod(columns.shape[1:])
    flat = jax.tree.map(lambda a: np.broadcast_to(a, shape).ravel(), (statistic, dict(given)))
    arguments = flat[0], columns.reshape(len(columns), size), flat[1]
    parts = []
    with double_precision():
        run = compiled(function, *static, shape=(length, len(columns), tuple(sorted(given))))
        for tile in batches(size, length):
            cut = jax.tree.map(
                lambda a, tile=tile: padded(a[..., tile], (*a.shape[:-1], length), 1), arguments
            )
            parts.append([np.asarray(a)[..., : tile.stop - tile.start] for a in run(*cut)])
    whole = parts[0] if len(parts) == 1 else [np.concatenate(a, axis=-1) for a in zip(*parts)]
    return [array.reshape(*array.shape[:-1], *shape) for array in whole]
