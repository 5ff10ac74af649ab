"""The rules that choose lam."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from ..coordinates import Coordinates
from ..design.scaling import constant_columns, universal_lam
from ..design.statistics import SufficientStats
from ..errors import caution
from ..penalties import PrunedLasso
from ..penalties.pruned import refit_on_support
from ..threads import batches
from .loss import Loss

GRID_SIZE, WIDE_GRID_SIZE, GRID_BATCH, CROSS_VALIDATION_GRID_SIZE = 64, 16, 32, 100
# A wide design's grid is halved, in this many steps, until the fit comes down to the noise.
HALVING_STEPS, MOST_HALVINGS = 4, 10
# The least threshold of the pruned lasso, in standard errors.
LEAST_THRESHOLD = 2.0


class Tuning(NamedTuple):
    lam: float
    curve: dict[str, np.ndarray]


def tune(loss: Loss, folds: np.ndarray | None) -> Tuning:
    """`folds` gives each row's fold, where an exact loss is cross-validated."""
    settings, rule = loss.settings, loss.settings.rule
    if rule is None:
        return Tuning(float(settings.lam), {})
    if not loss.noise:
        raise ValueError(
            "The draws do not vary, so they show no noise level. Pass y= or a number as lam."
        )
    if rule == "universal":
        return Tuning(universal(loss), {})
    tuning = _cross_validate(loss, folds) if rule.startswith("cv") else _minimise_criterion(loss)
    grid, scores = tuning.curve["curve_lam"], tuning.curve["curve_score"]
    # Our own grids run from the empty model to one that fits down to the noise. Only that of
    # cross-validation on a wide design can end sooner.
    edges = [len(grid) - 1] if loss.coordinates.scaling.wide and rule.startswith("cv") else []
    edges = edges if settings.grid is None else [0, len(grid) - 1]
    if len(grid) > 1 and (best := np.nanargmin(scores)) in edges and grid[best] > 0:
        caution(
            f"The best lam, {grid[best]:.3g}, is the {'smallest' if best else 'largest'} of those "
            "tried, so a better one may lie beyond it. Pass a wider lam_grid."
        )
    return tuning


def universal(loss: Loss) -> float:
    """The lam that noise alone rarely exceeds in any term."""
    if not isinstance(loss.settings.penalty, PrunedLasso):
        geometry, point = (
            loss.geometry,
            loss.mean * (np.arange(len(loss.mean)) >= loss.coordinates.size),
        )
        if loss.is_exact:
            # A dense fit can be nearly certain of every row, so the noise is that of a sparse one.
            lam = universal_lam(loss.curvature_at(point).geometry, loss.noise)
            geometry = loss.curvature_at(loss.path(loss.mean, np.array([lam]), 1e-4)[0][0]).geometry
        return universal_lam(geometry, loss.noise)
    penalised = (loss.factors > 0) & np.isfinite(loss.factors)
    terms = len(np.unique(loss.geometry.membership[penalised]))
    return 2 * loss.noise * max(float(np.sqrt(2 * np.log(max(terms, 1)))), LEAST_THRESHOLD)


def largest_useful_lam(loss: Loss, dense: np.ndarray, observed: bool = False) -> float:
    """The lam at which the lasso of a point has just lost its last penalised coefficient."""
    geometry, factors, size = loss.geometry, loss.factors, loss.coordinates.size
    problem = loss.problem(dense[None], 0.0, None, observed)
    kept = replace(problem, factors=np.where(factors == 0, 0.0, np.inf), lam=loss.noise or 1.0)
    fit = refit_on_support(kept).coefficients
    if problem.exact is None:
        gradient = geometry.times(fit - problem.theta)[0]
    else:
        gradient = problem.exact.gradient(problem.draws, np.hstack([fit, problem.exact.free]))[
            0, :size
        ]
    weights = np.where(factors > 0, factors, np.inf) * np.sqrt(geometry.group_sizes)
    return 2 * float((geometry.magnitude(gradient) / weights).max())


def _minimise_criterion(loss: Loss) -> Tuning:
    """Cp or BIC: the loss of the projected mean in chi-square units, plus a cost for its size."""
    scaling, grid = loss.coordinates.scaling, loss.settings.grid
    cost = np.log(scaling.n) if loss.settings.rule == "bic" else 2.0
    can_extend = grid is None and scaling.wide

    def criterion(lams: np.ndarray) -> np.ndarray:
        """The losses and the scores, (2, lams); NaN where a lam cannot win."""
        found = np.full((2, len(lams)), np.nan)
        for part in batches(len(lams), GRID_BATCH):
            points, lost = loss.path(loss.mean, lams[part])
            sizes = np.count_nonzero(points[:, : loss.coordinates.size], axis=1)
            found[:, part] = lost / loss.noise**2, lost / loss.noise**2 + cost * sizes
            if cost * sizes[-1] > np.nanmin(found[1]) + 3 * cost:
                break
        return found

    grid = _noise_grid(loss) if grid is None else grid
    found = criterion(grid)
    # Nearly collinear columns need a far smaller lam than others.
    for _ in range(MOST_HALVINGS * can_extend):
        if not found[0, -1] > scaling.n:
            break
        lower = grid[-1] * np.geomspace(1, 0.5, HALVING_STEPS + 1)[1:]
        grid, found = np.r_[grid, lower], np.hstack([found, criterion(lower)])
    scores = found[1]
    # Among equals the sparsest draws, but no sparser than it takes to reach the sparsest estimate.
    best = np.flatnonzero(scores <= np.nanmin(scores) + 1e-4)
    return Tuning(
        float(grid[best[-1] if best[0] == 0 else best[0]]),
        {"curve_lam": grid, "curve_score": scores},
    )


def _noise_grid(loss: Loss) -> np.ndarray:
    """Values of lam near the noise level, where the criteria are least whatever the signal."""
    scaling, diagonal = loss.coordinates.scaling, loss.geometry.diagonal
    factors = loss.factors[(loss.factors > 0) & np.isfinite(loss.factors)]
    low, high = (factors.min(), factors.max()) if factors.size else (1, 1)
    top = (
        2 * max(universal(loss), 2 * loss.noise * np.sqrt(np.log(scaling.n) * diagonal.max())) / low
    )
    # In a wide design, a small lam lets the draws interpolate the noise.
    bottom = (
        0.6 * universal(loss) if scaling.wide else 0.04 * loss.noise * np.sqrt(diagonal.min())
    ) / high
    return np.geomspace(top, bottom, WIDE_GRID_SIZE if scaling.wide else GRID_SIZE)


def _cross_validate(loss: Loss, labels: np.ndarray | None) -> Tuning:
    """The curve and the two choices of `cv.glmnet`. Each training set is scaled afresh."""
    scaling, grid = loss.coordinates.scaling, loss.settings.grid
    if grid is None:
        dense = (
            loss.mean
            if loss.is_exact
            else np.r_[scaling.least_squares, loss.mean[loss.coordinates.size :]]
        )
        top = largest_useful_lam(loss, dense, observed=True) or 1.0
        # With little noise, the best lam lies far below the largest. With separation, none does.
        noise = 0.2 * loss.noise * np.sqrt(loss.geometry.diagonal.min())
        bottom = (
            top / 100
            if scaling.wide
            else min(max(noise, top / 1e4), top / 100)
            if loss.is_exact
            else min(top / 1e4, noise)
        )
        grid = np.geomspace(top, bottom, GRID_BATCH if scaling.wide else CROSS_VALIDATION_GRID_SIZE)
    if loss.is_exact:
        assert labels is not None and loss.coordinates.rows is not None
        sizes = np.bincount(labels, loss.coordinates.rows.counts).tolist()
        errors = np.array([_held_out_deviance(loss, labels == k, grid) for k in range(len(sizes))])
    else:
        folds = scaling.stats.folds
        sizes, errors = (
            [fold.weight for fold in folds],
            np.array([_held_out_error(loss, folds, k, grid) for k in range(len(folds))]),
        )
    mean = np.average(errors, axis=0, weights=sizes)
    error = np.sqrt(np.average((errors - mean) ** 2, axis=0, weights=sizes) / (len(sizes) - 1))
    best = mean.argmin()
    chosen = best if loss.settings.rule == "cv" else np.argmax(mean <= mean[best] + error[best])
    return Tuning(float(grid[chosen]), {"curve_lam": grid, "curve_score": mean, "curve_se": error})


def _held_out_error(
    whole: Loss, folds: Sequence[SufficientStats], held_out: int, grid: np.ndarray
) -> np.ndarray:
    training = reduce(add, (fold for k, fold in enumerate(folds) if k != held_out))
    options, beta = whole.coordinates.scaling.options, np.zeros((len(grid), len(training.names)))
    if not (options.centre and constant_columns(training).all()):
        loss = replace(whole, coordinates=Coordinates.of_statistics(training, options))
        scaling = loss.coordinates.scaling
        beta = scaling.outward(loss.path(scaling.least_squares, grid)[0])
    intercept = (training.mean[-1] - beta @ training.mean[:-1]) * options.centre
    return folds[held_out].squared_error(beta, intercept) / folds[held_out].weight


def _held_out_deviance(whole: Loss, held_out: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Minus twice the mean log likelihood, of the penalised fits to the other rows' own y."""
    regression = whole.coordinates.regression
    coordinates = Coordinates(regression.take(np.flatnonzero(~held_out)), whole.settings.options)
    loss = replace(whole, coordinates=coordinates)
    fits = coordinates.outward(loss.path(loss.mean, grid, observed=True)[0])
    tested = regression.take(np.flatnonzero(held_out))
    assert tested.rows is not None
    return -2 * tested.law(fits).log_likelihood().sum(axis=1) / tested.rows.counts.sum()
