"""Intervals for each coefficient, under each calibration."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import listing
from ..reference import Reference
from ..result import Result
from .credibility import check_coverage, credibility_level
from .sharp import sharp_bounds, sharp_intervals

# What the default becomes where no reference could be made, and for any other method's draws.
CREDIBLE = "credible"
FAR = 1e100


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
    rank, highest = (
        np.ceil(np.asarray(level) * (count + 1) - 1e-9).astype(int),
        float(np.max(level)),
    )
    if (rank > count).any():
        needed = (
            f"at least {np.ceil(highest / (1 - highest) - 1e-9):,.0f} draws"
            if highest < 1 - 1e-9
            else "a smaller lam"
        )
        raise ValueError(
            f"{count:,} draws cannot resolve a quantile at {highest:.6g}, so the answer would be "
            f"too narrow. Use {needed}, a lower coverage, or the default calibration."
        )
    return rank.clip(min=1) - 1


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


def calibrating_draws(result: Result, names: Sequence[str]) -> np.ndarray:
    """The dense draws. Those of a wide design are mostly prior, so its reference stands in."""
    if "debiased_posterior" in result.groups:
        return result.from_group("debiased_posterior", names)
    if not (result.is_wide and result.references):
        return result.dense(names)
    reference = reference_of(result, names)
    errors = reference.sample_errors(result.dense(names)[..., 0].size)
    # Far enough out to read as unbounded, and yet finite, so that quantiles can be taken.
    errors[:, ~reference.identified] = np.resize([-FAR, FAR], len(errors))[:, None]
    return (reference.centre + errors)[None]


def reference_of(result: Result, names: Sequence[str], chosen: Any = slice(None)) -> Reference:
    """That of the `chosen` entries of these variables. Coefficient vectors are independent."""
    places, whole = result.places(names)[chosen], Reference.join(result.references)
    order = np.full(len(result.labels(result.layout.names)) + 1, -1)
    order[result.entries.ravel()] = np.arange(result.entries.size)
    if (order[places] < 0).any():
        raise ValueError(
            f"The reference holds only the coefficients and what is not penalised, and so not all "
            f"of {listing(names)}. Use calibration='debiased', which works from the draws."
        )
    return whole.take(order[places])


def _may_be_zero(result: Result, block: int) -> np.ndarray:
    penalised = np.array(result.settings["factors"]) > 0
    if column := result.settings["blocks"][block]["intercept_column"]:
        penalised[column[0]] = False
    return penalised


def _auto(result: Result, names: Sequence[str], coverage: float) -> Bounds:
    """Every penalised coefficient is a witness, whichever were asked for.

    A wide design keeps equal tails: its reference leans towards zero, so the end of an interval
    that points away from zero has no room to be pulled in.
    """
    ends = np.array([reference.equal_tailed(coverage) for reference in result.references])
    for k, reference in enumerate([] if result.is_wide else result.references):
        sharp = np.flatnonzero(_may_be_zero(result, k))
        if (sharp := sharp[reference.identified[sharp]]).size:
            ends[k][:, sharp] = sharp_intervals(reference.take(sharp), coverage)
    lower, upper = (result.by_entry(ends[:, side], names, np.nan) for side in (0, 1))
    estimate = result.estimate(names)
    return Bounds(np.minimum(lower, estimate), np.maximum(upper, estimate))


def _general(result: Result, names: Sequence[str], coverage: float) -> Bounds:
    return general(
        result.estimate(names), calibrating_draws(result, names), coverage, result.settings["jumps"]
    )


def _sharp(result: Result, names: Sequence[str], coverage: float) -> Bounds:
    result.whole_posterior()
    draws = calibrating_draws(result, result.layout.names)
    draws, ends = draws.reshape(-1, draws.shape[-1]), np.array(equal_tailed(draws, coverage))
    for k, (entries, df) in enumerate(zip(result.entries, _degrees(result))):
        sharp = entries[np.flatnonzero(_may_be_zero(result, k))]
        if (sharp := sharp[ends[1, sharp] < FAR / 2]).size:
            ends[:, sharp] = sharp_bounds(draws[:, sharp], coverage, df)
    return Bounds(*ends[:, result.places(names)])


def _degrees(result: Result) -> list[float]:
    """For each coefficient vector, the residual degrees of freedom behind a sampled sigma."""
    specification, (blocks, width) = result.specification, result.entries.shape
    pooled = result.layout.block_dim and not specification.per_outcome
    if (
        pooled
        or result.is_wide
        or specification.draws_alone
        or not isinstance(specification.parameters.get("sigma"), str)
    ):
        return [np.inf] * blocks
    return [max(stats.n - width, 1) for stats in result.statistics()]


def _none(result: Result, names: Sequence[str], coverage: float) -> Bounds:
    return around(result.estimate(names), result.draws(names), coverage)


def _orthogonal(result: Result, names: Sequence[str], coverage: float) -> Bounds:
    scaled_lam = result.by_entry(result.record["scaled_lam"].values, names, 0.0)
    if result.settings["penalty"] != "lasso" or np.isnan(scaled_lam).any():
        raise ValueError(
            "The 'orthogonal' calibration is for the plain lasso, with no groups and a known noise "
            "level. Pass penalty='lasso' to immerse, or use the default calibration."
        )
    return around(
        result.estimate(names), result.draws(names), credibility_level(coverage, scaled_lam)
    )


def _debiased(result: Result, names: Sequence[str], coverage: float) -> Bounds:
    return equal_tailed(calibrating_draws(result, names), coverage)


CALIBRATIONS: dict[str, Callable[[Result, Sequence[str], float], Bounds]] = {
    "auto": _auto,
    "general": _general,
    "sharp": _sharp,
    "debiased": _debiased,
    "orthogonal": _orthogonal,
    "none": _none,
}


def resolve_calibration(result: Result, calibration: str) -> str:
    """The calibration that applies to this result."""
    name = str(calibration).strip().lower()
    if name not in CALIBRATIONS:
        raise ValueError(
            f"Unknown calibration {calibration!r}. Choose from {listing(CALIBRATIONS)}."
        )
    if not result.is_immersed or (name == "auto" and not result.references):
        return CREDIBLE
    return "debiased" if name == "general" and result.is_wide else name


def calibrate(result: Result, names: Sequence[str], coverage: float, calibration: str) -> Bounds:
    """Intervals under a resolved calibration. Other variables get their credible intervals."""
    check_coverage(coverage)
    own = [name for name in names if calibration != CREDIBLE and result.is_calibrated(name)]
    is_own = np.array([name in own for name in names for _ in result.labels([name])])
    bounds = np.empty((2, len(is_own)))
    if own:
        bounds[:, is_own] = CALIBRATIONS[calibration](result, own, coverage)
    if others := [name for name in names if name not in own]:
        draws = result.dense(others) if calibration == CREDIBLE else result.draws(others)
        bounds[:, ~is_own] = equal_tailed(draws, coverage)
    bounds[:, result.unidentified(names)] = [[-np.inf], [np.inf]]
    return unbounded_where_far(bounds)


def unbounded_where_far(bounds: np.ndarray | Bounds) -> Bounds:
    return Bounds(
        *np.where(abs(np.array(bounds)) > FAR / 1e20, np.copysign(np.inf, bounds), bounds)
    )
