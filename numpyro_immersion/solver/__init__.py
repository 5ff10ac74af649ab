"""The one batched solver. It knows arrays only."""

from functools import partial

import numpy as np

from .eager import require_converged, solve_eagerly
from .exact import solve_exactly
from .geometry import Array, Geometry, is_traced
from .linear import solve_programme
from .problem import MAX_ITER, TOLERANCE, Problem, Solution
from .rules import ProximalRule, RadialRule, Rule
from .simplex import Programme
from .traced import solve_traced

__all__ = [
    "MAX_ITER",
    "TOLERANCE",
    "Array",
    "Geometry",
    "Problem",
    "Programme",
    "ProximalRule",
    "RadialRule",
    "Solution",
    "is_traced",
    "require_converged",
    "solve",
    "solve_exactly",
    "solve_programme",
]


def solve(rule: Rule, problem: Problem) -> Solution:
    """Minimise (theta - u)' C (theta - u) + 2 P(u) for every row of `problem.theta`."""
    if problem.exact is not None:
        return solve_exactly(partial(solve_eagerly, rule), problem)
    return (solve_eagerly if problem.xp is np else solve_traced)(rule, problem)
