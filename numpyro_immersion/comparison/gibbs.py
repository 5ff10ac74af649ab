"""One sweep of the blocked Gibbs sampler, as a pure function of the state and of random numbers.

The caller draws the random numbers: a loop without JAX's generators in it compiles much sooner.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..solver import Array
from ..solver.geometry import namespace
from .collapsed import Collapsed, Reduced, collapse, draw_coefficients
from .priors import Horseshoe, Laplace, Prior, Scales

FIRST_STRIDE, TARGET_ACCEPTANCE = 0.3, 0.6


class Chain(NamedTuple):
    scales: Scales
    strides: Array  # the next steps in log(tau), taken in turn; signs are directions of travel
    rigid: Array  # for each stride, whether every scale moves with tau
    firmness: Array  # (2, p), how firmly the prior and the data have held each scale


class Noise(NamedTuple):
    normals: Array
    uniforms: Array
    gamma: Array  # of shape df / 2


class Draw(NamedTuple):
    beta: Array
    sigma: Array
    scales: Scales  # those that beta was drawn with


def noise_shapes(data: Reduced, prior: Prior) -> tuple[tuple[int], tuple[int, int]]:
    """The shapes of the normal and of the uniform numbers that a sweep takes."""
    p, rows = data.columns.shape
    uniforms = 2 if isinstance(prior, Laplace) else 6 if prior.slab_scale is None else 10
    return (2 * p + 1 + (rows if data.gram is None else 0),), (uniforms, p)


def start(data: Reduced, prior: Prior, normals: Array) -> Chain:
    """A dispersed start, from p + 1 standard normals."""
    xp, p, dtype = namespace(normals), len(data.columns), normals.dtype
    tau, cap = xp.exp(normals[0]) / data.information.mean() ** 0.5, 0.0
    # With more columns than rows, the data fix sigma * tau far better than either. Every second
    # move then carries all the scales along, which follows that ridge.
    rigid = xp.array([False, True] if data.gram is None else [False])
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
    scales, fit, accepted = _move_tau(data, prior, chain, normals[0], uniforms[0, 0])
    sigma = jnp.sqrt(fit.squares / (2 * gamma))
    draw = Draw(draw_coefficients(data, fit, sigma, normals[p + 1 :]), sigma, scales)
    standard = data._replace(response=data.response / sigma)
    scales = prior.refresh(standard, scales, draw.beta / sigma, normals[1 : p + 1], uniforms[1:])

    # Turning back only on a rejection (Gustafson, 1998) crosses the posterior in fewer steps.
    change = jnp.where(accepted, 1, -1) * (1 + learning * (accepted - TARGET_ACCEPTANCE))
    strides = jnp.append(chain.strides[1:], chain.strides[0] * change)
    unshrunk = data.information / (data.information + scales.each**-2)
    firmness = jnp.stack([prior.curvature(scales.local), 2 * unshrunk**2])
    firmness = chain.firmness + learning * (firmness - chain.firmness)
    return Chain(scales, strides, chain.rigid[::-1], firmness), draw


def _move_tau(
    data: Reduced, prior: Prior, chain: Chain, normal: Array, uniform: Array
) -> tuple[Scales, Collapsed, Array]:
    """A Metropolis step with beta and sigma integrated out (Johndrow et al., 2020).

    Scales that the data hold in place stay behind, since dragging them along would allow only
    short steps. The move shifts logarithms by fixed amounts, so it has no Jacobian.
    """
    tau, each, cap = chain.scales
    follows = jnp.where(chain.rigid[0], 1, chain.firmness[0] / chain.firmness.sum(axis=0))

    def assess(shift: Array) -> tuple[Array, tuple[Scales, Collapsed]]:
        scales = Scales(tau * jnp.exp(shift), each * jnp.exp(shift * follows), cap)
        fit = collapse(data, scales.widths)
        return fit.log_evidence + prior.log_density(scales), (scales, fit)

    density, pairs = jax.vmap(assess)(jnp.arange(2) * chain.strides[0] * (1 + normal / 3))
    accepted = jnp.log(uniform) < density[1] - density[0]
    scales, fit = jax.tree.map(lambda pair: pair[accepted.astype(int)], pairs)
    return scales, fit, accepted
