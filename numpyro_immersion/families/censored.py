"""Likelihoods for censored measurements and survival times.

A y at its row's `lower` or `upper` limit says only that the true value lies beyond it.
"""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from scipy.special import ndtr

from ..solver import Array
from ..solver.geometry import namespace
from .base import Family, Given, Statistic
from .continuous import Gaussian
from .links import exp, log, special

# A limit this many standard deviations away is no limit.
FARTHEST = 1e3


def _within_limits(y: np.ndarray, given: Given) -> np.ndarray:
    return np.fmin(np.fmax(y, given.get("lower", -np.inf)), given.get("upper", np.inf))


class CensoredNormal(Gaussian):
    """The mean is that of the value before censoring."""

    name, data, quadratic, separable = "censored_normal", ("lower", "upper"), False, True

    def _limits(self, eta: Array, given: Given) -> list[Array]:
        """In standard deviations from the mean."""
        xp, sigma = namespace(eta), given["sigma"]
        return [
            xp.where(xp.isinf(limit), far, (xp.where(xp.isinf(limit), 0, limit) - eta) / sigma)
            for limit, far in ((given["lower"], -FARTHEST), (given["upper"], FARTHEST))
        ]

    def statistic(self, y: np.ndarray, eta: np.ndarray, given: Given) -> Statistic:
        return y, (y <= given["lower"]) * 1.0, (y >= given["upper"]) * 1.0

    def expected(self, y: np.ndarray | None, eta: np.ndarray, given: Given) -> Statistic:
        low, high = self._limits(eta, given)
        left, right = ndtr(low), ndtr(-high)
        shift = (np.exp(-(low**2) / 2) - np.exp(-(high**2) / 2)) / np.sqrt(2 * np.pi)
        return eta + given["sigma"] * shift / (1 - left - right).clip(min=1e-15), left, right

    def kernel(self, statistic: Statistic, eta: Array, given: Given) -> Array:
        (_, left, right), (low, high) = statistic, self._limits(eta, given)
        seen = (1 - left - right) * super().kernel(statistic, eta, given)
        return seen + left * special(eta).log_ndtr(low) + right * special(eta).log_ndtr(-high)

    def constant(self, statistic: Statistic, given: Given) -> Array:
        return (1 - statistic[1] - statistic[2]) * super().constant(statistic, given)

    def sample(self, eta: np.ndarray, given: Given, rng: np.random.Generator) -> np.ndarray:
        return _within_limits(super().sample(eta, given, rng), given)

    def widening(self, divergence: Array, dispersion: Array, information: float) -> Array:
        return np.sqrt(1 + divergence / (information * dispersion**2))


class Weibull(Family):
    """Survival times, perhaps censored on the right, with the shape alpha.

    The linear predictor is the logarithm of the scale, of the mean or of the hazard ratio. The
    divergence is that of the counting process, over the time for which each row was at risk.
    """

    name, data, separable = "weibull", ("upper",), True
    links: ClassVar[tuple[str, ...]] = ("log", "log_mean", "log_hazard")
    parameters: ClassVar[Mapping[str, str]] = {"alpha": "log"}
    dispersion: ClassVar[str | None] = "alpha"

    def _log_scale(self, eta: Array, given: Given) -> Array:
        alpha = given.get("alpha", 1.0)
        if self.link == "log_mean":
            return eta - special(alpha).gammaln(1 + 1 / alpha)
        return eta if self.link == "log" else -eta / alpha

    def _log_hazard(self, time: Array, eta: Array, given: Given) -> Array:
        """Of the hazard summed up to this time."""
        return given.get("alpha", 1.0) * (log(time) - self._log_scale(eta, given))

    def location(self, eta: Array, given: Given) -> Array:
        return exp(self._log_scale(eta, given))

    def predictor(self, location: np.ndarray, given: Given) -> np.ndarray:
        zero, one = (self._log_scale(eta, given) for eta in (0.0, 1.0))
        return (np.log(location) - zero) / (one - zero)

    def mean(self, eta: np.ndarray, given: Given) -> np.ndarray:
        return self.location(eta, given) * special(eta).gamma(1 + 1 / given.get("alpha", 1.0))

    def supports(self, y: np.ndarray, given: Given) -> np.ndarray:
        return y > 0

    def statistic(self, y: np.ndarray, eta: np.ndarray, given: Given) -> Statistic:
        return y, (y < given.get("upper", np.inf)) * 1.0

    def expected(self, y: np.ndarray | None, eta: np.ndarray, given: Given) -> Statistic:
        if y is None or np.isinf(given.get("upper", np.inf)).all():
            return self.location(eta, given), np.ones(1)
        return y, np.exp(self._log_hazard(y, eta, given))

    def kernel(self, statistic: Statistic, eta: Array, given: Given) -> Array:
        log_hazard = self._log_hazard(statistic[0], eta, given)
        return statistic[1] * log_hazard - exp(log_hazard)

    def constant(self, statistic: Statistic, given: Given) -> Array:
        return statistic[1] * log(given.get("alpha", 1.0) / statistic[0])

    def sample(self, eta: np.ndarray, given: Given, rng: np.random.Generator) -> np.ndarray:
        times = self.location(eta, given) * rng.weibull(given.get("alpha", 1.0), eta.shape)
        return _within_limits(times, given)

    def widening(self, divergence: Array, dispersion: Array, information: float) -> Array:
        if self.link == "log_hazard":
            # The shape is part of every row's scale, so it cannot move alone.
            return np.ones_like(divergence)
        return (1 + 6 / np.pi**2 * dispersion**2 * divergence / information) ** -0.5


class Exponential(Weibull):
    name, links, dispersion = "exponential", ("log", "log_hazard"), None
    parameters: ClassVar[Mapping[str, str]] = {}
