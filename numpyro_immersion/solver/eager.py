"""Solve concrete problems in double precision, in blocks of draws, on every core."""

from functools import cached_property, partial

import jax
import numpy as np

from ..compilation import compiled, double_precision, padded, size_class
from ..errors import ConvergenceError
from ..threads import CORES, map_on_cores
from .active import settle, suits
from .geometry import Operators
from .newton import refine
from .problem import Problem, Solution
from .rules import ProximalRule, RadialRule, Rule
from .schedule import LATER_STAGE, stages
from .splitting import Progress, iterate

# A block pauses its slowest draws, up to this share, and they finish together in a later block.
PAUSED_SHARE = 1 / 5
# The shortcut for sparse solutions is tried on a few draws, and used if it settles this share.
TRIAL_DRAWS, SETTLED_SHARE = 16, 0.7
SHORTCUT_ENTRIES = 2**18


def block_widths(p: int) -> tuple[int, int]:
    """Draws solved side by side, in a full block and in one for a few leftover draws.

    They depend on p alone, so that nothing else recompiles.
    """
    if jax.default_backend() != "cpu":
        return (4096, 4096) if p <= 2048 else (512, 512)
    # At small p, a second width would cost more to compile than it saves in fifty calls.
    return (512, 512) if p <= 32 else (256, 16) if p <= 256 else (128, 16)


class _Run:
    """The state of every draw of one problem."""

    def __init__(self, rule: Rule, problem: Problem) -> None:
        self.rule, self.problem, self.geometry = rule, problem, problem.geometry
        draws, p = problem.theta.shape
        # A user's own proximal step sees the coefficients themselves.
        self.size = p if isinstance(rule, ProximalRule) else size_class(p)
        self.full, self.narrow = block_widths(self.size)
        self.point, self.residual = problem.initial(), np.full(draws, np.inf)
        self.in_stage = np.zeros(draws, "int32")

    @cached_property
    def operators(self) -> Operators:
        rule = self.rule
        operators = self.geometry.operators(isinstance(rule, ProximalRule), rule.concavity)
        matrix, resolvent, step, spread, groups = operators
        rows = size_class(len(matrix)) if self.geometry.factored else self.size
        shape, vector = (rows, self.size), (self.size,)
        if groups is not None:
            groups = np.r_[groups, len(groups) : self.size]
        # A coordinate of padding has a target of zero, and so stays there.
        operators = Operators(
            padded(matrix, shape),
            padded(resolvent, shape),
            padded(step, vector, 1),
            padded(spread, vector, 1),
            groups,
        )
        with double_precision():
            return jax.device_put(operators)

    def shortcut(self) -> None:
        draws, p = self.point.shape
        trial = np.arange(0, draws, 1 if draws <= 4 * TRIAL_DRAWS else draws // TRIAL_DRAWS)
        self._settle(trial)
        if len(trial) < draws and self.unconverged()[trial].mean() <= 1 - SETTLED_SHARE:
            rest = np.delete(np.arange(draws), trial)
            rounds = -(-len(rest) * p // (CORES * SHORTCUT_ENTRIES))
            map_on_cores(self._settle, _split(rest, -(-len(rest) // (CORES * rounds))))

    def _settle(self, rows: np.ndarray) -> None:
        assert isinstance(self.rule, RadialRule)
        batch, start = self.problem.take(rows).batch(self.rule), self.point[rows]
        self._store(rows, settle(self.rule, self.geometry, batch, start, self.problem.tolerance))

    def stage(self, budget: int, newton: bool) -> None:
        self.in_stage[:] = 0
        while (rows := np.flatnonzero(self.unconverged() & (self.in_stage < budget))).size:
            blocks = _split(rows, self.full)
            paused_share = PAUSED_SHARE if len(blocks) > 2 else 0
            if len(blocks[-1]) <= 4 * self.narrow:
                blocks += _split(blocks.pop(), self.narrow)
            task = partial(self._advance, self.operators, newton, budget, paused_share)
            map_on_cores(task, blocks)
            newton = False

    def unconverged(self) -> np.ndarray:
        return self.residual >= self.problem.tolerance

    def _advance(
        self, operators: Operators, newton: bool, budget: int, paused_share: float, rows: np.ndarray
    ) -> None:
        if newton and isinstance(self.rule, RadialRule):
            batch = self.problem.take(rows).batch(self.rule)
            self.point[rows] = refine(self.rule, self.geometry, batch, self.point[rows])
        count, geometry = len(rows), self.geometry
        width = self.narrow if count <= self.narrow else self.full
        batch, progress = jax.tree.map(
            lambda array: padded(array, (width, self.size)[: array.ndim]),
            (
                self.problem.take(rows).batch(self.rule),
                Progress(self.point[rows], self.residual[rows], self.in_stage[rows]),
            ),
        )
        controls = np.array([self.problem.tolerance, budget, int(paused_share * count)], float)
        shape = width, operators.matrix.shape, geometry.groups is None
        with double_precision():
            step = compiled(iterate, self.rule, geometry.factored, shape=shape)
            self._store(rows, step(operators, batch, progress, controls))

    def _store(self, rows: np.ndarray, progress: Progress) -> None:
        for state, new in zip((self.point, self.residual, self.in_stage), progress):
            state[rows] = np.asarray(new)[tuple(map(slice, (len(rows), *state.shape[1:])))]


def solve_eagerly(rule: Rule, problem: Problem) -> Solution:
    run, budgets = _Run(rule, problem), stages(rule, problem.max_iter)
    if suits(rule, problem.geometry):
        run.shortcut()
    total = run.in_stage.copy()
    for number, budget in enumerate(budgets):
        run.stage(budget, newton=number > 0)
        total += run.in_stage
        if not run.unconverged().any():
            break
    require_converged(run.residual, problem, capped=sum(budgets) > problem.max_iter - LATER_STAGE)
    return Solution(run.point, run.residual, total)


def _split(rows: np.ndarray, width: int) -> list[np.ndarray]:
    return [rows[first : first + width] for first in range(0, len(rows), width)]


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
    lam = np.broadcast_to(problem.lam, len(residual))[~(residual < problem.tolerance)].max()
    raise ConvergenceError(
        f"{len(residuals)} of a batch of {len(residual)} {problem.label} did not converge at lam = "
        f"{lam:.3g}: the worst optimality residual is {residuals.max():.2g} of the threshold, and "
        f"the tolerance is {problem.tolerance:.0e}. {remedy}"
    )
