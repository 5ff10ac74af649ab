"""Forward searches over terms, many side by side, each from a posterior mean of its own."""

from dataclasses import replace

import numpy as np

from ..penalties.pruned import refit_on_support
from .loss import Loss

# An exact loss judges this many of the terms that its gradient ranks highest.
TRIED, TOLERANCE = 3, 1e-3


class Searches:
    """Each search keeps a basis of its submodel that is orthonormal in the loss's geometry.

    `basis` holds those vectors and `images` their products with C, so the projection of a vector v
    is `v @ images.mT @ basis`.
    """

    def __init__(self, loss: Loss, targets: np.ndarray) -> None:
        self.loss, self.geometry, self.targets = loss, loss.geometry, targets
        count, size, self.terms = len(targets), loss.coordinates.size, loss.geometry.membership
        self.problem = replace(loss.problem(targets, 2 * loss.noise), tolerance=TOLERANCE)
        self.firsts, self.sizes = np.unique(self.terms, return_index=True, return_counts=True)[1:]
        self._basis, self._images, self.rank = (
            np.zeros((count, 16, size)),
            np.zeros((count, 16, size)),
            0,
        )
        self.variances = np.tile(self.geometry.diagonal, (count, 1))
        self.pull = self.geometry.times(self.problem.theta)
        self.points = np.hstack([np.zeros((count, size)), targets[:, size:]])
        self.chosen = np.zeros((count, len(self.firsts)), bool)
        for term in np.flatnonzero(loss.factors[self.firsts] == 0):
            self._add(np.full(count, term))
        if self.problem.exact is not None:
            self.points = self._refit(np.arange(count), self.chosen)[0]

    @property
    def basis(self) -> np.ndarray:
        return self._basis[:, : self.rank]

    @property
    def images(self) -> np.ndarray:
        return self._images[:, : self.rank]

    @property
    def open_terms(self) -> int:
        return int((~self.chosen[0] & np.isfinite(self.loss.factors[self.firsts])).sum())

    def step(self) -> np.ndarray:
        """Add to each search the term that lowers its loss most, and give those terms."""
        exact, rows, size = self.problem.exact, np.arange(len(self.chosen)), self.geometry.size
        if exact is None:
            self._add(best := self._savings(self.pull).argmax(axis=1))
            return best
        savings = self._savings(exact.gradient(rows, self.points)[:, :size])
        ranked = np.argsort(-savings, axis=1, kind="stable")[:, :TRIED]
        least, best, points = np.full(len(rows), np.inf), ranked[:, 0].copy(), self.points.copy()
        for tried in ranked.T:
            if not (open_rows := rows[savings[rows, tried] >= 0]).size:
                break
            chosen = self.chosen[open_rows] | (
                tried[open_rows, None] == np.arange(len(self.firsts))
            )
            fits, values = self._refit(open_rows, chosen)
            wins = values < least[open_rows]
            at = open_rows[wins]
            least[at], best[at], points[at] = values[wins], tried[at], fits[wins]
        self._add(best)
        self.points = points
        return best

    def _refit(self, rows: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        exact, size = self.problem.exact, self.geometry.size
        assert exact is not None
        exact.free[rows] = self.points[rows, size:]
        factors = np.where(chosen[:, self.terms], 0.0, np.inf)
        problem = replace(self.problem.take(rows), factors=factors, start=self.points[rows, :size])
        points = np.hstack([refit_on_support(problem).coefficients, exact.free[rows]])
        return points, exact.value(rows, points)

    def _savings(self, gradient: np.ndarray) -> np.ndarray:
        """What each term would save, or -1 if it is in, excluded, or waits for a term within it."""
        floor = 1e-9 * self.geometry.diagonal
        savings = np.divide(
            gradient**2, self.variances, np.zeros(gradient.shape), where=self.variances > floor
        )[:, self.firsts]
        for term in np.flatnonzero((self.sizes > 1) & ~self.chosen.all(axis=0)):
            own = np.flatnonzero(self.terms == term)
            images = self.images[..., own]
            rest = self.geometry.submatrices(own) + np.diag(floor[own]) - images.mT @ images
            savings[:, term] = (
                gradient[:, None, own] @ np.linalg.solve(rest, gradient[:, own, None])
            )[:, 0, 0].clip(min=0)
        closed = self.chosen | np.isinf(self.loss.factors[self.firsts])
        for child, parent in self.loss.heredity:
            parents, children = np.unique(self.terms[parent]), np.unique(self.terms[child])
            if not np.intersect1d(parents, children).size:
                closed[:, children] |= ~self.chosen[:, parents].any(axis=1, keepdims=True)
        return np.where(closed, -1, savings)

    def _add(self, terms: np.ndarray) -> None:
        rows, geometry = np.arange(len(terms)), self.geometry
        self.chosen[rows, terms] = True
        for place in range(self.sizes[terms].max()):
            # A term's coordinates lie side by side. One with fewer of them adds a row of zeros.
            column = self.firsts[terms] + np.minimum(place, self.sizes[terms] - 1)
            variance = self.variances[rows, column]
            real = (place < self.sizes[terms]) & (variance > 1e-9 * geometry.diagonal[column])
            scale = (real / np.sqrt(np.where(real, variance, 1)))[:, None]
            loads = self.images[rows, None, :, column]
            own = (
                geometry.columns[column] @ geometry.matrix
                if geometry.factored
                else geometry.matrix[column]
            )
            image, vector = (own - (loads @ self.images)[:, 0]) * scale, -(loads @ self.basis)[:, 0]
            vector[rows, column] += 1
            if self.rank == self._basis.shape[1]:
                self._basis, self._images = (
                    np.hstack([a, np.zeros_like(a)]) for a in (self._basis, self._images)
                )
            self._basis[:, self.rank], self._images[:, self.rank] = vector * scale, image
            along = self.pull[rows, column, None] * scale
            self.points[:, : geometry.size] += along * self._basis[:, self.rank]
            self.pull -= along * image
            self.variances -= image**2
            self.rank += 1
