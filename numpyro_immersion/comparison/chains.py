"""Run chains side by side in double precision. One compilation serves every data set of a shape."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

from ..compilation import compiled, double_precision, padded, size_class
from ..families import Family
from ..models.conjugate import NoisePrior
from ..models.glm import LEVEL_SCALE, observe
from ..solver import Array
from ..threads import map_on_cores
from . import gibbs
from .collapsed import Reduced
from .priors import Prior

# Sweeps in one call to JAX. It is fixed, so that the number of draws compiles nothing.
CHUNK = 50
NUTS_ACCEPTANCE, GLM_ACCEPTANCE = 0.95, 0.99
LOCAL_SITES = ("local_scale", "innovation")

Samples = dict[str, np.ndarray]
Sampler = Callable[[Any, Prior, int, int, np.random.Generator], Samples]


def run_chains(
    sampler: Sampler,
    data: "Reduced | Rows",
    prior: Prior,
    warmup: int,
    draws: int,
    generators: list[np.random.Generator],
) -> Samples:
    """One chain for each generator, as arrays of shape (chain, draw, ...)."""
    chains = map_on_cores(partial(sampler, data, prior, warmup, draws), generators)
    return {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}


def gibbs_chain(
    data: Reduced, prior: Prior, warmup: int, draws: int, rng: np.random.Generator
) -> Samples:
    chain = gibbs.start(data, prior, rng.standard_normal(len(data.columns) + 1))
    normal_shape, uniform_shape = gibbs.noise_shapes(data, prior)
    parts = []
    sweeps = compiled(_sweeps, shape=(data.columns.shape, jax.tree.structure(prior)))
    with double_precision():
        on_device, chain = jax.device_put((data, chain))
        for iterations in np.arange(-(-(warmup + draws) // CHUNK) * CHUNK).reshape(-1, CHUNK):
            noise = gibbs.Noise(
                rng.standard_normal((CHUNK, *normal_shape)),
                rng.random((CHUNK, *uniform_shape)),
                rng.standard_gamma(data.df / 2, CHUNK),
            )
            learning = gibbs.learning_rate(iterations, warmup)
            chain, sites = sweeps(on_device, prior, chain, noise, learning)
            parts.append({name: np.asarray(values) for name, values in sites.items()})
    kept = slice(warmup, warmup + draws)
    return {name: np.concatenate([part[name] for part in parts])[kept] for name in parts[0]}


def _sweeps(
    data: Reduced, prior: Prior, chain: gibbs.Chain, noise: gibbs.Noise, learning: Array
) -> tuple[gibbs.Chain, Samples]:
    def sweep(chain: gibbs.Chain, inputs: tuple[gibbs.Noise, Array]) -> tuple[gibbs.Chain, Samples]:
        chain, (beta, sigma, scales) = gibbs.step(data, prior, chain, *inputs)
        return chain, {"beta": beta, "sigma": sigma} | prior.global_sites(scales.tau, scales.cap)

    return jax.lax.scan(sweep, chain, (noise, learning))


def nuts_chain(
    data: Reduced, prior: Prior, warmup: int, draws: int, rng: np.random.Generator
) -> Samples:
    with double_precision():
        nuts = compiled(_nuts, warmup, draws, shape=data.columns.shape)
        sites = nuts(data, prior, rng.integers(2**63))
        return {name: np.asarray(a) for name, a in sites.items() if name not in LOCAL_SITES}


def _nuts(warmup: int, draws: int, data: Reduced, prior: Prior, seed: Array) -> Samples:
    def model() -> None:
        sigma = numpyro.sample("sigma", NoisePrior())
        residual = data.response - prior.declare(len(data.columns), sigma) @ data.columns
        squares = data.leftover + residual @ residual
        numpyro.factor("y", -data.df * jnp.log(sigma) - squares / (2 * sigma**2))

    return _run_nuts(model, NUTS_ACCEPTANCE, warmup, draws, seed)


class Rows(NamedTuple):
    """A generalised linear model on centred columns. `sigma` scales the prior."""

    family: Family
    X: Array
    y: Array
    sigma: float


def glm_chain(
    data: Rows, prior: Prior, warmup: int, draws: int, rng: np.random.Generator
) -> Samples:
    # Rows of zeros pad the data, so that folds of nearly one size share a compilation.
    n = size_class(len(data.y))
    X, y, real = (
        padded(data.X, (n, data.X.shape[1])),
        padded(data.y, (n,)),
        np.arange(n) < len(data.y),
    )
    with double_precision():
        nuts = compiled(_glm_nuts, data.family, warmup, draws, shape=X.shape)
        sites = nuts(X, y, real, data.sigma, prior, rng.integers(2**63))
        return {name: np.asarray(a) for name, a in sites.items() if name not in LOCAL_SITES}


def _glm_nuts(
    family: Family,
    warmup: int,
    draws: int,
    X: Array,
    y: Array,
    real: Array,
    sigma: Array,
    prior: Prior,
    seed: Array,
) -> Samples:
    def model() -> None:
        eta = numpyro.sample("intercept", dist.Normal(0, LEVEL_SCALE)) + X @ prior.declare(
            X.shape[1], sigma
        )
        observe(family, eta, y, real=real)

    return _run_nuts(model, GLM_ACCEPTANCE, warmup, draws, seed)


def _run_nuts(
    model: Callable[[], None], acceptance: float, warmup: int, draws: int, seed: Array
) -> Samples:
    kernel = NUTS(model, target_accept_prob=acceptance)
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(seed))
    return mcmc.get_samples() | {"diverging": mcmc.get_extra_fields()["diverging"]}
