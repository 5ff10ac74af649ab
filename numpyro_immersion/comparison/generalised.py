"""A sampler for the shrinkage priors in logistic and count models, where NUTS would diverge.

A quadratic stands in for the log likelihood. Given the scales, it makes the coefficients normal,
and the sampler works on them whitened by that normal law. A sweep has three exact steps:

1. move tau with the whitened coefficients held still, so that the coefficients follow;
2. move the whitened coefficients by split Hamiltonian Monte Carlo, as `models.hamiltonian` does;
3. draw the local scales given the coefficients.

A poor quadratic slows the first two, but their Metropolis steps keep them exact.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..compilation import compiled, double_precision, padded, size_class
from ..families import Family
from ..models.hamiltonian import Posterior
from ..solver import Array
from . import gibbs
from .collapsed import cholesky, solve
from .priors import Prior, Scales

# The steps of the Hamiltonian move are angles, and a quarter turn gives an independent draw.
LONGEST_STEP, MOST_KICKS, TARGET_ACCEPTANCE = np.pi / 4, 32, 0.8
# The quadratic is refitted to every so many of the last draws of the warm-up.
REFIT_SPACING = 5


class Rows(NamedTuple):
    """Padded, so that folds of nearly one size share a compilation. Positions are `Posterior`'s."""

    design: Array
    y: Array
    real: Array
    fixed_widths: Array  # the prior sds of the intercept and of any log dispersion


class Quadratic(NamedTuple):
    """The stand-in for the log likelihood, `linear @ x - x @ curvature @ x / 2`."""

    linear: Array
    curvature: Array


class State(NamedTuple):
    chain: gibbs.Chain
    position: Array
    step: Array


class Normal(NamedTuple):
    """The law of the position given the scales, were the quadratic exact."""

    lower: Array  # the Cholesky factor of the precision
    centre: Array  # the mean, times the transpose of that
    log_evidence: Array

    def whiten(self, position: Array) -> Array:
        return position @ self.lower - self.centre

    def position(self, z: Array) -> Array:
        return solve(self.lower, self.centre + z, transpose=True)


def generalised_chain(
    pilot: Posterior, prior: Prior, warmup: int, draws: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """`pilot` is the same regression under normal priors, from which the chain starts."""
    (n, width), size = pilot.design.shape, len(pilot.scales)
    p, height = width - 1, size_class(n)
    rows = Rows(
        padded(pilot.design, (height, width)),
        padded(pilot.y, (height,)),
        np.arange(height) < n,
        pilot.scales[p:],
    )
    mode, root = pilot.approximate()
    quadratic = _fit_quadratic(pilot, mode[None])
    position = mode + 0.5 * rng.standard_normal(size) @ root
    chain = gibbs.start(prior, quadratic.curvature.diagonal()[:p], rng.standard_normal(p + 1))
    # Scales that fit the start, which would otherwise lie far out in their prior.
    each = np.hypot(chain.scales.each, position[:p])
    state = State(chain._replace(scales=chain.scales._replace(each=each)), position, np.array(0.4))
    sweeps = compiled(_sweeps, pilot.family, shape=(height, width, jax.tree.structure(prior)))
    parts = []
    with double_precision():
        rows, state = jax.device_put((rows, state))
        for iterations in gibbs.chunks(warmup + draws):
            normals = rng.standard_normal((len(iterations), 1 + p + size))
            uniforms = rng.random((len(iterations), 3 + gibbs.uniform_rows(prior) * p))
            learning = gibbs.learning_rate(iterations, warmup)
            state, sites = sweeps(rows, quadratic, prior, state, (normals, uniforms, learning))
            parts.append(jax.tree.map(np.asarray, sites))
            if iterations[-1] < warmup:
                quadratic = _fit_quadratic(pilot, parts[-1]["position"][::-REFIT_SPACING])
    samples = gibbs.kept_draws(parts, warmup, draws)
    position = samples.pop("position")
    dispersion = {role: np.exp(position[:, -1]) for role in pilot.family.parameters}
    return {"beta": position[:, :p], "intercept": position[:, p], **dispersion, **samples}


def _fit_quadratic(pilot: Posterior, positions: np.ndarray) -> Quadratic:
    """With the log likelihood's mean gradient and curvature over these positions."""
    gradient, curvature = pilot.likelihood_derivatives(positions)
    return Quadratic(gradient + curvature @ positions.mean(axis=0), curvature)


def _sweeps(
    family: Family, rows: Rows, quadratic: Quadratic, prior: Prior, state: State, inputs: tuple
) -> tuple[State, dict[str, Array]]:
    p = rows.design.shape[1] - 1

    def remainder(position: Array) -> Array:
        """The log likelihood, less the quadratic."""
        given = {role: jnp.exp(position[-1]) for role in family.parameters}
        pointwise = family.kernel((rows.y,), rows.design @ position[: p + 1], given)
        pointwise += family.constant((rows.y,), given) if given else 0
        stand_in = (quadratic.linear - quadratic.curvature @ position / 2) @ position
        return jnp.where(rows.real, pointwise, 0).sum() - stand_in

    def normal_given(scales: Scales) -> Normal:
        widths = jnp.append(scales.widths, rows.fixed_widths)
        lower = cholesky(quadratic.curvature, widths**-2)
        centre = solve(lower, quadratic.linear)
        return Normal(lower, centre, centre @ centre / 2 - jnp.log(lower.diagonal() * widths).sum())

    def sweep(state: State, inputs: tuple) -> tuple[State, dict[str, Array]]:
        normals, uniforms, learning = inputs
        pair = gibbs.propose_tau(state.chain, normals[0])
        laws = jax.vmap(normal_given)(pair)
        z = gibbs.choose(laws, 0).whiten(state.position)
        density = jax.vmap(lambda law: law.log_evidence + remainder(law.position(z)))(laws)
        density += jax.vmap(prior.log_density)(pair)
        tau_moved = jnp.log(uniforms[0]) < density[1] - density[0]
        scales, law = gibbs.choose((pair, laws), tau_moved)

        def remainder_at(z: Array) -> Array:
            return remainder(law.position(z))

        z, chance = _turn(remainder_at, z, normals[p + 1 :], uniforms[1:3], state.step)
        step = state.step * jnp.exp(3 * learning * (chance - TARGET_ACCEPTANCE))
        position = law.position(z)
        sites = {"position": position} | prior.global_sites(scales.tau, scales.cap)

        scales = prior.refresh(
            None, scales, position[:p], normals[1 : p + 1], uniforms[3:].reshape(-1, p)
        )
        information = quadratic.curvature.diagonal()[:p]
        chain = gibbs.adapt(prior, state.chain, scales, information, tau_moved, learning)
        return State(chain, position, step.clip(max=LONGEST_STEP)), sites

    return lax.scan(sweep, state, inputs)


def _turn(
    remainder: Callable[[Array], Array], start: Array, momentum: Array, uniforms: Array, step: Array
) -> tuple[Array, Array]:
    """About a quarter turn under the standard normal, with kicks from the remainder.

    It gives the new point, and the chance that the move had of being accepted.
    """
    kicks = jnp.minimum(jnp.ceil(np.pi / 2 / step), MOST_KICKS)
    angle = jnp.minimum(step, np.pi / 2 / kicks) * (0.8 + 0.5 * uniforms[0])
    evaluate = jax.value_and_grad(remainder)

    def kick(_: Array, carried: tuple) -> tuple:
        z, speed, _, force = carried
        speed += angle / 2 * force
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        z, speed = cos * z + sin * speed, cos * speed - sin * z
        value, force = evaluate(z)
        return z, speed + angle / 2 * force, value, force

    def log_density(z: Array, speed: Array, value: Array, _: Array) -> Array:
        return value - (z @ z + speed @ speed) / 2

    first = (start, momentum, *evaluate(start))
    last = lax.fori_loop(0, kicks.astype(int), kick, first)
    chance = jnp.nan_to_num(jnp.exp(jnp.minimum(log_density(*last) - log_density(*first), 0)))
    return jnp.where(uniforms[1] < chance, last[0], start), chance
