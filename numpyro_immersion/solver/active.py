"""A shortcut for draws whose solutions are very sparse: guess the support, and solve on it.

An iteration of the splitting costs the whole Gram matrix, however few coefficients are not zero.
Here a step solves a small system, drops what changed sign and takes in what breaks its optimality
condition (a primal-dual active set method). That need not converge, so each draw gets about the
work that the splitting would need, and is left to the splitting if it has not finished by then.
"""

from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from .geometry import Geometry
from .rules import RadialRule, Rule
from .splitting import Batch, Progress

MOST_STEPS = 16
# With fewer multiplications than this in an iteration, the splitting wins at any sparsity.
LEAST_PRODUCT = 80**2
# The splitting's iterations for each factor of e in the residual.
ITERATIONS_PER_E = 2
# In a step a support at most doubles, or gains this many: correlated predictors all want in.
FEWEST_ADMITTED = 8
# Keeps the system solvable when the support's columns are linearly dependent.
DAMPING = 1e-10


class _Support(NamedTuple):
    """The coefficients in play, ordered by draw. A value of the wrong sign is about to leave."""

    draw: np.ndarray
    column: np.ndarray
    value: np.ndarray
    sign: np.ndarray

    def take(self, chosen: np.ndarray) -> _Support:
        return _Support(*(array[chosen] for array in self))

    def slope(self, rule: RadialRule, batch: Batch, shift: np.ndarray | float = 0.0) -> np.ndarray:
        parameters = (array[self.draw, self.column] for array in batch.parameters)
        return rule.slope(abs(self.value) + shift, *parameters)


def suits(rule: Rule, geometry: Geometry) -> bool:
    """Under a concave penalty the steps would cycle, or stop at a saddle."""
    return (
        isinstance(rule, RadialRule)
        and not (rule.concavity or rule.directed)
        and geometry.groups is None
        and geometry.product_size >= LEAST_PRODUCT
        and jax.default_backend() == "cpu"
    )


def settle(
    rule: RadialRule, geometry: Geometry, batch: Batch, start: np.ndarray, tolerance: float
) -> Progress:
    """Solve the draws that this method can. The rest keep `start` and an infinite residual."""
    count, p = start.shape
    result = Progress(start.copy(), np.full(count, np.inf), np.zeros(count, "int32"))
    # The strictest of the units in which the splitting measures a residual.
    unit = batch.threshold * np.sqrt(geometry.diagonal.min(initial=1, where=geometry.diagonal > 0))
    allowance = geometry.product_size * ITERATIONS_PER_E * -np.log(tolerance)
    budget = np.full(count, allowance)
    draw, column = np.divmod(np.flatnonzero(start != 0), p)
    support = _Support(draw, column, start[draw, column], np.sign(start[draw, column]))
    live = (unit > 0) & (2 * _work(support, count, geometry) < budget)
    if not live.any():
        return result
    target, entry = geometry.times(batch.theta), rule.slope(np.zeros(1), *batch.parameters)
    support = support.take(live[support.draw])
    for step in range(MOST_STEPS + 1):
        rows = np.flatnonzero(live)
        at = (np.cumsum(live) - 1)[support.draw], support.column
        edges = np.searchsorted(at[0], np.arange(len(rows) + 1))
        pull = geometry.times(sparse.csr_array((support.value, at[1], edges), (len(rows), p)))
        chosen = slice(None) if live.all() else rows
        np.subtract(target[chosen], pull, out=pull)
        excess = abs(pull)
        excess -= entry[chosen]
        kept = (support.value * support.sign > 0) | (entry[support.draw, support.column] == 0)
        imbalance = abs(pull[at] - support.sign * support.slope(rule, batch))
        excess[at] = np.where(kept, imbalance, np.inf)

        residual = excess.max(axis=1).clip(min=0) / unit[rows]
        done = residual < tolerance
        finished = support.take(done[at[0]])
        result.point[rows[done]] = 0
        result.point[finished.draw, finished.column] = finished.value + 0.0
        result.residual[rows[done]], result.iterations[rows] = residual[done], step
        live[rows[done]] = False
        if step == MOST_STEPS or not live.any():
            break

        excess[at] = excess[done] = 0
        support = support.take(kept & live[support.draw])
        sizes = np.bincount(support.draw, minlength=count)[rows]
        row, column = _largest(excess, np.clip(sizes, FEWEST_ADMITTED, None))
        entering = rows[row], column, np.zeros(len(row)), np.sign(pull[row, column])
        support = _Support(*map(np.concatenate, zip(support, entering)))
        work = _work(support, count, geometry)
        budget -= work
        # A draw needs about three steps. One that has had them is close to its end, and may borrow.
        live &= budget > np.maximum(work * (2 - step), -allowance)
        if not live.any():
            break
        order = np.argsort(support.draw, kind="stable")
        support = support.take(order[live[support.draw[order]]])
        support = support._replace(value=_solve(rule, geometry, batch, target, support))
    return result


def _work(support: _Support, count: int, geometry: Geometry) -> np.ndarray:
    """The time of a step for each draw, as measured, in multiplications of the splitting."""
    size = np.bincount(support.draw, minlength=count)
    gathering = 250 + 3 * len(geometry.matrix) * geometry.factored
    return 100 * geometry.size + size**2 * (gathering + 2 * size)


def _largest(excess: np.ndarray, most: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each row's `most` largest positive entries are, and any that tie with them."""
    row, column = np.divmod(np.flatnonzero(excess > 0), excess.shape[1])
    crowded = np.flatnonzero(np.bincount(row, minlength=len(excess)) > most)
    least = np.zeros(len(excess))
    least[crowded] = np.sort(excess[crowded], axis=1)[np.arange(len(crowded)), -most[crowded]]
    chosen = excess[row, column] >= least[row] * (1 - 1e-9)
    return row[chosen], column[chosen]


def _solve(
    rule: RadialRule, geometry: Geometry, batch: Batch, target: np.ndarray, support: _Support
) -> np.ndarray:
    """The stationary point on each draw's support. It is exact, since every slope is linear."""
    slope, shift = support.slope(rule, batch), batch.threshold[support.draw]
    curvature = (support.slope(rule, batch, shift) - slope) / shift
    diagonal = curvature + DAMPING * geometry.diagonal[support.column]
    right = target[support.draw, support.column] - support.sign * slope + diagonal * support.value
    sizes, value = np.bincount(support.draw), np.empty(len(right))
    firsts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0]):
        index = firsts[sizes == size][:, None] + np.arange(size)
        hessian = geometry.submatrices(support.column[index])
        hessian.reshape(len(index), -1)[:, :: size + 1] += diagonal[index]
        value[index] = np.linalg.solve(hessian, right[index][..., None])[..., 0]
    return value
