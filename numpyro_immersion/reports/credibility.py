"""The paper's calibration table: which credibility gives which coverage."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from scipy.optimize import elementwise


def check_coverage(coverage: ArrayLike, name: str = "coverage") -> None:
    values = np.asarray(coverage, float)
    if not ((values > 0) & (values < 1)).all():
        raise ValueError(f"{name} must be between 0 and 1, as in 0.95; got {coverage!s}.")


def half_penalty(lambda0: ArrayLike) -> np.ndarray:
    """The lasso's bias, in standard errors, for an active and uncorrelated predictor."""
    bias = np.asarray(lambda0, float) / 2
    if not ((bias >= 0) & (bias < np.inf)).all():
        raise ValueError(f"lambda0 must be finite and not negative; got {lambda0!s}.")
    return bias


def credibility_level(coverage: ArrayLike, lambda0: ArrayLike) -> np.ndarray | float:
    """The credibility whose interval has the limiting `coverage` (Table 1 of Pal & Ghosal).

    It holds for a non-zero coefficient whose predictor is uncorrelated with the others.

    Parameters
    ----------
    coverage
        The frequentist coverage wanted.
    lambda0
        lam sqrt(n) / (sigma sqrt(c_j)), where c_j is the predictor's variance on the scale that lam
        acts on. The two arguments broadcast.
    """
    check_coverage(coverage)
    bias, alpha = half_penalty(lambda0), 1 - np.asarray(coverage, float)

    def missed(z: np.ndarray, bias: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        return special.ndtr(bias - z) + special.ndtr(-bias - z) - alpha

    bracket = np.zeros_like(bias + alpha), bias - special.ndtri(alpha / 2) + 1
    z = elementwise.find_root(missed, bracket, args=(bias, alpha)).x
    return special.erf(z / np.sqrt(2))[()]
