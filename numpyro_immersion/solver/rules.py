"""What the solver needs to know about a penalty P.

It minimises (theta - u)' C (theta - u) / 2 + P(u), which is half the library's objective:
so a penalty's *threshold* is lam / 2, times the coordinate's penalty factor.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from .geometry import Array


class ProximalRule(ABC):
    """Any penalty, known by its proximal step on a whole coefficient vector."""

    # The largest value of -P'', which bounds the step; 0 for a convex penalty.
    concavity: float = 0.0

    @abstractmethod
    def prox(self, z: Array, step: Array, threshold: Array) -> Array:
        """The u that minimises |u - z|^2 / (2 step) + P(u), written with `jax.numpy`.

        `z` and `threshold` have shape (p,), and `step` is a scalar.
        """


class RadialRule:
    """A sum of functions of each coefficient's absolute value, or of each group's norm.

    `shrink` runs in JAX. The other methods must take NumPy and JAX arrays alike.
    """

    # Whether each group must stay on the ray through the pilot estimate.
    directed: ClassVar[bool] = False

    @property
    def concavity(self) -> float:
        """The largest value of -P''."""
        return 0.0

    def parameters(self, threshold: Array, pilot: Array, magnitude: Array) -> tuple[Array, ...]:
        """The arrays that the other methods take after r, given a pilot and its group norms."""
        return (threshold,)

    # value(r, *parameters) is P(r) and slope(r, *parameters) is P'(r), for r >= 0.
    value: Callable[..., Array]
    slope: Callable[..., Array]
    # shrink(r, step, *parameters) is the x >= 0 that minimises (x - r)^2 / (2 step) + P(x).
    shrink: Callable[..., Array]


type Rule = ProximalRule | RadialRule
