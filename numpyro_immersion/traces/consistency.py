"""Check a reading of a trace against the observed response.

A trace does not record its design or its likelihood, and a wrong guess at either gives a
plausible but wrong result. So each guess must reproduce what the sampler saw.
"""

from dataclasses import replace

import numpy as np
import xarray as xr

from ..design.families import GAUSSIAN
from ..design.statistics import SufficientStats
from .containers import SAMPLE_DIMS
from .specification import Rows, Specification

CHECKED_DRAWS = 32


def checked_draws(posterior: xr.Dataset, most: int = CHECKED_DRAWS) -> np.ndarray:
    total = posterior.sizes[SAMPLE_DIMS[0]] * posterior.sizes[SAMPLE_DIMS[1]]
    return np.linspace(0, total - 1, min(total, most)).astype(int)


class Fit:
    """How well some of the draws fit y under one reading."""

    def __init__(self, specification: Specification, posterior: xr.Dataset, rows: Rows) -> None:
        assert rows.y is not None
        self.specification, self.rows, self.y = specification, rows, rows.y
        self.posterior, self.draws = posterior, checked_draws(posterior)
        self.eta = specification.linear_predictor(posterior, rows, self.draws)
        self.given = specification.parameter_draws(posterior, rows, self.draws)
        self.weights = np.ones(len(self.y)) if rows.weights is None else rows.weights
        self.residuals = self.y - specification.family.mean(self.eta, self.given)

    @property
    def error(self) -> float:
        """The root mean squared residual."""
        return float(np.sqrt((self.residuals**2 @ self.weights).mean() / self.weights.sum()))

    def noise_excess(self) -> float | None:
        """By how many standard errors the residuals exceed the model's own sigma.

        Given the coefficients, the sampler fitted sigma to these residuals, so under the right
        reading this is near zero whatever the prior on the coefficients.
        """
        if self.specification.family is not GAUSSIAN or "sigma" not in self.given:
            return None
        used = self.weights > 0
        squares = ((self.residuals / self.given["sigma"])[:, used] ** 2).sum(axis=1)
        return float((squares.mean() - used.sum()) / np.sqrt(2 * used.sum()))

    def _scores(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean linear predictor, and each row's score and information at it."""
        family, eta = self.specification.family, self.eta.mean(axis=0)
        given = {role: values.mean(axis=0) for role, values in self.given.items()}
        residual = family.working_response(self.y, eta, given) - eta
        if family.weight is not None:
            information = self.weights * family.weight(eta, given)
        else:
            information = self.weights
            if "nu" in given and "sigma" in given:
                information = information / (given["nu"] + (residual / given["sigma"]) ** 2)
            information = information / max(information @ residual**2 / len(eta), 1e-300)
        return eta, information * residual, information

    def overshoot(self) -> float:
        """By how many standard errors the predictions are too bold, or off in level.

        Shrinkage makes predictions too timid, never too bold; a wrong X does the opposite.
        """
        eta, score, information = self._scores()
        if self.rows.offset is not None:
            eta = eta - np.atleast_2d(self.rows.offset).mean(axis=0)
        eta = eta - information @ eta / information.sum()
        slope = -(score @ eta) / np.sqrt(max(information @ eta**2, 1e-300))
        level = abs(score.sum()) / np.sqrt(information.sum())
        return float(max(slope, level if self.specification.layout.intercept else 0.0))

    def improvement(self) -> float:
        """The score statistic for moving the coefficients, less what shrinkage could explain."""
        _, score, information = self._scores()
        root = np.sqrt(information)
        X = self.rows.X - self.rows.X.mean(axis=0)
        design = np.column_stack([X / np.maximum(abs(X).max(axis=0), 1e-300), np.ones(len(X))])
        design *= root[:, None]
        target = score / np.maximum(root, 1e-300)
        fitted = design @ np.linalg.lstsq(design, target)[0]
        return float(fitted @ fitted - min(design.shape))

    def reproduces(self, stored: np.ndarray) -> bool:
        """Whether it gives the trace's own pointwise log likelihood, to single precision."""
        if not set(self.specification.family.parameters) <= set(self.given):
            return False
        own = self.specification.log_likelihood(self.posterior, self.rows, self.draws)
        return bool(np.allclose(own, stored, rtol=5e-3, atol=5e-3))


def best_reading(
    specification: Specification, posterior: xr.Dataset, rows: Rows, intercepts: list[str]
) -> Fit:
    """The best fit with X as given or centred, and with or without each possible intercept."""
    varying = np.ptp(rows.X, axis=0) > 0
    shift = rows.X.mean(axis=0) * varying
    readings = [(specification, rows)]
    if (abs(shift) > 1e-9 * np.ptp(rows.X, axis=0)).any():
        centred = replace(specification, shift=shift.tolist())
        readings.append((centred, rows._replace(X=rows.X - shift)))
    readings += [
        (replace(reading, layout=replace(reading.layout, intercept=name)), reading_rows)
        for name in intercepts
        for reading, reading_rows in readings
    ]
    fits = (Fit(reading, posterior, reading_rows) for reading, reading_rows in readings)
    return min(fits, key=lambda fit: fit.error)


def is_contradicted(fit: Fit, has_other_terms: bool) -> bool:
    """Whether the draws cannot have been fitted to y with this X."""
    if has_other_terms:
        # Terms that we cannot see spoil the level and the noise, so only a gross miss counts.
        level = np.mean(fit.residuals) * (not fit.specification.family.discrete)
        return bool(np.sqrt(np.mean((fit.residuals - level) ** 2)) > 2 * fit.y.std())
    excess = fit.noise_excess()
    if excess is None:
        return fit.overshoot() > 4
    return excess > 2 and fit.improvement() > 10


def fits_once_standardised(fit: Fit) -> bool:
    spread = fit.rows.X.std(axis=0)
    X = (fit.rows.X - fit.rows.X.mean(axis=0)) / np.where(spread > 0, spread, 1)
    return not is_contradicted(Fit(fit.specification, fit.posterior, fit.rows._replace(X=X)), False)


def against_statistics(
    specification: Specification, posterior: xr.Dataset, stats: SufficientStats
) -> tuple[Specification, SufficientStats]:
    """The same check where only sufficient statistics are at hand."""
    layout, draws = specification.layout, checked_draws(posterior)
    beta, intercept = (
        layout.read_coefficients(posterior)[draws, 0],
        layout.read_intercept(posterior),
    )
    level = np.zeros(len(beta)) if intercept is None else intercept[draws, 0]
    shift = np.append(stats.mean[:-1], 0)
    as_given = stats.squared_error(beta, level)
    centred = stats.squared_error(beta, level - beta @ shift[:-1])
    if centred.mean() < as_given.mean():
        specification = replace(specification, shift=shift[:-1].tolist())
        folds = tuple(replace(fold, mean=fold.mean - shift) for fold in stats.folds)
        stats, as_given = replace(stats, mean=stats.mean - shift, folds=folds), centred
    given = specification.parameter_draws(posterior, Rows(beta), draws)
    if specification.family is GAUSSIAN and "sigma" in given:
        excess = (np.mean(as_given / given["sigma"][:, 0] ** 2) - stats.n) / np.sqrt(2 * stats.n)
        if excess > 4:
            raise ValueError(
                "These statistics cannot be those of the model's data: the draws' residuals are "
                "larger than their sigma allows. Check the columns, and any scaling of X or y."
            )
    return specification, stats
