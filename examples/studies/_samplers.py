"""Ways to fit a design. Each takes (X, y, draws, seed), and gives the arguments of `immerse`."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, init_to_median
from numpyro.infer.autoguide import AutoNormal

import numpyro_immersion as ni

WARMUP = 200


def conjugate(X, y, draws, seed):
    return {"trace": ni.sample_conjugate(X, y, draws=draws, chains=1, seed=seed), "X": X}


def glm(family, X, y, draws, seed):
    return {"trace": ni.sample_glm(X, y, family, draws=draws, chains=1, seed=seed), "X": X}


class Nuts:
    """NumPyro's sampler, compiled once for all data sets."""

    def __init__(self, model, **data):
        self.model, self.data = model, data
        self.compiled = jax.jit(self.sample, static_argnums=2)

    def sample(self, X, y, draws, key):
        kernel = NUTS(self.model, max_tree_depth=7, init_strategy=init_to_median)
        mcmc = MCMC(kernel, num_warmup=WARMUP, num_samples=draws, progress_bar=False)
        mcmc.run(key, X, y, **self.data)
        return mcmc.get_samples()

    def __call__(self, X, y, draws, seed):
        samples = self.compiled(X.to_numpy(), y, draws, jax.random.key(seed))
        return {
            "trace": {name: np.asarray(values) for name, values in samples.items()},
            "model": self.model,
            "model_args": (X.to_numpy(), y),
            "model_kwargs": self.data,
            "coefficients": "beta",
        }


class MeanField(Nuts):
    def sample(self, X, y, draws, key):
        guide = AutoNormal(self.model, init_loc_fn=init_to_median)
        svi = SVI(self.model, guide, numpyro.optim.Adam(0.02), Trace_ELBO())
        parameters = svi.run(key, 1500, X, y, progress_bar=False).params
        return guide.sample_posterior(key, parameters, X, y, sample_shape=(draws,))


def normal_prior(p, scale=5.0):
    return numpyro.sample("beta", dist.Normal(0, scale).expand([p]).to_event(1))


def horseshoe_prior(p):
    overall = numpyro.sample("tau", dist.HalfCauchy(0.1))
    own = numpyro.sample("local", dist.HalfCauchy(1).expand([p]).to_event(1))
    z = numpyro.sample("z", dist.Normal().expand([p]).to_event(1))
    return numpyro.deterministic("beta", overall * own * z)


def r2d2_prior(p):
    explained = numpyro.sample("r2", dist.Beta(1, 4))
    shares = numpyro.sample("shares", dist.Dirichlet(jnp.full(p, 0.5)))
    z = numpyro.sample("z", dist.Normal().expand([p]).to_event(1))
    return numpyro.deterministic("beta", z * jnp.sqrt(shares * explained / (1 - explained)))


def linear_model(X, y, prior=normal_prior):
    mean = numpyro.sample("intercept", dist.Normal(0, 10)) + X @ prior(X.shape[1])
    numpyro.sample("y", dist.Normal(mean, numpyro.sample("sigma", dist.HalfNormal(5))), obs=y)


def multilevel_model(X, y, group):
    scales = numpyro.sample("scales", dist.HalfNormal(1).expand([2]).to_event(1))
    z = numpyro.sample("z", dist.Normal().expand([group.max() + 1, 2]).to_event(2))
    effects = (z * scales)[group]
    mean = numpyro.sample("intercept", dist.Normal(0, 5)) + X @ normal_prior(X.shape[1])
    mean += effects[:, 0] + effects[:, 1] * X[:, 0]
    numpyro.sample("y", dist.Normal(mean, numpyro.sample("sigma", dist.HalfNormal(2))), obs=y)
