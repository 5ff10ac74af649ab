"""The blocked Gibbs sampler as a kernel for NumPyro's `MCMC`."""

from collections.abc import Callable
from inspect import signature
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from ..design.scaling import Options, Scaling
from ..design.statistics import sufficient_stats
from ..errors import listing
from ..models.conjugate import check_prior
from ..solver import Array, is_traced
from . import gibbs, models
from .collapsed import Basis, Reduced, reduce_rows
from .priors import Prior

PRIORS: dict[Callable[..., None], Callable[..., Prior]] = {
    models.horseshoe_model: models.horseshoe_prior,
    models.regularised_horseshoe_model: models.regularised_prior,
    models.bayesian_lasso_model: models.laplace_prior,
}


class Target(NamedTuple):
    data: Reduced
    prior: Prior
    means: Array  # of the columns and, last, of y; None without an intercept
    n: int
    warmup: int


class GibbsState(NamedTuple):
    z: dict[str, Array]  # the value of each site
    i: Array
    chain: gibbs.Chain
    # In the state, so that an `MCMC` object that is run on new data cannot reuse the old.
    target: Target
    rng_key: Array


class BlockedGibbs(MCMCKernel):
    """A Gibbs kernel that stands in for `NUTS(model)`, and works in JAX's current precision.

    Parameters
    ----------
    model
        `horseshoe_model`, `regularised_horseshoe_model` or `bayesian_lasso_model`. Pass its options
        to `MCMC.run`, after X and y.

    Examples
    --------
    >>> import jax
    >>> from numpyro.infer import MCMC
    >>> X, y = ni.datasets.diabetes()
    >>> kernel = ni.baselines.BlockedGibbs(ni.baselines.horseshoe_model)
    >>> mcmc = MCMC(kernel, num_warmup=250, num_samples=500, progress_bar=False)
    >>> mcmc.run(jax.random.key(0), (X - X.mean()) / X.std(), y, global_scale=0.1)
    >>> mcmc.get_samples()["beta"].shape
    (500, 10)
    """

    def __init__(self, model: Callable[..., None]) -> None:
        if model not in PRIORS:
            raise ValueError(
                f"BlockedGibbs samples only {listing(known.__name__ for known in PRIORS)}. Pass "
                "one of them as it is, with its options in MCMC.run; use NUTS for other models."
            )
        self.model = model

    @property
    def sample_field(self) -> str:
        return "z"

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Any,
        model_args: tuple[Any, ...],
        model_kwargs: dict[str, Any] | None,
    ) -> GibbsState:
        if init_params is not None:
            raise ValueError("BlockedGibbs chooses its own dispersed start. Leave init_params out.")
        target = self._target(model_args, model_kwargs or {}, num_warmup)
        return _begin(target, rng_key) if is_prng_key(rng_key) else _begin_each(target, rng_key)

    def sample(self, state: GibbsState, model_args: Any, model_kwargs: Any) -> GibbsState:
        return jax.vmap(_advance)(state) if state.i.ndim else _advance(state)

    def _target(self, args: tuple[Any, ...], kwargs: dict[str, Any], warmup: int) -> Target:
        bound = signature(self.model).bind(*args, **kwargs)
        bound.apply_defaults()
        options = dict(bound.arguments)
        X, y, intercept, b1, b2 = map(options.pop, ("X", "y", "intercept", "b1", "b2"))
        if is_traced(X, y):
            raise ValueError("BlockedGibbs reads X and y first, so they cannot be traced by JAX.")
        check_prior(0.0, b1, b2)
        stats = sufficient_stats(X, y)
        scaling = Scaling(stats, Options(centre=intercept, standardize=False))
        if idle := [*np.flatnonzero(scaling.constant), *(j for c in scaling.copies for j in c)]:
            raise ValueError(
                f"The columns {listing(stats.names[j] for j in idle)} are constant or copies of "
                "each other. Drop them."
            )
        p = len(stats.names)
        data = reduce_rows(scaling, Basis.plain(p))
        data = data._replace(df=data.df + 2 * b1, leftover=data.leftover + 2 * b2)
        prior = PRIORS[self.model]((stats.n, p), **options)
        return Target(data, prior, stats.mean if intercept else None, stats.n, warmup)


@jax.jit
def _begin(target: Target, key: Array) -> GibbsState:
    key, start_key = jax.random.split(key)
    normals = jax.random.normal(start_key, (len(target.data.columns) + 1,))
    chain = gibbs.start(target.prior, target.data.information, normals)
    draw = gibbs.Draw(chain.scales.widths * normals[1:], jnp.ones_like(normals[0]), chain.scales)
    return GibbsState(_sites(target, draw, normals[0]), jnp.array(0), chain, target, key)


_begin_each = jax.vmap(_begin, (None, 0))


def _advance(state: GibbsState) -> GibbsState:
    data, prior, _, _, warmup = state.target
    key, normal_key, uniform_key, gamma_key = jax.random.split(state.rng_key, 4)
    (count,), shape = gibbs.noise_shapes(data, prior)
    normals = jax.random.normal(normal_key, (count + 1,))
    # Away from 0 and 1, where logarithms and tangents are infinite.
    edge = jnp.finfo(normals.dtype).eps
    uniforms = jax.random.uniform(uniform_key, shape).clip(edge, 1 - edge)
    noise = gibbs.Noise(normals[1:], uniforms, jax.random.gamma(gamma_key, data.df / 2))
    chain, draw = gibbs.step(data, prior, state.chain, noise, gibbs.learning_rate(state.i, warmup))
    return GibbsState(_sites(state.target, draw, normals[0]), state.i + 1, chain, state.target, key)


def _sites(target: Target, draw: gibbs.Draw, normal: Array) -> dict[str, Array]:
    beta, sigma, scales = draw
    sites = {"beta": beta, "sigma": sigma}
    if target.means is not None:
        centre = target.means[-1] - target.means[:-1] @ beta
        sites["intercept"] = centre + sigma * normal / target.n**0.5
    sites |= target.prior.global_sites(scales.tau, scales.cap)
    return sites | target.prior.local_sites(scales, beta / sigma)
