"""Intervals for each coefficient, under each calibration."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import caution, listing
from ..traces.result import Result
from .credibility import check_coverage, credibility_level
from .sharp import sharp_bounds


class Bounds(NamedTuple):
    lower: np.ndarray
    upper: np.ndarray


def by_entry(draws: np.ndarray) -> np.ndarray:
    """(chain, draw, entries) as (entries, draws)."""
    return draws.reshape(-1, draws.shape[-1]).T


def _rank(count: int, level: float | np.ndarray) -> np.ndarray:
    """Of the order statistic that a further draw stays under with probability `level`.

    With few draws the usual quantile falls short of that, and coverage with it.
    """
    return np.clip(np.ceil(np.asarray(level) * (count + 1) - 1e-9).astype(int), 1, count) - 1


def quantile(values: np.ndarray, level: float | np.ndarray) -> np.ndarray:
    """For each row, the order statistic of `_rank`."""
    rank = _rank(values.shape[1], level)
    if rank.ndim:
        return np.sort(values, axis=1)[np.arange(len(values)), rank]
    return np.partition(np.ascontiguousarray(values), rank, axis=1)[:, rank]


def equal_tailed(draws: np.ndarray, coverage: float) -> Bounds:
    # One copy, sorted in place: a wide design's draws take hundreds of megabytes.
    values = np.array(by_entry(draws), order="C")
    values.sort(axis=1)
    rank = _rank(values.shape[1], (1 + coverage) / 2)
    return Bounds(values[:, -1 - rank] + 0.0, values[:, rank] + 0.0)


def around(estimate: np.ndarray, draws: np.ndarray, level: float | np.ndarray) -> Bounds:
    radius = quantile(abs(by_entry(draws - estimate)), level)
    return Bounds(estimate - radius, estimate + radius)


def general(estimate: np.ndarray, reference: np.ndarray, coverage: float, jumps: bool) -> Bounds:
    bounds = around(estimate, reference, coverage)
    if not jumps:
        return bounds
    # Near a jump the estimate's bias changes faster than the data, which costs coverage.
    lower, upper = equal_tailed(reference, coverage)
    return Bounds(np.minimum(bounds.lower, lower), np.maximum(bounds.upper, upper))


def _general(result: Result, names: Sequence[str], coverage: float) -> Bounds:
    jumps = result.settings["jumps"]
    return general(result.estimate(names), result.reference(names), coverage, jumps)


def _sharp(result: Result, names: Sequence[str], coverage: float) -> Bounds:
    """Every penalised coefficient is a witness, whichever were asked for."""
    layout, posterior = result.layout, result.posterior
    reference = result.labelled(result.reference(layout.coefficients), layout.coefficients)
    draws = layout.read_coefficients(reference)
    bounds = np.empty((2, *draws.shape[1:]))
    for k, (df, (*_, carrier)) in enumerate(zip(_degrees(result), result.settings["blocks"])):
        may_be_zero = np.array(result.settings["factors"]) > 0
        if carrier is not None:
            may_be_zero[carrier] = False
        if may_be_zero.any():
            bounds[:, k, may_be_zero] = sharp_bounds(draws[:, k, may_be_zero], coverage, df)
        if not may_be_zero.all():
            bounds[:, k, ~may_be_zero] = equal_tailed(draws[:, k, ~may_be_zero], coverage)
    lower, upper = (layout.write(posterior, ends) for ends in bounds)
    parts = [
        (lower[name].values.ravel(), upper[name].values.ravel())
        if name in lower
        else equal_tailed(result.reference([name]), coverage)
        for name in names
    ]
    return Bounds(*np.concatenate(parts, axis=1))


def _degrees(result: Result) -> list[float]:
    """For each coefficient vector, the residual degrees of freedom behind a sampled sigma."""
    specification, blocks = result.specification, result.settings["blocks"]
    pooled = result.layout.block_dim and not specification.per_outcome
    if pooled or result.is_wide or not isinstance(specification.parameters.get("sigma"), str):
        return [np.inf] * len(blocks)
    width = len(result.settings["factors"]) + bool(result.layout.intercept)
    return [max(stats.n - width, 1) for stats in result.statistics()]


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
    "sharp": _sharp,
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
