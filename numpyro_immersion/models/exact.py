"""Exact, independent draws from the conjugate posterior."""

import json
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from ..coordinates import Coordinates
from ..design.limits import check_entries
from ..design.scaling import Options, Scaling
from ..design.statistics import SufficientStats, summarise_rows
from ..design.tables import Table, TableLike, read_table, read_vector, read_weights
from ..errors import caution
from ..families import GAUSSIAN, Law
from ..reference.linear import least_squares
from ..reference.wide import sparse_pilot
from ..regression import Parameter, Regression, Rows
from ..result import fitted_trace
from ..solver import Geometry
from ..threads import batches, blas_for
from ..traces.containers import Trace
from .conjugate import check_prior

# With more predictors than rows, the prior sd of a standardised coefficient, in sds of y.
WIDE_PRIOR_SD = 3.0
CHUNK_ENTRIES = 2**21


class _Normal(NamedTuple):
    mean: np.ndarray
    noise: np.ndarray  # draws with mean zero, for sigma = 1


class _Noise(NamedTuple):
    sigma: float
    df: int  # the residual degrees of freedom behind it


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
        columns are dummy-coded. A column of ones is the intercept if it is unnamed, or named so.
    draws, chains, seed
        The draws are independent; chains only give the trace its usual shape.
    intercept, prior_precision, b1, b2
        As in `conjugate_model`.
    weights
        Row i has variance sigma^2 / weights[i].
    robust
        Whether to give the draws themselves a sandwich covariance (HC2) in place of the model's.
        The default intervals do not need it. It takes the rows, more of them than predictors, and
        the flat prior.
    log_likelihood
        Whether to store the pointwise log likelihood, for `arviz.loo`.

    Returns
    -------
    trace
        A trace with `beta` along `feature`, `intercept` and `sigma`.

    Examples
    --------
    >>> dense = ni.sample_conjugate(*ni.datasets.diabetes(), draws=500)
    >>> dense.posterior["beta"].shape
    (4, 500, 10)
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
        table = read_table(X, keep_sparse=True)
        check_draws(draws, chains, table.values.shape[1])
        y, weights = read_vector(y, "y", table), read_weights(weights, table)
        stats = summarise_rows(table, y, weights)
        if not robust and y.any() and not y.all() and np.isin(y, (0, 1)).all():
            caution(
                "y is all zeros and ones, but this model is Gaussian. Use sample_glm for a "
                "logistic regression, or pass robust=True for a linear probability model."
            )

    total = draws * chains
    prior = {"prior_precision": float(prior_precision), "b1": float(b1), "b2": float(b2)}
    with blas_for(len(stats.names)):
        scaling = Scaling(stats, Options(centre=intercept))
        root = _sandwich(scaling, table, y, weights) if robust and table else None
        samples, estimate = _draw(scaling, total, np.random.default_rng(seed), root, **prior)
    pointwise = None
    if log_likelihood and table is not None:
        check_entries(total, len(y), "rows")
        precision = np.ones(len(y)) if weights is None else weights
        given = {
            "sigma": samples["sigma"][:, None] / np.sqrt(np.where(precision > 0, precision, 1))
        }
        mean = samples["beta"] @ table.values.T + np.reshape(samples.get("intercept", 0), (-1, 1))
        pointwise = Law(GAUSSIAN, mean[None], given, y, (precision > 0) * 1.0).log_likelihood()
    return fitted_trace(
        "conjugate",
        {name: a.reshape(chains, draws, *a.shape[1:]) for name, a in samples.items()},
        stats,
        y=y,
        index=table.index if table else None,
        aliases=None if prior_precision or scaling.wide else _aliases(scaling),
        constants={"X": table and table.values, "weights": weights},
        estimate=estimate,
        log_likelihood=None if pointwise is None else pointwise.reshape(chains, draws, -1),
        attrs={
            "sampler": json.dumps({"intercept": bool(intercept), "robust": bool(robust)} | prior)
        },
    )


def _aliases(scaling: Scaling) -> np.ndarray:
    """Changes of the coefficients and then the intercept, as rows, that change no fitted value."""
    aliases, column = scaling.aliases(), scaling.intercept_column()
    level = -aliases @ scaling.centre
    level[abs(level) <= 1e-6 * (abs(aliases) @ abs(scaling.centre))] = 0
    if column is None:
        return np.column_stack([aliases, level]) if scaling.options.centre else aliases
    others = aliases[:, column] == 0
    aliases[:, column] = level
    return aliases[others]


def _sandwich(
    scaling: Scaling, table: Table, y: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """A root of the robust covariance of the coefficients and the mean level, for sigma = 1."""
    if scaling.wide:
        raise ValueError(
            f"Least squares leaves no residuals with {scaling.geometry.size} predictors and "
            f"{scaling.n} rows, so the noise of each row cannot be estimated. Leave robust out."
        )
    n, p = table.values.shape
    width = int(scaling.options.centre)
    precision = np.ones(n) if weights is None else weights
    none = np.empty((1, 0))
    sigma = Parameter("log", none, none, -np.log(precision.clip(min=1e-300)) / 2)
    rows = Rows(table.values, np.ones((n, width)), n, y)
    regression = Regression(
        table.coding,
        np.zeros((1, p)),
        np.zeros((1, width)),
        np.zeros(p + width),
        GAUSSIAN,
        {"sigma": sigma},
        rows,
    )
    root = least_squares(Coordinates(regression.take(np.flatnonzero(precision)), Options())).root
    root[:, p:] += root[:, :p] @ scaling.centre[:, None][:, :width]
    return root / (scaling.least_squares_noise() * np.sqrt(scaling.stats.weight / scaling.n))


def _draw(
    scaling: Scaling,
    total: int,
    rng: np.random.Generator,
    robust_root: np.ndarray | None,
    prior_precision: float,
    b1: float,
    b2: float,
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The draws, and their exact means."""
    stats = scaling.stats
    column = None if prior_precision else scaling.intercept_column()
    if prior_precision:
        normal, noise = _with_ridge_prior(scaling, prior_precision, total, rng)
    else:
        normal, noise = _with_flat_prior(scaling, total, rng)
    squared_error = noise.sigma**2 * noise.df * stats.weight / stats.n
    sigma = np.sqrt((b2 + squared_error / 2) / rng.standard_gamma(b1 + noise.df / 2, total))
    beta = normal.noise
    level_noise = rng.standard_normal((total, 1)) / np.sqrt(stats.weight)
    if robust_root is not None:
        both = rng.standard_normal((total, len(robust_root))) @ robust_root
        beta, level_noise = np.split(both, [len(normal.mean)], axis=1)
    beta *= sigma[:, None]
    beta += normal.mean
    samples, estimate = {"beta": beta, "sigma": sigma}, {"beta": normal.mean}
    if scaling.options.centre:
        level = stats.mean[-1] - beta @ scaling.centre + sigma * level_noise[:, 0]
        mean_level = stats.mean[-1] - normal.mean @ scaling.centre
        if column is None:
            samples["intercept"], estimate["intercept"] = level, mean_level
        else:
            beta[:, column], normal.mean[column] = level, mean_level
    return samples, estimate


def _with_flat_prior(
    scaling: Scaling, total: int, rng: np.random.Generator
) -> tuple[_Normal, _Noise]:
    """Where columns are aliased, the draws are the shortest coefficients that give their fits."""
    weight, ridge = scaling.stats.weight, 0.0
    if scaling.wide:
        _, sigma, df = sparse_pilot(scaling)
        ridge = sigma**2 / (WIDE_PRIOR_SD**2 * scaling.response_variance * scaling.n)
    else:
        sigma, df = scaling.least_squares_noise(), scaling.residual_df
    if scaling.dependent.any():
        # The symmetric root, which does not depend on the order of the columns.
        root = np.linalg.svd(scaling.whitening, full_matrices=False)
        normals = _standard_normals(scaling.geometry, scaling.covariance, total, rng)
        normal = _Normal(
            scaling.least_squares, normals @ (root.Vh.T * root.S / np.sqrt(weight)) @ root.Vh
        )
    else:
        normal = _normal(scaling.geometry, scaling.covariance, ridge, weight, total, rng)
    # In place where it fits, since a wide design's draws take hundreds of megabytes.
    shape = total, len(scaling.constant)
    noise = normal.noise if normal.noise.shape == shape else np.empty(shape)
    for draws in batches(total, CHUNK_ENTRIES // noise.shape[1]):
        noise[draws] = scaling.outward(normal.noise[draws])
    return _Normal(scaling.outward(normal.mean), noise), _Noise(sigma, df)


def _with_ridge_prior(
    scaling: Scaling, precision: float, total: int, rng: np.random.Generator
) -> tuple[_Normal, _Noise]:
    """The prior acts in the user's units, on every column: it is proper, so ties do no harm."""
    geometry, covariance = scaling.unscaled()
    weight = scaling.stats.weight
    normal = _normal(geometry, covariance, precision / weight, weight, total, rng)
    df = scaling.n - scaling.options.centre
    error = scaling.response_variance - covariance @ normal.mean
    return normal, _Noise(scaling.noise(error, df), df)


def _normal(
    geometry: Geometry,
    covariance: np.ndarray,
    ridge: float,
    weight: float,
    total: int,
    rng: np.random.Generator,
) -> _Normal:
    """The normal law with mean A^-1 covariance and variance A^-1 / weight, for A = C + ridge I."""
    noise = _standard_normals(geometry, covariance, total, rng)
    if not geometry.factored:
        order = _data_order(geometry, covariance)
        rank = order.argsort()
        upper = cholesky(geometry.submatrices(order) + ridge * np.eye(geometry.size))
        root = solve_triangular(upper, np.eye(geometry.size) / np.sqrt(weight))[rank][:, rank]
        return _Normal(cho_solve((upper, False), covariance[order])[rank], noise @ root.T)
    # In O(n^2 p): outside the span of the rows, the posterior is the prior.
    values, vectors = geometry.row_space
    basis = (vectors / np.sqrt(values)).T @ geometry.matrix
    for draws in batches(total, CHUNK_ENTRIES // geometry.size):
        noise[draws] += (noise[draws] @ basis.T * (np.sqrt(ridge / (values + ridge)) - 1)) @ basis
    noise /= np.sqrt(ridge * weight)
    return _Normal((basis @ covariance / (values + ridge)) @ basis, noise)


def _data_order(geometry: Geometry, covariance: np.ndarray) -> np.ndarray:
    return np.argsort(covariance**2 / geometry.diagonal.clip(min=1e-300), kind="stable")


def _standard_normals(
    geometry: Geometry, covariance: np.ndarray, total: int, rng: np.random.Generator
) -> np.ndarray:
    """Ordered and signed by the data, so that a seed's draws do not depend on how X is laid out."""
    rank = _data_order(geometry, covariance).argsort()
    sign = np.where(covariance < 0, -1.0, 1.0)
    noise = np.empty((total, geometry.size))
    for draws in batches(total, CHUNK_ENTRIES // geometry.size):
        np.multiply(
            rng.standard_normal(noise[draws].shape).take(rank, axis=1), sign, out=noise[draws]
        )
    return noise
