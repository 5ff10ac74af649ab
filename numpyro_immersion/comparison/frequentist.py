"""Least squares and the bootstrap lasso, as traces whose quantiles are their intervals."""

from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
from scipy import stats

from ..coordinates import Coordinates
from ..design.scaling import Options, Scaling
from ..design.statistics import SufficientStats, fold_labels, summarise_folds
from ..design.tables import TableLike
from ..immersion.loss import ESTIMATE_TOLERANCE, Loss
from ..immersion.settings import Settings, read_lam
from ..immersion.structure import Structure
from ..immersion.tuning import tune
from ..models.exact import check_draws, sample_conjugate
from ..penalties import Lasso
from ..reference.wide import sparse_pilot
from ..result import FIT, fitted_trace
from ..traces.containers import Trace, unpack
from .regression import Seed, check_regression, in_user_units, read_data

CHUNK_ENTRIES = 2**20
LEAST_SQUARES = "least squares"


def least_squares(
    X: TableLike | SufficientStats,
    y: TableLike = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = 0,
    intercept: bool = True,
) -> Trace:
    """Least squares: the exact estimate, and draws from its t distribution.

    The draws are those of `sample_conjugate`, so their quantiles are the usual confidence
    intervals, to within Monte Carlo error.
    """
    data = read_data(X, y)
    scaling = Scaling(data.stats, Options(centre=intercept))
    if scaling.residual_df < 1:
        raise ValueError(
            f"Least squares leaves no residuals with {scaling.geometry.size} predictors and "
            f"{scaling.n} rows. Use a method that shrinks, such as the horseshoe."
        )
    groups = unpack(
        sample_conjugate(X, y, draws=draws, chains=chains, seed=seed, intercept=intercept)
    )
    groups.datasets[FIT] = groups[FIT].assign_attrs(method=LEAST_SQUARES)
    return groups.pack()


def t_half_widths(scaling: Scaling, coverage: float) -> np.ndarray:
    """Half the length of each exact least-squares interval.

    It is 0 for a constant column, and infinite for one that is a combination of others.
    """
    errors = np.linalg.norm(scaling.outward(scaling.whitening), axis=0)
    errors *= scaling.least_squares_noise() / np.sqrt(scaling.n)
    errors[scaling.aliases().any(axis=0) & ~scaling.constant] = np.inf
    return stats.t.ppf((1 + coverage) / 2, scaling.residual_df) * errors


def bootstrap_lasso(
    X: TableLike,
    y: TableLike = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = 0,
    lam: str | float = "cv",
    threshold: float | None = None,
    folds: int | TableLike = 10,
    intercept: bool = True,
    standardize: bool = True,
) -> Trace:
    """The lasso, with the thresholded residual bootstrap of Chatterjee & Lahiri (2011).

    The lasso's small coefficients are set to zero, the residuals of that fit are resampled, and
    the lasso is refitted to each resample at the same lam. A draw is the estimate minus one
    refit's error, so the draws' quantiles are the basic bootstrap interval. `summary` gives, as
    `inclusion`, the share of refits that select each predictor.

    Parameters
    ----------
    X, y
        The predictors and the response. A factor is selected as a whole.
    draws, chains, seed
        There are draws * chains independent resamples.
    lam, folds, standardize
        As in `immerse`; "auto" means "cp".
    threshold
        Coefficients under this many times sigma / sqrt(n), on columns of unit variance, are set to
        zero. By default sqrt(log(n)); 0 gives the plain residual bootstrap.
    intercept
        Whether there is one; it is never penalised.

    References
    ----------
    Chatterjee and Lahiri (2011), Journal of the American Statistical Association 106, 608-625.
    """
    rule = read_lam(lam)
    statistics, table, y = read_data(X, y)
    if table is None:
        raise ValueError("The bootstrap resamples rows. Pass X and y themselves.")
    n, p = table.values.shape
    check_draws(draws, chains, p)
    threshold = np.sqrt(np.log(n)) if threshold is None else threshold
    if not isinstance(threshold, Real) or not 0 <= float(threshold) < np.inf:
        raise ValueError(f"threshold must be a number of at least 0; got {threshold!r}.")
    rng = np.random.default_rng(seed)
    if rule in ("cv", "cv-1se"):
        labels = fold_labels(folds, n, int(rng.integers(2**63)), table.index)
        statistics = summarise_folds(table, y, None, labels)
    factors = pd.factorize(np.array(table.coding.sources))[0] if table.coding.levels else None
    settings = Settings(
        Lasso(),
        Structure(np.ones(p), factors, []),
        "cp" if rule == "auto" else rule,
        standardize=bool(standardize),
    )
    options = replace(settings.options, centre=bool(intercept))
    scaling = Coordinates.of_statistics(statistics, options).scaling
    check_regression(scaling)
    coordinates = Coordinates.of_statistics(
        statistics, options, scaling.outward(scaling.least_squares)[None]
    )
    noise = sparse_pilot(scaling).sigma if scaling.wide else scaling.least_squares_noise()
    loss, geometry = Loss(coordinates, settings, noise / np.sqrt(n)), scaling.geometry
    lam = tune(loss, None).lam
    fit = loss.path(scaling.least_squares, np.array([lam]), ESTIMATE_TOLERANCE)[0][0]
    df = max(n - bool(intercept) - np.count_nonzero(fit), 1)
    sigma = scaling.noise(float(scaling.mean_squared_error(fit)), df)
    size = geometry.magnitude(fit * np.sqrt(geometry.diagonal / geometry.group_sizes))
    centre = np.where(size >= threshold * sigma / np.sqrt(n), fit, 0.0)

    rows = scaling.columns_inward(table.values - scaling.centre)
    shifts, mean_errors, spreads = _resample(rows, y - rows @ centre, draws * chains, rng)
    refits = loss.solve(
        replace(loss.problem(centre + shifts, lam), start=centre, label="resamples")
    ).coefficients
    samples = in_user_units(scaling, fit - (refits - centre), -mean_errors)
    samples["sigma"] = sigma / spreads
    selected = scaling.support(refits)
    if (column := scaling.intercept_column()) is not None:
        selected[:, column] = True
    return fitted_trace(
        "bootstrap lasso",
        {name: a.reshape(chains, draws, *a.shape[1:]) for name, a in samples.items()},
        statistics,
        y=y,
        index=table.index,
        estimate=in_user_units(scaling, fit, np.zeros(())) | {"sigma": sigma},
        selected=selected.reshape(chains, draws, p),
        attrs={"lam": lam, "threshold": float(threshold)},
    )


def _resample(
    rows: np.ndarray, residuals: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each resample's least-squares fit, its mean, and its spread over that of the residuals.

    The lasso of a response is the projection of its least-squares fit, so nothing else is needed.
    """
    n, residuals = len(rows), residuals - residuals.mean()
    lengths = np.linalg.norm(rows, axis=0)
    inverse = np.linalg.pinv(rows / lengths, rcond=1e-7).T / lengths
    parts, length = [], max(CHUNK_ENTRIES // n, 1)
    for first in range(0, count, length):
        noise = residuals[rng.integers(n, size=(min(length, count - first), n))]
        spread = np.sqrt(np.einsum("ij,ij->i", noise, noise) / (residuals @ residuals))
        parts.append((noise @ inverse, noise.mean(axis=1), spread))
    shifts, means, spreads = map(np.concatenate, zip(*parts))
    # A resample of nothing but zero residuals must not make sigma infinite.
    return shifts, means, np.maximum(spreads, 1 / n)
