"""The hot loop: Douglas-Rachford splitting (ADMM) on many draws side by side.

An iteration is one proximal step and one product with a matrix that all draws share. The products
act in single precision on the *change* since the last double-precision gradient, so they run at
single-precision speed while the answer and its certificate are in double precision.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .geometry import Array, Operators, traced_group_sum
from .rules import ProximalRule, Rule

RELAXATION = 1.8
# Iterations between checks: about as many as single precision can use, and never very few.
LONGEST_RUN, SHORTEST_RUN = 24, 3

# GPUs otherwise round single-precision products to 10 bits.
_matmul = partial(jnp.matmul, precision=lax.Precision.HIGHEST)


class Batch(NamedTuple):
    """Draws as rows, each with its own penalty."""

    theta: Array
    threshold: Array  # (draws,), the unit of the optimality residual
    parameters: tuple[Array, ...]
    direction: Array  # unit vectors within groups, or None

    def take(self, rows: Array) -> Batch:
        return jax.tree.map(lambda array: array[rows], self)


class Progress(NamedTuple):
    """Where each draw stands.

    `point` holds coefficients before the first iteration and after the last. In between it holds
    the splitting's own variable, so that a pause does not change a draw's course.
    """

    point: Array
    residual: Array
    iterations: Array


def proximal_step(rule: Rule, z: Array, step: Array, batch: Batch, groups: Array) -> Array:
    if isinstance(rule, ProximalRule):
        return jax.vmap(rule.prox, (0, None, 0))(z, step[0], *batch.parameters).astype(z.dtype)
    if batch.direction is not None:
        along = jnp.maximum(traced_group_sum(z * batch.direction, groups), 0)
        return batch.direction * rule.shrink(along, step, *batch.parameters)
    if groups is None:
        return jnp.sign(z) * rule.shrink(jnp.abs(z), step, *batch.parameters)
    squared = traced_group_sum(z * z, groups)
    norm = jnp.sqrt(jnp.where(squared > 0, squared, 1))
    return z * (rule.shrink(norm, step, *batch.parameters) / norm)


def iterate(
    rule: Rule,
    factored: bool,
    operators: Operators,
    batch: Batch,
    progress: Progress,
    controls: Array,
) -> Progress:
    """Iterate on the draws whose residual is not under the tolerance.

    `controls` holds the tolerance, the most iterations for a draw, and how many draws may be left
    paused. The residual bounds the distance from the gradient to the penalty's subdifferential.
    """
    tolerance, budget, stragglers = controls
    matrix, resolvent, step, spread, groups = operators
    prox = partial(proximal_step, rule, step=step, batch=batch, groups=groups)

    def gradient(u: Array) -> Array:
        difference = u - batch.theta
        return _matmul(_matmul(difference, matrix.T) if factored else difference, matrix)

    def resolve(v: Array) -> Array:
        if factored:
            return v - _matmul(_matmul(v / step.astype(v.dtype), resolvent.T), resolvent)
        return _matmul(v, resolvent)

    # No residual can fall below the rounding error of the gradient, or of the proximal step.
    size = jnp.abs(batch.theta)
    noise = jnp.maximum((spread * size).sum(1, keepdims=True) * spread, size / step)
    unit = batch.threshold[:, None] * jnp.minimum(spread, 1)
    unit = jnp.maximum(unit, 8 * jnp.finfo(step.dtype).eps * noise / tolerance)
    per_unit = 1 / jnp.where(unit > 0, unit, 1)

    def unfinished(residual: Array, iterations: Array) -> Array:
        return (residual >= tolerance) & (iterations < budget)

    def run(state: tuple) -> tuple:
        z, u, slope, residual, iterations, length = state
        active = unfinished(residual, iterations)
        allowed = jnp.where(active, jnp.minimum(budget - iterations, length), 0).astype("int32")
        defect = (step * slope + (z - u)).astype("float32")

        def iteration(count: Array, change: Array) -> Array:
            moved = (prox(z + change) - u).astype("float32")
            gain = jnp.where(count < allowed, RELAXATION, 0).astype("float32")[:, None]
            return change - gain * (moved + resolve(defect + change - 2 * moved))

        z = z + lax.fori_loop(0, allowed.max(), iteration, jnp.zeros_like(defect))
        u = prox(z)
        slope = gradient(u)
        reached = (jnp.abs(slope + (z - u) / step) * per_unit).max(axis=1)
        reached = jnp.where(active, reached, residual)
        if rule.concavity:
            # Rounding can decide which local minimum is reached, so it must not follow the batch.
            return z, u, slope, reached, iterations + allowed, length
        # Extrapolate the observed rate to when most draws will be done.
        gained = jnp.log(jnp.minimum(residual, 1.0) / reached)
        needed = jnp.log(reached / tolerance) * length / jnp.maximum(gained, 0.1)
        left = reached >= tolerance
        length = 1.2 * jnp.where(left, needed, 0).sum() / jnp.maximum(left.sum(), 1) + 1
        length = jnp.ceil(jnp.clip(length, SHORTEST_RUN, LONGEST_RUN)).astype(step.dtype)
        return z, u, slope, reached, iterations + allowed, length

    resumed = (progress.iterations > 0)[:, None]
    u = jnp.where(resumed, prox(progress.point), progress.point)
    slope = gradient(u)
    # Far from a solution the whole gradient would overshoot. A later stage starts near one, and
    # must not disturb it: there the gradient can exceed the threshold, as for the elastic net.
    bound = jnp.where(jnp.isinf(progress.residual)[:, None], batch.parameters[0], jnp.inf)
    guess = u - step * (slope if isinstance(rule, ProximalRule) else slope.clip(-bound, bound))
    z = jnp.where(resumed, progress.point, guess)
    short = bool(rule.concavity) or len(step) <= 32
    first = jnp.where(short | (tolerance > 1e-4), LONGEST_RUN // 2, LONGEST_RUN).astype(step.dtype)
    z, u, _, residual, iterations, _ = lax.while_loop(
        lambda state: unfinished(state[3], state[4]).sum() > stragglers,
        run,
        (z, u, slope, progress.residual, progress.iterations, first),
    )
    paused = unfinished(residual, iterations)[:, None]
    return Progress(jnp.where(paused, z, jnp.where(u == 0, 0.0, u)), residual, iterations)
