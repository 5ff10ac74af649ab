"""Likelihoods with more or fewer zeros than another would give. psi is the share left to that."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from ..solver import Array
from ..solver.geometry import namespace
from .base import Family, Given, Statistic
from .continuous import Gamma, LogNormal
from .counts import Binomial, NegativeBinomial, Poisson
from .links import exp, log, log_one_minus_exp

MOST_REDRAWS = 200


class _WithZeros(Family):
    """The statistic is whether y is zero, and then that of the positive part."""

    positive: ClassVar[type[Family]]
    hurdle: ClassVar[bool]

    @property
    def base(self) -> Family:
        return self.positive(self.link)

    def _log_zero(self, eta: Array, given: Given) -> Array:
        """Of the probability that the base family gives a zero."""
        if not issubclass(self.positive, Poisson | Binomial):
            return -np.inf
        return self.base.kernel((0.0,), eta, given)

    def supports(self, y: np.ndarray, given: Given) -> np.ndarray:
        return (y == 0) | self.base.supports(y, given)

    def statistic(self, y: np.ndarray, eta: np.ndarray, given: Given) -> Statistic:
        return (y == 0) * 1.0, *self.base.statistic(np.where(y == 0, 1.0, y), eta, given)

    def expected(self, y: np.ndarray | None, eta: np.ndarray, given: Given) -> Statistic:
        positive = -np.expm1(self._log_zero(eta, given))
        zero = 1 - given["psi"] * (1 if self.hurdle else positive)
        return zero, *(t / positive for t in self.base.expected(y, eta, given))

    def kernel(self, statistic: Statistic, eta: Array, given: Given) -> Array:
        zero, psi, log_zero = statistic[0], given["psi"], self._log_zero(eta, given)
        positive = log(psi) + self.base.kernel(statistic[1:], eta, given)
        if not self.hurdle:
            return zero * log(1 - psi + psi * exp(log_zero)) + (1 - zero) * positive
        positive -= log_one_minus_exp(log_zero)
        return zero * namespace(psi).log1p(-psi) + (1 - zero) * positive

    def constant(self, statistic: Statistic, given: Given) -> Array:
        return (1 - statistic[0]) * self.base.constant(statistic[1:], given)

    def mean(self, eta: np.ndarray, given: Given) -> np.ndarray:
        mean = given["psi"] * self.base.mean(eta, given)
        return mean / -np.expm1(self._log_zero(eta, given)) if self.hurdle else mean

    def sample(self, eta: np.ndarray, given: Given, rng: np.random.Generator) -> np.ndarray:
        y = self.base.sample(eta, given, rng)
        if self.hurdle:
            zeros = np.nonzero(y == 0)
            for _ in range(MOST_REDRAWS):
                own = {k: np.broadcast_to(v, y.shape)[zeros] for k, v in given.items()}
                y[zeros] = again = self.base.sample(eta[zeros], own, rng)
                zeros = tuple(index[again == 0] for index in zeros)
            # What is zero so often is almost surely 1 when it is not.
            y[zeros] = 1
        return y * (rng.random(y.shape) < given["psi"])

    def widening(self, divergence: Array, dispersion: Array, information: float) -> Array:
        return self.base.widening(divergence, dispersion, information)


def _with_zeros(base: type[Family], hurdle: bool) -> type[Family]:
    parameters: Mapping[str, str] = {**base.parameters, "psi": "logit"}
    name = f"{'hurdle' if hurdle else 'zero_inflated'}_{base.name}"
    own = {"name": name, "positive": base, "hurdle": hurdle, "parameters": parameters}
    shared = {key: getattr(base, key) for key in ("links", "dispersion", "data", "separable")}
    return type(name, (_WithZeros,), own | shared)


WITH_ZEROS = [
    *(_with_zeros(base, False) for base in (Poisson, NegativeBinomial, Binomial)),
    *(_with_zeros(base, True) for base in (Poisson, NegativeBinomial, Gamma, LogNormal)),
]
