"""Choose lam by K-fold cross-validation, from the statistics of each fold."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from ..design.scaling import constant_columns
from ..design.statistics import SufficientStats
from .projector import Projector
from .tuning import Tuning, largest_useful_lam

GRID_SIZE = 100


def cross_validate(
    rule: str, projector: Projector, folds: Sequence[SufficientStats], grid: np.ndarray | None
) -> Tuning:
    """The curve and the two choices of `cv.glmnet`. Each training set is scaled afresh."""
    scaling = projector.scaling
    if grid is None:
        top = largest_useful_lam(projector, scaling.least_squares) or 1.0
        bottom = top * (1e-2 if scaling.wide else 1e-4)
        if not scaling.wide:
            # With little noise, the best lam lies far below the largest.
            noise = 2 * scaling.least_squares_noise() / np.sqrt(scaling.n)
            bottom = min(bottom, 0.1 * noise * np.sqrt(scaling.geometry.diagonal.min()))
        grid = np.geomspace(top, bottom, GRID_SIZE)
    errors = np.array([_held_out_error(projector, folds, k, grid) for k in range(len(folds))])
    sizes = [fold.weight for fold in folds]
    mean = np.average(errors, axis=0, weights=sizes)
    error = np.sqrt(np.average((errors - mean) ** 2, axis=0, weights=sizes) / (len(folds) - 1))
    best = mean.argmin()
    chosen = best if rule == "cv" else np.argmax(mean <= mean[best] + error[best])
    curve = {"curve_lam": grid, "curve_score": mean, "curve_se": error}
    return Tuning(float(grid[chosen]), float(grid[chosen]), curve)


def _held_out_error(
    whole: Projector, folds: Sequence[SufficientStats], held_out: int, grid: np.ndarray
) -> np.ndarray:
    training = reduce(add, (fold for k, fold in enumerate(folds) if k != held_out))
    options = whole.scaling.options
    beta = np.zeros((len(grid), len(training.names)))
    if not (options.centre and constant_columns(training).all()):
        projector = whole.recipe.projector(training, options.centre, options.gain)
        beta = projector.scaling.outward(projector.path(projector.scaling.least_squares, grid))
    intercept = (training.mean[-1] - beta @ training.mean[:-1]) * options.centre
    return options.gain * folds[held_out].squared_error(beta, intercept) / folds[held_out].weight
