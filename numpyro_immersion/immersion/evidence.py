"""From a regression to its loss and its reference, by what is known of it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..coordinates import Coordinates
from ..design.limits import check_predictors
from ..design.statistics import SufficientStats
from ..families import GAUSSIAN
from ..reference import Reference
from ..reference.likelihood import maximum_likelihood
from ..reference.linear import least_squares
from ..reference.mixed import marginal_fit
from ..reference.wide import double_selection, sparse_pilot
from ..regression import Regression, Rows
from ..traces.diagnostics import diagnose
from .loss import Loss
from .settings import Settings

# The draws' own covariance is used when they are this many times the coefficients, in effect.
DRAWS_PER_COEFFICIENT, FEWEST_DRAWS, COVARIANCE_FOLDS = 10, 10, 5


class Evidence(NamedTuple):
    loss: Loss
    reference: Reference | None = None
    # How far a change of each coefficient moves the free parameters and then the random effects.
    follow: np.ndarray | None = None
    # The design by which a change of the coefficients changes the fit, once all else has followed,
    # in standard deviations of the noise. None where that is the loss's own.
    residual_design: np.ndarray | None = None


def gather_evidence(
    regression: Regression,
    settings: Settings,
    folds: np.ndarray | None,
    followers: np.ndarray,
    *,
    calibrate: bool = True,
) -> Evidence:
    """`followers` holds the draws of the variables that may move with the coefficients.

    Without `calibrate`, no reference is made that the loss does not need.
    """
    rows = regression.rows
    if regression.family is None:
        return _from_draws(regression, settings, followers)
    if rows is not None and (rows.effects or rows.has_unknown_terms) and not regression.is_block:
        coordinates = Coordinates(regression, settings.options)
        if rows.has_unknown_terms or coordinates.scaling.wide:
            return _from_draws(regression, settings, followers)
        return _from_marginal(coordinates, settings, folds)
    coordinates = Coordinates(
        regression, settings.options, folds if regression.is_quadratic else None
    )
    scaling = coordinates.scaling
    is_complete = regression.has_response and not (rows and rows.has_unknown_terms)
    calibrate &= is_complete and not (regression.pooled and scaling.wide)
    reference, noise = None, None
    if not regression.is_quadratic:
        assert rows is not None
        reference = maximum_likelihood(coordinates) if calibrate and not scaling.wide else None
        noise = 1 / np.sqrt(rows.counts.sum())
    elif is_complete and scaling.wide and not regression.pooled:
        pilot = sparse_pilot(scaling)
        reference = double_selection(coordinates, pilot) if calibrate else None
        noise = pilot.sigma / np.sqrt(scaling.n)
    elif regression.family.name == "student_t":
        reference = maximum_likelihood(coordinates) if calibrate else None
    elif is_complete and not scaling.wide:
        reference = least_squares(coordinates) if calibrate else None
        noise = scaling.least_squares_noise() / np.sqrt(scaling.n)
    loss = Loss(coordinates, settings, noise or 0.0)
    if regression.pooled or noise is None:
        loss = replace(loss, noise=_noise_of(loss, None if regression.pooled else reference))
    if reference is not None and not regression.pooled:
        loss = replace(loss, inflation=reference.variance_ratios()[: regression.beta.shape[1]])
    return Evidence(loss, reference, coordinates.follow)


def _noise_of(loss: Loss, reference: Reference | None) -> float:
    """That for which the reference, or else the draws, have the covariance noise^2 C^-1."""
    regression, scaling = loss.coordinates.regression, loss.coordinates.scaling
    p = regression.beta.shape[1]
    if reference is not None:
        root = reference.model_root[:, :p]
    else:
        draws = regression.beta[:: -(-len(regression.beta) // 4096)]
        root = (draws - draws.mean(axis=0)) / np.sqrt(max(len(draws) - 1, 1))
    if total := loss.geometry.quadratic_form(scaling.inward(root)).sum():
        return float(np.sqrt(total / min(loss.coordinates.size, scaling.n)))
    if loss.is_exact:
        return loss.noise
    sigma = regression.parameters.get("sigma")
    return float(np.mean(sigma.typical**-2.0) ** -0.5 / np.sqrt(scaling.n)) if sigma else 0.0


def _from_marginal(
    coordinates: Coordinates, settings: Settings, folds: np.ndarray | None
) -> Evidence:
    regression, fit = coordinates.regression, marginal_fit(coordinates)
    assert regression.rows is not None
    p, n, height = regression.beta.shape[1], regression.rows.n, len(fit.design)
    # Scaled so that, without random effects, a Gaussian model's loss would be the usual one.
    design, response = (a * fit.sigma * np.sqrt(height / n) for a in (fit.design, fit.response))
    rows = Rows(design[:, :p], design[:, p:], height, response)
    if folds is not None:
        folds = np.resize(folds, height)
    marginal = Coordinates(
        replace(regression, family=GAUSSIAN, parameters={}, rows=rows), settings.options, folds
    )
    both = np.hstack([np.eye(p), marginal.follow])
    loss = Loss(marginal, settings, fit.sigma / np.sqrt(n), fit.reference.variance_ratios()[:p])
    follow = np.hstack([marginal.follow, -both @ fit.absorbed.T])
    return Evidence(loss, fit.reference, follow, fit.design[: regression.rows.X.shape[0]] @ both.T)


def _from_draws(regression: Regression, settings: Settings, followers: np.ndarray) -> Evidence:
    beta, p = regression.beta, regression.beta.shape[1]
    if len(np.unique(beta.sum(axis=1))) < FEWEST_DRAWS:
        raise ValueError(
            f"Without the likelihood, the loss comes from the spread of the draws, and there are "
            f"under {FEWEST_DRAWS} different ones. Sample more, or pass the model as model=."
        )
    check_predictors(p)
    mean, sd = beta.mean(axis=0), beta.std(axis=0, ddof=1)
    sd = np.where(sd > 0, sd, 1e-6 * abs(mean))
    scale = np.divide(1, sd, out=np.zeros(p), where=sd > 0)
    standard = (beta - mean) * scale
    values, vectors = np.linalg.eigh(_correlations(standard, regression.chains))
    root = vectors / np.sqrt(values.clip(min=1e-8)) * scale[:, None]
    n = max(regression.rows.n if regression.rows else regression.observations, p + 2)
    stats = SufficientStats(
        n, 1.0, np.zeros(p + 1), np.pad(root @ root.T, (0, 1)), regression.coding
    )
    loss = Loss(
        Coordinates.of_statistics(stats, replace(settings.options, centre=False), beta),
        settings,
        1.0,
    )
    moving = np.hstack([regression.free, followers])
    follow = np.linalg.lstsq(standard, moving - moving.mean(axis=0))[0] * scale[:, None]
    residual_design = None
    if regression.rows is not None and regression.is_quadratic and "sigma" in regression.parameters:
        rows = regression.rows
        residual_design = (
            rows.X + rows.free @ follow[:, : regression.free.shape[1]].T
        ) / regression.parameters["sigma"].typical[:, None]
    return Evidence(loss, None, follow, residual_design)


def _correlations(standard: np.ndarray, chains: int) -> np.ndarray:
    """With few effective draws, the sample's least eigenvalues are far too small. Each direction's
    variance then comes from other draws than those that found it (Lam, 2016).
    """
    count, p = standard.shape
    ess = diagnose(standard[:, :: -(-p // 32)].reshape(chains, count // chains, -1)).ess_bulk
    if np.fmin(np.median(ess), count) >= DRAWS_PER_COEFFICIENT * p:
        return standard.T @ standard / (count - 1)
    total = np.zeros((p, p))
    for held_out in np.array_split(np.arange(count), COVARIANCE_FOLDS):
        rest = np.delete(standard, held_out, axis=0)
        values, vectors = np.linalg.eigh(rest.T @ rest)
        variances = ((standard[held_out] @ vectors) ** 2).mean(axis=0)
        # The directions that those draws do not span at all are alike.
        unseen = values <= 1e-12 * values[-1]
        variances[unseen] = variances[unseen].sum() / max(unseen.sum(), 1)
        total += vectors * variances @ vectors.T
    return total / COVARIANCE_FOLDS
