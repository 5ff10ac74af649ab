"""Conditional distribution functions of the statistic, and their inversion in the mean.

A pivot takes a batch of unions and one shift for each (see `pieces`), and falls as the shift rises.
"""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from ..errors import ConvergenceError
from .pieces import LARGEST_SHIFT, above, below, log_mass

type Pivot = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Inference(NamedTuple):
    """Interval ends, as shifts, and p-values."""

    lower: np.ndarray
    upper: np.ndarray
    p_value: np.ndarray


@dataclass(frozen=True)
class Tails:
    """The chance that an interval misses, and the share of it spent at the lower end."""

    coverage: float
    lower_share: float = 0.5

    def __post_init__(self) -> None:
        if not (isinstance(self.coverage, Real) and 0 < self.coverage < 1):
            raise ValueError(f"coverage must be between 0 and 1, like 0.95; got {self.coverage!r}.")
        if not (isinstance(self.lower_share, Real) and 0 <= self.lower_share <= 1):
            raise ValueError(f"lower_share must be from 0 to 1; got {self.lower_share!r}.")
        if self.misses.max() > 0.5:
            raise ValueError(
                "One end of the interval would miss more than half of the time. Raise coverage, "
                "or move lower_share towards 0.5."
            )

    @property
    def alpha(self) -> float:
        return 1 - float(self.coverage)

    @property
    def misses(self) -> np.ndarray:
        """The chances that the target is under the lower end, and over the upper one."""
        share = float(self.lower_share)
        return self.alpha * np.array([share, 1 - share])

    @property
    def usual_length(self) -> float:
        """The equal-tailed length without selection, in standard deviations."""
        return float(-2 * special.ndtri(self.alpha / 2))

    def require_equal(self, method: str) -> None:
        if self.lower_share != 0.5:
            raise ValueError(f"method={method!r} sets its own tails. Leave lower_share out.")

    def p_value(self, cdf: np.ndarray, sf: np.ndarray) -> np.ndarray:
        """The least 1 - coverage at which the interval would leave the tested value out."""
        sides = [tail * self.alpha / miss for tail, miss in zip((sf, cdf), self.misses) if miss]
        return np.minimum(np.min(sides, axis=0), 1.0)


def logit_cdf(pieces: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The logit of the truncated normal's distribution function at the statistic."""
    return log_mass(below(pieces, 0.0), shift) - log_mass(above(pieces, 0.0), shift)


def randomized_logit_cdf(pieces: np.ndarray, shift: np.ndarray, tau: float) -> np.ndarray:
    """The same for W given that W + tau Z is in the union, Z being standard normal.

    With v the standardised W + tau Z, W is below the statistic with chance Phi((turn - v) / tau).
    On either side of `turn` the lesser of that chance and its complement is a normal density
    times a slowly varying Mills ratio, which the one quadrature rule handles for any tau.
    """
    spread = np.hypot(1, tau)
    stretch = spread / tau
    # Further out one tail is zero in double precision, and the pieces would lose their digits.
    shift = shift.clip(-1e6 * stretch, 1e6 * stretch)
    standard, turn = (pieces - shift[..., None, None]) / spread, -spread * shift
    sides = np.stack([below(standard, turn), above(standard, turn)])
    whole = log_mass(sides, 0.0)

    def mills(distance: np.ndarray) -> np.ndarray:
        return special.erfcx(abs(distance) / (spread * np.sqrt(2))) / 2

    lesser = log_mass(sides * stretch, -shift / tau, mills, turn * stretch)
    lesser -= np.log(stretch) + (shift * stretch) ** 2 / 2
    share = np.minimum(lesser - np.where(np.isfinite(whole), whole, 0), -np.log(2))
    lesser, greater = whole + share, whole + np.log1p(-np.exp(share))
    return np.logaddexp(greater[0], lesser[1]) - np.logaddexp(greater[1], lesser[0])


def infer(
    pieces: np.ndarray, null: np.ndarray, tails: Tails, pivot: Pivot = logit_cdf
) -> Inference:
    """Intervals, and p-values for the shifts `null`, from the logit of a distribution function."""
    lower, upper = invert(pivot, pieces, special.logit(tails.misses) * [-1, 1])
    logit = pivot(pieces, null)
    return Inference(lower, upper, tails.p_value(special.expit(logit), special.expit(-logit)))


def invert(pivot: Pivot, pieces: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The shift at which the pivot meets each level, for each union: (levels, unions)."""
    shifts = np.repeat(-levels[:, None], len(pieces), axis=1)
    # An infinite level is the open end of a one-sided interval.
    sought = np.isfinite(shifts)
    rows, level = np.nonzero(sought)[1], -shifts[sought]

    def excess(shift: np.ndarray, index: np.ndarray) -> np.ndarray:
        return pivot(pieces[rows[index]], shift) - level[index]

    pending = everyone = np.arange(len(rows))
    near = np.zeros(len(rows))
    side = np.where(excess(near, everyone) > 0, 1.0, -1.0)
    far = 2.5 * side
    while (pending := pending[side[pending] * excess(far[pending], pending) > 0]).size:
        near[pending] = far[pending]
        far[pending] *= 4
        if abs(far).max() > LARGEST_SHIFT:
            raise ValueError(
                "The statistic lies on an outer end of its truncation set, where no interval "
                "exists. Check that the set is the one that this statistic was selected by."
            )
    shifts[sought] = solve_between(excess, np.minimum(near, far), np.maximum(near, far))
    return shifts


def solve_between(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray],
    lower: np.ndarray,
    upper: np.ndarray,
    accuracy: float = 1e-13,
) -> np.ndarray:
    """The root of each `function(x, index)`, which falls from `lower` to `upper`."""
    if not len(lower):
        return lower
    tolerances = {"xatol": accuracy, "xrtol": accuracy}
    # SciPy takes the root of a negative number when it rejects an interpolation step.
    with np.errstate(invalid="ignore"):
        found = find_root(
            function, (lower, upper), args=(np.arange(len(lower)),), tolerances=tolerances
        )
    # Rounding can move a root that is on an end of its bracket to just outside.
    roots = np.where(found.status == -1, np.where(found.f_bracket[0] > 0, upper, lower), found.x)
    if (found.status < -1).any():
        raise ConvergenceError("An interval's end could not be found. Check the scale of sigma.")
    return roots
