"""One design and one map: what turns dense vectors into projected ones."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..design.scaling import Options, Scaling
from ..design.statistics import SufficientStats
from ..penalties.base import FunctionMap, Map, Penalty
from ..solver import MAX_ITER, TOLERANCE, Problem, Solution
from .structure import Structure


@dataclass(frozen=True)
class Recipe:
    """All that defines the projection but the data and lam."""

    map: Map
    structure: Structure
    standardize: bool = True
    max_iter: int = MAX_ITER

    def projector(self, stats: SufficientStats, centre: bool, gain: float = 1.0) -> "Projector":
        # A user's own map sees the columns themselves, not a basis for each group.
        groups = None if isinstance(self.map, Penalty | FunctionMap) else self.structure.groups
        options = Options(centre, self.standardize, groups, self.structure.factors, gain)
        return Projector(self, Scaling(stats, options))


@dataclass(frozen=True)
class Projector:
    recipe: Recipe
    scaling: Scaling

    @cached_property
    def _heredity(self) -> list[tuple[np.ndarray, np.ndarray]]:
        if isinstance(self.recipe.map, FunctionMap):
            return []
        columns = np.arange(len(self.scaling.constant))
        pairs = [
            (
                self.scaling.slots(np.isin(columns, child)),
                self.scaling.slots(np.isin(columns, parent)),
            )
            for child, parent in self.recipe.structure.heredity
        ]
        return [(child, parent) for child, parent in pairs if parent.any()]

    def project(
        self,
        theta: np.ndarray,
        lam: float | np.ndarray,
        start: np.ndarray | None = None,
        tolerance: float = TOLERANCE,
    ) -> Solution:
        """Map the rows of `theta`, in the solver's coordinates."""
        problem = Problem(
            self.scaling.geometry,
            theta,
            lam,
            self.scaling.factors,
            start=start,
            tolerance=tolerance,
            max_iter=self.recipe.max_iter,
        )
        solution = self.recipe.map.apply(problem)
        return self._restore_parents(problem, solution) if self._heredity else solution

    def path(self, theta: np.ndarray, lams: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
        """The projections of one vector, a row for each lam."""
        return self.project(np.tile(theta, (len(lams), 1)), lams, tolerance=tolerance).coefficients

    def _restore_parents(self, problem: Problem, solution: Solution) -> Solution:
        """Where an interaction is in and a term within it is out, free that term and solve again.

        If the term stays out even then, because it is excluded or constrained, so does the
        interaction.
        """
        factors = np.tile(problem.factors, (len(problem.theta), 1))
        while True:
            before, present = factors.copy(), solution.coefficients != 0
            for child, parent in self._heredity:
                orphan = present[:, child].any(axis=1) & ~present[:, parent].any(axis=1)
                penalised = before[:, parent]
                can_free = ((penalised > 0) & np.isfinite(penalised)).any(axis=1)
                factors[np.ix_(orphan & can_free, parent)] = 0
                factors[np.ix_(orphan & ~can_free, child)] = np.inf
            rows = np.flatnonzero((factors != before).any(axis=1))
            if not rows.size:
                return solution
            again = self.recipe.map.apply(replace(problem, factors=factors).take(rows))
            for whole, part in zip(solution, again):
                whole[rows] = part
