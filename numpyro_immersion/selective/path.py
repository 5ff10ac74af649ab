"""Where a line of responses selects the same model, by following the lasso along it.

The lasso minimises u'Cu / 2 - r'u + threshold |u|_1. On the line r + t C e, where e is zero off
the model, its solution is piecewise linear in t. Every breakpoint is visited, out to infinity:
remote pieces matter just when the interval is long. All half-lines advance side by side, an event
each per step, and each keeps the inverse of its active Gram matrix by rank-one updates.
"""

from collections.abc import Iterator

import numpy as np

from ..errors import ConvergenceError
from ..solver import Geometry
from .pieces import merge
from .selection import rank

# With e'Ce = 1, a slope this small is a zero that rounding has disturbed. Taken at face value it
# would invent a remote event.
FLAT = 1e-11
# The relative errors of a solve at which it is refined, and at which the inverse is renewed.
REFINE, RENEW = 1e-13, 1e-7
SPARE_SLOTS = 8
BATCH_ENTRIES = 2_000_000


def same_signs(geometry: Geometry, solution: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """For each row of `directions`, the one piece of t with the same model and signs."""
    directions = _flatten(directions, np.sqrt(geometry.diagonal))
    drift = np.sign(solution) * directions
    crossing = -solution / np.where(drift == 0, 1, directions)
    lower = crossing.max(axis=1, where=drift > 0, initial=-np.inf)
    upper = crossing.min(axis=1, where=drift < 0, initial=np.inf)
    return np.column_stack([lower, upper])[:, None]


def same_model(
    geometry: Geometry,
    covariance: np.ndarray,
    lam: float,
    signs: np.ndarray,
    directions: np.ndarray,
) -> list[np.ndarray]:
    """For each row of `directions`, the union of t with the same model, whatever its signs.

    `covariance` and `signs` belong to t = 0, and are shared or have a row for each direction.
    """
    count, limit = len(directions), rank(geometry)
    covariance, signs = (np.broadcast_to(a, directions.shape) for a in (covariance, signs))
    directions = _flatten(directions, np.sqrt(geometry.diagonal))
    slots = min(limit, 2 * np.count_nonzero(signs, axis=1).max(initial=0) + SPARE_SLOTS)
    batch = max(BATCH_ENTRIES // (slots**2 + 8 * geometry.size), 1)
    found: list[list[tuple[float, float]]] = [[] for _ in range(count)]
    for first in range(0, 2 * count, batch):
        line, backward = np.divmod(np.arange(first, min(first + batch, 2 * count)), 2)
        heading = directions[line] * (1 - 2 * backward)[:, None]
        walk = _follow(geometry, limit, covariance[line], lam / 2, signs[line], heading)
        for half, start, end in walk:
            found[line[half]].append((-end, -start) if backward[half] else (start, end))
    return [merge(np.reshape(pieces, (-1, 2))) for pieces in found]


def _follow(
    geometry: Geometry,
    limit: int,
    covariance: np.ndarray,
    threshold: float,
    signs: np.ndarray,
    heading: np.ndarray,
) -> Iterator[tuple[int, float, float]]:
    """Yield (half-line, start, end) for every stretch of t > 0 on which the model is the first."""
    spread, model = np.sqrt(geometry.diagonal), signs != 0
    active, pull = _ActiveSets(geometry, model), geometry.times(heading)
    labels, now = np.arange(len(signs)), np.zeros(len(signs))
    for _ in range(1000 + 100 * limit):
        inside = signs != 0
        fit, residual = active.solve(np.stack([covariance - threshold * signs, pull], axis=1))
        # Once the active columns span the line, the slopes are known exactly.
        contains, size = ~(model & ~inside).any(axis=1), inside.sum(axis=1)
        growth = np.where(contains[:, None], heading, _flatten(fit[:, 1], spread))
        drift = _flatten(residual[:, 1], 1 / spread) * ~(contains | (size >= limit))[:, None]

        moving = np.where(inside, signs * growth < 0, drift != 0)
        distance = np.where(inside, -fit[:, 0], threshold * np.sign(drift) - residual[:, 0])
        times = np.full(signs.shape, np.inf)
        np.divide(distance, np.where(inside, growth, drift), out=times, where=moving)
        times = np.maximum(times, now[:, None])
        rows, column = np.arange(len(signs)), times.argmin(axis=1)
        then = times[rows, column]

        # Simultaneous events pass through the model for no more than a rounding error.
        arrived = contains & (size == model.sum(axis=1)) & (then > now * (1 + 1e-12))
        yield from zip(labels[arrived], now[arrived], then[arrived])
        signs[rows, column] = np.where(inside[rows, column], 0, np.sign(drift[rows, column]))
        now = then
        if not (going := np.isfinite(now)).all():
            if not going.any():
                return
            state: tuple[np.ndarray, ...]
            state = labels, now, column, covariance, signs, model, heading, pull
            labels, now, column, covariance, signs, model, heading, pull = (a[going] for a in state)
            active.keep(going)
        active.toggle(column)
    raise _tied()


def _flatten(slopes: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return np.where(abs(slopes) * unit < FLAT, 0.0, slopes)


def _tied() -> ConvergenceError:
    return ConvergenceError(
        "The lasso's path could not be followed, because some columns are tied or nearly so. Drop "
        "predictors that are nearly collinear, or use condition='signs', which needs no path."
    )


class _ActiveSets:
    """Each half-line's active columns, in slots, and the inverse of their Gram matrix.

    The inverse is zero in the rows and columns of free slots.
    """

    def __init__(self, geometry: Geometry, members: np.ndarray) -> None:
        self.geometry, self.spread = geometry, np.sqrt(geometry.diagonal)
        self.slots = np.argsort(~members, axis=1, kind="stable")[:, : members.sum(axis=1).max()]
        self.used = np.take_along_axis(members, self.slots, axis=1)
        self.inverse = self._invert(np.arange(len(members)))

    def keep(self, rows: np.ndarray) -> None:
        self.slots, self.used, self.inverse = self.slots[rows], self.used[rows], self.inverse[rows]

    def solve(self, right: np.ndarray, renewed: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Fit each (half-line, k, p) right-hand side on the active set: u, and right - C u."""
        fit = self._apply(right)
        residual = right - self._times(fit)
        correction = self._apply(residual)
        error, scale = ((abs(a) * self.spread).max(axis=2) for a in (correction, fit))
        if not renewed and (stale := np.flatnonzero((error > RENEW * scale).any(axis=1))).size:
            self.inverse[stale] = self._invert(stale)
            return self.solve(right, renewed=True)
        rough = (error > REFINE * scale).any(axis=1)
        fit[rough] += correction[rough]
        residual[rough] -= self._times(correction[rough])
        return fit, residual

    def toggle(self, column: np.ndarray) -> None:
        """Add each half-line's column to its set, or remove it if it is there."""
        leaving = (self.used & (self.slots == column[:, None])).any(axis=1)
        if (self.used.all(axis=1) & ~leaving).any():
            none, spare = (0, 0), (0, SPARE_SLOTS)
            self.slots, self.used = (np.pad(a, (none, spare)) for a in (self.slots, self.used))
            self.inverse = np.pad(self.inverse, (none, spare, spare))
        held = self.used & (self.slots == column[:, None])
        rows = np.arange(len(column))
        slot = np.where(leaving[:, None], held, ~self.used).argmax(axis=1)

        matrix, diagonal = self.geometry.matrix, self.geometry.diagonal[column]
        products = matrix[:, column].T @ matrix if self.geometry.factored else matrix[column]
        products = np.take_along_axis(products, self.slots, axis=1)
        vector = (self.inverse @ np.where(leaving[:, None], held, products)[..., None])[..., 0]
        unexplained = np.maximum(diagonal - (vector * products).sum(axis=1), 1e-16 * diagonal)
        pivot = np.where(leaving, -vector[rows, slot], unexplained)
        vector[rows[~leaving], slot[~leaving]] = -1
        self.inverse += (vector / pivot[:, None])[:, :, None] * vector[:, None, :]
        self.inverse[leaving, slot[leaving]] = self.inverse[leaving, :, slot[leaving]] = 0
        self.slots[rows, slot], self.used[rows, slot] = column, ~leaving

    def _invert(self, rows: np.ndarray) -> np.ndarray:
        both = self.used[rows, :, None] & self.used[rows, None, :]
        grams = np.where(both, self.geometry.submatrices(self.slots[rows]), np.eye(both.shape[1]))
        try:
            return np.linalg.inv(grams) * both
        except np.linalg.LinAlgError as error:
            raise _tied() from error

    def _apply(self, right: np.ndarray) -> np.ndarray:
        packed = np.take_along_axis(right, self.slots[:, None], axis=2) @ self.inverse
        result, (rows, slots) = np.zeros_like(right), np.nonzero(self.used)
        result[rows, :, self.slots[rows, slots]] = packed[rows, :, slots]
        return result

    def _times(self, vectors: np.ndarray) -> np.ndarray:
        # One matrix product for all half-lines, which a stacked product would not be.
        return self.geometry.times(vectors.reshape(-1, vectors.shape[-1])).reshape(vectors.shape)
