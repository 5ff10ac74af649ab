"""One sweep of the blocked Gibbs sampler, as a pure function of the state and of random numbers.

The caller draws the random numbers: a loop without JAX's generators in it compiles much sooner.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..solver import Array
from ..solver.geometry import namespace
from .collapsed import Reduced, collapse, draw_coefficients
from .priors import Horseshoe, Laplace, Prior, Scales

FIRST_STRIDE, TARGET_ACCEPTANCE = 0.3, 0.6
# Sweeps in one call to JAX. It is fixed, so that the number of draws compiles nothing.
CHUNK = 50


class Chain(NamedTuple):
    scales: Scales
    strides: Array  # the next steps in log(tau), taken in turn; signs are directions of travel
    rigid: Array  # for each stride, whether every scale moves with tau
    curvatures: Array  # (2, p), of the prior and of the likelihood in each scale's logarithm


class Noise(NamedTuple):
    normals: Array
    uniforms: Array
    gamma: Array  # of shape df / 2


class Draw(NamedTuple):
    beta: Array
    sigma: Array
    scales: Scales  # those that beta was drawn with


def uniform_rows(prior: Prior) -> int:
    """The uniform numbers that `prior.refresh` takes for each coefficient."""
    return 1 if isinstance(prior, Laplace) else 5 if prior.slab_scale is None else 9


def noise_shapes(data: Reduced, prior: Prior) -> tuple[tuple[int], tuple[int, int]]:
    """The shapes of the normal and of the uniform numbers that a sweep takes."""
    p, rows = data.columns.shape
    return (2 * p + 1 + (rows if data.gram is None else 0),), (1 + uniform_rows(prior), p)


def chunks(sweeps: int) -> np.ndarray:
    """The numbers of at least this many sweeps, in rows of one length."""
    return np.arange(-(-sweeps // CHUNK) * CHUNK).reshape(-1, CHUNK)


def kept_draws(parts: list[dict[str, Array]], warmup: int, draws: int) -> dict[str, np.ndarray]:
    kept = slice(warmup, warmup + draws)
    return {name: np.concatenate([part[name] for part in parts])[kept] for name in parts[0]}


def start(data: Reduced, prior: Prior, normals: Array) -> Chain:
    # With more columns than rows, the data fix sigma * tau far better than either. Every second
    # move then carries all the scales along, which follows that ridge.
    return start_at(prior, data.information, normals, alternate=data.gram is None)


def start_at(prior: Prior, information: Array, normals: Array, alternate: bool = False) -> Chain:
    """A dispersed start, from p + 1 standard normals."""
    xp, p, dtype = namespace(normals), len(information), normals.dtype
    tau, cap = xp.exp(normals[0]) / information.mean() ** 0.5, 0.0
    rigid = xp.array([False, True] if alternate else [False])
    strides = xp.full(len(rigid), FIRST_STRIDE, dtype)
    if isinstance(prior, Laplace) and prior.rate is not None:
        tau, strides = 1 / prior.rate, 0 * strides
    if isinstance(prior, Horseshoe) and prior.slab_scale is not None:
        cap = prior.slab_scale**-2
    scales = Scales(*(xp.asarray(a, dtype) for a in (tau, tau * xp.exp(normals[1:]), cap)))
    return Chain(scales, strides, rigid, xp.ones((2, p), dtype))


def learning_rate(iteration: Array, warmup: Array) -> Array:
    """How far an iteration tunes the move of tau: less and less, and not at all after warm-up."""
    return (iteration < warmup) * 3 / (iteration + 6)


def step(
    data: Reduced, prior: Prior, chain: Chain, noise: Noise, learning: Array
) -> tuple[Chain, Draw]:
    """Draw tau, sigma and beta as a block given the local scales, then those given the rest."""
    (normals, uniforms, gamma), p = noise, len(data.columns)
    # A Metropolis step with beta and sigma integrated out (Johndrow et al., 2020).
    pair = propose_tau(chain, normals[0])
    fits = jax.vmap(lambda scales: collapse(data, scales.widths))(pair)
    density = fits.log_evidence + jax.vmap(prior.log_density)(pair)
    accepted = jnp.log(uniforms[0, 0]) < density[1] - density[0]
    scales, fit = choose((pair, fits), accepted)

    sigma = jnp.sqrt(fit.squares / (2 * gamma))
    draw = Draw(draw_coefficients(data, fit, sigma, normals[p + 1 :]), sigma, scales)
    standard = data._replace(response=data.response / sigma)
    scales = prior.refresh(standard, scales, draw.beta / sigma, normals[1 : p + 1], uniforms[1:])
    return adapt(prior, chain, scales, data.information, accepted, learning), draw


def propose_tau(chain: Chain, normal: Array) -> Scales:
    """The present scales and the proposed ones, along a first axis.

    Scales that the data hold in place stay behind, since dragging them along would allow only
    short steps. The move shifts logarithms by fixed amounts, so it has no Jacobian.
    """
    tau, each, cap = chain.scales
    follows = jnp.where(chain.rigid[0], 1, chain.curvatures[0] / chain.curvatures.sum(axis=0))
    shift = jnp.arange(2) * chain.strides[0] * (1 + normal / 3)
    return Scales(tau * jnp.exp(shift), each * jnp.exp(shift[:, None] * follows), jnp.full(2, cap))


def choose(pairs: Any, second: Array) -> Any:
    return jax.tree.map(lambda pair: pair[jnp.asarray(second, int)], pairs)


def adapt(
    prior: Prior, chain: Chain, scales: Scales, information: Array, accepted: Array, learning: Array
) -> Chain:
    """The chain at its new scales, with the move of tau tuned by how the last one fared."""
    # Turning back only on a rejection (Gustafson, 1998) crosses the posterior in fewer steps.
    change = jnp.where(accepted, 1, -1) * (1 + learning * (accepted - TARGET_ACCEPTANCE))
    strides = jnp.append(chain.strides[1:], chain.strides[0] * change)
    unshrunk = information / (information + scales.each**-2)
    found = jnp.stack([prior.curvature(scales.local), 2 * unshrunk**2])
    curvatures = chain.curvatures + learning * (found - chain.curvatures)
    return Chain(scales, strides, chain.rigid[::-1], curvatures)
