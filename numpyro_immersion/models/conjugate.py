"""The conjugate linear model, declared in NumPyro."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from ..design.tables import TableLike, read_table, read_vector
from ..solver import is_traced


class NoisePrior(dist.Distribution):
    """The law of sigma when 1 / sigma^2 is Gamma(b1, b2). At 0 and 0 its density is 1 / sigma."""

    support = constraints.positive
    pytree_aux_fields = ("b1", "b2")

    def __init__(self, b1: float = 0.0, b2: float = 0.0) -> None:
        self.b1, self.b2 = b1, b2
        super().__init__()

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        return -(2 * self.b1 + 1) * jnp.log(value) - self.b2 / value**2

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        if not (self.b1 > 0 and self.b2 > 0):
            # NumPyro's initialisers catch this type, and start from a uniform draw instead.
            raise NotImplementedError("An improper prior has no draws: set b1 and b2 above 0.")
        return dist.Gamma(self.b1, self.b2).sample(key, sample_shape) ** -0.5


def flat(*shape: int) -> dist.Distribution:
    return dist.ImproperUniform(constraints.real, (), shape)


def model_data(X: TableLike, y: TableLike) -> tuple[Any, Any]:
    """X and y as arrays for a NumPyro model; frames are coded as everywhere else."""
    if is_traced(X, y):
        return X, y
    table = read_table(X)
    return table.values, None if y is None else read_vector(y, "y", table)


def check_prior(prior_precision: float, b1: float, b2: float) -> None:
    for name, value in {"prior_precision": prior_precision, "b1": b1, "b2": b2}.items():
        if not 0 <= value < float("inf"):
            raise ValueError(f"{name} must be finite and not negative; got {value}.")


def conjugate_model(
    X: TableLike,
    y: TableLike = None,
    *,
    intercept: bool = True,
    prior_precision: float = 0.0,
    b1: float = 0.0,
    b2: float = 0.0,
) -> None:
    """The model y ~ Normal(intercept + X beta, sigma), with sites of those four names.

    By default beta is flat and sigma has density 1 / sigma, so that the marginal posteriors are
    the least-squares t distributions. `sample_conjugate` draws from it exactly.

    Parameters
    ----------
    intercept
        Whether there is one; its prior is flat.
    prior_precision
        If positive, beta ~ Normal(0, sigma / sqrt(prior_precision)) in the units of X, which is the
        prior of Pal & Ghosal.
    b1, b2
        The shape and rate of the gamma prior on 1 / sigma^2.

    References
    ----------
    Pal and Ghosal (2024), arXiv 2406.13938.
    """
    check_prior(prior_precision, b1, b2)
    X, y = model_data(X, y)
    n, p = X.shape
    sigma = numpyro.sample("sigma", NoisePrior(b1, b2))
    if prior_precision:
        prior = dist.Normal(0, sigma / prior_precision**0.5).expand([p]).to_event(1)
    else:
        prior = flat(p)
    mean = jnp.asarray(X) @ numpyro.sample("beta", prior)
    if intercept:
        mean += numpyro.sample("intercept", flat())
    with numpyro.plate("obs", n):
        numpyro.sample("y", dist.Normal(mean, sigma), obs=y)
