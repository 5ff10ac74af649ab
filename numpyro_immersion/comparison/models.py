"""The shrinkage models, declared in NumPyro. They use X as it is given."""

from numbers import Real

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from ..design.tables import TableLike
from ..models.conjugate import NoisePrior, check_prior, flat, model_data
from .priors import Horseshoe, Laplace, Prior

# The numbers of rows and of columns, on which some defaults depend.
type Size = tuple[int, int]


def horseshoe_model(
    X: TableLike,
    y: TableLike = None,
    *,
    intercept: bool = True,
    global_scale: float = 1.0,
    b1: float = 0.0,
    b2: float = 0.0,
) -> None:
    """The horseshoe of Carvalho, Polson & Scott (2010).

    beta_j ~ Normal(0, sigma * tau * local_scale_j), with local_scale_j ~ HalfCauchy(1) and
    tau ~ HalfCauchy(global_scale). The site `beta` is deterministic, and `innovation` is its
    standard normal. `intercept`, `b1` and `b2` are as in `conjugate_model`.
    """
    X, y = model_data(X, y)
    _regression(horseshoe_prior(X.shape, global_scale), X, y, intercept, b1, b2)


def regularised_horseshoe_model(
    X: TableLike,
    y: TableLike = None,
    *,
    intercept: bool = True,
    global_scale: float | None = None,
    slab_scale: float = 2.0,
    slab_df: float = 4.0,
    b1: float = 0.0,
    b2: float = 0.0,
) -> None:
    """The regularised horseshoe of Piironen & Vehtari (2017).

    As `horseshoe_model`, but each scale s = tau * local_scale_j becomes s / sqrt(1 + s^2 / v),
    where v, the site `slab_variance`, is InverseGamma(slab_df / 2, slab_df * slab_scale^2 / 2).
    A large beta_j / sigma then has a Student-t prior. The default `global_scale`, 1 / (9 sqrt(n)),
    expects a tenth of the coefficients to matter when the columns have unit variance.
    """
    X, y = model_data(X, y)
    prior = regularised_prior(X.shape, global_scale, slab_scale, slab_df)
    _regression(prior, X, y, intercept, b1, b2)


def bayesian_lasso_model(
    X: TableLike,
    y: TableLike = None,
    *,
    intercept: bool = True,
    rate: float | None = None,
    rate_prior: tuple[float, float] | None = None,
    b1: float = 0.0,
    b2: float = 0.0,
) -> None:
    """The Bayesian lasso of Park & Casella (2008): beta_j ~ Laplace(0, sigma / rate).

    `rate` is their lambda. Unless it is given, rate^2 has the gamma prior whose shape and inverse
    scale are `rate_prior`. The default, (1, 0.1 / max(n, p)), is weak when the columns have unit
    variance. `intercept`, `b1` and `b2` are as in `conjugate_model`.
    """
    X, y = model_data(X, y)
    _regression(laplace_prior(X.shape, rate, rate_prior), X, y, intercept, b1, b2)


def horseshoe_prior(size: Size, global_scale: float) -> Horseshoe:
    return Horseshoe(_positive("global_scale", global_scale))


def regularised_prior(
    size: Size, global_scale: float | None, slab_scale: float, slab_df: float
) -> Horseshoe:
    return Horseshoe(
        _positive(
            "global_scale", 1 / (9 * size[0] ** 0.5) if global_scale is None else global_scale
        ),
        _positive("slab_scale", slab_scale),
        _positive("slab_df", slab_df),
    )


def laplace_prior(
    size: Size, rate: float | None, rate_prior: tuple[float, float] | None
) -> Laplace:
    if rate is not None and rate_prior is not None:
        raise ValueError("A fixed rate has no prior. Give rate or rate_prior, but not both.")
    pair = (1.0, 0.1 / max(size)) if rate_prior is None else rate_prior
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise ValueError(f"rate_prior must be a pair (shape, inverse scale); got {pair!r}.")
    shape, decay = (_positive("Each entry of rate_prior", value) for value in pair)
    return Laplace(shape, decay, None if rate is None else _positive("rate", rate))


def _positive(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise ValueError(f"{name} must be a positive, finite number; got {value!r}.")
    return float(value)


def _regression(
    prior: Prior, X: TableLike, y: TableLike, intercept: bool, b1: float, b2: float
) -> None:
    check_prior(0.0, b1, b2)
    sigma = numpyro.sample("sigma", NoisePrior(b1, b2))
    mean = jnp.asarray(X) @ prior.declare(X.shape[1], sigma)
    if intercept:
        mean += numpyro.sample("intercept", flat())
    with numpyro.plate("obs", len(X)):
        numpyro.sample("y", dist.Normal(mean, sigma), obs=y)
