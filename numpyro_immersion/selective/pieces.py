"""Unions of intervals, and the normal density's integral over them.

A batch of unions is an array of shape (..., K, 2), padded with empty pieces. Positions are measured
from the observed statistic in standard deviations, and so is the normal's mean, called `shift`.
Measuring from the mean instead would lose every digit when the statistic nears an outer end, which
is when the intervals are long.
"""

from collections.abc import Callable, Sequence

import numpy as np

# The density is integrated until it has fallen to exp(-DEPTH) of its peak within the piece.
# Over that range, 48 Gauss-Legendre nodes are exact to rounding.
DEPTH = 40.0
NODES, WEIGHTS = np.polynomial.legendre.leggauss(48)
# Beyond this a shift's square would overflow.
LARGEST_SHIFT = 1e150


def merge(pieces: np.ndarray) -> np.ndarray:
    """The same union as sorted, disjoint, non-empty pieces."""
    pieces = pieces[pieces[:, 0] < pieces[:, 1]]
    lower, upper = pieces[np.argsort(pieces[:, 0])].T
    upper = np.maximum.accumulate(upper)
    apart = np.flatnonzero(lower[1:] > upper[:-1])
    return np.column_stack([np.r_[lower[:1], lower[apart + 1]], np.r_[upper[apart], upper[-1:]]])


def stack(unions: Sequence[np.ndarray]) -> np.ndarray:
    batch = np.zeros((len(unions), max(map(len, unions), default=1), 2))
    for row, union in zip(batch, unions):
        row[: len(union)] = union
    return batch


def outer_ends(pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The infimum and supremum of each union."""
    lower, upper = pieces[..., 0], pieces[..., 1]
    live = lower < upper
    return lower.min(-1, where=live, initial=np.inf), upper.max(-1, where=live, initial=-np.inf)


def below(pieces: np.ndarray, point: np.ndarray | float) -> np.ndarray:
    return np.minimum(pieces, np.asarray(point)[..., None, None])


def above(pieces: np.ndarray, point: np.ndarray | float) -> np.ndarray:
    return np.maximum(pieces, np.asarray(point)[..., None, None])


def reach(distance: np.ndarray, depth: np.ndarray | float = DEPTH) -> np.ndarray:
    """How much further than `distance` from its mean the density has fallen by exp(-depth)."""
    return 2 * depth / (distance + np.hypot(distance, np.sqrt(2 * depth)))


def log_integrals(
    pieces: np.ndarray,
    shift: np.ndarray | float,
    factor: Callable[[np.ndarray], np.ndarray] | None = None,
    anchor: np.ndarray | float = 0.0,
) -> np.ndarray:
    """For each piece, the log integral of exp(shift x - x^2 / 2) factor(x - anchor).

    `factor` is positive and varies slowly. Every term of the sum is positive, so nothing cancels,
    however narrow or remote the piece.
    """
    parameters = np.asarray(shift)[..., None], np.asarray(anchor)[..., None]
    arrays = np.broadcast_arrays(pieces[..., 0], pieces[..., 1], *parameters)
    live = arrays[0] < arrays[1]
    lower, upper, mean, origin = (array[live] for array in arrays)
    mean = mean.clip(-LARGEST_SHIFT, LARGEST_SHIFT)
    peak = mean.clip(lower, upper)
    slope = mean - peak
    extent = reach(abs(slope))
    first = np.maximum(lower - peak, -extent)
    half = (np.minimum(upper - peak, extent) - first) / 2
    steps = first[:, None] + half[:, None] * (NODES + 1)
    values = np.exp(steps * (slope[:, None] - steps / 2))
    if factor is not None:
        values *= factor((peak - origin)[:, None] + steps)
    result = np.full(live.shape, -np.inf)
    with np.errstate(divide="ignore", over="ignore"):
        result[live] = peak * (mean - peak / 2) + np.log(half * (values @ WEIGHTS))
    return result


def log_mass(
    pieces: np.ndarray,
    shift: np.ndarray | float,
    factor: Callable[[np.ndarray], np.ndarray] | None = None,
    anchor: np.ndarray | float = 0.0,
) -> np.ndarray:
    """`log_integrals` over each whole union."""
    return np.logaddexp.reduce(log_integrals(pieces, shift, factor, anchor), axis=-1)


def log_probability(pieces: np.ndarray) -> np.ndarray:
    """The log probability of each union under the standard normal."""
    return log_mass(pieces, 0.0) - np.log(2 * np.pi) / 2
