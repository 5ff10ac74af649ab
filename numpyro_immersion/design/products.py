"""Centred cross-products of rows that are at hand, in one pass over them."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from ..threads import WIDEST_SERIAL, blas_for, limit_blas
from .limits import MAX_ENTRIES
from .moments import SufficientStats
from .tables import Table

# Rows are centred in pieces that stay in cache, within segments that each take one thread.
PIECE_ENTRIES, SEGMENT_ENTRIES = 2**16, 2**21
# Past this share of non-zeros, dense pieces are faster than a sparse product.
DENSEST_SPARSE = 0.1


def summarise_rows(
    table: Table, y: np.ndarray, weights: np.ndarray | None = None, rows: np.ndarray | None = None
) -> SufficientStats:
    """The statistics of a table, or of the `rows` (an index array) of it.

    The table's values may have any real dtype, or be a CSR matrix. Raises `NotFiniteError`.
    """
    X: Any = table.values
    if weights is not None and not weights.all():
        rows = np.flatnonzero(weights) if rows is None else rows[weights[rows] > 0]
    index = range(len(y)) if rows is None else rows
    n, width = len(index), X.shape[1] + 1
    if n <= width:
        stats = _root(table, y, weights, index)
    elif sparse.issparse(X) and X.nnz < DENSEST_SPARSE * len(y) * width:
        stats = _sparse_products(table, y, weights, index)
    elif width > WIDEST_SERIAL or n * width < SEGMENT_ENTRIES // 4:
        with blas_for(width):
            stats = _products(table, y, weights, index)
    else:
        count = 2 * -(-n * width // (2 * SEGMENT_ENTRIES))
        segments = [index[n * k // count : n * (k + 1) // count] for k in range(count)]
        # BLAS shares out a tall, thin product poorly, so its threads are borrowed.
        with limit_blas() as threads, ThreadPoolExecutor(threads) as pool:
            stats = reduce(add, pool.map(partial(_products, table, y, weights), segments))
    return stats


class NotFiniteError(ValueError):
    """Read off the sums, which spares a pass over the rows."""


def _require_finite(sums: np.ndarray) -> None:
    if not np.isfinite(sums).all():
        raise NotFiniteError("X or y has values whose squares are not finite. Rescale them.")


def _take(array: Any, index: range | np.ndarray) -> np.ndarray:
    part = array[slice(index.start, index.stop, index.step) if isinstance(index, range) else index]
    return part.toarray() if sparse.issparse(part) else part


def _centre(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Centre the rows in place and return their mean."""
    # Measured from the first row, a constant column is exactly zero.
    origin = rows[0].copy()
    rows -= origin
    mean = weights @ rows / weights.sum()
    rows -= mean
    return origin + mean


@np.errstate(all="ignore")
def _root(
    table: Table, y: np.ndarray, weights: np.ndarray | None, index: range | np.ndarray
) -> SufficientStats:
    n, p = len(index), table.values.shape[1]
    if n * p > MAX_ENTRIES:
        raise ValueError(
            f"With no more rows than columns the statistics are as large as X when dense: {n:,} by "
            f"{p:,}, or {8 * n * p / 1e9:,.1f} GB. Screen the predictors first."
        )
    root = np.column_stack([_take(table.values, index), _take(y, index)]).astype(float, copy=False)
    w = np.ones(n) if weights is None else _take(weights, index)
    mean = _centre(root, w)
    if weights is not None:
        root *= np.sqrt(w)[:, None]
    _require_finite(np.einsum("ij,ij->j", root, root))
    return SufficientStats(n, w.sum(), mean, root, table.coding, factored=True)


@np.errstate(all="ignore")
def _products(
    table: Table, y: np.ndarray, weights: np.ndarray | None, index: range | np.ndarray
) -> SufficientStats:
    """Shift by a provisional mean, multiply, and correct for the small mean that is left."""
    X, n, p = table.values, len(index), table.values.shape[1]
    sample = index[:: -(-n // 64)]
    rows = np.column_stack([_take(X, sample), _take(y, sample)]).astype(float, copy=False)
    origin = _centre(rows, np.ones(len(sample)))
    length = min(max(PIECE_ENTRIES // p, 4 * p), n)
    by_column = isinstance(X, np.ndarray) and X.strides[0] < X.strides[1]
    # The last column holds ones, so that the same product gives the sums.
    buffer = np.ones((length, p + 2), order="F" if by_column else "C")
    for _ in range(3):
        total = np.zeros((p + 2, p + 2))
        for first in range(0, n, length):
            part = index[first : first + length]
            piece = buffer[: len(part)]
            np.subtract(_take(X, part), origin[:p], out=piece[:, :p])
            np.subtract(_take(y, part), origin[p], out=piece[:, p])
            if weights is not None:
                piece[:, -1] = 1
                piece *= np.sqrt(_take(weights, part))[:, None]
            total += piece.T @ piece
        _require_finite(total.diagonal())
        weight, matrix = total[-1, -1], total[:-1, :-1]
        origin, excess = origin + total[-1, :-1] / weight, total[-1, :-1] / np.sqrt(weight)
        # A misleading sample would cost digits to cancellation: then go again from the true mean.
        if (excess**2 <= 0.9 * matrix.diagonal()).all():
            break
    return SufficientStats(n, weight, origin, matrix - np.outer(excess, excess), table.coding)


@np.errstate(all="ignore")
def _sparse_products(
    table: Table, y: np.ndarray, weights: np.ndarray | None, index: range | np.ndarray
) -> SufficientStats:
    """A column that is mostly zero has a mean below its spread, so it can be centred after the
    product. The others are no larger when dense, and are centred before it.
    """
    X: Any = table.values if isinstance(index, range) else table.values[index]
    n, p = X.shape
    w = np.ones(n) if weights is None else _take(weights, index)
    filled = np.r_[w @ (X != 0) > w.sum() / 2, True]
    dense = np.column_stack([X[:, filled[:-1]].toarray(), _take(y, index)])
    thin = X[:, ~filled[:-1]]
    mean, matrix = np.empty(p + 1), np.empty((p + 1, p + 1))
    mean[filled], mean[~filled] = _centre(dense, w), w @ thin / w.sum()
    root = np.sqrt(w)
    dense *= root[:, None]
    thin = sparse.diags_array(root) @ thin
    excess = mean[~filled] * np.sqrt(w.sum())
    mixed = thin.T @ dense - np.outer(mean[~filled], root @ dense)
    matrix[np.ix_(filled, filled)] = dense.T @ dense
    matrix[np.ix_(~filled, ~filled)] = (thin.T @ thin).toarray() - np.outer(excess, excess)
    matrix[np.ix_(~filled, filled)], matrix[np.ix_(filled, ~filled)] = mixed, mixed.T
    _require_finite(matrix.diagonal())
    return SufficientStats(n, w.sum(), mean, matrix, table.coding)
