"""The Dantzig selector, which is a linear programme."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..solver import (
    Array,
    Problem,
    Programme,
    Solution,
    is_traced,
    require_converged,
    solve_exactly,
    solve_programme,
)
from ..threads import batches, map_on_cores
from .base import Map
from .convex import Lasso

MAX_PREDICTORS = 2000
BLOCK_ENTRIES = 2**15


@dataclass(frozen=True)
class Dantzig(Map):
    """The least sum f_j |u_j| with |C (theta - u)|_j <= f_j lam / 2 (Candes & Tao, 2007).

    f holds the penalty factors, so a factor acts as rescaling its column would: 0 leaves the
    coefficient free and fits its equation exactly, and infinity drops both. A group counts as one
    predictor, with f_j times the root of its size: the combination of its columns that the group
    lasso gives the draw, or would give it first. There can be at most 2,000 predictors.
    """

    def apply(self, problem: Problem) -> Solution:
        if problem.exact is not None:
            return solve_exactly(self.apply, problem)
        draws, p = problem.theta.shape
        if p > MAX_PREDICTORS:
            raise ValueError(
                f"The Dantzig selector takes at most {MAX_PREDICTORS:,} predictors, since each "
                f"draw is a dense linear programme; got {p:,}. Use the lasso, or screen first."
            )
        rays = None if problem.geometry.groups is None else _rays(problem)
        gram = problem.geometry.dense()
        if problem.xp is not np:
            return _solve(problem, gram, rays, slice(None))
        blocks = batches(draws, BLOCK_ENTRIES // (p if rays is None else p * p // 16 + p))
        parts = map_on_cores(partial(_solve, problem, gram, rays), blocks)
        solution = Solution(*map(np.concatenate, zip(*parts)))
        require_converged(solution.residual, problem, solution.iterations.max() >= problem.max_iter)
        return solution


def _rays(problem: Problem) -> tuple[np.ndarray, Array]:
    """Which predictor each coordinate is part of, and its loading on it for each draw."""
    geometry, xp, p = problem.geometry, problem.xp, problem.geometry.size
    lasso = Lasso().apply(problem).coefficients
    pull = xp.where(geometry.magnitude(lasso) > 0, lasso, geometry.times(problem.theta - lasso))
    norm = geometry.magnitude(pull)
    # Unpenalised coefficients are free in every direction.
    factors = np.ones(p) if is_traced(problem.factors) else problem.factors
    alone = (np.atleast_2d(factors) == 0).all(axis=0) | (geometry.group_sizes == 1)
    labels = np.where(alone, p + np.arange(p), geometry.membership)
    loadings = xp.where(alone, 1.0, pull / xp.where(norm > 0, norm, 1))
    return np.unique(labels, return_inverse=True)[1], loadings


def _solve(problem: Problem, gram: Array, rays: tuple | None, rows: slice) -> Solution:
    xp, part = problem.xp, problem.take(rows)
    theta, lam = part.theta, xp.reshape(part.lam, (-1, 1))
    cost = xp.broadcast_to(part.factors * np.sqrt(part.geometry.group_sizes), theta.shape)
    cost, excluded = cost.astype(theta.dtype), xp.isinf(cost)
    bound = xp.where(excluded, np.inf, lam / 2 * xp.where(excluded, 0, cost))
    # With no penalty the draw is its own projection, as for every other map.
    unchanged = (lam == 0) & ~excluded.any(axis=1, keepdims=True)
    programme = Programme(gram, xp.where(unchanged, 0, theta @ gram), bound, cost)
    if rays is not None:
        labels, loadings = rays[0], rays[1][rows]
        first = np.unique(labels, return_index=True)[1]
        basis = loadings[:, :, None] * (labels[:, None] == np.arange(len(first)))
        target = (programme.target[:, None] @ basis)[:, 0]
        programme = Programme(basis.mT @ gram @ basis, target, bound[:, first], cost[:, first])
    solution = solve_programme(programme, problem.tolerance, problem.max_iter)
    u = solution.coefficients if rays is None else solution.coefficients[:, labels] * loadings
    u = xp.where(unchanged, theta, u)
    return solution._replace(coefficients=xp.where(u == 0, 0.0, u))
