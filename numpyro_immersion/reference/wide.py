"""The reference with more predictors than rows: double selection.

Each coefficient comes from least squares on its own column, those that forward selection picks for
y, those that it picks for that column, and that column's near-copies (Belloni, Chernozhukov and
Hansen, 2014). An omitted predictor must then be weak in both regressions to bias it.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from ..coordinates import Coordinates
from ..design.scaling import Scaling
from ..solver import Geometry
from ..solver.supports import prune
from ..threads import batches, map_on_cores
from .distribution import Reference
from .linear import describe, free_fit

# A control must pass this share of the universal threshold, sqrt(2 log p).
CONTROL_THRESHOLD = 0.85
# Columns this highly correlated are near-copies; a tenth as many as there are rows are controls.
NEAR_COPY, NEAR_COPY_SHARE = 0.9, 0.1
# The supports that the search for y keeps at each size.
BEAM = 32
BLOCK_ENTRIES = 2**21


class Pilot(NamedTuple):
    """A sparse least-squares fit, which gives the noise level."""

    support: np.ndarray
    sigma: float
    df: int


def sparse_pilot(scaling: Scaling) -> Pilot:
    """Forward selection, to the size that gains most over the universal threshold; then pruning."""
    room = scaling.n - scaling.options.centre - scaling.options.absorbed
    if room < 3:
        raise ValueError(f"{scaling.n} rows are too few to estimate the noise. Collect more.")
    columns, y = scaling.geometry.matrix, scaling.response_root
    cost = 2 * np.log(max(columns.shape[1], 2))
    error, gain, best_gain = y @ y, 0.0, 0.0
    scaling.noise(error, room)
    support = np.zeros((1, columns.shape[1]), bool)
    for chosen, smaller in islice(_beam_search(columns, y), room // 3):
        scaling.noise(smaller, 1)
        gain += (room - len(chosen)) * np.log(error / smaller) - cost
        error = smaller
        if gain > best_gain:
            best_gain, support[0] = gain, np.isin(np.arange(columns.shape[1]), chosen)
        elif gain < best_gain - 3 * cost:
            break
    fit = _fit(scaling, support[0], room)
    ungrouped, costs = Geometry(columns, factored=True), cost * fit.sigma**2 / scaling.n
    return _fit(scaling, prune(ungrouped, scaling.covariance[None], support, costs)[0] != 0, room)


def _beam_search(columns: np.ndarray, y: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """The best support found of each size, with its squared error.

    Several supports grow side by side: among correlated columns, the best first one is often wrong.
    """
    lengths = np.einsum("ij,ij->j", columns, columns)[None]
    floor, residuals = 1e-9 * lengths, y[None]
    supports, bases = np.empty((1, 0), int), np.empty((1, 0, len(y)))
    while (lengths > floor).any():
        savings = (residuals @ columns) ** 2 / np.where(lengths > floor, lengths, np.inf)
        errors = np.einsum("bi,bi->b", residuals, residuals)[:, None] - savings
        errors[lengths <= floor] = np.inf
        # One support can be reached from each of its subsets.
        count = min(BEAM * (supports.shape[1] + 1), np.isfinite(errors).sum())
        best = np.argpartition(errors, count - 1, axis=None)[:count]
        parent, added = np.unravel_index(best[errors.take(best).argsort()], errors.shape)
        grown = np.sort(np.column_stack([supports[parent], added]), axis=1)
        as_bytes = grown.view(f"V{grown.strides[0]}")
        kept = np.sort(np.unique(as_bytes, return_index=True)[1])[:BEAM]
        supports, parent, units = grown[kept], parent[kept], columns.T[added[kept]]
        bases, residuals = bases[parent], residuals[parent]
        for _ in range(2):
            units = units - ((bases @ units[..., None]).mT @ bases)[:, 0]
        units /= np.linalg.norm(units, axis=1, keepdims=True)
        residuals = residuals - units * np.einsum("bi,bi->b", units, residuals)[:, None]
        bases = np.hstack([bases, units[:, None]])
        lengths = lengths[parent] - (units @ columns) ** 2
        yield supports[0], residuals[0] @ residuals[0]


def _fit(scaling: Scaling, support: np.ndarray, room: int) -> Pilot:
    basis, y = linalg.orth(scaling.geometry.matrix[:, support]), scaling.response_root
    residual, df = y - basis @ (y @ basis), int(room - support.sum())
    return Pilot(np.flatnonzero(support), scaling.noise(residual @ residual, df), df)


def orthogonalise(
    columns: np.ndarray, pilot: Pilot, targets: np.ndarray, members: Sequence[np.ndarray]
) -> np.ndarray:
    """Each row of `targets`, less its fit on its controls. Its own `members` are never those."""
    columns = columns / np.linalg.norm(columns, axis=0)
    ends = np.cumsum([0, *map(len, members)])
    own = sparse.csr_array(
        (np.ones(ends[-1], bool), np.concatenate(members), ends), (len(members), columns.shape[1])
    )
    result = np.empty(targets.shape)

    def run(search: _Search, part: np.ndarray) -> np.ndarray:
        return search(targets[part], own[part].nonzero())

    # Targets that hold the same part of the pilot's support share the rest of it as controls.
    patterns, labels = np.unique(own[:, pilot.support].toarray(), axis=0, return_inverse=True)
    for label, pattern in enumerate(patterns):
        rows, search = np.flatnonzero(labels == label), _Search(columns, pilot, ~pattern)
        parts = [
            rows[part] for part in batches(len(rows), BLOCK_ENTRIES // sum(columns.shape) // 2)
        ]
        found = map_on_cores(partial(run, search), parts)
        result[rows] = np.vstack(found)
    return result


class _Search:
    """Forward selection for many targets at once: a step is one matrix product."""

    def __init__(self, columns: np.ndarray, pilot: Pilot, shared: np.ndarray) -> None:
        self.basis, self.df = linalg.orth(columns[:, pilot.support[shared]]), pilot.df
        rest = columns - self.basis @ (self.basis.T @ columns)
        lengths = np.linalg.norm(rest, axis=0)
        self.rest = (rest / np.where(lengths > 1e-7, lengths, np.inf)).T.copy()
        self.columns, self.quick = columns.astype("float32"), self.rest.T.astype("float32")
        self.threshold = CONTROL_THRESHOLD**2 * 2 * np.log(max(columns.shape[1], 2))

    def __call__(self, targets: np.ndarray, own: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        count, n = targets.shape
        lengths = np.linalg.norm(targets, axis=1, keepdims=True)
        closeness = abs((targets / lengths).astype("float32") @ self.columns)
        closeness[own] = 0
        row, column = np.nonzero(closeness > NEAR_COPY)
        column = column[np.lexsort((-closeness[row, column], row))]
        firsts = np.searchsorted(row, np.arange(count))
        copies = np.bincount(row, minlength=count).clip(max=int(NEAR_COPY_SHARE * self.df))

        result = targets - targets @ self.basis @ self.basis.T
        rows, basis, used = np.arange(count), np.empty((count, 0, n)), np.zeros(count)
        while rows.size and basis.shape[1] < self.df // 2:
            residual, step = result[rows], basis.shape[1]
            size = np.linalg.norm(residual, axis=1, keepdims=True).clip(min=1e-300)
            scores = (residual / size).astype("float32") @ self.quick
            active = np.isin(own[0], rows)
            scores[np.searchsorted(rows, own[0][active]), own[1][active]] = 0
            best, forced = np.abs(scores, out=scores).argmax(axis=1), copies[rows] > step
            best[forced] = column[firsts[rows[forced]] + step]
            unit = self.rest[best] * (forced | (scores[np.arange(len(rows)), best] > 0))[:, None]
            for _ in range(2):
                unit -= ((basis @ unit[..., None]).mT @ basis)[:, 0]
            length = np.linalg.norm(unit, axis=1, keepdims=True)
            unit /= np.where(length > 1e-7, length, np.inf)
            along = np.einsum("ij,ij->i", unit, residual)
            share = (along / size[:, 0]) ** 2
            takes = forced | (share * (self.df - used[rows] - 1) > self.threshold * (1 - share))
            takes &= size[:, 0] > 1e-7 * lengths[rows, 0]
            result[rows[takes]] -= (along[:, None] * unit)[takes]
            used[rows] += length[:, 0] > 1e-7
            rows, basis = rows[takes], np.hstack([basis[takes], unit[takes, None]])
        return result * (np.linalg.norm(result, axis=1, keepdims=True) > 1e-6 * lengths)


def double_selection(coordinates: Coordinates, pilot: Pilot) -> Reference:
    scaling, rows, size = coordinates.scaling, coordinates.rows, coordinates.size
    columns, y = scaling.geometry.matrix, scaling.response_root
    if rows is not None and rows.y is not None:
        share = np.sqrt(coordinates.weights / scaling.stats.weight)
        design = coordinates.design() * share[:, None]
        columns, free = design[:, :size], design[:, size:]
        y = coordinates.response * share - free @ free_fit(coordinates)
    rest = orthogonalise(columns, pilot, columns.T, list(np.arange(size)[:, None]))
    lengths = np.einsum("ij,ij->i", rest, rest)
    influence = scaling.outward(rest.T / np.where(lengths > 0, lengths, np.inf))
    claimed = root = influence * pilot.sigma / np.sqrt(scaling.n)
    df, kind = np.full(influence.shape[1], float(pilot.df)), "equal variances"
    if rows is not None and rows.y is not None:
        basis = linalg.orth(np.hstack([columns[:, pilot.support], free]))
        room = (1 - np.einsum("ij,ij->i", basis, basis)).clip(min=0)
        residuals = (y - basis @ (y @ basis)) / np.sqrt(room.clip(min=1e-8))
        residuals[room < 1e-8] = pilot.sigma / np.sqrt(scaling.n)
        root, squares = influence * residuals[:, None], influence**2
        if rows.clusters is not None:
            total = sparse.csr_array((np.ones(rows.n), (rows.clusters, np.arange(rows.n))))
            root, squares = total @ root, total @ squares
        spread = (squares**2).sum(axis=0).clip(min=1e-300)
        df, kind = np.clip(squares.sum(axis=0) ** 2 / spread, 1, pilot.df), describe(rows.clusters)
    df[scaling.support(lengths == 0)] = 0
    # An intercept would gather the errors of all the coefficients, so it is left unidentified.
    centre, root, claimed, df = (
        np.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, coordinates.follow.shape[1])])
        for a in (y @ influence, root, claimed, df)
    )
    return Reference(
        f"double selection with {kind}", centre, root, claimed, df, coordinates.aliases()
    )
