"""Solve concrete problems in double precision, in blocks of draws, on every core."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import numpy as np

from ..errors import ConvergenceError
from .newton import refine
from .problem import Problem, Solution
from .rules import ProximalRule, RadialRule, Rule
from .schedule import LATER_STAGE, stages
from .splitting import Progress, iterate

# A block pauses its slowest draws, up to this share, and they finish together in a later block.
PAUSED_SHARE = 1 / 5


def block_width(p: int) -> int:
    """Draws solved side by side. It depends on p alone, so that nothing else recompiles."""
    if jax.default_backend() != "cpu":
        return 4096 if p <= 2048 else 512
    return 512 if p <= 32 else 128 if p <= 2048 else 64


def solve_eagerly(rule: Rule, problem: Problem) -> Solution:
    (draws, p), geometry = problem.theta.shape, problem.geometry
    width = block_width(p)
    point, residual = problem.initial(), np.full(draws, np.inf)
    in_stage, total = np.zeros(draws, "int32"), np.zeros(draws, "int32")
    # Concrete input is solved at once, even while the caller is tracing something else.
    with jax.enable_x64(), jax.core.eval_context():
        operators = geometry.operators(isinstance(rule, ProximalRule), rule.concavity)
        operators = jax.device_put(operators)

    def advance(newton: bool, budget: int, paused_share: float, rows: np.ndarray) -> None:
        padded, count = np.resize(rows, width), len(rows)
        batch = problem.take(padded).batch(rule)
        if newton and isinstance(rule, RadialRule):
            point[rows] = refine(rule, geometry, batch.take(slice(count)), point[rows])
        progress = Progress(point[padded], residual[padded], in_stage[padded])
        progress.residual[count:] = 0
        controls = np.array([problem.tolerance, budget, int(paused_share * count)], float)
        with jax.enable_x64(), jax.core.eval_context():
            progress = iterate(rule, geometry.factored, operators, batch, progress, controls)
            point[rows], residual[rows], in_stage[rows] = (np.asarray(a)[:count] for a in progress)

    budgets = stages(rule, problem.max_iter)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for stage, budget in enumerate(budgets):
            newton = stage > 0
            while (
                rows := np.flatnonzero((residual >= problem.tolerance) & (in_stage < budget))
            ).size:
                blocks = [rows[first : first + width] for first in range(0, len(rows), width)]
                task = partial(advance, newton, budget, PAUSED_SHARE if len(blocks) > 2 else 0)
                list(pool.map(task, blocks) if len(blocks) > 1 else map(task, blocks))
                newton = False
            total += in_stage
            in_stage[:] = 0
            if not (residual >= problem.tolerance).any():
                break
    require_converged(residual, problem, capped=sum(budgets) > problem.max_iter - LATER_STAGE)
    return Solution(point, residual, total)


def require_converged(residual: np.ndarray, problem: Problem, capped: bool) -> None:
    residuals = residual[~(residual < problem.tolerance)]
    if not residuals.size:
        return
    if np.isnan(residuals).any():
        remedy = "The steps gave NaN: check the penalty, and that the Gram matrix is valid."
    elif capped:
        remedy = f"Raise max_iter (now {problem.max_iter}), or use a larger lam."
    else:
        remedy = "Use a larger lam, or drop predictors that are nearly collinear."
    raise ConvergenceError(
        f"{len(residuals)} of {len(problem.theta)} draws did not converge: the worst optimality "
        f"residual is {residuals.max():.2g} of the threshold, and the tolerance is "
        f"{problem.tolerance:.0e}. {remedy}"
    )
