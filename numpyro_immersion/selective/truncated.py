"""A normal distribution truncated to a union of intervals."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ..design.tables import as_floats
from . import length
from .checks import number, require_choice
from .pieces import merge
from .pivots import Tails, infer, logit_cdf
from .unbiased import infer_unbiased


class TruncatedNormal:
    """N(theta, sd^2) restricted to a union of intervals, as a family in theta.

    Results keep their relative accuracy far in the tails, in very narrow pieces and next to an end.
    The methods broadcast over `w`, `theta` and `kappa`.

    Parameters
    ----------
    pieces : sequence of (lower, upper)
        The intervals, in any order. They may overlap, and their ends may be infinite.
    sd : float
        The standard deviation before truncation.
    """

    def __init__(self, pieces: ArrayLike, sd: float = 1.0) -> None:
        ends = np.atleast_2d(as_floats(pieces, "pieces"))
        if ends.shape[1:] != (2,) or not ends.size or not (ends[:, 0] < ends[:, 1]).all():
            raise ValueError("pieces must be one or more pairs (lower, upper) with lower < upper.")
        self.pieces, self.sd = merge(ends), number("sd", sd, above=0)

    def __repr__(self) -> str:
        return f"TruncatedNormal({self.pieces.tolist()}, sd={self.sd})"

    def logit_cdf(self, w: ArrayLike, theta: ArrayLike = 0.0) -> np.ndarray:
        """log(cdf / sf), which stays in range where either would underflow."""
        w, theta = _finite(w, "w"), _finite(theta, "theta")
        return logit_cdf(self._from(w), (theta - w) / self.sd)

    def cdf(self, w: ArrayLike, theta: ArrayLike = 0.0) -> np.ndarray:
        """The probability of a value below `w`."""
        return special.expit(self.logit_cdf(w, theta))

    def sf(self, w: ArrayLike, theta: ArrayLike = 0.0) -> np.ndarray:
        """The probability of a value above `w`."""
        return special.expit(-self.logit_cdf(w, theta))

    def interval(
        self,
        w: ArrayLike,
        coverage: float = 0.95,
        *,
        lower_share: float = 0.5,
        method: str = "polyhedral",
    ) -> tuple[np.ndarray, np.ndarray]:
        """The confidence interval for theta after observing `w`, as (lower, upper).

        `lower_share` and `method` ("polyhedral" or "umau") are those of `selective.intervals`.
        """
        tails, w = Tails(coverage, lower_share), _finite(w, "w")
        require_choice("method", method, ("polyhedral", "umau"))
        if method == "umau":
            tails.require_equal(method)
        inside = ((self.pieces[:, 0] <= w[..., None]) & (w[..., None] <= self.pieces[:, 1])).any(-1)
        inside &= (self.pieces[0, 0] < w) & (w < self.pieces[-1, 1])
        if not inside.all():
            raise ValueError(
                f"w = {w[~inside][0]:g} is outside the truncation set or on an outer end of it, "
                "where no interval exists. Check that the set is the one that selected w."
            )
        solve = infer_unbiased if method == "umau" else infer
        lower, upper, _ = solve(self._from(w.ravel()), np.zeros(w.size), tails)
        return w + self.sd * lower.reshape(w.shape), w + self.sd * upper.reshape(w.shape)

    def length_bounds(
        self, coverage: float = 0.95, *, lower_share: float = 0.5
    ) -> tuple[float, float]:
        """Two bounds on the interval's length for every `w`, the sharper first.

        They are those of Kivaranovic & Leeb's Proposition 1. If the set is bounded on a side both
        are infinite, and so is the expected length.
        """
        sharper, simpler = length.length_bounds(self.pieces / self.sd, Tails(coverage, lower_share))
        return self.sd * sharper, self.sd * simpler

    def length_quantile_bound(
        self,
        kappa: ArrayLike,
        theta: ArrayLike = 0.0,
        coverage: float = 0.95,
        *,
        lower_share: float = 0.5,
    ) -> np.ndarray:
        """A lower bound on the `kappa`-quantile of the length, valid as `kappa` tends to 1.

        It is that of Kivaranovic & Leeb's Proposition 5, and zero if the set has no outer end.
        """
        kappa, theta = _finite(kappa, "kappa"), _finite(theta, "theta")
        if ((kappa <= 0) | (kappa >= 1)).any():
            raise ValueError("kappa must be between 0 and 1, like 0.99.")
        rates = length.divergence_rates(Tails(coverage, lower_share))
        return self.sd * length.quantile_bound(self._from(theta), 0.0, kappa, rates)

    def _from(self, origin: np.ndarray) -> np.ndarray:
        return (self.pieces - origin[..., None, None]) / self.sd


def _finite(values: ArrayLike, name: str) -> np.ndarray:
    array = as_floats(values, name)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite.")
    return array
