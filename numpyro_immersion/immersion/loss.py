"""The loss that says how much worse a sparse vector explains the data than a dense draw does.

| what is known                  | the loss                                               |
| ------------------------------ | ------------------------------------------------------ |
| a Gaussian likelihood          | the mean squared change in the fitted values           |
| any other likelihood           | twice the mean Kullback-Leibler divergence             |
| random effects                 | the quadratic form in the marginal precision           |
| only the draws                 | the quadratic form in the inverse of their covariance  |
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from ..coordinates import Coordinates
from ..penalties import PrunedLasso
from ..penalties.base import FunctionMap
from ..reference.wide import sparse_pilot
from ..solver import TOLERANCE, Geometry, Problem, Solution
from ..solver.exact import Metric
from ..threads import batches
from .divergence import Divergence
from .settings import Settings

CHUNK_ENTRIES, EXACT_ENTRIES = 2**21, 2**24
# A single vector can be solved far more tightly than the draws.
ESTIMATE_TOLERANCE, EXACT_TOLERANCE = 1e-10, 1e-7


@dataclass(frozen=True)
class Loss:
    """`noise` squared is one unit of chi-square. `inflation` is each column's variance, by the
    reference, over that which this loss implies.
    """

    coordinates: Coordinates
    settings: Settings
    noise: float
    inflation: np.ndarray | None = None

    @property
    def is_exact(self) -> bool:
        regression = self.coordinates.regression
        return regression.rows is not None and not regression.is_quadratic

    @cached_property
    def mean(self) -> np.ndarray:
        """The dense posterior mean, as a point."""
        regression = self.coordinates.regression
        return self.coordinates.inward(*np.split(regression.mean, [regression.beta.shape[1]]))

    @cached_property
    def _design(self) -> np.ndarray:
        return self.coordinates.design()

    @cached_property
    def _aliases(self) -> np.ndarray:
        scaling = self.coordinates.scaling
        if not scaling.dependent.any():
            return np.empty((0, self.coordinates.size))
        return linalg.null_space(scaling.geometry.times(scaling.whitening)).T

    def divergence(
        self, dense: np.ndarray, draws: Any = None, observed: bool = False
    ) -> Divergence:
        """From these dense points, with the family's parameters of these draws or at their mean."""
        regression = self.coordinates.regression
        assert regression.family is not None and regression.rows is not None
        given = regression.given(draws)
        return Divergence(
            regression.family,
            regression.rows,
            self._design,
            self._aliases,
            dense,
            given,
            observed,
        )

    def curvature_at(self, point: np.ndarray) -> Metric:
        return Metric(
            self.divergence(point[None]),
            np.arange(1),
            point[None],
            self.coordinates.scaling.geometry,
        )

    @cached_property
    def geometry(self) -> Geometry:
        """For an exact loss, its curvature at the dense mean."""
        return (
            self.curvature_at(self.mean).geometry
            if self.is_exact
            else self.coordinates.scaling.geometry
        )

    @cached_property
    def factors(self) -> np.ndarray:
        scaling = self.coordinates.scaling
        if self.inflation is None or not isinstance(self.settings.penalty, PrunedLasso):
            return scaling.factors
        return scaling.factors * np.sqrt(scaling.by_slot(self.inflation).clip(min=1))

    @cached_property
    def _proposal(self) -> np.ndarray | None:
        """In a wide design, the pruned lasso searches from the support that fits y best."""
        scaling = self.coordinates.scaling
        is_searched = scaling.wide and isinstance(self.settings.penalty, PrunedLasso)
        if not (is_searched and scaling.response_variance) or self.coordinates.regression.pooled:
            return None
        return np.isin(np.arange(self.coordinates.size), sparse_pilot(scaling).support)

    def chunks(self) -> list[slice]:
        """Runs of draws that bound the working memory."""
        regression = self.coordinates.regression
        length = int(np.clip(CHUNK_ENTRIES // regression.beta.shape[1], 256, 4096)) // 256 * 256
        if self.is_exact:
            length = min(length, EXACT_ENTRIES // len(self._design))
        return batches(len(regression.beta), length)

    def problem(
        self, dense: np.ndarray, lam: Any, draws: Any = None, observed: bool = False
    ) -> Problem:
        exact = self.divergence(dense, draws, observed) if self.is_exact else None
        return Problem(
            self.geometry,
            np.ascontiguousarray(dense[:, : self.coordinates.size]),
            lam,
            self.factors,
            proposal=self._proposal,
            max_iter=self.settings.max_iter,
            exact=exact,
            draws=np.arange(len(dense)),
            noise=self.noise,
            weight=self.geometry.diagonal.sum() / self.coordinates.scaling.geometry.diagonal.sum(),
        )

    def solve(self, problem: Problem) -> Solution:
        """Apply the map. Where an interaction is in and a term within it is out, free that term and
        solve again. If it stays out even then, being excluded or constrained, so does the
        interaction.
        """
        solution = self.settings.penalty.apply(problem)
        factors = np.tile(problem.factors, (len(problem.theta) * bool(self.heredity), 1))
        while self.heredity:
            before, present = factors.copy(), solution.coefficients != 0
            for child, parent in self.heredity:
                orphan = present[:, child].any(axis=1) & ~present[:, parent].any(axis=1)
                penalised = before[:, parent]
                can_free = ((penalised > 0) & np.isfinite(penalised)).any(axis=1)
                factors[np.ix_(orphan & can_free, parent)] = 0
                factors[np.ix_(orphan & ~can_free, child)] = np.inf
            if not (rows := np.flatnonzero((factors != before).any(axis=1))).size:
                break
            again = self.settings.penalty.apply(replace(problem, factors=factors).take(rows))
            for whole, part in zip(solution, again):
                whole[rows] = part
        return solution

    @cached_property
    def heredity(self) -> list[tuple[np.ndarray, np.ndarray]]:
        scaling = self.coordinates.scaling
        columns = np.arange(len(scaling.constant))
        pairs = [
            [scaling.by_slot(np.isin(columns, term)) > 0 for term in pair]
            for pair in self.settings.structure.heredity
        ]
        return (
            []
            if isinstance(self.settings.penalty, FunctionMap)
            else [(c, p) for c, p in pairs if p.any()]
        )

    def path(
        self,
        dense: np.ndarray,
        lams: np.ndarray,
        tolerance: float = TOLERANCE,
        observed: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The projections of one point, a row for each lam, and their losses."""
        dense = np.tile(dense, (len(lams), 1))
        problem = replace(
            self.problem(dense, lams, None, observed),
            tolerance=max(tolerance, EXACT_TOLERANCE * self.is_exact),
            label="fits to the posterior mean",
        )
        points = as_points(problem, dense, self.solve(problem).coefficients)
        return points, values(problem, points)


def as_points(problem: Problem, dense: np.ndarray, u: np.ndarray) -> np.ndarray:
    """Solutions with their unpenalised parameters, which a quadratic loss leaves where they are."""
    return np.hstack([u, dense[:, u.shape[1] :] if problem.exact is None else problem.exact.free])


def values(problem: Problem, points: np.ndarray) -> np.ndarray:
    if problem.exact is not None:
        return 2 * problem.exact.value(problem.draws, points)
    return problem.geometry.quadratic_form(points[:, : problem.geometry.size] - problem.theta)
