"""The uniformly most accurate unbiased (UMAU) interval for a truncated normal's mean.

It inverts the test whose acceptance region has the same mean as the whole distribution.
"""

import numpy as np
from scipy.optimize import brentq

from .pieces import DEPTH, above, below, log_integrals, log_mass, reach
from .pivots import Inference, Tails, invert, solve_between


def infer_unbiased(pieces: np.ndarray, null: np.ndarray, tails: Tails) -> Inference:
    lower, upper = invert(_surprise, pieces, np.log(tails.alpha) * np.array([-1, 1]))
    return Inference(lower, upper, np.exp(-abs(_surprise(pieces, null))))


def unbiased_rate(alpha: float) -> float:
    """The limit of length times distance to an outer end, where the law becomes exponential."""

    def excess(rate: float) -> float:
        return -rate / np.expm1(rate) + np.log(-np.expm1(-rate)) - np.log1p(-alpha)

    return float(brentq(excess, 1e-300, 100))


def _surprise(pieces: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Minus the log p-value, with the sign of the statistic less the distribution's mean."""
    total = log_mass(pieces, shift)
    moments = log_mass(np.stack([below(pieces, 0.0), above(pieces, 0.0)]), shift, np.abs)
    mean = np.exp(moments[1] - total) - np.exp(moments[0] - total)
    # Mirror, so that the statistic is the lower end of the acceptance region.
    side = np.where(mean < 0, -1.0, 1.0)
    pieces = np.where(mean[:, None, None] < 0, -pieces[:, ::-1, ::-1], pieces)
    shift, mean, left = side * shift, side * mean, below(pieces, 0.0)
    cut = _balancing_cut(above(pieces, mean), shift, mean, log_mass(left, shift, np.abs, mean))
    rejected = np.logaddexp(log_mass(left, shift), log_mass(above(pieces, cut), shift))
    return side * np.minimum(rejected - total, 0)


def _balancing_cut(
    right: np.ndarray, shift: np.ndarray, mean: np.ndarray, moment: np.ndarray
) -> np.ndarray:
    """The point beyond which the log first moment about the mean is `moment`."""
    rows = np.arange(len(right))
    own = log_integrals(right, shift, np.abs, mean)
    onward = np.logaddexp.accumulate(own[:, ::-1], axis=1)[:, ::-1]
    moment = np.minimum(moment, onward[:, 0])
    holder = (onward >= moment[:, None]).sum(axis=1) - 1
    later = np.column_stack([onward[:, 1:], np.full(len(rows), -np.inf)])[rows, holder]
    # Where the mean has merged with the top end, no piece is left and the cut is the mean.
    cut, rows = mean.copy(), rows[np.isfinite(moment)]
    piece, shift, mean = right[rows, holder[rows]], shift[rows], mean[rows]
    wanted = moment[rows] + np.log(-np.expm1(later[rows] - moment[rows]))
    # The search runs over the part of the piece where the density is of any account.
    peak = shift.clip(*piece.T)
    depth = DEPTH + np.maximum(own[rows, holder[rows]] - wanted, 0)
    extent = reach(abs(shift - peak), depth)
    first = np.maximum(piece[:, 0], peak - extent)
    width = np.minimum(piece[:, 1], peak + extent) - first

    def excess(share: np.ndarray, i: np.ndarray) -> np.ndarray:
        beyond = above(piece[i, None], first[i] + share * width[i])
        return np.maximum(log_mass(beyond, shift[i], np.abs, mean[i]) - wanted[i], -DEPTH)

    cut[rows] = first + width * solve_between(excess, 0 * width, np.ones_like(width), 1e-14)
    return cut
