"""The lasso and its convex relatives.

Each minimises (theta - u)' C (theta - u) plus the penalty in its docstring. They are scaled so
that lam means the same in all: an uncorrelated, standardised coefficient is selected when it
exceeds t = lam / 2. With groups, |u_j| is a group's norm and t grows with the root of its size.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ..solver import Array, Problem, RadialRule, Solution, solve
from .base import Map


@dataclass(frozen=True)
class Lasso(Map, RadialRule):
    """The penalty lam * sum |u_j|."""

    def value(self, r: Array, threshold: Array) -> Array:
        return threshold * r

    def slope(self, r: Array, threshold: Array) -> Array:
        return threshold

    def shrink(self, r: Array, step: Array, threshold: Array) -> Array:
        return (r - step * threshold).clip(min=0)

    def apply(self, problem: Problem) -> Solution:
        return solve(self, problem)


@dataclass(frozen=True)
class AdaptiveLasso(Lasso):
    """The penalty lam * sum (t / |theta_j|)^gamma |u_j| (Zou, 2006).

    The weights come from the draw that is being mapped, so the map is a function of that draw
    alone. With more predictors than rows they come from the draw's lasso projection.
    """

    gamma: float = 1.0
    jumps: ClassVar[bool] = True
    auto: ClassVar[str] = "universal"

    def __post_init__(self) -> None:
        if not 0 < self.gamma <= 4:
            raise ValueError(f"gamma must be above 0 and at most 4; got {self.gamma}.")

    def parameters(self, threshold: Array, pilot: Array, magnitude: Array) -> tuple[Array, ...]:
        # Past this ratio a coefficient is zero anyway, and the power could overflow.
        ratio = threshold / (magnitude.clip(min=1e-4 * threshold) + (threshold == 0))
        return (threshold * ratio**self.gamma,)

    def apply(self, problem: Problem) -> Solution:
        if problem.geometry.factored:
            problem = replace(problem, pilot=Lasso().apply(problem).coefficients)
        return solve(self, problem)


@dataclass(frozen=True)
class NonNegativeGarrote(AdaptiveLasso):
    """u_j = c_j theta_j with c_j >= 0, under the penalty lam * t * sum c_j (Breiman, 1995).

    It is the adaptive lasso held to the draw's own signs.
    """

    directed: ClassVar[bool] = True


@dataclass(frozen=True)
class ElasticNet(Map, RadialRule):
    """The penalty lam * sum (|u_j| + (1 / l1_ratio - 1) u_j^2 / (2 scale)).

    `scale` has the units of the coefficients. By default it is the draw's Euclidean norm, so that
    the units of y do not matter. With `scale=1` this is scikit-learn's `ElasticNet` at
    `alpha = lam / (2 l1_ratio)`.
    """

    l1_ratio: float = 0.5
    scale: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.l1_ratio <= 1 or not (self.scale is None or self.scale > 0):
            raise ValueError(f"l1_ratio must be in (0, 1] and scale positive; got {self!r}.")

    def parameters(self, threshold: Array, pilot: Array, magnitude: Array) -> tuple[Array, ...]:
        squared = (pilot**2).sum(axis=-1, keepdims=True)
        scale = self.scale or (squared + (squared == 0)) ** 0.5
        return threshold, threshold * (1 / self.l1_ratio - 1) / scale

    def value(self, r: Array, threshold: Array, ridge: Array) -> Array:
        return threshold * r + ridge * r**2 / 2

    def slope(self, r: Array, threshold: Array, ridge: Array) -> Array:
        return threshold + ridge * r

    def shrink(self, r: Array, step: Array, threshold: Array, ridge: Array) -> Array:
        return (r - step * threshold).clip(min=0) / (1 + step * ridge)

    def apply(self, problem: Problem) -> Solution:
        return solve(self, problem)


@dataclass(frozen=True)
class RelaxedLasso(Map):
    """The lasso at phi * lam on the support of the lasso at lam (Meinshausen, 2007).

    The default, `phi=0`, refits the selected coefficients without any shrinkage.
    """

    phi: float = 0.0
    jumps: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not 0 <= self.phi <= 1:
            raise ValueError(f"phi must be between 0 and 1; got {self.phi}.")

    def apply(self, problem: Problem) -> Solution:
        xp, first = problem.xp, Lasso().apply(problem)
        selected = (problem.geometry.magnitude(first.coefficients) > 0) | (problem.factors == 0)
        relaxed = self.phi * xp.where(xp.isinf(problem.factors), 1.0, problem.factors)
        factors = xp.where(selected, relaxed, np.inf)
        second = Lasso().apply(replace(problem, factors=factors, start=first.coefficients))
        return second._replace(iterations=first.iterations + second.iterations)
