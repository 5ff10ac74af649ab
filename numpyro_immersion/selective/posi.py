"""The PoSI constant of Berk, Brown, Buja, Zhang & Zhao (2013): valid after any selection."""

from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np
from scipy import special
from scipy.optimize import brentq

from ..design.ties import TIE_TOLERANCE
from ..solver import Geometry
from .selection import rank

# Every coefficient of every submodel is a direction: 245,760 of them at 15 predictors.
MAX_DIRECTIONS = 250_000
# Directions times their dimension, which bounds the work when there are many predictors.
MAX_ENTRIES = 10_000_000
DRAWS, BLOCK = 4000, 250


@dataclass(frozen=True)
class LargestStatistic:
    """The law of the largest absolute t statistic over all submodels.

    It is the length of a normal vector, whose law is known, times the largest cosine between
    that vector and a coefficient's direction. Only the cosine is simulated. Taking it to be 1
    gives Scheffé's bound.
    """

    cosines: np.ndarray
    dimension: int
    df: float
    kind: str

    def sf(self, statistic: np.ndarray | float) -> np.ndarray:
        squared = (np.asarray(statistic)[..., None] / self.cosines) ** 2
        if np.isinf(self.df):
            return special.chdtrc(self.dimension, squared).mean(axis=-1)
        return special.fdtrc(self.dimension, self.df, squared / self.dimension).mean(axis=-1)

    def constant(self, alpha: float) -> float:
        upper = 8.0
        while self.sf(upper) > alpha:
            upper *= 2
        return float(brentq(lambda value: self.sf(value) - alpha, 0, upper))


def largest_statistic(
    geometry: Geometry, max_size: int | None, df: float, rng: np.random.Generator
) -> LargestStatistic:
    p, full_rank = geometry.size, rank(geometry)
    sizes, count = range(1, min(max_size or p, full_rank) + 1), 0
    for size in sizes:
        count += size * comb(p, size)
        if count > min(MAX_DIRECTIONS, MAX_ENTRIES / len(geometry.matrix)):
            return LargestStatistic(np.ones(1), full_rank, df, "scheffe")
    columns = _unit_columns(geometry)
    draws = rng.normal(size=(columns.shape[1], DRAWS))
    draws /= np.linalg.norm(draws, axis=0)
    cosines = np.zeros(DRAWS)
    for size in sizes:
        directions = _directions(columns[np.array(list(combinations(range(p), size)))])
        for first in range(0, len(directions), BLOCK):
            np.maximum(cosines, abs(directions[first : first + BLOCK] @ draws).max(0), out=cosines)
    return LargestStatistic(cosines, columns.shape[1], df, "posi")


def _unit_columns(geometry: Geometry) -> np.ndarray:
    """Rows whose inner products are the predictors' correlations."""
    spread = np.sqrt(geometry.diagonal)
    if geometry.factored:
        return (geometry.matrix / spread).T
    correlation = geometry.matrix / spread / spread[:, None]
    # An order of the design's own, so that the user's does not change the simulation.
    order = np.argsort((correlation**2).sum(axis=1))
    return np.linalg.cholesky(correlation[np.ix_(order, order)])


def _directions(models: np.ndarray) -> np.ndarray:
    """The unit vector behind each coefficient of each (size, dimension) model of full rank."""
    grams = models @ models.swapaxes(1, 2)
    regular = np.linalg.eigvalsh(grams)[:, 0] > TIE_TOLERANCE
    directions = np.linalg.solve(grams[regular], models[regular]).reshape(-1, models.shape[-1])
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)
