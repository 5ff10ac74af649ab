"""The kinds of map: anything that takes dense vectors to projected ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from inspect import signature
from typing import ClassVar

import jax
import numpy as np

from ..compilation import double_precision
from ..solver import Array, Problem, ProximalRule, Solution, is_traced, solve, solve_exactly


class Map(ABC):
    """A map from dense coefficient vectors to projected ones."""

    # Whether the map, or its bias, can change abruptly; "general" intervals are then widened.
    jumps: ClassVar[bool] = False
    # The rule that lam="auto" stands for: the best for inclusion and prediction together.
    auto: ClassVar[str] = "bic"

    @abstractmethod
    def apply(self, problem: Problem) -> Solution:
        """Map every row of `problem.theta`."""


class Penalty(Map, ProximalRule):
    """Base class for a penalty of your own: write `prox`, and the solver does the rest.

    The map minimises (theta - u)' C (theta - u) + 2 P(u). For the lasso P(u) is
    `sum(threshold * abs(u))`, where `threshold` is lam / 2 times each penalty factor. Instances
    must be hashable and unchanging, as a frozen dataclass is: each is compiled once.
    """

    jumps: ClassVar[bool] = True

    def apply(self, problem: Problem) -> Solution:
        return solve(self, problem)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


@dataclass(frozen=True)
class FunctionMap(Map):
    """A function `f(theta, gram)` or `f(theta, gram, lam)` of one draw, in plain NumPy."""

    function: Callable[..., Array]
    jumps: ClassVar[bool] = True

    def apply(self, problem: Problem) -> Solution:
        parameters = signature(self.function).parameters.values()
        takes_lam = sum(p.default is p.empty or p.name == "lam" for p in parameters) > 2

        def mapped(theta: Array, gram: Array, lam: Array) -> np.ndarray:
            result, gram = np.array(theta), np.array(gram)
            for draw, value in zip(result, np.broadcast_to(lam, len(result))):
                image = np.asarray(self.function(draw, gram, *[float(value)] * takes_lam))
                if image.shape != draw.shape or not np.isfinite(image).all():
                    raise ValueError(
                        f"{self!r} must return {len(draw)} finite numbers for each draw, but it "
                        f"returned shape {image.shape} with {np.isfinite(image).sum()} finite."
                    )
                draw[:] = image + 0.0
            return result

        if is_traced(problem.factors) or np.any(problem.factors != 1):
            raise ValueError(
                "A function cannot honour keep= or penalty_factor=. Handle those coefficients "
                "inside it, or subclass penalties.Penalty, whose prox receives the factors."
            )
        arguments = problem.theta, problem.geometry.dense(), problem.lam
        if problem.xp is not np:
            shape = jax.ShapeDtypeStruct(problem.theta.shape, problem.theta.dtype)
            u = jax.pure_callback(mapped, shape, *arguments, vmap_method="sequential")
        else:
            with double_precision():
                u = mapped(*arguments)
        if problem.exact is not None:
            # The function knows only the Gram matrix, but the intercept still follows exactly.
            fixed = replace(problem, factors=np.full(u.shape[1], np.inf), start=u)
            solve_exactly(_hold, fixed)
        return Solution(u, np.zeros(len(u)), np.zeros(len(u), "int32"))

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", "function")


def _hold(problem: Problem) -> Solution:
    count = len(problem.theta)
    return Solution(problem.start, np.zeros(count), np.zeros(count, "int32"))
