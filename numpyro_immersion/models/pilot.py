"""A sparse fit that gives the noise level when least squares leaves no residuals."""

from typing import NamedTuple

import numpy as np

from ..design.scaling import Scaling
from ..penalties import MCP
from ..solver import Problem

STEP, BATCH = 0.85, 6


class Noise(NamedTuple):
    sigma: float
    df: int  # the residual degrees of freedom behind sigma


def universal_lam(scaling: Scaling, sigma: float) -> float:
    """The lam that noise alone rarely exceeds in any coordinate: 2 sigma sqrt(2 log(p) / n)."""
    diagonal = scaling.geometry.diagonal
    return float(
        2 * sigma * np.sqrt(2 * np.log(max(len(diagonal), 2)) * diagonal.max() / scaling.n)
    )


def sparse_pilot(scaling: Scaling) -> Noise:
    """The MCP fit at the least lam that is still universal for the sigma of its own residuals.

    MCP does not shrink large coefficients, so their bias does not leak into sigma.
    """
    free = scaling.n - scaling.options.centre
    if free < 3:
        raise ValueError(f"{scaling.n} rows are too few to estimate the noise. Collect more.")
    best = Noise(scaling.noise(scaling.response_variance, free), free)
    theta = np.tile(scaling.least_squares, (BATCH, 1))
    lams = universal_lam(scaling, best.sigma) * STEP ** np.arange(BATCH)
    while True:
        fits = MCP().apply(Problem(scaling.geometry, theta, lams)).coefficients
        found = False
        for lam, size, error in zip(
            lams, np.count_nonzero(fits, axis=1), scaling.mean_squared_error(fits)
        ):
            if size > free / 2:
                return best
            pilot = Noise(scaling.noise(error, free - size), int(free - size))
            if lam >= STEP**0.5 * universal_lam(scaling, pilot.sigma):
                best, found = pilot, True
        if not found:
            return best
        lams = lams * STEP**BATCH
