"""Run chains side by side in double precision. One compilation serves every data set of a shape."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.infer import MCMC, NUTS

from ..models.conjugate import NoisePrior
from ..solver import Array
from ..threads import map_on_cores
from . import gibbs
from .collapsed import Reduced
from .priors import Prior

# Sweeps in one call to JAX. It is fixed, so that the number of draws compiles nothing.
CHUNK = 50
NUTS_ACCEPTANCE = 0.95
LOCAL_SITES = ("local_scale", "innovation")

Samples = dict[str, np.ndarray]
Sampler = Callable[[Reduced, Prior, int, int, np.random.Generator], Samples]


def run_chains(
    sampler: Sampler,
    data: Reduced,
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
    with jax.enable_x64():
        on_device, chain = jax.device_put((data, chain))
        for iterations in np.arange(-(-(warmup + draws) // CHUNK) * CHUNK).reshape(-1, CHUNK):
            noise = gibbs.Noise(
                rng.standard_normal((CHUNK, *normal_shape)),
                rng.random((CHUNK, *uniform_shape)),
                rng.standard_gamma(data.df / 2, CHUNK),
            )
            learning = gibbs.learning_rate(iterations, warmup)
            chain, sites = _sweeps(on_device, prior, chain, noise, learning)
            parts.append({name: np.asarray(values) for name, values in sites.items()})
    kept = slice(warmup, warmup + draws)
    return {name: np.concatenate([part[name] for part in parts])[kept] for name in parts[0]}


@jax.jit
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
    with jax.enable_x64():
        sites = _nuts(data, prior, warmup, draws, rng.integers(2**63))
        return {name: np.asarray(a) for name, a in sites.items() if name not in LOCAL_SITES}


@partial(jax.jit, static_argnames=("warmup", "draws"))
def _nuts(data: Reduced, prior: Prior, warmup: int, draws: int, seed: Array) -> Samples:
    def model() -> None:
        sigma = numpyro.sample("sigma", NoisePrior())
        residual = data.response - prior.declare(len(data.columns), sigma) @ data.columns
        squares = data.leftover + residual @ residual
        numpyro.factor("y", -data.df * jnp.log(sigma) - squares / (2 * sigma**2))

    kernel = NUTS(model, target_accept_prob=NUTS_ACCEPTANCE)
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)
    mcmc.run(jax.random.key(seed))
    return mcmc.get_samples() | {"diverging": mcmc.get_extra_fields()["diverging"]}
