"""Forward searches over terms, many side by side, each from a posterior mean of its own."""

from dataclasses import replace

import numpy as np

from ..penalties.pruned import refit_on_support
from .loss import Loss

# An exact loss judges the terms that its gradient ranks highest: at least this many in each search,
# and more where the searches are few.
FEWEST_TRIED, TRIALS = 3, 20
TOLERANCE = 1e-3
# A column with less than this share of its variance left is a combination of those that are in.
NOTHING_LEFT = 1e-9


class Searches:
    """Each search keeps a basis of its submodel that is orthonormal in the loss's geometry.

    `basis` holds those vectors and `images` their products with C, so the projection of a vector v
    is `v @ images.mT @ basis`. `points` holds the projection of each target.
    """

    def __init__(self, loss: Loss, targets: np.ndarray) -> None:
        self.loss, self.geometry = loss, loss.geometry
        count, size = len(targets), loss.coordinates.size
        self.problem = replace(loss.problem(targets, 2 * loss.noise), tolerance=TOLERANCE)
        self.terms = loss.geometry.membership
        _, self._firsts, self._sizes = np.unique(self.terms, return_index=True, return_counts=True)
        self._heredity = [
            (children, parents)
            for pair in loss.heredity
            for children, parents in [[np.unique(self.terms[columns]) for columns in pair]]
            if not np.intersect1d(children, parents).size
        ]
        self._basis, self._images = np.zeros((2, count, 16, size))
        self.rank = 0
        # Of each column once those that are in have been regressed out, and its pull on the fit.
        self._variances = np.tile(self.geometry.diagonal, (count, 1))
        self._pull = self.geometry.times(self.problem.theta)
        self.points = np.hstack([np.zeros((count, size)), targets[:, size:]])
        self.chosen = np.zeros((count, len(self._firsts)), bool)
        for term in np.flatnonzero(loss.factors[self._firsts] == 0):
            self._add(np.full(count, term))
        if loss.is_exact:
            self.points = self._refit(np.arange(count), self.chosen, self.points)[0]

    @property
    def basis(self) -> np.ndarray:
        return self._basis[:, : self.rank]

    @property
    def images(self) -> np.ndarray:
        return self._images[:, : self.rank]

    @property
    def open_terms(self) -> int:
        return int((~self.chosen[0]).sum())

    def step(self, term: int | None = None) -> np.ndarray:
        """Add to each search the term that lowers its loss most, and give those terms.

        A given `term` is added instead, and -1 adds none.
        """
        exact, rows = self.problem.exact, np.arange(len(self.chosen))
        if term == -1:
            return np.full(len(rows), -1)
        if term is not None:
            savings = np.tile(np.where(np.arange(len(self._firsts)) == term, 0, -1), (len(rows), 1))
        elif exact is None:
            savings = self._savings(self._pull)
        else:
            savings = self._savings(exact.gradient(rows, self.points)[:, : self.geometry.size])
        if exact is None:
            self._add(best := savings.argmax(axis=1))
            return best
        most = max(FEWEST_TRIED, TRIALS // len(rows))
        ranked = np.argsort(-savings, axis=1, kind="stable")[:, :most]
        least, best, points = np.full(len(rows), np.inf), ranked[:, 0].copy(), self.points.copy()
        for tried in ranked.T:
            if not (able := rows[savings[rows, tried] >= 0]).size:
                break
            chosen = self.chosen[able]
            chosen[np.arange(len(able)), tried[able]] = True
            fits, values = self._refit(able, chosen, self.points[able])
            wins = values < least[able]
            at = able[wins]
            least[at], best[at], points[at] = values[wins], tried[at], fits[wins]
        self._add(best)
        self.points = points
        return best

    def _refit(
        self, rows: np.ndarray, chosen: np.ndarray, starts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """These searches' least exact losses on the chosen terms, and the points that have them."""
        exact, size = self.problem.exact, self.geometry.size
        assert exact is not None
        exact.free[rows] = starts[:, size:]
        factors = np.where(chosen[:, self.terms], 0.0, np.inf)
        problem = replace(self.problem.take(rows), factors=factors, start=starts[:, :size])
        points = np.hstack([refit_on_support(problem).coefficients, exact.free[rows]])
        return points, exact.value(rows, points)

    def _savings(self, gradient: np.ndarray) -> np.ndarray:
        """What each term would save, or -1 if it cannot come next."""
        floor = NOTHING_LEFT * self.geometry.diagonal
        savings = np.divide(
            gradient**2, self._variances, np.zeros(gradient.shape), where=self._variances > floor
        )[:, self._firsts]
        for term in np.flatnonzero((self._sizes > 1) & ~self.chosen.all(axis=0)):
            own = np.flatnonzero(self.terms == term)
            images, pull = self.images[..., own], gradient[:, own]
            rest = self.geometry.submatrices(own) + np.diag(floor[own]) - images.mT @ images
            move = np.linalg.solve(rest, pull[..., None])[..., 0]
            savings[:, term] = (pull * move).sum(axis=1).clip(min=0)
        return np.where(self._closed(), -1, savings)

    def _closed(self) -> np.ndarray:
        """An interaction waits for the terms within it. If it was kept, they come first."""
        closed, owed = self.chosen.copy(), np.zeros_like(self.chosen)
        for children, parents in self._heredity:
            lacking = ~self.chosen[:, parents].any(axis=1, keepdims=True)
            closed[:, children] |= lacking
            owed[:, parents] |= lacking & self.chosen[:, children].any(axis=1, keepdims=True)
        owed &= ~closed
        return np.where(owed.any(axis=1, keepdims=True), ~owed, closed)

    def _add(self, terms: np.ndarray) -> None:
        """A step of Gram and Schmidt for each of the terms' columns."""
        rows, geometry, sizes = np.arange(len(terms)), self.geometry, self._sizes[terms]
        self.chosen[rows, terms] = True
        for place in range(sizes.max()):
            # A term's coordinates lie side by side. One with fewer of them adds a row of zeros.
            column = self._firsts[terms] + np.minimum(place, sizes - 1)
            variance = self._variances[rows, column]
            is_new = (place < sizes) & (variance > NOTHING_LEFT * geometry.diagonal[column])
            scale = (is_new / np.sqrt(np.where(is_new, variance, 1)))[:, None]
            loads = self.images[rows, None, :, column]
            products = (
                geometry.columns[column] @ geometry.matrix
                if geometry.factored
                else geometry.matrix[column]
            )
            image = (products - (loads @ self.images)[:, 0]) * scale
            vector = -(loads @ self.basis)[:, 0]
            vector[rows, column] += 1
            vector *= scale
            if self.rank == self._basis.shape[1]:
                self._basis, self._images = (
                    np.hstack([a, np.zeros_like(a)]) for a in (self._basis, self._images)
                )
            self._basis[:, self.rank], self._images[:, self.rank] = vector, image
            self.rank += 1
            along = self._pull[rows, column, None] * scale
            self.points[:, : geometry.size] += along * vector
            self._pull -= along * image
            self._variances -= image**2
