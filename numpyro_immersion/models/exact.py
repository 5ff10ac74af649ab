"""Exact, independent draws from the conjugate posterior."""

import json
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from ..design.families import GAUSSIAN
from ..design.limits import check_entries
from ..design.scaling import Options, Scaling
from ..design.statistics import SufficientStats, summarise_rows
from ..design.tables import TableLike, read_table, read_vector, read_weights
from ..errors import caution
from ..solver import Geometry
from ..threads import blas_for
from ..traces.containers import Trace
from ..traces.fitted import fitted_trace
from .conjugate import check_prior
from .pilot import Noise, sparse_pilot
from .sandwich import Influence, influence, sandwich_noise

# With more predictors than rows, the prior sd of a standardised coefficient, in sds of y.
WIDE_PRIOR_SD = 3.0


class _Normal(NamedTuple):
    mean: np.ndarray
    noise: np.ndarray  # draws with mean zero, for sigma = 1


def check_draws(draws: int, chains: int, width: int) -> None:
    for name, value in {"draws": draws, "chains": chains}.items():
        if not isinstance(value, int | np.integer) or value < 1:
            raise ValueError(f"{name} must be a positive whole number; got {value!r}.")
    check_entries(int(draws) * int(chains), width)


def sample_conjugate(
    X: TableLike | SufficientStats,
    y: TableLike = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    seed: int | np.random.Generator | None = 0,
    intercept: bool = True,
    weights: TableLike = None,
    prior_precision: float = 0.0,
    b1: float = 0.0,
    b2: float = 0.0,
    robust: bool = False,
    log_likelihood: bool = False,
) -> Trace:
    """Draw exactly from the posterior of `conjugate_model`.

    Under the default flat prior the marginals are the least-squares t distributions. When least
    squares would leave no residuals (p >= n - 1), the prior becomes a wide normal and sigma comes
    from a sparse pilot fit; those draws are meant for `immerse`.

    Parameters
    ----------
    X, y
        The predictors and the response, or `SufficientStats` in place of both. Text and categorical
        columns are dummy-coded. A single column of ones is taken as the intercept.
    draws, chains, seed
        The draws are independent; chains only give the trace its usual shape.
    intercept, prior_precision, b1, b2
        As in `conjugate_model`.
    weights
        Row i has variance sigma^2 / weights[i].
    robust
        Whether to give the draws a sandwich covariance (HC3) in place of the model's, so that
        intervals hold when the noise varies from row to row. It needs the rows, more of them than
        predictors, and the flat prior.
    log_likelihood
        Whether to store the pointwise log likelihood, for `arviz.loo`.

    Returns
    -------
    trace
        A trace with `beta` along `feature`, `intercept` and `sigma`.
    """
    check_prior(prior_precision, b1, b2)
    if robust and (isinstance(X, SufficientStats) or prior_precision or b1 or b2):
        raise ValueError(
            "robust=True needs the rows of X and the flat prior. Pass X and y themselves, and "
            "leave out prior_precision, b1 and b2."
        )
    table = None
    if isinstance(X, SufficientStats):
        if y is not None or weights is not None or log_likelihood:
            raise ValueError("y, weights and log_likelihood need the rows of X, not statistics.")
        stats = X
        check_draws(draws, chains, len(stats.names))
    elif y is None:
        raise ValueError("y is missing. Pass the response after X.")
    else:
        table = read_table(X)
        check_draws(draws, chains, table.values.shape[1])
        y, weights = read_vector(y, "y", table), read_weights(weights, table)
        stats = summarise_rows(table, y, weights)
        if not robust and y.any() and not y.all() and np.isin(y, (0, 1)).all():
            caution(
                "y is all zeros and ones, but this model is Gaussian. Fit a logistic regression "
                "with NumPyro, PyMC or Bambi; or pass robust=True for a linear probability model."
            )

    total = draws * chains
    prior = {"prior_precision": float(prior_precision), "b1": float(b1), "b2": float(b2)}
    with blas_for(len(stats.names)):
        scaling = Scaling(stats, Options(centre=intercept))
        if not prior_precision:
            scaling.report_ties(scaling.intercept_column())
        rows = influence(scaling, table.values, y, weights) if robust and table else None
        samples, estimate, noise = _draw(scaling, total, np.random.default_rng(seed), rows, **prior)

    pointwise = None
    if log_likelihood and table is not None:
        check_entries(total, len(y), "rows")
        precision = np.ones(len(y)) if weights is None else weights
        given = {
            "sigma": samples["sigma"][:, None] / np.sqrt(np.where(precision > 0, precision, 1))
        }
        mean = samples["beta"] @ table.values.T + np.reshape(samples.get("intercept", 0), (-1, 1))
        pointwise = GAUSSIAN.log_density(y, mean, given)
        pointwise = (pointwise * (precision > 0)).reshape(chains, draws, -1)
    samples = {name: a.reshape(chains, draws, *a.shape[1:]) for name, a in samples.items()}
    options = {"intercept": bool(intercept), "robust": bool(robust)}
    attrs: dict[str, object] = {"sampler": json.dumps(options | prior)}
    if scaling.wide and not prior_precision:
        attrs["pilot"] = list(noise)
    return fitted_trace(
        "conjugate",
        samples,
        stats,
        y=y,
        weights=weights,
        estimate=estimate,
        log_likelihood=pointwise,
        attrs=attrs,
    )


def _draw(
    scaling: Scaling,
    total: int,
    rng: np.random.Generator,
    rows: Influence | None,
    prior_precision: float,
    b1: float,
    b2: float,
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], Noise]:
    """The draws, their exact means and the noise level. With `rows` the draws are robust."""
    stats, carrier = scaling.stats, None if prior_precision else scaling.intercept_column()
    if prior_precision:
        normal, noise = _with_ridge_prior(scaling, prior_precision, total, rng)
    else:
        normal, noise = _with_flat_prior(scaling, total, rng)
    beta = normal.noise
    if rows is not None:
        beta, level_noise = sandwich_noise(scaling, rows, total, rng)
    squared_error = noise.sigma**2 * noise.df * stats.weight / stats.n
    sigma = np.sqrt((b2 + squared_error / 2) / rng.standard_gamma(b1 + noise.df / 2, total))
    beta *= sigma[:, None]
    beta += normal.mean
    samples, estimate = {"beta": beta, "sigma": sigma}, {"beta": normal.mean}
    if scaling.options.centre:
        if rows is None:
            level_noise = rng.standard_normal(total) / np.sqrt(stats.weight)
        level = stats.mean[-1] - beta @ scaling.centre + sigma * level_noise
        mean_level = stats.mean[-1] - normal.mean @ scaling.centre
        if carrier is None:
            samples["intercept"], estimate["intercept"] = level, mean_level
        else:
            beta[:, carrier], normal.mean[carrier] = level, mean_level
    return samples, estimate, noise


def _with_flat_prior(
    scaling: Scaling, total: int, rng: np.random.Generator
) -> tuple[_Normal, Noise]:
    weight = scaling.stats.weight
    if scaling.wide:
        noise, df = sparse_pilot(scaling)
        ridge = noise**2 / (WIDE_PRIOR_SD**2 * scaling.response_variance * scaling.n)
    else:
        noise, df, ridge = scaling.least_squares_noise(), scaling.residual_df, 0.0
    normal = _normal(scaling.geometry, scaling.covariance, ridge, weight, total, rng)
    return _Normal(*map(scaling.outward, normal)), Noise(noise, df)


def _with_ridge_prior(
    scaling: Scaling, precision: float, total: int, rng: np.random.Generator
) -> tuple[_Normal, Noise]:
    """The prior acts in the user's units, on every column: it is proper, so ties do no harm."""
    (geometry, covariance), weight = scaling.unscaled(), scaling.stats.weight
    normal = _normal(geometry, covariance, precision / weight, weight, total, rng)
    df = scaling.n - scaling.options.centre
    error = scaling.response_variance - covariance @ normal.mean
    return normal, Noise(scaling.noise(error, df), df)


def _normal(
    geometry: Geometry,
    covariance: np.ndarray,
    ridge: float,
    weight: float,
    total: int,
    rng: np.random.Generator,
) -> _Normal:
    """The normal law with mean A^-1 covariance and variance A^-1 / weight, for A = C + ridge I."""
    noise = rng.standard_normal((total, geometry.size))
    # Ordered and signed by the data, so that a seed's draws do not depend on how X is laid out.
    order = np.argsort(covariance**2 / (geometry.diagonal + ridge), kind="stable")
    rank, sign = order.argsort(), np.where(covariance < 0, -1.0, 1.0)
    if not geometry.factored:
        upper = cholesky(geometry.submatrices(order) + ridge * np.eye(geometry.size))
        root = solve_triangular(upper, np.diag(sign[order] / np.sqrt(weight)))[rank]
        return _Normal(cho_solve((upper, False), covariance[order])[rank], noise @ root.T)
    noise = noise.take(rank, axis=1) * sign
    # In O(n^2 p): outside the span of the rows, the posterior is the prior.
    values, vectors = geometry.row_space
    basis = (vectors / np.sqrt(values)).T @ geometry.matrix
    mean = (basis @ covariance / (values + ridge)) @ basis
    noise += (noise @ basis.T * (np.sqrt(ridge / (values + ridge)) - 1)) @ basis
    noise /= np.sqrt(ridge * weight)
    return _Normal(mean, noise)
