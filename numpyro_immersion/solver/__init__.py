"""The one batched solver. It knows arrays only."""

import numpy as np

from .eager import solve_eagerly
from .geometry import Array, Geometry, is_traced
from .problem import MAX_ITER, TOLERANCE, Problem, Solution
from .rules import ProximalRule, RadialRule, Rule
from .traced import solve_traced

__all__ = [
    "MAX_ITER",
    "TOLERANCE",
    "Array",
    "Geometry",
    "Problem",
    "ProximalRule",
    "RadialRule",
    "Solution",
    "is_traced",
    "solve",
]


def solve(rule: Rule, problem: Problem) -> Solution:
    """Minimise (theta - u)' C (theta - u) + 2 P(u) for every row of `problem.theta`."""
    return (solve_eagerly if problem.xp is np else solve_traced)(rule, problem)
