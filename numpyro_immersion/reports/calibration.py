"""Intervals for each coefficient, under each calibration."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import caution, listing
from ..traces.result import Result
from .credibility import check_coverage, credibility_level


class Bounds(NamedTuple):
    lower: np.ndarray
    upper: np.ndarray


def by_entry(draws: np.ndarray) -> np.ndarray:
    """(chain, draw, entries) as (entries, draws)."""
    return draws.reshape(-1, draws.shape[-1]).T


def quantile(values: np.ndarray, level: float | np.ndarray) -> np.ndarray:
    """For each row, the order statistic that a further draw stays under with probability `level`.

    With few draws the usual quantile falls short of that, and coverage with it.
    """
    count = values.shape[1]
    rank = np.clip(np.ceil(np.asarray(level) * (count + 1) - 1e-9).astype(int), 1, count) - 1
    if rank.ndim:
        return np.sort(values, axis=1)[np.arange(len(values)), rank]
    return np.partition(np.ascontiguousarray(values), rank, axis=1)[:, rank]


def equal_tailed(draws: np.ndarray, coverage: float) -> Bounds:
    values, level = np.ascontiguousarray(by_entry(draws)), (1 + coverage) / 2
    return Bounds(0.0 - quantile(-values, level), quantile(values, level))


def around(estimate: np.ndarray, draws: np.ndarray, level: float | np.ndarray) -> Bounds:
    radius = quantile(abs(by_entry(draws - estimate)), level)
    return Bounds(estimate - radius, estimate + radius)


def _general(result: Result, names: Sequence[str], coverage: float) -> Bounds:
    reference = result.reference(names)
    bounds = around(result.estimate(names), reference, coverage)
    if not result.settings["jumps"]:
        return bounds
    # Near a jump the estimate's bias changes faster than the data, which costs coverage.
    lower, upper = equal_tailed(reference, coverage)
    return Bounds(np.minimum(bounds.lower, lower), np.maximum(bounds.upper, upper))


def _none(result: Result, names: Sequence[str], coverage: float) -> Bounds:
    return around(result.estimate(names), result.draws(names), coverage)


def _orthogonal(result: Result, names: Sequence[str], coverage: float) -> Bounds:
    scaled_lam = result.by_coefficient("scaled_lam", names)
    if result.settings["penalty"] != "lasso" or np.isnan(scaled_lam).any():
        raise ValueError(
            "The 'orthogonal' calibration is for the plain lasso, with no groups and a known noise "
            "level. Use the default, 'general'."
        )
    draws = result.draws(names)
    level, count = credibility_level(coverage, scaled_lam), draws[..., 0].size
    if np.max(level) > count / (count + 1):
        caution(
            f"At this lam the 'orthogonal' calibration needs a credibility of {np.max(level):.6f}, "
            f"which {count} draws cannot resolve, so its intervals are too short. Use 'general'."
        )
    return around(result.estimate(names), draws, level)


def _debiased(result: Result, names: Sequence[str], coverage: float) -> Bounds:
    return equal_tailed(result.reference(names), coverage)


CALIBRATIONS: dict[str, Callable[[Result, Sequence[str], float], Bounds]] = {
    "general": _general,
    "debiased": _debiased,
    "orthogonal": _orthogonal,
    "none": _none,
}


def resolve_calibration(result: Result, calibration: str) -> str:
    """The calibration that applies: a wide design's default is "debiased"."""
    name = str(calibration).strip().lower()
    if name not in CALIBRATIONS:
        raise ValueError(
            f"Unknown calibration {calibration!r}. Choose from {listing(CALIBRATIONS)}."
        )
    if not result.is_immersed:
        return "equal-tailed"
    return "debiased" if name == "general" and result.is_wide else name


def calibrate(result: Result, names: Sequence[str], coverage: float, calibration: str) -> Bounds:
    """Intervals under a resolved calibration. What was not projected is equal-tailed."""
    check_coverage(coverage)
    projected = [name for name in names if name in result.layout.names and result.is_immersed]
    is_projected = np.array([name in projected for name in names for _ in result.labels([name])])
    bounds = np.empty((2, len(is_projected)))
    if projected:
        bounds[:, is_projected] = CALIBRATIONS[calibration](result, projected, coverage)
    if others := [name for name in names if name not in projected]:
        bounds[:, ~is_projected] = equal_tailed(result.draws(others), coverage)
    return Bounds(*bounds)
