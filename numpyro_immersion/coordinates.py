"""A regression in the coordinates in which it is projected and fitted.

A *point* is the coefficients in the solver's coordinates, and then the unpenalised parameters in an
orthonormal basis. The two parts are orthogonal: with an intercept, that means a centred X.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from .design.limits import check_table
from .design.scaling import Options, Scaling
from .design.statistics import SufficientStats, summarise_folds, summarise_rows
from .design.tables import Table
from .regression import Regression

# A column lies in the span of the unpenalised ones when this share of its length is left.
SPAN_TOLERANCE = 1e-11


class Coordinates:
    """`options` give the scaling. With `folds`, the statistics keep those of each fold."""

    def __init__(
        self, regression: Regression, options: Options, folds: np.ndarray | None = None
    ) -> None:
        self.regression, self.rows, width = regression, regression.rows, regression.free.shape[1]
        free = np.ones((1, width)) if self.rows is None else self.rows.free
        is_plain = not width or (width == 1 and np.ptp(free) == 0 and free.any())
        stats = regression.stats if folds is None else None
        if is_plain:
            stats = stats or self._summarise(None, None, folds)
            level = free[:1].reshape(width, width)
            self._inward, self._outward = level, np.linalg.inv(level)
            self._regressed = stats.mean[:-1, None][:, :width]
            options = replace(options, centre=bool(width))
        else:
            stats = self._regress_out(free, folds)
            options = replace(options, centre=False, absorbed=len(self._outward))
        self.scaling = Scaling(stats, options)
        self.size = self.scaling.geometry.size

    @classmethod
    def of_statistics(
        cls, stats: SufficientStats, options: Options, beta: np.ndarray | None = None
    ) -> Coordinates:
        """For coefficients alone, whose unpenalised parameters are as `options` say."""
        beta = np.zeros((1, len(stats.names))) if beta is None else beta
        coordinates = cls.__new__(cls)
        coordinates.regression = Regression(
            stats.coding, beta, beta[:, :0], beta.mean(axis=0), stats=stats
        )
        coordinates.rows, coordinates._regressed = None, np.empty((beta.shape[1], 0))
        coordinates._inward = coordinates._outward = np.empty((0, 0))
        coordinates.scaling = Scaling(stats, options)
        coordinates.size = coordinates.scaling.geometry.size
        return coordinates

    @cached_property
    def weights(self) -> np.ndarray:
        """Of each row of design, precisions included."""
        assert self.rows is not None
        sigma = self.regression.parameters.get("sigma")
        weights = self.rows.counts
        if sigma and self.regression.is_quadratic and len(sigma.offset) > 1:
            weights = weights * np.exp(-2 * sigma.offset)
        return np.tile(weights, self.rows.columns)

    @cached_property
    def response(self) -> np.ndarray:
        """What least squares fits: zeros, unless the loss is quadratic and y is known."""
        rows, family = self.rows, self.regression.family
        assert rows is not None and family is not None
        if rows.y is None or not self.regression.is_quadratic:
            return np.zeros(rows.X.shape[0])
        return family.statistic(rows.y, rows.y, {})[0] - rows.offset

    def _summarise(
        self, X: np.ndarray | None, y: np.ndarray | None, folds: np.ndarray | None
    ) -> SufficientStats:
        rows = self.rows
        assert rows is not None
        table = Table(rows.X if X is None else X, self.regression.coding, None)
        y, weights = self.response if y is None else y, self.weights
        given = None if (weights == 1).all() else weights
        if folds is None:
            stats = summarise_rows(table, y, given)
        else:
            stats = summarise_folds(table, y, given, np.tile(folds, rows.columns))
        return replace(stats, n=round(rows.counts.sum()) if self.are_repeats else rows.n)

    @cached_property
    def are_repeats(self) -> bool:
        """Whole weights count repeated rows. Others are sampling weights."""
        assert self.rows is not None
        return bool((self.rows.counts == self.rows.counts.round()).all())

    def _regress_out(self, free: np.ndarray, folds: np.ndarray | None) -> SufficientStats:
        assert self.rows is not None
        share, X = self.weights / self.weights.sum(), self.rows.X
        X = np.column_stack([X.toarray() if sparse.issparse(X) else X, self.response])
        lengths = np.sqrt(share @ free**2).clip(min=1e-300)
        scaled = free / lengths
        values, vectors = np.linalg.eigh(scaled.T * share @ scaled)
        kept = values > 1e-12 * values[-1]
        root, vectors = np.sqrt(values[kept]), vectors[:, kept]
        self._inward, self._outward = (
            lengths[:, None] * vectors * root,
            (vectors / root).T / lengths,
        )
        basis = free @ self._outward.T
        regressed = X.T * share @ basis
        rest = X - basis @ regressed.T
        rest[:, share @ rest**2 <= SPAN_TOLERANCE**2 * (share @ X**2)] = 0
        self._regressed = regressed[:-1]
        return self._summarise(rest[:, :-1], rest[:, -1], folds)

    def design(self, rows: slice = slice(None)) -> np.ndarray:
        """The matrix that takes a point to the linear predictor, less the offset."""
        assert self.rows is not None
        X, basis = self.rows.X[rows], self.rows.free[rows] @ self._outward.T
        check_table(*X.shape)
        X = (X.toarray() if sparse.issparse(X) else X) - basis @ self._regressed.T
        return np.hstack([self.scaling.columns_inward(X), basis])

    def inward(self, beta: np.ndarray, free: np.ndarray) -> np.ndarray:
        level = free @ self._inward + beta @ self._regressed
        return np.concatenate([self.scaling.inward(beta), level], axis=-1)

    def outward(self, points: np.ndarray) -> np.ndarray:
        """The coefficients and then the unpenalised parameters, in the user's units."""
        beta = self.scaling.outward(points[..., : self.size])
        free = (points[..., self.size :] - beta @ self._regressed) @ self._outward
        return np.concatenate([beta, free], axis=-1)

    @cached_property
    def follow(self) -> np.ndarray:
        """How far a change of each coefficient moves the unpenalised parameters, (p, r)."""
        return -self._regressed @ self._outward

    def free_change(self, change: np.ndarray) -> np.ndarray:
        """A change of a point's second part, as one of the unpenalised parameters."""
        return change @ self._outward

    def aliases(self) -> np.ndarray:
        """Changes of the coefficients and the unpenalised parameters that change no fit."""
        own, p = self.scaling.aliases(), len(self.follow)
        moved = own @ self.follow
        moved[abs(moved) <= 1e-6 * (abs(own) @ abs(self.follow))] = 0
        if self.regression.intercept_column:
            # That column and the free parameter are the same thing.
            others = own[:, self.regression.intercept_column[0]] == 0
            own, moved = own[others], moved[others]
        lost = np.eye(len(self._inward)) - self._inward @ self._outward
        lost = lost[abs(lost.diagonal()) > 1e-9]
        return np.block([[own, moved], [np.zeros((len(lost), p)), lost * (abs(lost) > 1e-9)]])

    @cached_property
    def whitening(self) -> np.ndarray:
        """Points, as rows, that span what is identified, and whose fits are orthonormal."""
        own, rank = self.scaling.whitening, len(self._outward)
        result = np.zeros((len(own) + rank, self.size + rank))
        result[: len(own), : self.size], result[len(own) :, self.size :] = own, np.eye(rank)
        return result

    def whitened(self, points: np.ndarray) -> np.ndarray:
        """Points in the basis of `whitening`."""
        own = self.scaling.geometry.times(points[..., : self.size]) @ self.scaling.whitening.T
        return np.concatenate([own, points[..., self.size :]], axis=-1)
