"""Minimise a loss that is not quadratic, by solving quadratic problems that all draws share.

Each round takes the exact gradient at a point, and solves the quadratic problem that has that
gradient there. Once the gradient at a solution is the one that its quadratic problem predicted,
that problem's certificate holds for the exact loss. Draws whose own curvature is far from the
shared one converge slowly: they are split into ever smaller batches, each with its own curvature.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from .eager import require_converged
from .geometry import Geometry
from .problem import ExactLoss, Problem, Solution

type Step = Callable[[Problem], Solution]
# Rounds with one curvature; past rounds that Anderson's extrapolation uses; fresh curvatures.
ROUNDS, MEMORY, MOST_CURVATURES = 30, 6, 60
# The first rounds are solved loosely. A draw is near its end within this factor of the tolerance,
# and needs another curvature once its steps are this short.
LOOSEST, NEAR, SHORTEST = 1e-2, 4, 0.02
LEAST_RADIUS = 1.0
# Keeps the curvature invertible where fitted probabilities are 0 or 1.
DAMPING = 1e-12


class Metric:
    """A curvature, as the geometry of the coefficients once the free parameters have followed."""

    def __init__(
        self, exact: ExactLoss, draws: np.ndarray, points: np.ndarray, like: Geometry
    ) -> None:
        root = exact.curvature(draws, points)
        self.aliases = exact.aliases
        own, free = root[:, : like.size], root[:, like.size :]
        self.free_gram = free.T @ free
        self.free_gram += DAMPING * np.diag(self.free_gram.diagonal() + DAMPING)
        self.free_inverse = np.linalg.inv(self.free_gram)
        self.follow = -own.T @ free @ self.free_inverse
        own = own + free @ self.follow.T
        if like.factored:
            self.geometry = Geometry(own, like.groups, factored=True)
        else:
            gram = own.T @ own
            floor = (
                DAMPING * exact.spread[: like.size] ** 2 * (root**2).sum() / (exact.spread**2).sum()
            )
            self.geometry = Geometry(gram + np.diag(floor), like.groups)

    def size(self, moves: np.ndarray) -> np.ndarray:
        """The curvature's quadratic form, for moves of whole points."""
        own, free = np.split(moves, [self.geometry.size], axis=1)
        free = free - own @ self.follow
        return self.geometry.quadratic_form(own) + (free @ self.free_gram * free).sum(axis=1)

    @cached_property
    def _inverse(self) -> np.ndarray:
        """No gradient points along an alias, so any curvature there gives the same moves."""
        stiff = self.aliases.T @ self.aliases * self.geometry.diagonal.mean()
        return Geometry(self.geometry.matrix + stiff).inverse

    def solve(self, gradients: np.ndarray) -> np.ndarray:
        """The shortest moves of the coefficients that change the gradients by these."""
        geometry = self.geometry
        if not geometry.factored:
            return gradients @ self._inverse
        values, vectors = geometry.row_space
        return gradients @ geometry.columns @ (vectors / values**2) @ vectors.T @ geometry.matrix


def local_problem(problem: Problem, u: np.ndarray) -> Problem:
    """The quadratic problem that has the exact loss's gradient at solutions `u`."""
    exact = problem.exact
    assert exact is not None
    points = np.hstack([u, exact.free[problem.draws]])
    metric = Metric(exact, problem.draws, points, problem.geometry)
    gradient = exact.gradient(problem.draws, points)[:, : u.shape[1]]
    target = u - metric.solve(gradient)
    return replace(problem, geometry=metric.geometry, theta=target, exact=None)


def solve_exactly(step: Step, problem: Problem) -> Solution:
    """Solve a problem that has an exact loss, with a `step` that solves quadratic ones."""
    exact, (count, p) = problem.exact, problem.theta.shape
    assert exact is not None
    if problem.pilot is None:
        problem = replace(problem, pilot=problem.theta)
    points = np.hstack([problem.theta, exact.dense_free[problem.draws]])
    if problem.start is not None:
        points = np.hstack([np.broadcast_to(problem.start, (count, p)), exact.free[problem.draws]])
    residual, iterations = np.full(count, np.inf), np.zeros(count, "int32")
    pending = [(np.arange(count), 0)]
    while pending:
        rows, depth = pending.pop()
        part = problem.take(rows)
        points[rows], residual[rows], rounds = _converge(
            step,
            part,
            points[rows],
            not depth and problem.start is None and exact.is_least_at_dense,
        )
        iterations[rows] += rounds
        left = rows[~(residual[rows] < problem.tolerance)]
        if depth < MOST_CURVATURES and left.size:
            halves = _halves(points[left]) if depth else [np.arange(len(left))]
            pending += [(left[half], depth + 1) for half in halves if half.size]
    require_converged(residual, problem, capped=False)
    exact.free[problem.draws] = points[:, p:]
    return Solution(points[:, :p].copy(), residual, iterations)


def _halves(points: np.ndarray) -> list[np.ndarray]:
    """Split along the direction in which the points differ most."""
    centred = points - points.mean(axis=0)
    along = np.linalg.svd(centred, full_matrices=False)[0][:, 0]
    return np.array_split(np.argsort(along), 2)


def _converge(
    step: Step, problem: Problem, points: np.ndarray, is_dense: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each draw's best point under one curvature, its residual and its rounds."""
    exact, (count, p) = problem.exact, problem.theta.shape
    assert exact is not None
    metric = Metric(exact, problem.draws, points, problem.geometry)
    quadratic, tolerance = replace(problem, geometry=metric.geometry, exact=None), problem.tolerance
    # The unit of a residual, as in the splitting. Without a penalty it is the gradient's noise.
    unit = np.maximum(np.broadcast_to(problem.lam / 2, count), 1e-3 * problem.noise)[:, None]
    scale = exact.spread.clip(max=1) * min(problem.weight, 1) ** 0.5
    # A coefficient that is held at zero has no condition to meet.
    free = np.pad(
        np.broadcast_to(np.isfinite(problem.factors), (count, p)),
        [(0, 0), (0, len(scale) - p)],
        constant_values=True,
    )
    per_unit = free / (unit * scale)

    # Where the loss is nearly flat a step has no natural limit, so none may exceed the draw itself.
    radius = LEAST_RADIUS + exact.reach(np.pad(problem.theta, [(0, 0), (0, len(scale) - p)])) / 2
    history, rows = _History(points), np.arange(count)
    predicted, solved = np.zeros(points.shape), np.full(count, np.inf)
    residual, rounds, inner = np.full(count, np.inf), np.zeros(count, "int32"), LOOSEST
    for number in range(ROUNDS):
        at = history.point[rows]
        gradient = 0 * at if is_dense and not number else exact.gradient(problem.draws[rows], at)
        reached = solved[rows] + (abs(gradient - predicted[rows]) * per_unit[rows]).max(axis=1)
        done = reached < tolerance
        history.accepted[rows[done]], residual[rows[done]] = at[done], reached[done]
        # A plain step goes downhill if the loss bent by under twice what the step allowed for.
        move = at - history.accepted[rows]
        with np.errstate(all="ignore"):
            bend = ((gradient - history.gradient[rows]) * move).sum(axis=1) / metric.size(move)
        bend = (
            np.where(move.any(axis=1), np.nan_to_num(bend, nan=np.inf), 0) * history.length[rows, 0]
        )
        # A point that overshot can have a gradient too large to work with.
        tame = ~done & (bend < np.where(history.is_plain[rows], 1.8, 100))
        history.back_off(rows[~done & ~tame])
        rounds[rows], solved[rows] = number + 1, np.inf
        moving, at, gradient = rows[tame], at[tame], gradient[tame]
        bolder = moving[bend[tame] < 0.3]
        history.length[bolder] = (3 * history.length[bolder]).clip(max=1)
        if moving.size:
            target = at[:, :p] - metric.solve(gradient[:, :p] + gradient[:, p:] @ metric.follow.T)
            part = replace(quadratic.take(moving), theta=target, start=at[:, :p])
            u, own, _ = step(replace(part, tolerance=max(inner, tolerance / 2)))
            change = u - at[:, :p]
            own_move = -gradient[:, p:] @ metric.free_inverse
            pull = metric.geometry.times(change)
            left = (abs(np.hstack([pull, gradient[:, p:]])) * per_unit[moving]).max(axis=1)
            solution = np.hstack([u, at[:, p:] + own_move + change @ metric.follow])
            history.advance(moving, solution - at, metric.size(solution - at), gradient)
            history.limit(
                moving,
                radius[moving]
                / exact.reach(history.point[moving] - history.accepted[moving]).clip(min=1e-300),
            )
            # Near its end a draw goes to the solution itself, which the next gradient can certify.
            near = left < NEAR * tolerance
            history.point[moving[near]], solved[moving[near]] = solution[near], own[near]
            predicted[moving[near], :p] = metric.geometry.times(u[near] - target[near])
            inner = min(inner, float(np.quantile(left, 0.1, method="lower")) / 100)
        rows = rows[~done & (history.length[rows, 0] > SHORTEST * (count > 1))]
        if not rows.size:
            break
    return history.accepted, residual, rounds


class _History:
    """Anderson's extrapolation of each draw's point, with plain steps where it fails."""

    def __init__(self, points: np.ndarray) -> None:
        count, width = points.shape
        self.point, self.accepted = points.copy(), points.copy()
        self.change, self.gradient = np.zeros((2, count, width))
        self.size, self.is_plain = np.full(count, np.inf), np.ones(count, bool)
        self.length, self.round = np.ones((count, 1)), 0
        self.moves, self.effects = np.zeros((2, count, MEMORY, width))

    def back_off(self, rows: np.ndarray) -> None:
        self.length[rows[self.is_plain[rows]]] /= 3
        self.moves[rows] = self.effects[rows] = 0
        self.point[rows], self.is_plain[rows] = (
            self.accepted[rows] + self.length[rows] * self.change[rows],
            True,
        )

    def limit(self, rows: np.ndarray, room: np.ndarray) -> None:
        """Shorten the moves that are longer than their `room` allows."""
        rows, room = rows[room < 1], room[room < 1, None]
        self.point[rows] = self.accepted[rows] + room * (self.point[rows] - self.accepted[rows])
        self.length[rows] *= np.where(self.is_plain[rows, None], room, 1)

    def advance(
        self, rows: np.ndarray, change: np.ndarray, size: np.ndarray, gradient: np.ndarray
    ) -> None:
        """Take in the `change` that each point asks for."""
        shrank = size < self.size[rows]
        kept = shrank | self.is_plain[rows]
        self.back_off(rows[~kept])
        # Changes that grow are leaving a saddle, and extrapolation would lead back to it.
        useful = (shrank & np.isfinite(self.size[rows]))[kept]
        rows, change, slot = rows[kept], change[kept], self.round % MEMORY
        point = self.point[rows]
        self.moves[rows, slot], self.effects[rows, slot] = (
            point - self.accepted[rows],
            change - self.change[rows],
        )
        self.moves[rows[~useful]] = self.effects[rows[~useful]] = 0
        self.accepted[rows], self.change[rows], self.gradient[rows] = point, change, gradient[kept]
        self.size[rows], self.is_plain[rows], self.round = size[kept], ~useful, self.round + 1
        moves, effects = self.moves[rows, : self.round], self.effects[rows, : self.round]
        gram = effects @ effects.mT
        np.einsum("bii->bi", gram)[:] = gram.diagonal(0, 1, 2) * (1 + 1e-8) + 1e-200
        weights = np.linalg.solve(gram, effects @ change[..., None]).mT
        rest = change - (weights @ effects)[:, 0]
        self.point[rows] = point - (weights @ moves)[:, 0] + self.length[rows] * rest
