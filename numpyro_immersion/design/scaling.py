"""The passage between the user's units and the solver's. Nothing else centres or scales."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ..errors import caution, listing
from ..solver import Geometry
from .statistics import SufficientStats
from .ties import TIE_TOLERANCE, find_copies, find_dependent, find_redundant

# A column is constant when its spread is this small against its mean.
CONSTANT_TOLERANCE = 1e-14


@dataclass(frozen=True)
class Options:
    """How a design is prepared. `groups` and `factors` have one entry for each column."""

    centre: bool = True
    standardize: bool = True
    groups: np.ndarray | None = None
    factors: np.ndarray | None = None
    # The mean Fisher weight of a generalised linear model, which multiplies the Gram matrix.
    gain: float = 1.0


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
        self.constant = _is_constant(self.spread, self.centre, self.options)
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
        self.residual_df = self.n - size - self.options.centre
        self.wide = self.residual_df < 1
        self.dependent = np.zeros(size, bool)
        if not self.wide:
            products = self.columns_inward(moments.dense())
            gram = self.columns_inward(products[:-1].T)
            self.dependent = find_dependent(gram)
            self.wide = bool(self.dependent.any())
        if self.wide:
            root = moments.matrix if moments.factored else _root(moments.matrix)
            self.geometry = Geometry(self.columns_inward(root), groups, factored=True)
            # y in the basis of the root's rows.
            self.response_root = root[:, -1]
            self.covariance = self.response_root @ self.geometry.matrix
        else:
            self.geometry, self.covariance = Geometry(gram, groups), products[-1]

    def unscaled(self) -> tuple[Geometry, np.ndarray]:
        """The Gram matrix of all the columns in the user's units, and their covariance with y."""
        moments, p = _second_moments(self.stats, self.options), len(self.constant)
        return _restrict(moments, np.arange(p)), moments.times(np.eye(1, p + 1, p)[0])[:-1]

    def slots(self, columns: np.ndarray) -> np.ndarray:
        """Which of the solver's coordinates stand for the chosen `columns` (a mask)."""
        in_groups = [np.full(len(g.outward), columns[g.columns].any()) for g in self._groups]
        return _join(columns[self._single], in_groups)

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
        return cho_solve(cho_factor(self.geometry.matrix), self.covariance)

    def mean_squared_error(self, u: np.ndarray) -> np.ndarray:
        return self.response_variance + (u * (self.geometry.times(u) - 2 * self.covariance)).sum(-1)

    def noise(self, error: float, df: float) -> float:
        """The noise's standard deviation, from a fit's mean squared error."""
        mean = self.stats.mean[-1] * self.options.centre
        if _is_constant(np.sqrt(self.response_variance), mean, self.options):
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
        """The column of X that stands for the intercept: the only one that is all ones."""
        ones = np.flatnonzero(self.constant & (abs(self.centre - 1) < 1e-12))
        return int(ones[0]) if len(ones) == 1 else None

    def report_ties(self, intercept_column: int | None = None) -> None:
        """Refuse tied columns where there are rows enough to fit all, and name them otherwise."""
        names = np.array(self.stats.names)
        if self.n > np.count_nonzero(~self.constant) + self.options.centre:
            tied = self.support(self.dependent)
            for members in self.copies:
                tied[members] = True
            if tied.any():
                raise ValueError(self._describe_ties(np.flatnonzero(tied)))
        if self.copies:
            sets = [" = ".join(names[members][:4]) for members in self.copies]
            caution(
                f"{len(sets)} sets of columns are copies of each other: {listing(sets, 5)}. Each "
                "set is selected as one, and its columns' estimates and intervals are for equal "
                "shares of the set's effect."
            )
        if idle := [names[j] for j in np.flatnonzero(self.constant) if j != intercept_column]:
            caution(f"The columns {listing(idle)} are constant, so their coefficients are zero.")

    def _describe_ties(self, tied: np.ndarray) -> str:
        names = np.array(self.stats.names)[tied]
        redundant = find_redundant(_second_moments(self.stats, self.options).submatrices(tied))
        message = (
            f"The columns {listing(names, 20)} are tied: some are linear combinations of the "
            "others and the intercept, so their effects cannot be told apart. It is enough to drop "
            f"{listing(names[redundant], 20)}."
        )
        if any(self.stats.coding.columns[j].level for j in tied[redundant]):
            message += " For the dummies as columns, use pandas.get_dummies(X, drop_first=True)."
        if self.options.gain != 1:
            message += (
                " If they are not tied in X, the fit predicts nearly every row with certainty: "
                "check that the sampler converged, and that X does not separate y."
            )
        return message


def constant_columns(stats: SufficientStats) -> np.ndarray:
    diagonal = Geometry(stats.matrix, factored=stats.factored).diagonal[:-1]
    return _is_constant(np.sqrt(diagonal / stats.weight), stats.mean[:-1], Options())


def _is_constant(spread: np.ndarray | float, centre: np.ndarray, options: Options) -> np.ndarray:
    return spread <= CONSTANT_TOLERANCE * abs(centre) * np.sqrt(options.gain)


def _second_moments(stats: SufficientStats, options: Options) -> Geometry:
    """The Gram matrix of the predictors and, last, the response."""
    share, mean = options.gain / stats.weight, stats.mean * np.sqrt(options.gain)
    if stats.factored:
        root = stats.matrix * np.sqrt(share)
        return Geometry(root if options.centre else np.vstack([root, mean]), factored=True)
    return Geometry(stats.matrix * share + (0 if options.centre else np.outer(mean, mean)))


def _restrict(geometry: Geometry, columns: np.ndarray) -> Geometry:
    matrix = geometry.matrix.take(columns, axis=1)
    return replace(geometry, matrix=matrix if geometry.factored else matrix.take(columns, axis=0))


def _root(gram: np.ndarray) -> np.ndarray:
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
