"""Likelihoods for events and counts."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from ..solver import Array
from .base import Family, Given, Statistic, is_count
from .links import LINKS, OF_PROBABILITIES, exp, log, softplus, special

# NumPy draws no Poisson count at a higher rate.
HIGHEST_RATE = 1e18


class Binomial(Family):
    name, links, separable = "binomial", OF_PROBABILITIES, True
    data: ClassVar[tuple[str, ...]] = ("trials",)

    def supports(self, y: np.ndarray, given: Given) -> np.ndarray:
        return is_count(y) & (y <= given.get("trials", 1))

    def kernel(self, statistic: Statistic, eta: Array, given: Given) -> Array:
        link, (y,), trials = LINKS[self.link], statistic, given.get("trials", 1)
        if self.link == "logit":
            return y * eta - trials * softplus(eta)
        return y * link.log_inverse(eta) + (trials - y) * link.log_complement(eta)

    def quick_score(self, statistic: Statistic, eta: np.ndarray, given: Given) -> np.ndarray | None:
        if self.link != "logit":
            return None
        return statistic[0] - given.get("trials", 1) / (1 + np.exp(-eta))

    def constant(self, statistic: Statistic, given: Given) -> Array:
        (y,), trials, gammaln = statistic, given.get("trials", 1.0), special(*statistic).gammaln
        return gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)

    def mean(self, eta: np.ndarray, given: Given) -> np.ndarray:
        return given.get("trials", 1) * self.location(eta, given)

    def sample(self, eta: np.ndarray, given: Given, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(np.asarray(given.get("trials", 1), int), self.location(eta, given))


class Bernoulli(Binomial):
    name, data, sandwich = "bernoulli", (), False


class Poisson(Family):
    name, links, separable = "poisson", ("log",), True

    def supports(self, y: np.ndarray, given: Given) -> np.ndarray:
        return is_count(y)

    def kernel(self, statistic: Statistic, eta: Array, given: Given) -> Array:
        return statistic[0] * eta - exp(eta)

    def quick_score(self, statistic: Statistic, eta: np.ndarray, given: Given) -> np.ndarray | None:
        return statistic[0] - np.exp(eta)

    def constant(self, statistic: Statistic, given: Given) -> Array:
        return -special(*statistic).gammaln(statistic[0] + 1)

    def sample(self, eta: np.ndarray, given: Given, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(np.exp(eta).clip(max=HIGHEST_RATE))


class NegativeBinomial(Poisson):
    """The variance is mu + mu^2 / alpha, as in PyMC and NumPyro's NegativeBinomial2."""

    name, dispersion = "negative_binomial", "alpha"
    parameters: ClassVar[Mapping[str, str]] = {"alpha": "log"}

    def kernel(self, statistic: Statistic, eta: Array, given: Given) -> Array:
        odds = eta - log(given["alpha"])
        return statistic[0] * odds - (statistic[0] + given["alpha"]) * softplus(odds)

    def quick_score(self, statistic: Statistic, eta: np.ndarray, given: Given) -> np.ndarray | None:
        return statistic[0] - (statistic[0] + given["alpha"]) / (1 + given["alpha"] * np.exp(-eta))

    def constant(self, statistic: Statistic, given: Given) -> Array:
        alpha, gammaln = given["alpha"], special(given["alpha"]).gammaln
        return gammaln(statistic[0] + alpha) - gammaln(alpha) + super().constant(statistic, given)

    def sample(self, eta: np.ndarray, given: Given, rng: np.random.Generator) -> np.ndarray:
        rate = rng.gamma(given["alpha"], np.exp(eta) / given["alpha"])
        return rng.poisson(rate.clip(max=HIGHEST_RATE))

    def widening(self, divergence: Array, dispersion: Array, information: float) -> Array:
        return 1 / (1 + dispersion * divergence / information)
