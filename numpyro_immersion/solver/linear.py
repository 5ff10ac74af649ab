"""Certified solutions of the Dantzig selector's linear programme, concrete or traced."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import linprog

from .geometry import Array, is_traced
from .problem import Solution
from .simplex import Programme, dual_simplex

# Pivots for each coefficient, after which a draw is taken to be cycling.
PATIENCE = 25
MOST_TERM_ENTRIES = 2**23


def solve_programme(programme: Programme, tolerance: float, max_iter: int) -> Solution:
    """The caller checks the residuals. Under a JAX transformation a failed draw is NaN."""
    if not is_traced(*programme):
        return _solve(programme, tolerance, max_iter)[0]

    def on_host(programme: Programme) -> tuple[Solution, np.ndarray]:
        dtype = programme.target.dtype
        # A matrix that was rounded to single precision has lost its exact null space.
        loosest = max(tolerance, 1e3 * float(np.finfo(dtype).eps))
        programme = jax.tree.map(lambda array: np.asarray(array, float), programme)
        (u, residual, pivots), dual = _solve(programme, loosest, max_iter)
        u[~(residual < loosest)] = np.nan
        return Solution(u.astype(dtype), residual.astype(dtype), pivots), dual.astype(dtype)

    rows = jax.ShapeDtypeStruct(programme.target.shape, programme.target.dtype)
    per_draw = (jax.ShapeDtypeStruct(rows.shape[:1], dtype) for dtype in (rows.dtype, "int32"))
    shapes, fixed = (Solution(rows, *per_draw), rows), jax.lax.stop_gradient(programme)
    solution, dual = jax.pure_callback(on_host, shapes, fixed, vmap_method="sequential")
    return solution._replace(coefficients=_with_derivative(solution.coefficients, dual, programme))


def _solve(programme: Programme, tolerance: float, max_iter: int) -> tuple[Solution, np.ndarray]:
    matrix, target, bound, cost = programme
    p = target.shape[1]
    valid = np.isfinite(target).all(axis=1) & (bound >= 0).all(axis=1) & (cost >= 0).all(axis=1)
    target, bound, cost = (np.where(valid[:, None], array, 0) for array in (target, bound, cost))
    # Free of units, so that fixed tolerances suit every problem.
    diagonal = matrix.diagonal(axis1=-2, axis2=-1)
    spread = np.sqrt(np.where(diagonal > 0, diagonal, 1))
    size = _largest(np.where(cost < np.inf, abs(target) / spread, 0))
    matrix = matrix / spread[..., None] / spread[..., None, :]
    cost = cost / spread
    scaled = Programme(matrix, target / spread / size, bound / spread / size, cost / _largest(cost))

    u, dual, pivots = dual_simplex(scaled, min(PATIENCE * p, MOST_TERM_ENTRIES // p, max_iter))
    residual = np.where(valid, _residual(scaled, u, dual), np.nan)
    for draw in np.flatnonzero(residual >= tolerance):
        one = scaled.take(slice(draw, draw + 1))
        if found := _highs(one, max_iter):
            u[draw], dual[draw] = found
            residual[draw] = _residual(one, u[[draw]], dual[[draw]])[0]
    return Solution(u * size / spread + 0.0, residual, pivots), dual


def _largest(values: np.ndarray) -> np.ndarray:
    """Each row's largest finite entry, or 1 where none is positive."""
    largest = np.where(values < np.inf, values, 0).max(axis=1, keepdims=True)
    return np.where(largest > 0, largest, 1)


def _residual(programme: Programme, u: np.ndarray, dual: np.ndarray) -> np.ndarray:
    """The worst breach of primal or dual feasibility, or of complementary slackness."""

    def breach(value: np.ndarray, limit: np.ndarray, multiplier: np.ndarray) -> np.ndarray:
        tight = abs(value - np.copysign(limit, multiplier))
        return np.where(multiplier == 0, abs(value) - limit, tight).max(axis=1, initial=0)

    primal = breach(programme.target - programme.times(u), programme.bound, dual)
    # Under this share of the target, a threshold is lost in rounding.
    unit = _largest(programme.bound)[:, 0].clip(1e-5, 1)
    return np.maximum(primal / unit, breach(programme.times(dual), programme.cost, u))


def _highs(programme: Programme, max_iter: int) -> tuple[np.ndarray, np.ndarray] | None:
    """One draw by SciPy's HiGHS, in the variables (positive part of u, negative part, r)."""
    target, bound, cost = (array[0] for array in programme[1:])
    p, held = len(target), np.isinf(cost)
    matrix = programme.matrix.reshape(p, p)
    cost, most = np.where(held, 0, cost), np.where(held, 0, np.inf)
    tolerances = {f"{side}_feasibility_tolerance": 1e-10 for side in ("primal", "dual")}
    result = linprog(
        np.r_[cost, cost, np.zeros(p)],
        A_eq=np.hstack([matrix, -matrix, np.eye(p)]),
        b_eq=target,
        bounds=np.column_stack([np.r_[np.zeros(2 * p), -bound], np.r_[most, most, bound]]),
        method="highs-ds",
        options={"maxiter": max_iter, "presolve": False, **tolerances},
    )
    if not result.success:
        return None
    found = np.array([result.x[:p] - result.x[p : 2 * p], result.eqlin.marginals])
    u, dual = np.where(abs(found) > 1e-11, found, 0.0)
    return u, dual


@jax.custom_jvp
def _with_derivative(u: Array, dual: Array, programme: Programme) -> Array:
    return u


@_with_derivative.defjvp
def _differentiate(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The tight constraints stay tight, and the zeros stay zero."""
    (u, dual, programme), change = primals, tangents[2]
    tight, used = (dual != 0) | (programme.bound == 0), u != 0
    pushed = change.target - change.times(u) - jnp.sign(dual) * change.bound
    system = programme.matrix * (tight[:, :, None] & used[:, None, :])
    inverse = jnp.linalg.pinv(system, rtol=float(jnp.finfo(u.dtype).eps))
    return u, used * (inverse @ jnp.where(tight, pushed, 0)[..., None])[..., 0]
