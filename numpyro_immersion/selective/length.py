"""What Kivaranovic & Leeb (arXiv 1803.01665) prove about the length, in standard deviations."""

import numpy as np
from scipy import special

from .pieces import log_probability, merge, outer_ends
from .pivots import Tails

GRID, ZOOMS = np.linspace(0, 1, 17), 7


def has_infinite_mean(pieces: np.ndarray, tails: Tails) -> np.ndarray:
    """Propositions 1 to 3: the expected length is infinite if the union is bounded on a side."""
    return np.isfinite(np.stack(outer_ends(pieces))).any(axis=0) | (not tails.misses.all())


def length_bounds(union: np.ndarray, tails: Tails) -> tuple[float, float]:
    """Proposition 1: the sharper and the simpler bound on the length, for any statistic."""
    if has_infinite_mean(union, tails):
        return np.inf, np.inf
    union = merge(union)
    inner = union.ravel()[1:-1]
    sharper = -special.ndtri_exp(_least_log_probability(union) + np.log(tails.misses)).sum()
    simpler = -special.ndtri(tails.misses).sum() + (np.ptp(inner) if inner.size else 0)
    return float(min(sharper, simpler)), float(simpler)


def divergence_rates(tails: Tails) -> np.ndarray:
    """The limits of length times distance to the bottom, and to the top, of the union."""
    with np.errstate(divide="ignore"):
        return np.log1p(-tails.misses[::-1]) - np.log(tails.misses)


def quantile_bound(
    pieces: np.ndarray, shift: np.ndarray | float, kappa: np.ndarray | float, rates: np.ndarray
) -> np.ndarray:
    """Proposition 5: a lower bound on the length's kappa-quantile, as kappa tends to 1."""
    bottom, top = outer_ends(pieces)
    hazards = _hazard(bottom - shift), _hazard(shift - top)
    if np.isinf(rates).any():
        return np.full(np.broadcast(*hazards, kappa).shape, np.inf)
    return np.maximum(rates[0] * hazards[0], rates[1] * hazards[1]) / (1 - kappa)


def _hazard(x: np.ndarray) -> np.ndarray:
    return np.sqrt(2 / np.pi) / special.erfcx(x / np.sqrt(2))


def _least_log_probability(union: np.ndarray) -> float:
    """The least log probability of the union over all means.

    There can be a local minimum in every gap and piece, so each has its own shrinking grid.
    """
    inner = union.ravel()[1:-1]
    if not inner.size:
        return 0.0
    first, last, rows = inner[:-1], inner[1:], np.arange(len(inner) - 1)
    for _ in range(ZOOMS):
        means = first[:, None] + (last - first)[:, None] * GRID
        values = log_probability(union - means[..., None, None])
        best = values.argmin(axis=1)
        first = means[rows, np.maximum(best - 1, 0)]
        last = means[rows, np.minimum(best + 1, len(GRID) - 1)]
    return float(values.min())
