"""Run chains side by side in double precision. One compilation serves every data set of a shape."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

from ..compilation import compiled, double_precision
from ..families import Family
from ..models.conjugate import NoisePrior
from ..models.glm import LEVEL_SCALE, observe
from ..models.hamiltonian import Posterior
from ..solver import Array
from ..threads import map_on_cores
from . import gibbs
from .collapsed import Reduced
from .priors import Prior

NUTS_ACCEPTANCE = 0.95
LOCAL_SITES = ("local_scale", "innovation")

type Samples = dict[str, np.ndarray]
type Sampler = Callable[[Any, Prior, int, int, np.random.Generator], Samples]


def run_chains(
    sampler: Sampler,
    data: Reduced | Posterior,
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
    chain = gibbs.start(prior, data.information, rng.standard_normal(len(data.columns) + 1))
    normal_shape, uniform_shape = gibbs.noise_shapes(data, prior)
    parts = []
    sweeps = compiled(_sweeps, shape=(data.columns.shape, jax.tree.structure(prior)))
    with double_precision():
        on_device, chain = jax.device_put((data, chain))
        for iterations in gibbs.chunks(warmup + draws):
            noise = gibbs.Noise(
                rng.standard_normal((gibbs.CHUNK, *normal_shape)),
                rng.random((gibbs.CHUNK, *uniform_shape)),
                rng.standard_gamma(data.df / 2, gibbs.CHUNK),
            )
            learning = gibbs.learning_rate(iterations, warmup)
            chain, sites = sweeps(on_device, prior, chain, noise, learning)
            parts.append({name: np.asarray(values) for name, values in sites.items()})
    return gibbs.kept_draws(parts, warmup, draws)


def _sweeps(
    data: Reduced, prior: Prior, chain: gibbs.Chain, noise: gibbs.Noise, learning: Array
) -> tuple[gibbs.Chain, Samples]:
    def sweep(chain: gibbs.Chain, inputs: tuple[gibbs.Noise, Array]) -> tuple[gibbs.Chain, Samples]:
        chain, (beta, sigma, scales) = gibbs.step(data, prior, chain, *inputs)
        return chain, {"beta": beta, "sigma": sigma} | prior.global_sites(scales.tau, scales.cap)

    return jax.lax.scan(sweep, chain, (noise, learning))


def nuts_chain(
    data: Reduced | Posterior, prior: Prior, warmup: int, draws: int, rng: np.random.Generator
) -> Samples:
    model: tuple = (_gaussian_model,)
    arrays: tuple = (data,)
    if isinstance(data, Posterior):
        model, arrays = (_generalised_model, data.family), (data.design[:, :-1], data.y)
    with double_precision():
        shape = tuple(map(np.shape, jax.tree.leaves(arrays)))
        nuts = compiled(_nuts, model, warmup, draws, shape=shape)
        sites = nuts(rng.integers(2**63), prior, *arrays)
        return {name: np.asarray(a) for name, a in sites.items() if name not in LOCAL_SITES}


def _gaussian_model(prior: Prior, data: Reduced) -> None:
    sigma = numpyro.sample("sigma", NoisePrior())
    residual = data.response - prior.declare(len(data.columns), sigma) @ data.columns
    squares = data.leftover + residual @ residual
    numpyro.factor("y", -data.df * jnp.log(sigma) - squares / (2 * sigma**2))


def _generalised_model(family: Family, prior: Prior, X: Array, y: Array) -> None:
    intercept = numpyro.sample("intercept", dist.Normal(0, LEVEL_SCALE))
    observe(family, intercept + X @ prior.declare(X.shape[1], 1.0), y)


def _nuts(model: tuple, warmup: int, draws: int, seed: Array, *arguments: Any) -> Samples:
    """`model` is a function and its first arguments."""
    function, *first = model
    kernel = NUTS(partial(function, *first, *arguments), target_accept_prob=NUTS_ACCEPTANCE)
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(seed))
    return mcmc.get_samples() | {"diverging": mcmc.get_extra_fields()["diverging"]}
