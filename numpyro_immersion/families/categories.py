"""Likelihoods for a choice among categories, which y numbers from 0."""

from itertools import pairwise

import numpy as np

from ..solver import Array
from ..solver.geometry import namespace
from .base import Family, Given, Statistic, is_count
from .links import LINKS, OF_PROBABILITIES, exp, log

# A difference of two probabilities near 1 is known only to its rounding error.
FLOOR = 1e-15


class _Choice(Family):
    vector, separable, sandwich = True, True, False

    def supports(self, y: np.ndarray, given: Given) -> np.ndarray:
        return is_count(y)

    def statistic(self, y: np.ndarray, eta: np.ndarray, given: Given) -> Statistic:
        count = len(self.location(eta[..., :1], given))
        return tuple((y == category) * 1.0 for category in range(count))

    def expected(self, y: np.ndarray | None, eta: np.ndarray, given: Given) -> Statistic:
        return tuple(self.location(eta, given))

    def sample(self, eta: np.ndarray, given: Given, rng: np.random.Generator) -> np.ndarray:
        below = self.location(eta, given)[:-1].cumsum(axis=0)
        return (below < rng.random(eta.shape[1:])).sum(axis=0)


class Ordinal(_Choice):
    """Column k, a cutpoint less X beta, gives the probability of category k or lower."""

    name, links = "ordinal", OF_PROBABILITIES

    def _probabilities(self, eta: Array) -> list[Array]:
        below = [0.0, *(LINKS[self.link].inverse(column) for column in eta), 1.0]
        return [upper - lower for lower, upper in pairwise(below)]

    def location(self, eta: Array, given: Given) -> Array:
        return namespace(eta).stack(self._probabilities(eta))

    def predictor(self, location: np.ndarray, given: Given) -> np.ndarray:
        return LINKS[self.link].forward(location[:-1].cumsum(axis=0))

    def kernel(self, statistic: Statistic, eta: Array, given: Given) -> Array:
        return sum(t * log(p + FLOOR) for t, p in zip(statistic, self._probabilities(eta)))

    def quick_score(self, statistic: Statistic, eta: np.ndarray, given: Given) -> np.ndarray | None:
        """With this many columns, copying them to JAX would take as long as the arithmetic."""
        if self.link != "logit":
            return None
        below = np.negative(eta)
        np.exp(below, out=below)
        below += 1
        np.reciprocal(below, out=below)
        ratios = [
            t / (upper - lower + FLOOR)
            for t, (lower, upper) in zip(statistic, pairwise([0.0, *below, 1.0]))
        ]
        for column, (own, following) in zip(below, pairwise(ratios)):
            column *= (1 - column) * (own - following)
        return below


class Categorical(_Choice):
    """Each category has a column, and only the differences between them count."""

    name, links = "categorical", ("softmax",)

    def _log_probabilities(self, eta: Array) -> Array:
        shifted = eta - eta.max(axis=0)
        return shifted - log(exp(shifted).sum(axis=0))

    def location(self, eta: Array, given: Given) -> Array:
        return exp(self._log_probabilities(eta))

    def predictor(self, location: np.ndarray, given: Given) -> np.ndarray:
        logs = np.log(location.clip(min=1e-300))
        return logs - logs.mean(axis=0)

    def kernel(self, statistic: Statistic, eta: Array, given: Given) -> Array:
        return sum(t * column for t, column in zip(statistic, self._log_probabilities(eta)))
