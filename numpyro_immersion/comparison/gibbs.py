"""One sweep of the blocked Gibbs sampler, as a pure function of the state and of random numbers.

The caller draws the random numbers: a loop without JAX's generators in it compiles much sooner.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..solver import Array
from ..solver.geometry import namespace
from .collapsed import Reduced, collapse, draw_coefficients, row_products
from .priors import Horseshoe, Laplace, Prior, Scales

FIRST_STRIDE, TARGET_ACCEPTANCE = 0.3, 0.6
# Sweeps in one call to JAX. It is fixed, so that the number of draws compiles nothing.
CHUNK = 50


class Chain(NamedTuple):
    scales: Scales
    stride: Array  # the next step in log(tau); its sign is the direction of travel
    curvatures: Array  # (2, p), of the prior and of the likelihood in each scale's logarithm


class Noise(NamedTuple):
    normals: Array
    uniforms: Array
    gamma: Array  # of shape df / 2


class Draw(NamedTuple):
    beta: Array
    sigma: Array
    scales: Scales  # those that beta was drawn with


def has_slab(prior: Prior) -> bool:
    return isinstance(prior, Horseshoe) and prior.slab_scale is not None


def uniform_rows(prior: Prior) -> int:
    """The uniform numbers that `prior.refresh` takes for each coefficient."""
    return 1 if isinstance(prior, Laplace) else 9 if has_slab(prior) else 5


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


def start(prior: Prior, information: Array, normals: Array) -> Chain:
    """A dispersed start, from each column's sum of squares and p + 1 standard normals."""
    xp, p, dtype = namespace(normals), len(information), normals.dtype
    tau, cap = xp.exp(normals[0]) / information.mean() ** 0.5, 0.0
    stride = FIRST_STRIDE
    if isinstance(prior, Laplace) and prior.rate is not None:
        tau, stride = 1 / prior.rate, 0.0
    if isinstance(prior, Horseshoe) and prior.slab_scale is not None:
        cap = prior.slab_scale**-2
    scales = Scales(*(xp.asarray(a, dtype) for a in (tau, tau * xp.exp(normals[1:]), cap)))
    return Chain(scales, xp.asarray(stride, dtype), xp.ones((2, p), dtype))


def learning_rate(iteration: Array, warmup: Array) -> Array:
    """How far an iteration tunes the move of tau: less and less, and not at all after warm-up."""
    return (iteration < warmup) * 3 / (iteration + 6)


def step(
    data: Reduced, prior: Prior, chain: Chain, noise: Noise, learning: Array
) -> tuple[Chain, Draw]:
    """Draw tau, sigma and beta as a block given the local scales, then those given the rest."""
    normals, uniforms, gamma = noise
    p = len(data.columns)
    # A Metropolis step with beta and sigma integrated out (Johndrow et al., 2020).
    # With more columns than rows, the data fix sigma * tau far better than either. Carrying all the
    # scales along follows that ridge; and without a slab, both widths then share one product.
    is_wide, products = data.gram is None, None
    pair = propose_tau(chain, normals[0], rigid=is_wide)
    if is_wide and not has_slab(prior):
        ratios = (pair.tau / pair.tau[0])[:, None, None]
        products = ratios**2 * row_products(data, chain.scales.widths)
    fits = jax.vmap(lambda scales, known: collapse(data, scales.widths, known))(pair, products)
    density = fits.log_evidence + jax.vmap(prior.log_density)(pair)
    accepted = jnp.log(uniforms[0, 0]) < density[1] - density[0]
    scales, fit = choose((pair, fits), accepted)

    sigma = jnp.sqrt(fit.squares / (2 * gamma))
    draw = Draw(draw_coefficients(data, fit, sigma, normals[p + 1 :]), sigma, scales)
    standard = data._replace(response=data.response / sigma)
    scales = prior.refresh(standard, scales, draw.beta / sigma, normals[1 : p + 1], uniforms[1:])
    return adapt(prior, chain, scales, data.information, accepted, learning), draw


def propose_tau(chain: Chain, normal: Array, rigid: bool = False) -> Scales:
    """The present scales and the proposed ones, along a first axis.

    Unless the move is `rigid`, scales that the data hold in place stay behind, since dragging them
    along would allow only short steps. It shifts logarithms by fixed amounts, with no Jacobian.
    """
    tau, each, cap = chain.scales
    follows = 1 if rigid else chain.curvatures[0] / chain.curvatures.sum(axis=0)
    shift = jnp.arange(2) * chain.stride * (1 + normal / 3)
    return Scales(tau * jnp.exp(shift), each * jnp.exp(shift[:, None] * follows), jnp.full(2, cap))


def choose(pairs: Any, second: Array) -> Any:
    return jax.tree.map(lambda pair: pair[jnp.asarray(second, int)], pairs)


def adapt(
    prior: Prior, chain: Chain, scales: Scales, information: Array, accepted: Array, learning: Array
) -> Chain:
    """The chain at its new scales, with the move of tau tuned by how the last one fared."""
    # Turning back only on a rejection (Gustafson, 1998) crosses the posterior in fewer steps.
    change = jnp.where(accepted, 1, -1) * (1 + learning * (accepted - TARGET_ACCEPTANCE))
    unshrunk = information / (information + scales.each**-2)
    found = jnp.stack([prior.curvature(scales.local), 2 * unshrunk**2])
    curvatures = chain.curvatures + learning * (found - chain.curvatures)
    return Chain(scales, chain.stride * change, curvatures)
