"""The bare map on arrays, for use on its own or inside JAX code."""

from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy.linalg.lapack import dpotrf

from ..design.labels import aligned, column_labels
from ..design.limits import check_entries, check_predictors
from ..design.tables import TableLike, as_floats
from ..penalties import PenaltyLike, as_map
from ..solver import MAX_ITER, Array, Geometry, Problem, is_traced


def project(
    theta: ArrayLike,
    gram: ArrayLike,
    lam: ArrayLike,
    penalty: PenaltyLike = "lasso",
    *,
    groups: TableLike = None,
    penalty_factor: ArrayLike | None = None,
    max_iter: int = MAX_ITER,
) -> jax.Array:
    """Map coefficient vectors to sparse ones, with no centring or scaling.

    For the lasso, each vector goes to the u that minimises
    `(theta - u)' gram (theta - u) + lam * sum(abs(u))`. The function works under `jax.jit`,
    `jax.vmap` and `jax.grad`, and so inside a NumPyro model.

    Parameters
    ----------
    theta : array of shape (..., p)
    gram : array of shape (p, p)
        Symmetric and positive semi-definite; usually X'X / n.
    lam : float, or an array that broadcasts against the leading axes of `theta`
        Twice the `alpha` of scikit-learn and the `lambda` of glmnet.
    penalty : str, an object from `penalties`, or a function `f(theta, gram, lam)`
    groups : p labels, optional
        Coefficients that share a label are selected together.
    penalty_factor : p numbers, optional
        Multiplies lam for each coefficient: 0 leaves it unpenalised, and infinity excludes it.
        The members of a group must share one value.
    max_iter : int
        The most iterations for one vector.

    Returns
    -------
    jax.Array of shape (..., p)
        In JAX's current precision. Concrete input is solved in double precision first.

    Raises
    ------
    ConvergenceError
        If a vector misses the optimality tolerance. Traced code cannot raise: there such a
        vector, or one with invalid values, comes back as NaN.
    """
    chosen = as_map(penalty)
    if not isinstance(max_iter, int | np.integer) or max_iter < 1:
        raise ValueError(f"max_iter must be a positive whole number; got {max_iter!r}.")
    names = column_labels(gram if column_labels(theta) is None else theta)
    if column_labels(gram) is not None:
        by_column = aligned(np.transpose(gram), names, "gram", "theta")
        gram = aligned(by_column.T, names, "gram", "theta")
    groups = aligned(groups, names, "groups", "theta")
    penalty_factor = aligned(penalty_factor, names, "penalty_factor", "theta")
    vectors, lams = _read(theta, "theta"), _read(lam, "lam", signed=False)
    if not vectors.ndim or not vectors.shape[-1]:
        raise ValueError(f"theta must have shape (..., p); it has shape {vectors.shape}.")
    p = vectors.shape[-1]
    try:
        leading = np.broadcast_shapes(vectors.shape[:-1], lams.shape)
    except ValueError:
        raise ValueError(
            f"lam has shape {lams.shape}, which does not broadcast against the leading axes "
            f"{vectors.shape[:-1]} of theta. To vary it by coefficient, use penalty_factor."
        ) from None
    check_predictors(p)
    check_entries(prod(leading), p)
    matrix, labels = _read_gram(gram, p), _read_groups(groups, p)
    factors = _read_factors(penalty_factor, labels, p)

    dtype, traced = jax.dtypes.canonicalize_dtype(float), is_traced(vectors, matrix, lams, factors)
    if not prod(leading):
        return jax.device_put(np.zeros((*leading, p), dtype))
    xp: Array = jnp if traced else np
    if traced:
        vectors, matrix, lams, factors = (a.astype(dtype) for a in (vectors, matrix, lams, factors))
    vectors = xp.broadcast_to(vectors, (*leading, p)).reshape(-1, p)
    lams = xp.broadcast_to(lams, leading).ravel() if lams.ndim else lams
    problem = Problem(Geometry(matrix, labels), vectors, lams, factors, max_iter=int(max_iter))
    u = chosen.apply(problem).coefficients.reshape(*leading, p)
    if traced:
        return jnp.where((lams < 0).reshape(*(leading if lams.ndim else ()), 1), jnp.nan, u)
    return jax.device_put(u.astype(dtype))


def _read(values: TableLike, name: str, signed: bool = True, finite: bool = True) -> Array:
    if is_traced(*jax.tree.leaves(values)):
        return jnp.asarray(values)
    if isinstance(values, str):
        raise ValueError(f"{name} must be numeric; rules such as {values!r} belong to immerse.")
    array = as_floats(values, name)
    if (bad := ~np.isfinite(array) if finite else np.isnan(array)).any():
        where = f", first at index {np.argwhere(bad)[0].tolist()}" if array.ndim else ""
        raise ValueError(f"{name} has {bad.sum()} missing or infinite values{where}. Remove them.")
    if not signed and (array < 0).any():
        raise ValueError(f"{name} must not be negative; got {array.min():g}.")
    return array


def _read_gram(gram: TableLike, p: int) -> Array:
    matrix = _read(gram, "gram")
    if matrix.shape != (p, p):
        raise ValueError(
            f"gram has shape {matrix.shape}, but theta has {p} coefficients on its last axis. "
            f"Pass X.T @ X / n, of shape ({p}, {p})."
        )
    if not is_traced(matrix):
        # Judged on the correlations, up to the rounding of the precision that it came in.
        single = np.array_equal(matrix, matrix.clip(-1e38, 1e38).astype("float32"))
        rounding = 1e-5 if single else 1e-9
        spread = np.sqrt(np.where(matrix.diagonal() != 0, abs(matrix.diagonal()), 1))
        correlation = matrix / spread / spread[:, None]
        if abs(correlation - correlation.T).max() > rounding:
            raise ValueError("gram is not symmetric. Pass X.T @ X / n, not X or a factor of it.")
        if dpotrf(correlation + rounding * np.sqrt(p) * np.eye(p))[1]:
            raise ValueError(
                "gram is not positive semi-definite, so the projection does not exist. Compute it "
                "as X.T @ X / n from complete rows."
            )
    return (matrix + matrix.T) / 2


def _read_groups(groups: TableLike, p: int) -> np.ndarray | None:
    if groups is None:
        return None
    if is_traced(*jax.tree.leaves(groups)):
        raise ValueError("groups must be concrete: close over it, or make it a static argument.")
    names = np.asarray(groups, object)
    if names.shape != (p,):
        raise ValueError(f"groups must give one label to each of the {p} coefficients.")
    distinct, labels = np.unique(names.astype(str), return_inverse=True)
    return labels if len(distinct) < p else None


def _read_factors(penalty_factor: TableLike, groups: np.ndarray | None, p: int) -> Array:
    if penalty_factor is None:
        return np.ones(p)
    factors = _read(penalty_factor, "penalty_factor", signed=False, finite=False)
    if factors.shape != (p,):
        raise ValueError(f"penalty_factor must have shape ({p},); it has shape {factors.shape}.")
    if groups is not None and not is_traced(factors):
        first = np.unique(groups, return_index=True)[1]
        if (factors != factors[first][groups]).any():
            raise ValueError("penalty_factor differs within a group. Give its members one value.")
    return factors
