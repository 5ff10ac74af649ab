"""The default map: a lasso proposes each draw's terms, and those that earn their place stay."""

from dataclasses import dataclass, replace
from typing import ClassVar

import jax
import numpy as np
from scipy import special

from ..solver import Array, Geometry, Problem, Solution, solve_exactly
from ..solver.exact import local_problem
from ..solver.supports import candidates, nonzero, prune, refit, search, support_cost
from ..threads import CORES, batches, map_on_cores
from .base import Map
from .convex import Lasso

# The lasso only proposes supports, so it need not be solved tightly.
PROPOSAL_TOLERANCE = 1e-3
SEARCH_ENTRIES = 2**19


@dataclass(frozen=True)
class PrunedLasso(Map):
    """Keep, unshrunk, the terms whose removal would each raise the loss by (lam / 2)^2 or more.

    An adaptive lasso proposes each draw's terms. They are refitted, and while some term falls
    short, the weakest is dropped and the rest are refitted. With more predictors than rows, a
    stepwise search proposes them.

    In `immerse`, lam / 2 is t standard errors, where t^2 = 2 log(p) by default. The proposal lets
    in what exceeds 1.5 t - 2, which is kept between t / 2 and t. A term of k columns is kept in
    half the draws when its chi-square statistic has the tail area of t^2 on one degree of freedom.
    `project` knows no standard error, and uses t / 2 and k t^2.
    """

    jumps: ClassVar[bool] = True
    auto: ClassVar[str] = "universal"

    def apply(self, problem: Problem) -> Solution:
        if problem.xp is not np:
            return self._apply_traced(problem)
        geometry, (costs, least) = problem.geometry, _costs(problem)
        pull, kept = geometry.times(problem.theta), np.broadcast_to(costs == 0, problem.theta.shape)
        if geometry.factored:
            u = _search_wide(problem, pull, costs, least)
            iterations = np.zeros(len(pull), "int32")
        else:
            support, _, iterations = _propose(replace(problem, exact=None), least)
            u = prune(geometry, pull, support | kept, costs)
        if problem.exact is not None:
            return _search_exactly(problem, (u != 0) | kept, costs, least)
        solution = _certify(problem, pull, u)
        loose = np.flatnonzero(solution.residual >= problem.tolerance)
        if loose.size:
            # Where dropped columns were nearly copies, the updates lost digits.
            u[loose] = refit(geometry, pull[loose], u[loose] != 0)
            solution = _certify(problem, pull, u)
        # With no penalty the draw is its own projection, as for every other map.
        whole = kept.all(axis=1)
        u[whole] = problem.theta[whole]
        return solution._replace(iterations=iterations)

    def _apply_traced(self, problem: Problem) -> Solution:
        """The support is found on the host. The refit on it carries the derivative."""

        def on_host(*arrays: Array) -> np.ndarray:
            matrix, theta, lam, factors = (np.asarray(array, float) for array in arrays)
            concrete = Problem(Geometry(matrix, problem.geometry.groups), theta, lam, factors)
            return self.apply(concrete).coefficients != 0

        arrays = problem.geometry.dense(), problem.theta, problem.lam, problem.factors
        shape = jax.ShapeDtypeStruct(problem.theta.shape, bool)
        fixed = jax.lax.stop_gradient(arrays)
        support = jax.pure_callback(on_host, shape, *fixed, vmap_method="sequential")
        return Lasso().apply(replace(problem, factors=problem.xp.where(support, 0.0, np.inf)))


def _costs(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """What each coordinate's term must save to stay, and to be tried."""
    sizes, noise = problem.geometry.group_sizes, problem.noise
    excluded = np.isinf(problem.factors)
    threshold = np.reshape(problem.lam, (-1, 1)) / 2 * np.where(excluded, 1.0, problem.factors)
    costs, share = threshold**2 * sizes, 0.5
    if noise:
        t = threshold / noise
        share = 1.5 - 2 / t.clip(2, 4)
        if problem.geometry.groups is not None:
            # Past t = 30 the tail area underflows, and the degrees of freedom hardly matter.
            near = t.clip(max=30)
            quantile = special.chdtri(sizes, special.chdtrc(1, near**2)) + t**2 - near**2
            # Each further column also adds about 1 of the draw's own noise to the statistic.
            costs = np.where(t > 0, (quantile + sizes - 1) * noise**2, 0.0)
    return np.where(excluded, np.inf, costs), np.where(excluded, np.inf, costs * share**2)


def _propose(problem: Problem, least: np.ndarray) -> Solution:
    """The support of the adaptive lasso that keeps an uncorrelated term if it saves `least`."""
    geometry = problem.geometry
    size, unit = geometry.magnitude(problem.theta), np.reshape(problem.lam, (-1, 1)) / 2
    # Past this weight a coefficient is zero anyway.
    weights = least / np.maximum(
        size * unit * np.sqrt(geometry.group_sizes), 1e-4 * unit**2 + 1e-300
    )
    # Terms that are needed even beside all the others will stay, so the iterations begin with them.
    start = np.where(size * np.sqrt(geometry.unexplained) > 2 * unit, problem.theta, 0)
    lasso = replace(problem, factors=weights, start=start, tolerance=PROPOSAL_TOLERANCE)
    solution = Lasso().apply(lasso)
    return solution._replace(coefficients=geometry.magnitude(solution.coefficients) > 0)


def _search_wide(
    problem: Problem, pull: np.ndarray, costs: np.ndarray, least: np.ndarray
) -> np.ndarray:
    geometry, u = problem.geometry, np.empty(pull.shape)
    start = costs == 0
    if problem.proposal is not None:
        start = start | ((geometry.magnitude(problem.proposal * 1.0) > 0) & np.isfinite(costs))

    def run(rows: slice) -> None:
        own, *limits = (a if len(a) == 1 else a[rows] for a in (start, costs, least))
        u[rows] = search(geometry, pull[rows], np.broadcast_to(own, pull[rows].shape), *limits)

    map_on_cores(run, batches(len(u), min(-(-len(u) // CORES), SEARCH_ENTRIES // geometry.size)))
    return u


def _certify(problem: Problem, pull: np.ndarray, u: np.ndarray) -> Solution:
    """The residual is the gradient on the support, as a share of the threshold."""
    geometry = problem.geometry
    row, column = nonzero(u)
    gradient = geometry.times_sparse(u)[row, column] - pull[row, column]
    unit = np.broadcast_to(problem.lam / 2, len(u))[row] * np.sqrt(geometry.diagonal[column])
    # No residual can fall below the rounding error of the gradient.
    rounding = 1e-11 / problem.tolerance * abs(pull[row, column]) + 1e-300
    residual = np.zeros(len(u))
    np.maximum.at(residual, row, abs(gradient) / np.maximum(unit, rounding))
    return Solution(u, residual, np.zeros(len(u), "int32"))


def _refit_step(problem: Problem, near: np.ndarray | None) -> Solution:
    geometry, count = problem.geometry, len(problem.theta)
    support = np.broadcast_to(np.isfinite(problem.factors), problem.theta.shape)
    u = refit(geometry, geometry.times(problem.theta), support, near)
    whole = support.all(axis=1)
    u[whole] = problem.theta[whole]
    return Solution(u, np.zeros(count), np.zeros(count, "int32"))


def refit_on_support(problem: Problem) -> Solution:
    """The least loss over the coefficients whose penalty factors are finite."""
    if problem.exact is None:
        return _refit_step(problem, None)
    is_aliased = bool(len(problem.exact.aliases))
    return solve_exactly(
        lambda step: _refit_step(step, step.start if is_aliased else None), problem
    )


def _search_exactly(
    problem: Problem, support: np.ndarray, costs: np.ndarray, least: np.ndarray
) -> Solution:
    """The quadratic loss around each solution proposes a support, and the exact loss judges it."""
    exact, geometry = problem.exact, problem.geometry
    assert exact is not None
    costs, least = (np.broadcast_to(array, support.shape) for array in (costs, least))

    def fit(rows: np.ndarray, support: np.ndarray) -> Solution:
        factors = np.where(support, 0.0, np.inf)
        return refit_on_support(replace(problem.take(rows), factors=factors, start=None))

    def objective(rows: np.ndarray, u: np.ndarray, support: np.ndarray) -> np.ndarray:
        points = np.hstack([u, exact.free[problem.draws[rows]]])
        return 2 * exact.value(problem.draws[rows], points) + support_cost(
            geometry, support, costs[rows]
        )

    rows = np.arange(len(support))
    solution = fit(rows, support)
    while rows.size:
        u = solution.coefficients[rows]
        local = local_problem(problem.take(rows), u)
        pull = local.geometry.times(local.theta)
        wider = candidates(local.geometry, pull, u, least[rows]) | support[rows]
        proposed = (prune(local.geometry, pull, wider, costs[rows]) != 0) | (costs[rows] == 0)
        changed = (proposed != support[rows]).any(axis=1)
        rows, proposed = rows[changed], proposed[changed]
        if not rows.size:
            break
        free = exact.free[problem.draws[rows]]
        before, trial = (
            objective(rows, solution.coefficients[rows], support[rows]),
            fit(rows, proposed),
        )
        gains = objective(rows, trial.coefficients, proposed) < before
        exact.free[problem.draws[rows[~gains]]] = free[~gains]
        rows = rows[gains]
        support[rows] = proposed[gains]
        for whole, part in zip(solution, trial):
            whole[rows] = part[gains]
    return solution
