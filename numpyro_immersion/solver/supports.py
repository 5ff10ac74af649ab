"""Least squares on each draw's own support, and stepwise searches over those supports.

A search lowers the loss plus a cost for each term in the support. Costs are given for each
coordinate, and are the same throughout a group: 0 keeps a term in, and infinity keeps it out.
"""

from collections.abc import Callable

import numpy as np

from ..threads import CORES, map_on_cores
from .geometry import Geometry

# Keeps the system solvable when the support's columns are linearly dependent. Of such columns,
# the one with the least coefficient is then the cheapest to drop.
DAMPING, FAINT = 1e-13, 1e-7
BLOCK_ENTRIES = 2**17
# The terms that one round of a forward search tries together.
ADMITTED = 6


def nonzero(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.nonzero`, which is several times slower on a matrix."""
    return np.divmod(np.flatnonzero(rows if rows.dtype == bool else rows != 0), rows.shape[1])


def refit(
    geometry: Geometry, pull: np.ndarray, support: np.ndarray, near: np.ndarray | None = None
) -> np.ndarray:
    """The least loss on each row's support. `pull` is C times the vector that is approximated.

    Within an iteration, the solution is drawn faintly towards its last point, `near`. Rounding
    errors would otherwise keep it moving along dependent columns.
    """

    def fit(rows: np.ndarray, index: np.ndarray, gram: np.ndarray, right: np.ndarray) -> np.ndarray:
        if near is not None:
            stiffness = FAINT * geometry.diagonal[index] * support[rows[:, None], index]
            np.einsum("bii->bi", gram)[:] += stiffness
            right = right + stiffness * near[rows[:, None], index]
        return np.linalg.solve(gram, right[..., None])[..., 0]

    return _on_supports(fit, geometry, pull, support)


def prune(
    geometry: Geometry, pull: np.ndarray, support: np.ndarray, costs: np.ndarray
) -> np.ndarray:
    """Refit; and while some term saves less than its cost, drop the one that saves least."""
    costs = np.broadcast_to(costs, support.shape)

    def fit(rows: np.ndarray, index: np.ndarray, gram: np.ndarray, right: np.ndarray) -> np.ndarray:
        used, inverse = support[rows[:, None], index], np.linalg.inv(gram)
        u = (inverse @ right[..., None])[..., 0]
        own = np.where(used, costs[rows[:, None], index], 0)
        if geometry.groups is None:
            return _drop_columns(inverse, u, own)
        return _drop_groups(inverse, u, own, np.where(used, geometry.groups[index], -1))

    return _on_supports(fit, geometry, pull, support)


def objective(geometry: Geometry, pull: np.ndarray, u: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """The loss plus the costs, up to a constant, for vectors that are refitted."""
    return support_cost(geometry, u, costs) - np.einsum("ij,ij->i", pull, u)


def support_cost(geometry: Geometry, u: np.ndarray, costs: np.ndarray) -> np.ndarray:
    row, column = nonzero(u)
    paid = np.broadcast_to(costs, u.shape)[row, column] / geometry.group_sizes[column]
    return np.bincount(row, paid, len(u))


def candidates(
    geometry: Geometry, pull: np.ndarray, u: np.ndarray, least: np.ndarray
) -> np.ndarray:
    """The few terms outside each support that would alone save most, if more than `least`."""
    saving = pull - geometry.times_sparse(u)
    saving *= saving
    saving /= geometry.diagonal
    saving = geometry.group_sum(saving)
    saving /= np.maximum(least, 1e-300)
    row, column = nonzero(saving > 1)
    value, first = saving[row, column], np.unique(geometry.membership, return_index=True)[1]
    leads = (first[geometry.membership[column]] == column) & (u[row, column] == 0)
    row, column, value = row[leads], column[leads], value[leads]
    order = np.argsort(row + 1 / value)
    best = order[np.arange(len(row)) - np.searchsorted(row, row) < ADMITTED]
    found = np.zeros(u.shape, bool)
    found[row[best], column[best]] = True
    return found if geometry.groups is None else found[:, first[geometry.groups]]


def search(
    geometry: Geometry, pull: np.ndarray, support: np.ndarray, costs: np.ndarray, least: np.ndarray
) -> np.ndarray:
    """Prune, then take in candidates and prune again, for as long as that is a gain."""
    u, rows = prune(geometry, pull, support, costs), np.arange(len(pull))
    best, part = objective(geometry, pull, u, costs), u

    def of(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return values[chosen] if values.ndim == 2 and len(values) > 1 else values

    while rows.size:
        wider = candidates(geometry, pull, part, least) | (part != 0)
        part = prune(geometry, pull, wider, costs)
        reached = objective(geometry, pull, part, costs)
        gains = reached < best - 1e-10 * abs(best)
        rows, part, best, pull = rows[gains], part[gains], reached[gains], pull[gains]
        u[rows], costs, least = part, of(costs, gains), of(least, gains)
    return u


def _on_supports(
    fit: Callable[..., np.ndarray], geometry: Geometry, pull: np.ndarray, support: np.ndarray
) -> np.ndarray:
    """Apply `fit` to stacks of the draws' own systems, padded to one size."""
    sizes, result = np.count_nonzero(support, axis=1), np.zeros(support.shape)
    columns, firsts = nonzero(support)[1], np.cumsum(sizes) - sizes
    order = np.argsort(sizes, kind="stable")[np.count_nonzero(sizes == 0) :]
    least_depth = len(geometry.matrix) // 4 if geometry.factored else 0
    # Blocks of about equal memory, and at least one for each core.
    entries = np.cumsum(sizes[order] * sizes[order].clip(min=least_depth))
    total = int(entries.max(initial=0))
    blocks = CORES * -(-total // (CORES * BLOCK_ENTRIES)) if total > BLOCK_ENTRIES // 4 else 1
    edges = np.unique(
        np.r_[np.searchsorted(entries, np.arange(blocks) * total / blocks), len(order)]
    )

    def solve(part: slice) -> None:
        rows = order[part]
        places = np.arange(sizes[rows[-1]])
        used = places < sizes[rows, None]
        # Padding points at a column outside the support, and has an equation of its own.
        spare = support[rows].argmin(axis=1)[:, None]
        index = np.where(used, columns.take(firsts[rows, None] + places, mode="clip"), spare)
        gram = geometry.submatrices(index)
        if not used.all():
            gram *= used[:, :, None] & used[:, None, :]
        np.einsum("bii->bi", gram)[:] += DAMPING * geometry.diagonal[index] + ~used + 1e-300
        result[rows[:, None], index] = fit(rows, index, gram, pull[rows[:, None], index] * used)

    map_on_cores(solve, list(map(slice, edges, edges[1:])))
    return result + 0.0


def _drop_columns(inverse: np.ndarray, u: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Each drop is a step of a pivoted Cholesky factorisation of the inverse."""
    result, draws, rows = np.empty(u.shape), np.arange(len(u)), np.arange(len(u))
    variance, factor = inverse.diagonal(0, 1, 2).copy(), np.empty((u.shape[1], *u.shape))
    # A term's saving over its cost is u^2 / variance / cost; infinity keeps it from being dropped.
    barrier, costs = np.where(costs > 0, 0, np.inf), np.where(costs > 0, costs, 1)
    gone = np.zeros(u.shape, bool)
    for step in range(u.shape[1] + 1):
        ratio = u * u
        ratio /= variance * costs
        ratio += barrier
        cheapest = ratio.argmin(axis=1)
        drops = ratio[rows, cheapest] < 1
        if 2 * np.count_nonzero(drops) <= len(rows):
            result[draws] = np.where(gone, 0.0, u)
            if not drops.any():
                break
            draws, u, variance, costs, barrier, gone, cheapest = (
                array[drops] for array in (draws, u, variance, costs, barrier, gone, cheapest)
            )
            rows, earlier = rows[: len(draws)], factor[:step, drops]
            factor, drops = factor[:, : len(draws)], drops[drops]
            factor[:step] = earlier
        at = rows, cheapest
        column = inverse[draws, cheapest]
        column -= np.einsum("sb,sbk->bk", factor[:step, rows, cheapest], factor[:step])
        scale = drops / np.sqrt(variance[at])
        column = np.multiply(column, scale[:, None], out=factor[step])
        u = u - column * (u[at] * scale)[:, None]
        variance -= column * column
        leaving = rows[drops], cheapest[drops]
        gone[leaving], barrier[leaving], variance[leaving] = True, np.inf, 1
        # Where columns are nearly copies, rounding could take a variance to zero.
        np.maximum(variance, 1e-100, out=variance)
    return result


def _drop_groups(
    inverse: np.ndarray, u: np.ndarray, costs: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """What a group saves is a quadratic form in its own block of the inverse."""
    result, rows, identity = u.copy(), np.arange(len(u)), np.eye(u.shape[1])
    same, present = labels[:, :, None] == labels[:, None, :], labels >= 0
    while rows.size:
        blocks = np.where(same & present[:, None], inverse, identity * ~present[:, None])
        weighted = np.linalg.solve(blocks, u[..., None])[..., 0]
        saving = (same @ (weighted * u)[..., None])[..., 0]
        ratio = np.divide(saving, costs, out=np.full(u.shape, np.inf), where=present & (costs > 0))
        drops = np.flatnonzero(ratio.min(axis=1) < 1)
        leaving = same[drops, ratio[drops].argmin(axis=1)]
        rows, u, inverse, same, costs = (a[drops] for a in (rows, u, inverse, same, costs))
        present, each = present[drops] & ~leaving, np.arange(len(rows))[:, None]
        # The leaving columns, padded to one number by others that get an equation of their own.
        index = np.argsort(~leaving, axis=1)[:, : leaving.sum(axis=1).max(initial=0)]
        real = leaving[each, index][..., None]
        pivots = inverse[each, index] * real
        block = np.take_along_axis(pivots, index[:, None], axis=2)
        multiples = np.linalg.solve(np.where(real & real.mT, block, np.eye(index.shape[1])), pivots)
        u = u - (u[each, index][:, None] @ multiples)[:, 0]
        inverse -= pivots.mT @ multiples
        result[rows] = u = u * present
    return result
