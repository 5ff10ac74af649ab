"""Penalties that level off, so that large coefficients are not shrunk.

With t = lam / 2 they minimise (theta - u)' C (theta - u) + 2 sum P(|u_j|), so gamma means what it
means in ncvreg and skglm. Under any other loss, gamma is divided by the mean Fisher weight at the
posterior mean, so that the penalty bends as much against the loss as it does in a linear model.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

from ..solver import Array, Problem, RadialRule, Solution, solve, solve_exactly
from .base import Map
from .convex import Lasso


class _Concave(Map, RadialRule):
    """The objective can have several local minima. Each draw descends from its own lasso
    solution, by steps that depend neither on the other draws nor on the order of the columns. Only
    rounding does, which can tip a draw that lies on the ridge between two minima.
    """

    jumps: ClassVar[bool] = True

    def apply(self, problem: Problem) -> Solution:
        lasso = Lasso().apply(problem)
        started = replace(problem, start=lasso.coefficients)
        result = (
            solve(self, started) if problem.exact is None else solve_exactly(self._step, started)
        )
        return result._replace(iterations=lasso.iterations + result.iterations)

    def _step(self, problem: Problem) -> Solution:
        geometry, weight = problem.geometry, problem.weight
        matrix = geometry.matrix / (weight**0.5 if geometry.factored else weight)
        return solve(
            self,
            replace(problem, geometry=replace(geometry, matrix=matrix), lam=problem.lam / weight),
        )


@dataclass(frozen=True)
class MCP(_Concave):
    """The minimax concave penalty, P'(r) = max(t - r / gamma, 0) (Zhang, 2010)."""

    gamma: float = 3.0

    def __post_init__(self) -> None:
        if not 1 < self.gamma < float("inf"):
            raise ValueError(f"MCP needs a finite gamma above 1; got {self.gamma}.")

    @property
    def concavity(self) -> float:
        return 1 / self.gamma

    def value(self, r: Array, threshold: Array) -> Array:
        r = r.clip(max=self.gamma * threshold)
        return r * (threshold - r / (2 * self.gamma))

    def slope(self, r: Array, threshold: Array) -> Array:
        return (threshold - r / self.gamma).clip(min=0)

    def shrink(self, r: Array, step: Array, threshold: Array) -> Array:
        return ((r - step * threshold) * (1 / (1 - step / self.gamma))).clip(min=0, max=r)


@dataclass(frozen=True)
class SCAD(_Concave):
    """P'(r) = t up to r = t, then max(gamma t - r, 0) / (gamma - 1) (Fan & Li, 2001)."""

    gamma: float = 3.7

    def __post_init__(self) -> None:
        if not 2 < self.gamma < float("inf"):
            raise ValueError(f"SCAD needs a finite gamma above 2; got {self.gamma}.")

    @property
    def concavity(self) -> float:
        return 1 / (self.gamma - 1)

    def value(self, r: Array, threshold: Array) -> Array:
        r = r.clip(max=self.gamma * threshold)
        return threshold * r - (r - threshold).clip(min=0) ** 2 * self.concavity / 2

    def slope(self, r: Array, threshold: Array) -> Array:
        return ((self.gamma * threshold - r) * self.concavity).clip(min=0, max=threshold)

    def shrink(self, r: Array, step: Array, threshold: Array) -> Array:
        bend = step * self.concavity
        middle = (r - bend * self.gamma * threshold) * (1 / (1 - bend))
        return middle.clip(min=(r - step * threshold).clip(min=0), max=r)
