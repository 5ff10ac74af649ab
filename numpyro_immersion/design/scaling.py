"""The passage between the user's units and the solver's. Nothing else centres or scales."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space
from scipy.linalg.lapack import dtrtri

from ..solver import Geometry
from .coding import INTERCEPT_COLUMNS
from .labels import folded
from .statistics import SufficientStats
from .ties import TIE_TOLERANCE, find_copies, find_dependent

# A column is constant when its spread is this small against its mean.
CONSTANT_TOLERANCE = 1e-14


@dataclass(frozen=True)
class Options:
    """How a design is prepared. `groups` and `factors` have one entry for each column."""

    centre: bool = True
    standardize: bool = True
    groups: np.ndarray | None = None
    factors: np.ndarray | None = None
    # How many unpenalised columns were regressed out of the statistics beforehand.
    absorbed: int = 0


class _Group(NamedTuple):
    columns: np.ndarray
    inward: np.ndarray  # (columns, rank): coefficients @ inward are the solver's
    outward: np.ndarray  # (rank, columns): the way back


class Scaling:
    """A design in the solver's coordinates.

    Constant columns are left out. A group (a factor, or a set of copied columns) is replaced by an
    orthogonal basis of its span, so that its coding and its reference level do not matter.
    """

    def __init__(self, stats: SufficientStats, options: Options | None = None) -> None:
        self.stats, self.options, self.n = stats, options or Options(), stats.n
        p = len(stats.mean) - 1
        self.centre = stats.mean[:-1] * self.options.centre
        moments = _second_moments(stats, self.options)
        self.spread = np.sqrt(moments.diagonal[:-1])
        self.constant = _is_constant(self.spread, self.centre)
        varying = np.flatnonzero(~self.constant)
        if not varying.size:
            raise ValueError("Every column of X is constant, so there is nothing to select.")
        copies = find_copies(_restrict(moments, varying))
        self.copies = [varying[members] for members in copies]
        factors = np.ones(p) if self.options.factors is None else self.options.factors
        members = _group_members(self.options.groups, factors, self.copies, varying)
        self._groups = [self._orthogonalise(moments, columns) for columns in members]
        self._single = np.setdiff1d(varying, np.concatenate([varying[:0], *members]))
        self._scale = self.spread[self._single] if self.options.standardize else 1.0

        ranks = [len(group.outward) for group in self._groups]
        self._edges = len(self._single) + np.cumsum([0, *ranks])
        labels = np.repeat(
            np.arange(len(self._single) + len(ranks)), [1] * len(self._single) + ranks
        )
        self.factors = np.r_[factors[self._single], [factors[m].min() for m in members]][labels]
        groups = labels if max(ranks, default=1) > 1 else None
        self._build_geometry(moments, groups)

    def _orthogonalise(self, moments: Geometry, columns: np.ndarray) -> _Group:
        spread = self.spread[columns]
        values, vectors = np.linalg.eigh(moments.submatrices(columns) / spread / spread[:, None])
        kept = values > TIE_TOLERANCE * len(values)
        if not self.options.standardize:
            basis = np.eye(len(kept))
            if not kept.all():
                basis = np.linalg.qr(vectors[:, kept] * spread[:, None])[0]
            return _Group(columns, basis, basis.T)
        root, vectors = np.sqrt(values[kept]), vectors[:, kept]
        inward, outward = spread[:, None] * vectors * root, (vectors / root).T / spread
        if kept.all():
            # The symmetric root, whose coordinates do not depend on the order of the columns.
            inward, outward = inward @ vectors.T, vectors @ outward
        return _Group(columns, inward, outward)

    def _build_geometry(self, moments: Geometry, groups: np.ndarray | None) -> None:
        self.response_variance = float(moments.diagonal[-1])
        size = len(self.factors)
        room = self.n - self.options.centre - self.options.absorbed
        # Wide: least squares would leave no residuals.
        self.wide, self.residual_df = room <= size, room - size
        self.dependent = np.zeros(size, bool)
        if self.wide:
            root = moments.matrix if moments.factored else gram_root(moments.matrix)
            self.geometry = Geometry(self.columns_inward(root), groups, factored=True)
            # y in the basis of the root's rows.
            self.response_root = root[:, -1]
            self.covariance = self.response_root @ self.geometry.matrix
        else:
            products = self.columns_inward(moments.dense())
            gram = self.columns_inward(products[:-1].T)
            self.geometry, self.covariance = Geometry(gram, groups), products[-1]
            self.dependent = find_dependent(gram)
            if self.dependent.any():
                self.residual_df = room - len(self.whitening)

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues of the correlations, and their vectors as rows in solver coordinates."""
        spread = np.sqrt(self.geometry.diagonal)
        values, vectors = np.linalg.eigh(self.geometry.matrix / spread / spread[:, None])
        return values, vectors.T / spread

    @cached_property
    def whitening(self) -> np.ndarray:
        """A matrix R with R C R' = I, and a row for each direction that the data identify."""
        if not self.dependent.any():
            return dtrtri(np.linalg.cholesky(self.geometry.matrix), lower=True)[0]
        values, vectors = self._spectrum
        kept = values > max(TIE_TOLERANCE, values[0])
        return vectors[kept] / np.sqrt(values[kept, None])

    def aliases(self) -> np.ndarray:
        """Changes of the coefficients, as rows, that change no fitted value.

        Those that a wide design has only for lack of rows are left out.
        """
        p, constant = len(self.constant), np.flatnonzero(self.constant)
        parts = [(np.arange(p) == constant[:, None]) * 1.0]
        for group in self._groups:
            spread = self.spread[group.columns]
            within = null_space(group.inward.T / spread).T / spread
            parts.append(np.zeros((len(within), p)))
            parts[-1][:, group.columns] = within
        if self.dependent.any():
            parts.append(self.outward(self._spectrum[1][: -len(self.whitening)]))
        aliases = np.vstack(parts)
        size = abs(aliases) * np.where(self.constant, 1, self.spread)
        return np.where(size > 1e-6 * size.max(axis=1, keepdims=True), aliases, 0)

    def by_slot(self, values: np.ndarray) -> np.ndarray:
        """For each of the solver's coordinates, the mean of `values` over its columns."""
        in_groups = [np.full(len(g.outward), values[g.columns].mean()) for g in self._groups]
        return _join(values[self._single], in_groups)

    def unscaled(self) -> tuple[Geometry, np.ndarray]:
        """The Gram matrix of all the columns in the user's units, and their covariance with y."""
        moments, p = _second_moments(self.stats, self.options), len(self.constant)
        return _restrict(moments, np.arange(p)), moments.times(np.eye(1, p + 1, p)[0])[:-1]

    def columns_inward(self, X: np.ndarray) -> np.ndarray:
        """Rows of the centred design, or of anything in its units, in the solver's coordinates."""
        parts = [X[..., group.columns] @ group.outward.T for group in self._groups]
        return _join(X.take(self._single, axis=-1) / self._scale, parts)

    def inward(self, beta: np.ndarray) -> np.ndarray:
        """Coefficients in the solver's coordinates."""
        if len(self._single) == beta.shape[-1]:
            return beta * self._scale
        parts = [beta[..., group.columns] @ group.inward for group in self._groups]
        return _join(beta[..., self._single] * self._scale, parts)

    def outward(self, u: np.ndarray) -> np.ndarray:
        """The solver's coefficients in the user's units; constant columns get zero."""
        if len(self._single) == len(self.constant):
            return u / self._scale
        beta = np.zeros((*u.shape[:-1], len(self.constant)))
        beta[..., self._single] = u[..., : len(self._single)] / self._scale
        for group, first, last in zip(self._groups, self._edges, self._edges[1:]):
            beta[..., group.columns] = u[..., first:last] @ group.outward + 0.0
        return beta

    def support(self, u: np.ndarray) -> np.ndarray:
        """Which columns are in the model, given the solver's coefficients."""
        if len(self._single) == len(self.constant):
            return u != 0
        present = np.zeros((*u.shape[:-1], len(self.constant)), bool)
        present[..., self._single] = u[..., : len(self._single)] != 0
        for group, first, last in zip(self._groups, self._edges, self._edges[1:]):
            present[..., group.columns] = u[..., first:last].any(axis=-1, keepdims=True)
        return present

    @cached_property
    def inverse_root(self) -> np.ndarray:
        """Takes a wide design's fitted values, in its root's basis, to the shortest fit."""
        values, vectors = self.geometry.row_space
        return (vectors / values) @ vectors.T @ self.geometry.matrix

    @cached_property
    def least_squares(self) -> np.ndarray:
        """The least-squares fit in the solver's coordinates; the shortest, if there are many."""
        if self.wide:
            return self.response_root @ self.inverse_root
        return self.whitening @ self.covariance @ self.whitening

    def mean_squared_error(self, u: np.ndarray) -> np.ndarray:
        return self.response_variance + self.geometry.quadratic_form(u) - 2 * u @ self.covariance

    def noise(self, error: float, df: float) -> float:
        """The noise's standard deviation, from a fit's mean squared error."""
        mean = self.stats.mean[-1] * self.options.centre
        if _is_constant(np.sqrt(self.response_variance), mean):
            raise ValueError("y is constant, so there is nothing to explain. Check the response.")
        if error <= 1e-14 * self.response_variance:
            raise ValueError(
                "X fits y perfectly, so the noise cannot be estimated. Check that y, or a "
                "function of it, is not among the columns of X."
            )
        return float(np.sqrt(error * self.n / df))

    def least_squares_noise(self) -> float:
        return self.noise(float(self.mean_squared_error(self.least_squares)), self.residual_df)

    def intercept_column(self) -> int | None:
        """The column of X that stands for the intercept: all ones, and unnamed or named so."""
        coding = self.stats.coding
        ones = [
            int(j)
            for j in np.flatnonzero(self.constant & (abs(self.centre - 1) < 1e-12))
            if not coding.named or folded(coding.columns[j].name) in INTERCEPT_COLUMNS
        ]
        return ones[0] if len(ones) == 1 else None


def universal_lam(geometry: Geometry, noise: float) -> float:
    """The lam that noise alone rarely exceeds in any coordinate, for noise = sigma / sqrt(n)."""
    return float(2 * noise * np.sqrt(2 * np.log(max(geometry.size, 2)) * geometry.diagonal.max()))


def constant_columns(stats: SufficientStats) -> np.ndarray:
    diagonal = Geometry(stats.matrix, factored=stats.factored).diagonal[:-1]
    return _is_constant(np.sqrt(diagonal / stats.weight), stats.mean[:-1])


def _is_constant(spread: np.ndarray | float, centre: np.ndarray) -> np.ndarray:
    return spread <= CONSTANT_TOLERANCE * abs(centre)


def _second_moments(stats: SufficientStats, options: Options) -> Geometry:
    """The Gram matrix of the predictors and, last, the response."""
    share, mean = 1 / stats.weight, stats.mean
    if stats.factored:
        root = stats.matrix * np.sqrt(share)
        return Geometry(root if options.centre else np.vstack([root, mean]), factored=True)
    return Geometry(stats.matrix * share + (0 if options.centre else np.outer(mean, mean)))


def _restrict(geometry: Geometry, columns: np.ndarray) -> Geometry:
    matrix = geometry.matrix.take(columns, axis=1)
    return replace(geometry, matrix=matrix if geometry.factored else matrix.take(columns, axis=0))


def gram_root(gram: np.ndarray) -> np.ndarray:
    spread = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    values, vectors = np.linalg.eigh(gram / spread / spread[:, None])
    kept = values > 1e-14 * len(values)
    return (vectors[:, kept] * np.sqrt(values[kept])).T * spread


def _join(first: np.ndarray, rest: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([first, *rest], axis=-1) if rest else first


def _group_members(
    groups: np.ndarray | None, factors: np.ndarray, copies: list[np.ndarray], varying: np.ndarray
) -> list[np.ndarray]:
    """The columns of each group of two or more. Copies join; unequal penalty factors divide."""
    if groups is None:
        return copies
    labels = np.unique(np.column_stack([groups, factors]), axis=0, return_inverse=True)[1].ravel()
    for members in copies:
        labels[np.isin(labels, labels[members])] = labels[members[0]]
    shared = np.flatnonzero(np.bincount(labels[varying]) > 1)
    return [varying[labels[varying] == label] for label in shared]
