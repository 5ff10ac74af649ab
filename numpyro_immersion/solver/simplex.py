"""The Dantzig selector's linear programme, by the dual simplex method on many draws at once.

It minimises sum(cost * |u|) subject to |r| <= bound, where r = target - C u. The tableau expresses
p basic variables in the other p. It starts as -C and is never stored: a pivot adds one term of
rank one to it, and needs only one row and one column, which cost O(p) for each earlier pivot.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from .geometry import Array

# The most entries of rank-one terms that a block of draws holds before it is halved.
WORKING_ENTRIES = 2**21
# For a matrix with unit diagonal and a target whose largest entry is 1.
FEASIBILITY, SMALLEST_PIVOT = 1e-13, 1e-10


class Programme(NamedTuple):
    """One row for each draw. An infinite cost holds u at zero; an infinite bound frees r."""

    matrix: Array  # (p, p), or (draws, p, p); symmetric
    target: Array
    bound: Array
    cost: Array

    def take(self, rows: Array) -> Programme:
        matrix = self.matrix if self.matrix.ndim == 2 else self.matrix[rows]
        return Programme(matrix, self.target[rows], self.bound[rows], self.cost[rows])

    def times(self, rows: Array) -> Array:
        """The matrix applied to each row."""
        return rows @ self.matrix if self.matrix.ndim == 2 else (rows[:, None] @ self.matrix)[:, 0]


@dataclass
class _Basis:
    """The state of some draws. Variable j is u_j, and variable p + j is r_j."""

    draws: np.ndarray
    # A basic variable belongs in [low, high], where its cost has the given slope.
    basic: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    slope: np.ndarray
    norm: np.ndarray  # Harris's Devex estimate of the length of its row
    # A non-basic one rests at a kink of its cost, and its price stays within the slopes there.
    nonbasic: np.ndarray
    price: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    # The tableau is -C + columns' rows.
    columns: np.ndarray  # (draws, pivots, p)
    rows: np.ndarray

    @classmethod
    def at_zero(cls, programme: Programme) -> _Basis:
        _, target, bound, cost = programme
        draws, p = target.shape
        u, terms = np.tile(np.arange(p), (draws, 1)), np.empty((draws, 0, p))
        basic = u + p, target.copy(), -bound, bound.copy(), np.zeros_like(cost), np.ones_like(cost)
        nonbasic = u, np.zeros((draws, p)), -cost, cost.copy()
        return cls(np.arange(draws), *basic, *nonbasic, terms, terms)

    def take(self, kept: np.ndarray, used: int, room: int) -> _Basis:
        """Some of the draws, with their `used` rank-one terms and space for `room` in all."""
        terms = np.empty((2, len(kept), room, self.value.shape[1]))
        terms[0, :, :used], terms[1, :, :used] = self.columns[kept, :used], self.rows[kept, :used]
        return _Basis(*(getattr(self, field.name)[kept] for field in fields(self)[:-2]), *terms)


def dual_simplex(programme: Programme, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each draw's last u, its constraints' multipliers and its count of pivots. Not certified."""
    draws, p = programme.target.shape
    primal, dual = np.zeros((2, draws, 2 * p))
    pivots = np.zeros(draws, "int32")
    pending = [(_Basis.at_zero(programme), np.arange(draws), 0)]
    while pending:
        basis, kept, used = pending.pop()
        room = min(used + max(min(p, 16), used // 2), most)
        if len(kept) > 1 and 2 * len(kept) * room * p > WORKING_ENTRIES:
            pending += [(basis, half, used) for half in np.array_split(kept, 2)]
            continue
        basis, moving = basis.take(kept, used, room), np.ones(len(kept), bool)
        while used < room and 2 * np.count_nonzero(moving) > len(moving):
            moving = _pivot(programme, basis, used)
            pivots[basis.draws] += moving
            used += 1
        value = np.where(abs(basis.value) > FEASIBILITY, basis.value, 0.0)
        primal[basis.draws] = dual[basis.draws] = 0
        primal[basis.draws[:, None], basis.basic] = value
        dual[basis.draws[:, None], basis.nonbasic] = basis.price.clip(basis.floor, basis.ceiling)
        if moving.any() and used < most:
            pending.append((basis, np.flatnonzero(moving), used))
    return primal[:, :p], dual[:, p:], pivots


def _pivot(programme: Programme, basis: _Basis, used: int) -> np.ndarray:
    """Bring each draw's most infeasible basic variable into range. Returns which draws moved."""
    each, p = np.arange(len(basis.draws)), basis.value.shape[1]

    def line(index: np.ndarray, across: np.ndarray, along: np.ndarray) -> np.ndarray:
        """A row or a column of the tableau."""
        matrix = programme.matrix
        first = matrix[index] if matrix.ndim == 2 else matrix[basis.draws, index]
        return (across[each, :used, index][:, None] @ along[:, :used])[:, 0] - first

    excess = basis.value - np.minimum(np.maximum(basis.value, basis.low), basis.high)
    i = ((abs(excess) - FEASIBILITY) / basis.norm).argmax(axis=1)
    excess, leaving = excess[each, i], basis.basic[each, i]
    side = np.where(excess > 0, 1.0, -1.0)
    row = line(i, basis.columns, basis.rows)

    # The ratio test: steepen the leaving variable's slope until some price reaches its limit.
    # The small allowance settles ties in favour of the largest pivot.
    fall, size = row * side[:, None], abs(row)
    slack = np.where(fall > 0, basis.price - basis.floor, basis.ceiling - basis.price)
    slack = np.maximum(slack, 0)
    j = np.where(size > SMALLEST_PIVOT, size / (slack + 1e-13), 0).argmax(axis=1)
    length = slack[each, j] / np.maximum(size[each, j], SMALLEST_PIVOT)
    length[size[each, j] <= SMALLEST_PIVOT] = np.inf
    # A coefficient's own slope may get to the other side first: it then just changes sign.
    leaving_cost = np.where(leaving < p, programme.cost[basis.draws, leaving % p], np.inf)
    flips = 2 * leaving_cost < length
    length = np.minimum(length, 2 * leaving_cost)
    moving = (abs(excess) > FEASIBILITY) & (length < np.inf)
    length[~moving] = 0
    basis.price -= fall * length[:, None]
    at = each[moving & flips], i[moving & flips]
    basis.low[at], basis.high[at] = -basis.high[at], -basis.low[at]
    basis.slope[at] *= -1

    swaps = moving & ~flips
    inverse = swaps / np.where(swaps, row[each, j], 1)
    column = line(j, basis.rows, basis.columns)
    step = -excess * inverse
    basis.value += column * step[:, None]
    pivot_norm = basis.norm[each, i] * abs(inverse)
    np.maximum(basis.norm, abs(column) * pivot_norm[:, None], out=basis.norm)
    basis.norm[each, i] = np.where(swaps, np.maximum(pivot_norm, 1), basis.norm[each, i])
    column[each, i] += 1
    row[each, j] -= 1
    basis.columns[:, used] = column
    np.multiply(row, -inverse[:, None], out=basis.rows[:, used])

    k = np.flatnonzero(swaps)
    draws, ki, kj = basis.draws[k], (k, i[k]), (k, j[k])
    entering, rising, above = basis.nonbasic[kj], fall[kj] < 0, side[k] > 0
    cost, bound = programme.cost[draws, entering % p], programme.bound[draws, entering % p]
    is_u, was_u, leaving_cost = entering < p, leaving[k] < p, leaving_cost[k]
    basis.price[kj] = basis.slope[ki] + side[k] * length[k]
    basis.floor[kj] = np.where(above & ~was_u, 0, -leaving_cost)
    basis.ceiling[kj] = np.where(above | was_u, leaving_cost, 0)
    basis.value[ki] = step[k] + np.where(is_u, 0, np.where(rising, -bound, bound))
    basis.low[ki] = np.where(is_u, np.where(rising & (cost > 0), 0, -np.inf), -bound)
    basis.high[ki] = np.where(is_u, np.where(rising | (cost == 0), np.inf, 0), bound)
    basis.slope[ki] = np.where(is_u, np.where(rising, cost, -cost), 0)
    basis.basic[ki], basis.nonbasic[kj] = entering, leaving[k]
    return moving
