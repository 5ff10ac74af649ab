"""Likelihoods for measurements."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from scipy.special import ndtri, stdtrit

from ..solver import Array
from ..solver.geometry import namespace
from .base import Family, Given, Statistic
from .links import LINKS, OF_PROBABILITIES, exp, log, special


class Gaussian(Family):
    name, dispersion, quadratic = "gaussian", "sigma", True
    links: ClassVar[tuple[str, ...]] = ("identity",)
    parameters: ClassVar[Mapping[str, str]] = {"sigma": "log"}

    def kernel(self, statistic: Statistic, eta: Array, given: Given) -> Array:
        return -0.5 * ((statistic[0] - eta) / given["sigma"]) ** 2

    def constant(self, statistic: Statistic, given: Given) -> Array:
        return -log(given["sigma"]) - 0.5 * np.log(2 * np.pi)

    def expected(self, y: np.ndarray | None, eta: np.ndarray, given: Given) -> Statistic:
        return (eta,)

    def sample(self, eta: np.ndarray, given: Given, rng: np.random.Generator) -> np.ndarray:
        return eta + given["sigma"] * rng.standard_normal(eta.shape)


class LogNormal(Gaussian):
    """The linear predictor and sigma are those of log(y)."""

    name = "lognormal"

    def supports(self, y: np.ndarray, given: Given) -> np.ndarray:
        return y > 0

    def statistic(self, y: np.ndarray, eta: np.ndarray, given: Given) -> Statistic:
        return (np.log(y),)

    def constant(self, statistic: Statistic, given: Given) -> Array:
        return super().constant(statistic, given) - statistic[0]

    def mean(self, eta: np.ndarray, given: Given) -> np.ndarray:
        return np.exp(eta + given["sigma"] ** 2 / 2)

    def sample(self, eta: np.ndarray, given: Given, rng: np.random.Generator) -> np.ndarray:
        return np.exp(super().sample(eta, given, rng))


class StudentT(Family):
    """Its divergence has no closed form, so its loss is the quadratic approximation to that."""

    name, links, dispersion, quadratic = "student_t", ("identity",), "sigma", True
    parameters: ClassVar[Mapping[str, str]] = {"sigma": "log", "nu": "log"}

    def kernel(self, statistic: Statistic, eta: Array, given: Given) -> Array:
        nu, z = given["nu"], (statistic[0] - eta) / given["sigma"]
        return -(nu + 1) / 2 * namespace(z).log1p(z**2 / nu)

    def constant(self, statistic: Statistic, given: Given) -> Array:
        nu, gammaln = given["nu"], special(given["nu"]).gammaln
        return gammaln((nu + 1) / 2) - gammaln(nu / 2) - log(nu * np.pi) / 2 - log(given["sigma"])

    def expected(self, y: np.ndarray | None, eta: np.ndarray, given: Given) -> Statistic:
        """The response at which the curvature of the log density is the Fisher information."""
        nu = given["nu"]
        ratio = 1 + 3 / nu
        squared = nu * (np.sqrt(ratio * (ratio + 8)) - ratio - 2) / 2
        return (eta + given["sigma"] * np.sqrt(squared.clip(min=0)),)

    def sample(self, eta: np.ndarray, given: Given, rng: np.random.Generator) -> np.ndarray:
        return eta + given["sigma"] * rng.standard_t(given["nu"], eta.shape)

    def noise_per_loss(self, given: Given) -> float:
        """What is dropped has light tails, so this much gives it the same central 95%."""
        return float((ndtri(0.975) / stdtrit(np.mean(given["nu"]), 0.975)) ** 2)


class Gamma(Family):
    """The link acts on the mean, and alpha is the shape."""

    name, links, dispersion = "gamma", ("log", "inverse", "identity"), "alpha"
    parameters: ClassVar[Mapping[str, str]] = {"alpha": "log"}

    def supports(self, y: np.ndarray, given: Given) -> np.ndarray:
        return y > 0

    def kernel(self, statistic: Statistic, eta: Array, given: Given) -> Array:
        log_mean = LINKS[self.link].log_inverse(eta)
        return -given["alpha"] * (statistic[0] * exp(-log_mean) + log_mean)

    def constant(self, statistic: Statistic, given: Given) -> Array:
        alpha = given["alpha"]
        return alpha * log(alpha) + (alpha - 1) * log(statistic[0]) - special(alpha).gammaln(alpha)

    def sample(self, eta: np.ndarray, given: Given, rng: np.random.Generator) -> np.ndarray:
        return rng.gamma(given["alpha"], self.mean(eta, given) / given["alpha"])

    def widening(self, divergence: Array, dispersion: Array, information: float) -> Array:
        return 1 / (1 + divergence)


class Beta(Family):
    """The link acts on the mean, and kappa is the sum of the two shapes."""

    name, links, dispersion = "beta", OF_PROBABILITIES, "kappa"
    parameters: ClassVar[Mapping[str, str]] = {"kappa": "log"}

    def _shapes(self, eta: Array, given: Given) -> tuple[Array, Array]:
        mean = self.location(eta, given)
        return mean * given["kappa"], (1 - mean) * given["kappa"]

    def supports(self, y: np.ndarray, given: Given) -> np.ndarray:
        return (y > 0) & (y < 1)

    def statistic(self, y: np.ndarray, eta: np.ndarray, given: Given) -> Statistic:
        return np.log(y), np.log1p(-y)

    def expected(self, y: np.ndarray | None, eta: np.ndarray, given: Given) -> Statistic:
        digamma = special(eta).digamma
        return tuple(digamma(shape) - digamma(given["kappa"]) for shape in self._shapes(eta, given))

    def kernel(self, statistic: Statistic, eta: Array, given: Given) -> Array:
        (a, b), gammaln = self._shapes(eta, given), special(eta).gammaln
        return (a - 1) * statistic[0] + (b - 1) * statistic[1] - gammaln(a) - gammaln(b)

    def constant(self, statistic: Statistic, given: Given) -> Array:
        return special(given["kappa"]).gammaln(given["kappa"])

    def sample(self, eta: np.ndarray, given: Given, rng: np.random.Generator) -> np.ndarray:
        return np.asarray(rng.beta(*self._shapes(eta, given)))

    def widening(self, divergence: Array, dispersion: Array, information: float) -> Array:
        return 1 / (1 + divergence)
