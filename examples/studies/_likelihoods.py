"""A NumPyro likelihood of each family, as a function of the linear predictor."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.nn import sigmoid
from jax.scipy.stats import norm

# The values with which responses are simulated.
TRUTH = {"intercept": 0.0, "spread": 2.0, "gate": 0.25, "gap": 1.2, "tilt": 0.5}
FOLLOW_UP, CEILING = 1.5, 1.5


def spread():
    return numpyro.sample("spread", dist.LogNormal(0.5, 1))


def gate():
    return numpyro.sample("gate", dist.Beta(2, 2))


def ordinal(eta, X, y):
    return dist.OrderedLogistic(
        eta, jnp.array([0.0, 1.0]) * numpyro.sample("gap", dist.LogNormal())
    )


def censored(law, limit):
    """Simulated values are cut at the limit afterwards."""

    def likelihood(eta, X, y):
        return law(eta) if y is None else dist.RightCensoredDistribution(law(eta), y >= limit)

    likelihood.limit = limit
    return likelihood


def uneven(eta, X, y):
    return dist.Normal(eta, spread() * jnp.exp(numpyro.sample("tilt", dist.Normal()) * X[:, 0]))


def plain(law):
    return lambda eta, X, y: law(eta)


def gamma(eta):
    shape = spread()
    return dist.Gamma(shape, shape / jnp.exp(eta))


LIKELIHOODS = {
    "probit": plain(lambda eta: dist.Bernoulli(norm.cdf(eta))),
    "complementary log-log": plain(lambda eta: dist.Bernoulli(-jnp.expm1(-jnp.exp(eta - 0.5)))),
    "binomial": plain(lambda eta: dist.Binomial(5, logits=eta)),
    "negative binomial": plain(lambda eta: dist.NegativeBinomial2(jnp.exp(eta + 1), spread())),
    "Student-t": plain(lambda eta: dist.StudentT(4, eta, spread())),
    "gamma": plain(gamma),
    "lognormal": plain(lambda eta: dist.LogNormal(eta, spread() / 2)),
    "beta": plain(lambda eta: dist.BetaProportion(sigmoid(eta), 5 * spread())),
    "ordinal": ordinal,
    "zero-inflated Poisson": plain(lambda eta: dist.ZeroInflatedPoisson(gate(), jnp.exp(eta + 1))),
    "hurdle Poisson": plain(lambda eta: dist.HurdlePoisson(gate(), jnp.exp(eta + 1))),
    "censored normal": censored(lambda eta: dist.Normal(eta, spread()), CEILING),
    "censored Weibull": censored(lambda eta: dist.Weibull(jnp.exp(eta), spread()), FOLLOW_UP),
    "censored exponential": censored(lambda eta: dist.Exponential(jnp.exp(-eta)), FOLLOW_UP),
    "sigma with a predictor": uneven,
}


def model(likelihood, X, y=None):
    beta = numpyro.sample("beta", dist.Normal(0, 2.5).expand([X.shape[1]]).to_event(1))
    eta = numpyro.sample("intercept", dist.Normal(0, 5)) + X @ beta
    numpyro.sample("y", likelihood(eta, X, y), obs=y)


def categorical_model(X, y=None):
    """Three classes, of which the first is the reference."""
    beta = numpyro.sample("beta", dist.Normal(0, 2.5).expand([X.shape[1], 2]).to_event(2))
    eta = numpyro.sample("intercept", dist.Normal(0, 5).expand([2]).to_event(1)) + X @ beta
    numpyro.sample("y", dist.Categorical(logits=jnp.pad(eta, [(0, 0), (1, 0)])), obs=y)
