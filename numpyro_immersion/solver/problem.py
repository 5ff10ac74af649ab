"""What goes into the solver and what comes out."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from .geometry import Array, Geometry, namespace
from .rules import RadialRule, Rule
from .splitting import Batch

TOLERANCE = 1e-6
MAX_ITER = 100_000


class Solution(NamedTuple):
    coefficients: Array  # (draws, p)
    residual: Array  # (draws,), the optimality residual as a share of the threshold
    iterations: Array  # (draws,)


class ExactLoss(Protocol):
    """A smooth loss for each draw, of which the geometry is only an approximation.

    A point is the coefficients and then the unpenalised parameters, such as the intercept. Values
    and derivatives are those of half the loss.
    """

    # The unpenalised parameters of the dense draws, and of the latest solutions.
    dense_free: np.ndarray
    free: np.ndarray
    is_least_at_dense: bool
    spread: np.ndarray  # the `reach` of a unit move of each coordinate
    aliases: np.ndarray  # moves of the coefficients, as rows, that change no fit

    def value(self, draws: np.ndarray, points: np.ndarray) -> np.ndarray: ...

    def gradient(self, draws: np.ndarray, points: np.ndarray) -> np.ndarray: ...

    def reach(self, moves: np.ndarray) -> np.ndarray:
        """The root mean square change in the linear predictor."""

    def curvature(self, draws: np.ndarray, points: np.ndarray) -> np.ndarray:
        """A root of the mean Hessian at these points."""


@dataclass(frozen=True)
class Problem:
    """Vectors to project in one geometry. Every array broadcasts against `theta`'s rows.

    `factors` multiplies the threshold of each coordinate: 0 leaves it free and infinity holds
    it at zero. `pilot` is what adaptive penalties weigh by (default: `theta`), and `start` is
    where the iterations begin (default: zero).

    With `exact`, that loss is minimised in place of the quadratic one, for its `draws`. A loss of
    `noise` squared is one unit of chi-square.
    """

    geometry: Geometry
    theta: Array  # (draws, p)
    lam: Array  # () or (draws,)
    factors: Array = 1.0
    pilot: Array = None
    start: Array = None
    proposal: Array = None  # a support from which a stepwise search starts
    tolerance: float = TOLERANCE
    max_iter: int = MAX_ITER
    exact: ExactLoss | None = None
    draws: Array = None
    noise: float = 0.0
    weight: float = 1.0  # a row's mean Fisher information, which scales an exact loss
    label: str = "draws"  # what the rows of `theta` are, for a message

    def take(self, rows: Array) -> Problem:
        """The problem for some of the draws."""
        per_draw = {
            name: value[rows]
            for name in ("theta", "factors", "pilot", "start")
            if np.ndim(value := getattr(self, name)) == 2
        }
        if self.exact is not None:
            per_draw["draws"] = self.draws[rows]
        return replace(self, lam=self.lam[rows] if np.ndim(self.lam) else self.lam, **per_draw)

    @property
    def xp(self) -> Array:
        """`jax.numpy` under a JAX transformation, and NumPy otherwise."""
        return namespace(
            self.theta, self.lam, self.factors, self.pilot, self.start, self.geometry.matrix
        )

    def thresholds(self) -> Array:
        """lam / 2 for each draw and coordinate, times its factor and the root of its group size."""
        xp, dtype = self.xp, self.theta.dtype
        excluded = xp.isinf(self.factors)
        factors = xp.where(excluded, 1.0, self.factors) * np.sqrt(self.geometry.group_sizes)
        thresholds = xp.reshape(self.lam, (-1, 1)) / 2 * factors
        # A finite stand-in for infinity, whose square is finite too.
        thresholds = xp.where(excluded, float(np.finfo(dtype).max) ** 0.4, thresholds)
        return xp.broadcast_to(thresholds.astype(dtype), self.theta.shape)

    def initial(self) -> Array:
        """The first iterate. Without a penalty the draw itself is the best guess."""
        start = 0.0 if self.start is None else self.start
        return self.xp.where(self.xp.reshape(self.lam, (-1, 1)) == 0, self.theta, start)

    def batch(self, rule: Rule) -> Batch:
        xp = self.xp
        threshold = xp.broadcast_to(self.lam / 2, len(self.theta)).astype(self.theta.dtype)
        if not isinstance(rule, RadialRule):
            return Batch(self.theta, threshold, (self.thresholds(),), None)
        pilot = self.theta if self.pilot is None else self.pilot
        magnitude = self.geometry.magnitude(pilot)
        direction = pilot / xp.where(magnitude > 0, magnitude, 1) if rule.directed else None
        parameters = rule.parameters(self.thresholds(), pilot, magnitude)
        return Batch(self.theta, threshold, parameters, direction)
