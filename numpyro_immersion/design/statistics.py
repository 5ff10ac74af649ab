"""Sufficient statistics of a linear regression, from data of any size."""

from collections.abc import Iterable

from scipy import sparse

from .folds import Folds, fold_labels, summarise_folds
from .labels import aligned, row_labels
from .moments import SufficientStats
from .partitioned import is_partitioned, tally_partitions
from .products import summarise_rows
from .streaming import slices, tally_chunks
from .tables import TableLike

__all__ = [
    "SufficientStats",
    "fold_labels",
    "sufficient_stats",
    "summarise_folds",
    "summarise_rows",
]


def sufficient_stats(
    X: TableLike,
    y: TableLike = None,
    *,
    weights: TableLike = None,
    folds: int | TableLike = None,
    seed: int | None = 0,
) -> SufficientStats:
    """The sufficient statistics of the regression of y on X, in one pass over the rows.

    Parameters
    ----------
    X : table, or iterable of chunks
        An array (which may be memory-mapped), a frame, a SciPy sparse matrix, or a Dask array or
        frame. Without y, an iterable of chunks `(X, y)` or `(X, y, weights)`.
    y, weights : one number for each row
        Rows of weight zero are left out.
    folds : int, or one label for each row, optional
        Also keep the statistics of each cross-validation fold, which `lam="cv"` needs.
    seed : int
        Decides the random folds, which do not depend on how the rows are chunked.

    Returns
    -------
    SufficientStats
        Takes the place of X and y in `sample_conjugate` and `immerse`.

    Examples
    --------
    >>> X, y = ni.datasets.diabetes()
    >>> stats = ni.sufficient_stats([(X[:200], y[:200]), (X[200:], y[200:])])
    >>> stats.n
    442
    >>> table = ni.summary(ni.immerse(ni.sample_conjugate(stats, draws=100)))
    """
    if isinstance(X, SufficientStats):
        if y is not None or weights is not None or folds is not None:
            raise ValueError("SufficientStats already hold y, weights and folds; leave those out.")
        return X
    plan = None if folds is None else Folds.read(aligned(folds, row_labels(X), "folds"), seed)
    if y is None:
        table = is_partitioned(X) or hasattr(X, "shape") or isinstance(X, dict)
        if table or not isinstance(X, Iterable):
            raise ValueError("y is missing. Pass the response after X.")
        if weights is not None:
            raise ValueError("With chunks, the weights go in each chunk: (X, y, weights).")
        return tally_chunks(X, plan).finish(plan)
    if is_partitioned(X):
        return tally_partitions(X, y, weights, plan).finish(plan)
    is_array = hasattr(X, "dtype") and X.ndim == 2 and not hasattr(X, "coords")
    chunks = slices(X, y, weights) if is_array and not sparse.issparse(X) else [(X, y, weights)]
    return tally_chunks(chunks, plan).finish(plan)
