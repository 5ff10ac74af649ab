"""Check a reading of a trace against the observed response.

A trace does not record its design or its likelihood, and a wrong guess at either gives a
plausible but wrong result. So each guess must reproduce what the sampler saw. The tests rest on
what holds under any prior, or else allow for the prior that the draws reveal.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import xarray as xr

from ..design.families import GAUSSIAN, POISSON
from ..design.statistics import SufficientStats
from .containers import SAMPLE_DIMS, Groups
from .layout import flatten, per_block
from .specification import Rows, Specification

CHECKED_DRAWS = 32
# A score of this many standard errors contradicts a reading; its square is a decisive deviance.
LIMIT = 4.0
DECISIVE = LIMIT**2


def checked_draws(posterior: xr.Dataset, most: int = CHECKED_DRAWS) -> np.ndarray:
    total = posterior.sizes[SAMPLE_DIMS[0]] * posterior.sizes[SAMPLE_DIMS[1]]
    return np.linspace(0, total - 1, min(total, most)).astype(int)


def stored_log_likelihood(groups: Groups, response: str | None, rows: Rows) -> np.ndarray | None:
    """The trace's own, at the checked draws."""
    if response not in groups.variables("log_likelihood"):
        return None
    stored, posterior = groups["log_likelihood"], groups["posterior"]
    shape = posterior.sizes["chain"], posterior.sizes["draw"], len(rows.X)
    if stored[response].size != np.prod(shape):
        return None
    chain, draw = np.unravel_index(checked_draws(posterior), shape[:2])
    return flatten(stored, [str(response)])[chain, draw]


class Fit:
    """How well some of the draws fit y under one reading."""

    def __init__(self, specification: Specification, posterior: xr.Dataset, rows: Rows) -> None:
        assert rows.y is not None
        self.specification, self.rows, self.y = specification, rows, rows.y
        self.posterior, self.draws = posterior, checked_draws(posterior)
        self.eta = specification.linear_predictor(posterior, rows, self.draws)
        self.given = specification.parameter_draws(posterior, rows, self.draws)
        self.weights = np.ones(len(self.y)) if rows.weights is None else rows.weights
        self.family, self.used = specification.family, self.weights > 0
        self.is_complete = set(self.family.parameters) <= set(self.given)
        if self.family.discrete and not self.is_complete:
            self.family = POISSON
        self.residuals = self.y - self.family.mean(self.eta, self.given)

    @property
    def error(self) -> float:
        """The root mean squared residual."""
        return float(np.sqrt((self.residuals**2 @ self.weights).mean() / self.weights.sum()))

    @cached_property
    def misfit(self) -> float:
        """The mean deviance, up to a constant, with any noise level at its best."""
        if self.family.discrete:
            density = self.family.log_density(self.y, self.eta, self.given)
            return float(-2 * (np.maximum(density, -1e100) @ self.weights).mean())
        if self.family is GAUSSIAN:
            return float(2 * self.used.sum() * np.log(max(self.error, 1e-300)))
        error = (abs(self.residuals) @ np.sqrt(self.weights)).mean()
        return float(2 * self.used.sum() * np.log(max(error, 1e-300)))

    @cached_property
    def noise_ratio(self) -> float | None:
        """The squared residuals over what the model's sigma implies; None if it has none."""
        if "sigma" not in self.given or not self.is_complete:
            return None
        squares = ((self.residuals / self.given["sigma"]) ** 2)[:, self.used]
        if "nu" in self.given:
            nu = np.broadcast_to(self.given["nu"], self.eta.shape)[:, self.used]
            squares = (nu + 1) * squares / (nu + squares)
        return float(squares.mean())

    @cached_property
    def _noise_information(self) -> float:
        """The share of a Gaussian row's information on log sigma that each row holds."""
        nu = self.given.get("nu")
        return 1.0 if nu is None else float(np.mean(nu / (nu + 3)))

    @cached_property
    def noise_tightness(self) -> float:
        """The precision of log sigma given the residuals, over what the rows alone would give."""
        source = self.specification.parameters.get("sigma")
        if not isinstance(source, str) or len(self.draws) < CHECKED_DRAWS:
            return np.nan
        draws = checked_draws(self.posterior, 8 * CHECKED_DRAWS)
        eta = self.specification.linear_predictor(self.posterior, self.rows, draws)
        squares = (self.y - eta) ** 2 @ self.weights
        known = np.column_stack([np.ones(len(draws)), squares / max(squares.mean(), 1e-300)])
        log_sigma = np.log(per_block(self.posterior, source)[draws])
        variances = (log_sigma - known @ np.linalg.lstsq(known, log_sigma)[0]).var(axis=0)
        expected = 2 * self.used.sum() * self._noise_information
        return float((1 / np.maximum(variances, 1e-300)).sum() / expected)

    def noise_excess(self) -> float | None:
        """By how many standard errors the residuals exceed the model's own sigma.

        Given the coefficients, the sampler fitted sigma to these residuals, so under the right
        reading this is near zero whatever the prior on the coefficients.
        """
        if self.noise_ratio is None:
            return None
        gap = self.noise_ratio - 1
        excess = float(gap * np.sqrt(self.used.sum() / (2 * self._noise_information)))
        # A prior that holds sigma down also narrows it, by at least this much.
        return 0.0 if excess > 2 and self.noise_tightness > max(1 + 1.2 * gap, 1.4) else excess

    def shows_its_noise(self) -> bool:
        """Whether sigma has both the size of the residuals and the precision of a fit to them."""
        gap = np.inf if self.noise_ratio is None else abs(self.noise_ratio - 1)
        return bool(gap * np.sqrt(self.used.sum() / 2) < 2 and not self.noise_tightness < 1 / 3)

    def _scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's score and information in the linear predictor, averaged over the draws."""
        family = self.family
        if family.weight is not None:
            information = self.weights * family.weight(self.eta, self.given)
            step = family.working_response(self.y, self.eta, self.given) - self.eta
            return (information * step).mean(axis=0), information.mean(axis=0)
        residual, information = self.residuals.mean(axis=0), self.weights
        if family is not GAUSSIAN:
            scale = max(np.median(abs(residual)), 1e-300)
            information = information / (4 + (residual / scale) ** 2)
        information = information / max(information @ residual**2 / len(residual), 1e-300)
        return information * residual, information

    def overshoot(self) -> float:
        """By how many standard errors the predictions are too bold, or off in level.

        Shrinkage makes predictions too timid, never too bold; a wrong X does the opposite.
        """
        score, information = self._scores()
        eta = self.eta if self.rows.offset is None else self.eta - self._offset()
        level = eta @ information / information.sum()
        eta = eta - level[:, None]
        direction = eta.mean(axis=0)
        boldness = max(information @ direction**2, 1e-300)
        slope = -(score @ direction) / np.sqrt(boldness)
        # Where the level varies far less than the rows allow, a prior has set it. A count model
        # that predicts too little understates its information, by the score.
        precision = information.sum() + max(score.sum(), 0) * self.family.discrete
        is_pinned = len(eta) == CHECKED_DRAWS and level.var() * precision < 0.25
        if is_pinned or not self._has_level():
            return float(slope)
        return float(max(slope, abs(score.sum()) / np.sqrt(information.sum())))

    def _offset(self) -> np.ndarray:
        assert self.rows.offset is not None
        return self.rows.offset[self.draws] if self.rows.offset.ndim == 2 else self.rows.offset

    def _has_level(self) -> bool:
        return bool(self.specification.layout.intercept or (np.ptp(self.rows.X, axis=0) == 0).any())

    def improvement(self) -> float:
        """The score statistic for moving the coefficients, less what shrinkage could explain."""
        score, information = self._scores()
        block = np.zeros(len(score)) if self.rows.block is None else self.rows.block
        members = (block == number for number in np.unique(block))
        return sum(_score_statistic(self.rows.X[m], score[m], information[m]) for m in members)

    def reproduces(self, stored: np.ndarray) -> bool:
        """Whether it gives the trace's own pointwise log likelihood, to single precision."""
        if not self.is_complete:
            return False
        own = self.specification.log_likelihood(self.posterior, self.rows, self.draws)
        # Single precision loses digits to a large y: in its residual, or in its log factorial.
        size = abs(self.y) * np.log1p(abs(self.y)) if self.family.discrete else abs(self.y)
        slack = 5e-3 + 2e-6 * size / self.given.get("sigma", 1.0)
        # Samplers clip probabilities, which flattens the far tail.
        clipped = (self.family.link == "logit") & (np.maximum(own, stored) < -12)
        agrees = (abs(own - stored) <= slack + 5e-3 * abs(stored)) | clipped
        return bool(agrees.all())


def _score_statistic(X: np.ndarray, score: np.ndarray, information: np.ndarray) -> float:
    if len(X) <= X.shape[1] + 1:
        # Everything can be fitted, so the size of the residuals alone must tell.
        return np.inf
    root, X = np.sqrt(information), X - X.mean(axis=0)
    design = np.column_stack([X / np.maximum(abs(X).max(axis=0), 1e-300), np.ones(len(X))])
    design *= root[:, None]
    fitted = design @ np.linalg.lstsq(design, score / np.maximum(root, 1e-300))[0]
    return float(fitted @ fitted - design.shape[1])


def centred(fit: Fit) -> Fit | None:
    """The same reading for a model that centred X, unless X is centred already."""
    X = fit.rows.X
    shift = X.mean(axis=0) * (np.ptp(X, axis=0) > 0)
    if (abs(shift) <= 1e-6 * np.ptp(X, axis=0)).all():
        return None
    specification = replace(fit.specification, shift=shift.tolist())
    return Fit(specification, fit.posterior, fit.rows._replace(X=X - shift))


def is_contradicted(fit: Fit, has_other_terms: bool = False) -> bool:
    """Whether the draws cannot have been fitted to y with this X."""
    if has_other_terms:
        # Terms that we cannot see spoil the level and the noise, so only a gross miss counts.
        eta = fit.eta + fit.family.level(fit.y, fit.eta.mean(axis=0), fit.given)
        residuals = fit.y - fit.family.mean(eta, fit.given)
        return bool(np.sqrt(np.mean(residuals**2)) > 2 * fit.y.std())
    excess = fit.noise_excess()
    if excess is None:
        return fit.overshoot() > LIMIT
    return excess > 2 and fit.improvement() > 10


def fits_once_standardised(fit: Fit) -> bool:
    spread = fit.rows.X.std(axis=0)
    X = (fit.rows.X - fit.rows.X.mean(axis=0)) / np.where(spread > 0, spread, 1)
    return not is_contradicted(Fit(fit.specification, fit.posterior, fit.rows._replace(X=X)))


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
