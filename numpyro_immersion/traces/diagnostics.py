"""Effective sample size and R-hat (Vehtari et al., 2021), for many coefficients at once.

They equal ArviZ's, apart from its rounding at the median. It works one coefficient at a time, and
so would take longer than the projection itself.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft, special

CHUNK_ENTRIES = 2**17


class Diagnostics(NamedTuple):
    ess_bulk: np.ndarray
    r_hat: np.ndarray


def diagnose(draws: np.ndarray) -> Diagnostics:
    """Bulk ESS and rank-normalised split R-hat of (chain, draw, entries).

    A constant has an R-hat of 1 and every draw effective. Under four draws a chain, both are NaN.
    """
    chains, length, entries = draws.shape
    ess, r_hat = np.full(entries, np.nan), np.full(entries, np.nan)
    width = max(CHUNK_ENTRIES // (chains * length), 1)
    for first in range(0, entries if length >= 4 else 0, width):
        part = slice(first, first + width)
        values, half = np.moveaxis(draws[..., part], -1, 0), length // 2
        split = np.concatenate([values[..., :half], values[..., -half:]], axis=1)
        bulk, folded = _normal_scores(split)
        ess[part], r_hat[part] = _ess(bulk), np.maximum(_r_hat(bulk), _r_hat(folded))
    return Diagnostics(ess, r_hat)


@lru_cache(maxsize=2)
def _score_table(size: int) -> np.ndarray:
    """Blom's normal score for each rank, in steps of a half."""
    return special.ndtri((np.arange(2 * size - 1) / 2 + 1 - 3 / 8) / (size + 1 / 4))


def _normal_scores(split: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores of the draws, and of their distances from the median."""
    flat = split.reshape(len(split), -1)
    size, starts = flat.shape[1], np.arange(0, flat.size, flat.shape[1])[:, None]
    order = flat.argsort(axis=1) + starts
    ordered = flat.take(order)
    # The distance beyond the nearer middle draw: so those two tie, whatever the rounding.
    distance = np.maximum(ordered[:, [size // 2 - 1]] - ordered, ordered - ordered[:, [size // 2]])
    # Two sorted runs, which the stable sort merges in linear time.
    merged = distance.argsort(axis=1, kind="stable") + starts

    def scores(order: np.ndarray, ordered: np.ndarray) -> np.ndarray:
        twice_rank = np.tile(2 * np.arange(size), (len(flat), 1))
        row, column = np.nonzero(ordered[:, 1:] == ordered[:, :-1])
        if row.size:
            # Each run of ties shares its mean rank.
            tied = row * size + column
            is_first = np.r_[True, np.diff(tied) > 1]
            run = np.cumsum(is_first) - 1
            shared = (2 * column[is_first] + np.bincount(run))[run]
            twice_rank[row, column] = twice_rank[row, column + 1] = shared
        result = np.empty(flat.size)
        result[order] = _score_table(size).take(twice_rank)
        return result.reshape(split.shape)

    return scores(order, ordered), scores(order.take(merged), distance.take(merged))


def _r_hat(z: np.ndarray) -> np.ndarray:
    length, means = z.shape[2], z.mean(axis=2)
    squares = np.einsum("ecd,ecd->ec", z, z) - length * means**2
    within, between = squares.mean(axis=1) / (length - 1), means.var(axis=1, ddof=1)
    pooled = (length - 1) / length * within + between
    return np.where(pooled > 1e-12, np.sqrt(abs(pooled) / np.maximum(within, 1e-300)), 1.0)


def _ess(z: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence estimate."""
    entries, chains, length = z.shape
    means, padded = z.mean(axis=2), fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft((z - means[..., None]).astype("float32"), padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1, dtype=float)
    covariance = fft.irfft(power, padded)[:, :length] / length
    within = covariance[:, :1] * length / (length - 1)
    pooled = covariance[:, :1] + means.var(axis=1, ddof=1, keepdims=True)
    rho = 1 - (within - covariance) / np.maximum(pooled, 1e-300)
    rho[:, 0] = 1
    count = max((length - 1) // 2, 1)
    pairs = rho[:, 0 : 2 * count : 2] + rho[:, 1 : 2 * count : 2]
    ended = pairs <= 0
    ended[:, -1] = True
    last, rows = ended.argmax(axis=1), np.arange(entries)
    kept = np.minimum.accumulate(pairs, axis=1) * (np.arange(count) < last[:, None])
    tail = rho[rows, 2 * last]
    time = 2 * kept.sum(axis=1) - 1 + np.where(pairs[rows, last] >= 0, tail, np.maximum(tail, 0))
    total = chains * length
    return np.where(pooled[:, 0] > 1e-12, total / np.maximum(time, 1 / np.log10(total)), total)
