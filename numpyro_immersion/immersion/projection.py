"""Tune and project the draws of one coefficient vector."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ..penalties import PrunedLasso
from ..penalties.pruned import refit_on_support
from ..regression import Regression
from .evidence import Evidence
from .loss import ESTIMATE_TOLERANCE, EXACT_TOLERANCE, Loss, as_points, values
from .tuning import Tuning, tune

PROGRESS_DELAY = 3
# The rise in deviance is measured on this many draws.
DEVIANCE_DRAWS = 128


class Projection(NamedTuple):
    evidence: Evidence
    tuning: Tuning
    beta: np.ndarray
    moves: np.ndarray  # of the free parameters and then the random effects, for each draw
    estimate: np.ndarray  # the coefficients and the free parameters
    residual: np.ndarray
    iterations: np.ndarray
    widening: np.ndarray  # the factor on each draw's dispersion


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


def project_draws(
    regression: Regression, evidence: Evidence, folds: np.ndarray | None, bar: tqdm
) -> Projection:
    loss, (count, p) = evidence.loss, regression.beta.shape
    coordinates, tuning = loss.coordinates, tune(loss, folds)
    own, size, is_pruned = (
        coordinates.regression,
        coordinates.size,
        isinstance(loss.settings.penalty, PrunedLasso),
    )
    estimate = (
        None if is_pruned else loss.path(loss.mean, np.array([tuning.lam]), ESTIMATE_TOLERANCE)[0]
    )
    needs_loss = bool(regression.family and regression.family.dispersion)
    beta, beside = np.empty((count, p)), np.empty((count, len(loss.mean) - size))
    residual, iterations, lost, kept = (
        np.empty(count),
        np.empty(count, "int32"),
        np.zeros(count),
        np.zeros(size),
    )
    for draws in loss.chunks():
        dense = coordinates.inward(own.beta[draws], own.free[draws])
        problem = loss.problem(dense, tuning.lam, draws)
        if estimate is not None:
            problem = replace(problem, start=estimate[0, :size])
        u, residual[draws], iterations[draws] = loss.solve(problem)
        beta[draws], kept = coordinates.scaling.outward(u), kept + np.count_nonzero(u, axis=0)
        beside[draws] = 0 if problem.exact is None else problem.exact.free - dense[:, size:]
        if needs_loss:
            lost[draws] = values(
                problem, u if problem.exact is None else as_points(problem, dense, u)
            )
        bar.update(len(dense))
    if estimate is None:
        estimate = refit(loss, loss.mean[None], kept[None] > count / 2)
    mean = coordinates.scaling.outward(estimate[:, :size])

    def moves(dense: np.ndarray, sparse: np.ndarray, own_moves: np.ndarray) -> np.ndarray:
        assert evidence.follow is not None
        result = sparse @ evidence.follow - dense @ evidence.follow
        return result + coordinates.free_change(own_moves) if loss.is_exact else result

    moved = moves(regression.beta, beta, beside)
    shift = moves(regression.mean[None, :p], mean, estimate[:, size:] - loss.mean[size:])[0]
    point = np.r_[mean[0], regression.mean[p:] + shift[: regression.free.shape[1]]]
    factor = (
        widening(regression, evidence, np.arange(count), beta, beside, lost)
        if needs_loss
        else np.ones(count)
    )
    if regression.intercept_column:
        column, value = regression.intercept_column
        beta[:, column], point[column] = moved[:, 0] / value, point[p] / value
        moved, point = moved[:, 1:], point[:p]
    return Projection(evidence, tuning, beta, moved, point, residual, iterations, factor)


def refit(
    loss: Loss, dense: np.ndarray, support: np.ndarray, draws: slice | np.ndarray | None = None
) -> np.ndarray:
    """Each dense point's projection onto a support, without shrinkage."""
    problem = replace(
        loss.problem(dense, 2 * loss.noise, draws), factors=np.where(support, 0.0, np.inf)
    )
    return as_points(
        problem,
        dense,
        refit_on_support(replace(problem, tolerance=EXACT_TOLERANCE)).coefficients,
    )


def widening(
    regression: Regression,
    evidence: Evidence,
    draws: np.ndarray,
    beta: np.ndarray,
    beside: np.ndarray,
    lost: np.ndarray,
) -> np.ndarray:
    """The noise takes up each draw's loss, as far as that shows in the fit to y.

    What a draw loses by dropping its own noise, and its estimate's, leaves the residuals as they
    were. Counting that would double sigma^2 when half as many predictors as rows are dropped.
    """
    loss, family = evidence.loss, regression.family
    assert family is not None
    if family.dispersion not in regression.parameters or not lost.any():
        return np.ones(len(lost))
    coordinates, parameter = loss.coordinates, regression.parameters[str(family.dispersion)]
    some = np.linspace(
        0, len(beta) - 1, min(len(beta), DEVIANCE_DRAWS if loss.is_exact else 512)
    ).astype(int)
    scaling, rows, share = coordinates.scaling, regression.rows, 1.0
    if loss.is_exact and regression.has_response:
        dense = coordinates.inward(regression.beta[draws[some]], regression.free[draws[some]])
        sparse = np.hstack(
            [scaling.inward(beta[some]), dense[:, coordinates.size :] + beside[some]]
        )
        rise = 2 * loss.divergence(dense, draws[some], observed=True).value(
            np.arange(len(some)), sparse
        )
        share = rise.mean() / max(lost[some].mean(), 1e-300)
    elif scaling.response_variance:
        after, before = (
            scaling.mean_squared_error(scaling.inward(b)).mean()
            for b in (beta[some], regression.beta[draws[some]])
        )
        share = (after - before) / max(lost[some].mean(), 1e-300)
    logs = parameter.draws[draws] @ parameter.design.mean(axis=0)
    dispersion, information = np.exp(logs + parameter.offset.mean()), 1.0
    if not regression.is_quadratic:
        information = regression.mean_information()
    if evidence.residual_design is not None:
        root = np.linalg.qr(evidence.residual_design, mode="r")
        assert rows is not None
        lost = (((beta - regression.beta[draws]) @ root.T) ** 2).sum(axis=1) / rows.counts.sum()
        lost *= np.exp(2 * (logs.mean() - logs)) if regression.is_quadratic else 1
    elif regression.is_quadratic:
        precision = np.exp(-2 * logs) if len(parameter.offset) > 1 else dispersion**-2
        lost = lost * precision * scaling.stats.weight / scaling.n
    elif not loss.is_exact:
        return np.ones(len(lost))
    lost = lost.clip(min=0) * family.noise_per_loss(regression.given())
    return family.widening(np.clip(share, 0, 1) * lost, dispersion, information)
