"""Tune and project one coefficient vector's draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from ..design.scaling import Scaling
from ..traces.regression import Regression
from .blocks import Block, has_own_residuals, noise_level
from .crossvalidation import cross_validate
from .debiasing import Debiaser
from .projector import Projector, Recipe
from .tuning import Tuning, tune

CHUNK_ENTRIES = 2**21
PROGRESS_DELAY = 3
# The estimate is one vector, so it can be solved far more tightly than the draws.
ESTIMATE_TOLERANCE = 1e-10


class Vectors(NamedTuple):
    """Coefficients, and what the intercept gains so that the mean prediction stays the same."""

    beta: np.ndarray
    shift: np.ndarray


@dataclass(frozen=True)
class Outcome:
    draws: Vectors
    estimate: Vectors
    debiased: Vectors | None
    selected: np.ndarray
    residual: np.ndarray
    iterations: np.ndarray
    tuning: Tuning
    sigma: float
    scaled_lam: np.ndarray  # Table 1's lambda for each column; NaN within a group


def progress_bar(total: int, show: bool) -> tqdm:
    """A bar that appears only once a run has proved to be long."""
    return tqdm(
        total=total,
        desc="Projecting",
        unit="draw",
        delay=PROGRESS_DELAY,
        leave=False,
        disable=not show,
    )


def chunks(draws: int, p: int) -> Iterator[slice]:
    """Runs of draws that bound the working memory."""
    length = int(np.clip(CHUNK_ENTRIES // p, 256, 4096)) // 256 * 256
    return (slice(first, min(first + length, draws)) for first in range(0, draws, length))


def immerse_block(
    regression: Regression,
    block: Block,
    recipe: Recipe,
    beta: np.ndarray,
    mean: np.ndarray,
    lam: str | float,
    grid: np.ndarray | None,
    bar: tqdm,
) -> Outcome:
    projector = recipe.projector(block.stats, block.centre, block.gain)
    scaling = projector.scaling
    # Partly pooled vectors are identified by their prior, however few rows each has.
    pooled = regression.specification.layout.block_dim and not regression.specification.per_outcome
    if not pooled:
        scaling.report_ties(block.carrier)
    plain = scaling if block.plain is None else Scaling(block.plain, scaling.options)
    noise, centre = noise_level(regression, plain, beta), scaling.inward(mean)
    wide = scaling.wide and not pooled
    if np.isnan(noise.sigma) and (wide or isinstance(lam, str)):
        raise ValueError(
            "The draws do not vary, so they show no noise level. Pass y= or a number as lam."
        )
    if not isinstance(lam, str):
        tuning = Tuning(lam, lam)
    elif lam.startswith("cv"):
        tuning = cross_validate(lam, projector, block.stats.folds, grid)
    else:
        tuning = tune(lam, projector, centre, noise.sigma, grid)
    estimate, sparser = projector.path(
        centre, np.array([tuning.lam, tuning.lam_inclusion]), ESTIMATE_TOLERANCE
    )
    debiaser = Debiaser(scaling, noise, has_own_residuals(regression)) if wide else None

    projected, selected = np.empty(beta.shape), np.empty(beta.shape, "int8")
    debiased = np.empty(beta.shape) if debiaser else None
    residual, iterations = np.empty(len(beta)), np.empty(len(beta), "int32")
    for rows in chunks(*beta.shape):
        theta = scaling.inward(beta[rows])
        u, residual[rows], iterations[rows] = projector.project(theta, tuning.lam, estimate)
        projected[rows] = scaling.outward(u)
        if tuning.lam_inclusion != tuning.lam:
            u, second, more = projector.project(theta, tuning.lam_inclusion, sparser)
            residual[rows] = np.maximum(residual[rows], second)
            iterations[rows] += more
        selected[rows] = indicators(projector, block, u)
        if debiaser and debiased is not None:
            debiased[rows] = scaling.outward(debiaser(theta))
        bar.update(len(theta))

    def rebalance(dense: np.ndarray, sparse: np.ndarray) -> Vectors:
        shift = dense @ scaling.centre - sparse @ scaling.centre
        if block.carrier is None:
            return Vectors(sparse, shift)
        sparse[..., block.carrier] = shift / scaling.centre[block.carrier]
        return Vectors(sparse, np.zeros_like(shift))

    return Outcome(
        rebalance(beta, projected),
        rebalance(mean, scaling.outward(estimate)),
        None if debiased is None else rebalance(beta, debiased),
        selected,
        residual,
        iterations,
        tuning,
        noise.sigma,
        _scaled_lam(projector, tuning.lam, noise.sigma),
    )


def indicators(projector: Projector, block: Block, u: np.ndarray) -> np.ndarray:
    """Which of the user's columns are in the model, for projected vectors `u`."""
    selected = projector.scaling.support(u)
    if block.carrier is not None:
        selected[..., block.carrier] = True
    return selected


def _scaled_lam(projector: Projector, lam: float, sigma: float) -> np.ndarray:
    scaling, factors = projector.scaling, projector.recipe.structure.factors
    alone = ~scaling.support(scaling.geometry.group_sizes > 1)
    spread = np.where(scaling.constant | scaling.options.standardize, 1.0, scaling.spread)
    weight = np.where(np.isinf(factors) | scaling.constant, 0.0, factors)
    return np.where(alone, lam * weight * np.sqrt(scaling.n) / (sigma * spread), np.nan)
