"""The same stages as a JAX loop, for use under `jit`, `vmap` and `grad`."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .geometry import Array, Geometry, is_traced
from .newton import refine
from .problem import Problem, Solution
from .rules import ProximalRule, RadialRule, Rule
from .schedule import LATER_STAGE, stages
from .splitting import Batch, Progress, iterate, proximal_step

_iterate = jax.jit(iterate, static_argnums=(0, 1))


def solve_traced(rule: Rule, problem: Problem) -> Solution:
    """Traced code cannot raise, so a draw that does not converge comes back as NaN."""
    geometry, batch = problem.geometry, problem.batch(rule)
    matrix, fixed_batch, start = jax.tree.map(
        lambda a: lax.stop_gradient(a) if is_traced(a) else a,
        (geometry.matrix, batch, problem.initial()),
    )
    fixed = replace(problem, geometry=replace(geometry, matrix=matrix), start=start)
    u, residual, iterations = _run_stages(rule, fixed, fixed_batch)
    u = jnp.where((residual < problem.tolerance)[:, None], u, jnp.nan)
    u = _with_derivative(rule, u, jnp.asarray(geometry.dense()), batch, geometry.groups)
    return Solution(u, residual, iterations)


def _run_stages(rule: Rule, problem: Problem, batch: Batch) -> Progress:
    geometry, dtype = problem.geometry, problem.theta.dtype
    operators = geometry.operators(isinstance(rule, ProximalRule), rule.concavity)
    budgets = stages(rule, problem.max_iter)

    def stage(u: Array, residual: Array, budget: int) -> Progress:
        progress = Progress(u, residual, jnp.zeros(len(u), "int32"))
        controls = jnp.array([problem.tolerance, budget, 0], dtype)
        return _iterate(rule, geometry.factored, operators, batch, progress, controls)

    def on_host(matrix: Array, batch: Batch, u: Array, pending: Array) -> np.ndarray:
        assert isinstance(rule, RadialRule)
        result, rows = np.array(u), np.flatnonzero(pending)
        matrix, batch, u = jax.tree.map(lambda a: np.asarray(a, float), (matrix, batch, u))
        concrete = Geometry(matrix, geometry.groups, geometry.factored)
        result[rows] = refine(rule, concrete, batch.take(rows), u[rows])
        return result

    def later_stage(carry: tuple[Array, Progress]) -> tuple[Array, Progress]:
        number, (u, residual, iterations) = carry
        pending = residual >= problem.tolerance
        shape = jax.ShapeDtypeStruct(u.shape, u.dtype)
        arguments = geometry.matrix, batch, u, pending
        refined = jax.pure_callback(on_host, shape, *arguments, vmap_method="sequential")
        new = stage(refined, residual, LATER_STAGE)
        u = jnp.where(pending[:, None], new.point, u)
        return number + 1, Progress(u, new.residual, iterations + new.iterations)

    def unfinished(carry: tuple[Array, Progress]) -> Array:
        return (carry[0] < len(budgets)) & (carry[1].residual >= problem.tolerance).any()

    start = jnp.asarray(problem.start, dtype)
    first = stage(start, jnp.full(len(start), jnp.inf, dtype), budgets[0])
    return first if len(budgets) == 1 else lax.while_loop(unfinished, later_stage, (1, first))[1]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _with_derivative(rule: Rule, u: Array, gram: Array, batch: Batch, groups: Array) -> Array:
    return u


@_with_derivative.defjvp
def _differentiate(rule: Rule, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Differentiate the fixed point u = prox(u - step * gradient), not the iterations."""
    u, gram, batch, groups = primals
    step = jnp.full(len(gram), 1 / (gram.diagonal().mean() + 2 * rule.concavity))

    def defect(u: Array, gram: Array, draw: Batch) -> Array:
        z = u - step * (gram @ (u - draw.theta))
        return u - proximal_step(rule, z[None], step, draw.take(None), groups)[0]

    defects = partial(jax.vmap(defect, (0, None, 0)), u)
    pushed = jax.jvp(defects, (gram, batch), tangents[1:3])[1]
    jacobians = jax.vmap(jax.jacfwd(defect), (0, None, 0))(u, gram, batch)
    return u, -jnp.linalg.solve(jacobians, pushed[..., None])[..., 0]
