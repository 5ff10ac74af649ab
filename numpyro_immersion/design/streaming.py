"""Statistics of data that arrives in chunks of rows, each checked and then forgotten."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..errors import RowError
from .coding import Coding, with_filled_reference
from .folds import Folds, pool_folds, summarise_by_label
from .limits import check_predictors
from .moments import SufficientStats, shared_coding, with_levels
from .products import NotFiniteError, summarise_rows
from .tables import Table, TableLike, as_frame, read_sparse, read_table, read_vector, read_weights

CHUNK_ENTRIES = 2**23


@dataclass(frozen=True)
class Tally:
    """What some chunks add up to."""

    rows: int = 0
    # By fold, or all under 0. A fold may have had no rows yet.
    parts: dict[int, SufficientStats] = field(default_factory=dict)
    # The order of a factor's levels, where every chunk declares the same categories.
    orders: dict[str, list[str]] = field(default_factory=dict)

    def __add__(self, other: Tally) -> Tally:
        if not (self.parts and other.parts):
            kept = self if self.parts else other
            return Tally(self.rows + other.rows, kept.parts, kept.orders)
        parts = self.parts | other.parts
        for label in self.parts.keys() & other.parts.keys():
            parts[label] = self.parts[label] + other.parts[label]
        orders = {name: own for name, own in self.orders.items() if own == other.orders.get(name)}
        return Tally(self.rows + other.rows, parts, orders)

    def finish(self, folds: Folds | None) -> SufficientStats:
        if not self.rows:
            raise ValueError("There are no rows. If the chunks come from a generator, it is spent.")
        if not self.parts:
            raise ValueError("weights must not all be zero.")
        coding = reduce(shared_coding, (part.coding for part in self.parts.values()))
        if coding.levels:
            # As the whole table would have been coded.
            levels = {
                name: [level for level in self.orders.get(name, sorted(seen)) if level in seen]
                for name, seen in coding.levels.items()
            }
            coding = with_levels(coding, levels)
            whole = reduce(add, (part.select(coding) for part in self.parts.values()))
            for name in levels.keys() - self.orders.keys():
                shares = whole.mean[:-1][np.array(coding.sources) == name]
                counts = np.round(whole.n * np.r_[1 - shares.sum(), shares])
                levels[name] = with_filled_reference(levels[name], counts[-len(levels[name]) :])
            coding = with_levels(coding, levels)
        parts = {k: s if s.coding == coding else s.select(coding) for k, s in self.parts.items()}
        if folds is None:
            return parts[0]
        folds.check_rows(self.rows)
        return pool_folds(parts)


def tally_chunk(
    X: TableLike, y: TableLike, weights: TableLike, folds: Folds | None, first: int
) -> Tally:
    """Check and summarise the rows from `first` on. Errors number them from 0."""
    if np.shape(y) == (0,) and np.shape(X)[:1] == (0,):
        return Tally()
    table = _read_lightly(X)
    y, n = read_vector(y, "y", table), table.values.shape[0]
    if weights is not None:
        if not (weights := read_vector(weights, "weights", table)).any():
            return Tally(n)
        weights = read_weights(weights, table)
    try:
        if folds is None:
            parts = {0: summarise_rows(table, y, weights)}
        else:
            parts = summarise_by_label(table, y, weights, folds.labels(first, n))
    except NotFiniteError:
        if not sparse.issparse(X):
            read_table(X)  # Says where, if a value is at fault.
        raise
    return Tally(n, parts, _declared_orders(X) if table.coding.levels else {})


def tally_chunks(chunks: Iterable[Any], folds: Folds | None) -> Tally:
    total = Tally()
    for chunk in chunks:
        if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3) or np.isscalar(chunk[0]):
            raise ValueError("y is missing. Pass it after X, or give chunks that are pairs (X, y).")
        with numbered_from(total.rows):
            weights = chunk[2] if len(chunk) == 3 else None
            total += tally_chunk(chunk[0], chunk[1], weights, folds, total.rows)
    return total


def slices(X: Any, y: TableLike, weights: TableLike) -> Iterator[tuple]:
    """An array in chunks, so that one on disk is never loaded whole."""
    n, p = X.shape
    vectors = {"y": y} | ({} if weights is None else {"weights": weights})
    check_predictors(p, n)
    length = max(CHUNK_ENTRIES // max(p, 1), 4 * p)
    if n <= length:
        yield X, y, weights
        return
    for name, vector in vectors.items():
        require_length(vector, name, n)
    for first in range(0, n, length):
        yield tuple(getattr(a, "iloc", a)[first : first + length] for a in (X, *vectors.values()))


def require_length(vector: TableLike, name: str, n: int) -> None:
    if np.shape(vector)[:1] != (n,):
        raise ValueError(
            f"{name} has shape {np.shape(vector)}, but X has {n} rows. Give one value for each row."
        )


@contextmanager
def numbered_from(first: int) -> Iterator[None]:
    """Make a chunk's errors speak of rows of the whole data."""
    try:
        yield
    except ValueError as error:
        if not first:
            raise
        renumbered = error.numbered_from(first) if isinstance(error, RowError) else error
        raise ValueError(f"In the chunk that starts at row {first}: {renumbered}") from None


def _read_lightly(X: TableLike) -> Table:
    """As `read_table`, but an array is neither copied nor searched for missing values."""
    plain = isinstance(X, np.ndarray) and not np.ma.isMaskedArray(X)
    if (
        not (plain or sparse.issparse(X))
        or X.ndim != 2
        or 0 in X.shape
        or X.dtype.kind not in "fiub"
    ):
        return read_table(X)
    check_predictors(X.shape[1], X.shape[0])
    values = np.asarray(X) if plain else read_sparse(X)
    return Table(values, _unnamed(X.shape[1]), None)


@lru_cache(maxsize=1)
def _unnamed(p: int) -> Coding:
    return Coding.numeric(range(p), named=False)


def _declared_orders(X: TableLike) -> dict[str, list[str]]:
    frame = as_frame(X)
    orders: dict[str, list[str]] = {}
    assert frame is not None
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            every_level = pd.DataFrame({name: pd.Categorical(dtype.categories, dtype=dtype)})
            orders |= Coding.infer(every_level).levels
    return orders
