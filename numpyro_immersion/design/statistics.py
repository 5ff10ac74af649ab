"""Sufficient statistics of a linear regression."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np

from ..errors import listing
from .coding import Coding
from .tables import Table, TableLike, read_table, read_vector, read_weights

CHUNK_ENTRIES = 2**20


@dataclass(frozen=True, eq=False, repr=False)
class SufficientStats:
    """All that a linear regression needs from its rows. `a + b` pools two sets of rows.

    Attributes
    ----------
    n : the number of rows
    weight : the sum of their weights; n without weights
    mean : the means of the p predictors and, last, of the response
    matrix : their centred cross-products; or, if `factored`, a root R of them (R'R), which is
        what is kept when there are no more rows than columns
    coding : the predictors' names, and how factors were coded
    folds : the statistics of each cross-validation fold, if they were asked for
    """

    n: int
    weight: float
    mean: np.ndarray
    matrix: np.ndarray
    coding: Coding
    factored: bool = False
    folds: tuple["SufficientStats", ...] = ()

    @property
    def names(self) -> list[str]:
        return self.coding.names

    @cached_property
    def cross_products(self) -> np.ndarray:
        """The centred cross-products of the predictors and, last, the response."""
        return self.matrix.T @ self.matrix if self.factored else self.matrix

    def select(self, coding: Coding) -> "SufficientStats":
        """The statistics of the columns of `coding`, in its order."""
        own = {column[1:]: j for j, column in enumerate(self.coding.columns)}
        if missing := [column.name for column in coding.columns if column[1:] not in own]:
            raise ValueError(f"The statistics lack the columns {listing(missing)}.")
        order = [own[column[1:]] for column in coding.columns] + [-1]
        matrix = self.matrix[:, order] if self.factored else self.matrix[np.ix_(order, order)]
        folds = tuple(fold.select(coding) for fold in self.folds)
        return replace(self, mean=self.mean[order], matrix=matrix, coding=coding, folds=folds)

    def squared_error(self, beta: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """The weighted residual sum of squares for each row of `beta`."""
        full = np.hstack([-beta, np.ones((len(beta), 1))])
        if self.factored:
            spread = ((full @ self.matrix.T) ** 2).sum(axis=1)
        else:
            spread = ((full @ self.matrix) * full).sum(axis=1)
        return spread + self.weight * (full @ self.mean - intercept) ** 2

    def __add__(self, other: "SufficientStats") -> "SufficientStats":
        if not isinstance(other, SufficientStats):
            return NotImplemented
        if other.coding.columns != self.coding.columns:
            if odd := set(self.coding.columns) ^ set(other.coding.columns):
                raise ValueError(
                    "These statistics have different columns: "
                    f"{listing(sorted(column.name for column in odd))} are in only one. Compute "
                    "both from the same columns, with the same categories for each factor."
                )
            other = other.select(self.coding)
        # The pairwise update of Chan, Golub and LeVeque: no uncentred product is ever formed.
        weight, gap = self.weight + other.weight, other.mean - self.mean
        between = gap * np.sqrt(self.weight * other.weight / weight)
        n = self.n + other.n
        factored = self.factored and other.factored and n <= len(gap)
        if factored:
            matrix = np.vstack([self.matrix, other.matrix, between])
        else:
            matrix = self.cross_products + other.cross_products + np.outer(between, between)
        same_folds = len(self.folds) == len(other.folds)
        folds = tuple(map(add, self.folds, other.folds)) if same_folds else ()
        mean = self.mean + gap * (other.weight / weight)
        return SufficientStats(n, weight, mean, matrix, self.coding, factored, folds)

    def __repr__(self) -> str:
        return f"SufficientStats(n={self.n}, predictors=[{listing(self.names)}])"


def summarise_rows(
    table: Table, y: np.ndarray, weights: np.ndarray | None = None, rows: np.ndarray | None = None
) -> SufficientStats:
    """The statistics of checked data, or of the `rows` (an index array) of it."""
    X = table.values
    if weights is not None:
        rows = np.flatnonzero(weights) if rows is None else rows[weights[rows] > 0]
    n, width = len(X) if rows is None else len(rows), X.shape[1] + 1

    def summarise(part: slice | np.ndarray) -> SufficientStats:
        chunk = np.column_stack([X[part], y[part]])
        w = np.ones(len(chunk)) if weights is None else weights[part]
        # Measured from the first row, a constant column is exactly zero.
        origin = chunk[0].copy()
        chunk -= origin
        mean = w @ chunk / w.sum()
        chunk -= mean
        if weights is not None:
            chunk *= np.sqrt(w)[:, None]
        matrix = chunk if n <= width else chunk.T @ chunk
        return SufficientStats(len(w), w.sum(), origin + mean, matrix, table.coding, n <= width)

    length = max(CHUNK_ENTRIES // width, 4 * width)
    parts = [slice(first, first + length) for first in range(0, n, length)]
    return reduce(add, (summarise(part if rows is None else rows[part]) for part in parts))


def fold_labels(folds: int | TableLike, n: int, seed: int | None) -> np.ndarray:
    """Each row's fold, numbered from 0: random for a count, or as the user labelled them."""
    if np.ndim(folds) == 0:
        if not isinstance(folds, int | np.integer) or not 2 <= folds <= n:
            raise ValueError(f"folds must be a whole number from 2 to the {n} rows; got {folds!r}.")
        return np.random.default_rng(seed).permutation(n) % folds
    distinct, labels = np.unique(np.asarray(folds), return_inverse=True)
    if labels.shape != (n,) or len(distinct) < 2:
        raise ValueError(
            f"folds must give a label to each of the {n} rows, with at least two labels."
        )
    return labels


def summarise_folds(
    table: Table, y: np.ndarray, weights: np.ndarray | None, labels: np.ndarray
) -> SufficientStats:
    """The statistics of all rows, with those of each fold attached."""
    counted = labels if weights is None else np.where(weights > 0, labels, -1)
    folds = tuple(
        summarise_rows(table, y, weights, np.flatnonzero(counted == label))
        for label in np.unique(counted[counted >= 0])
    )
    return replace(reduce(add, folds), folds=folds)


def sufficient_stats(
    X: TableLike, y: TableLike = None, *, weights: TableLike = None
) -> SufficientStats:
    """The sufficient statistics of the regression of y on X."""
    if isinstance(X, SufficientStats):
        if y is not None or weights is not None:
            raise ValueError("SufficientStats already hold y and the weights; leave those out.")
        return X
    if y is None:
        raise ValueError("y is missing. Pass the response after X.")
    table = read_table(X)
    return summarise_rows(table, read_vector(y, "y", table), read_weights(weights, table))
