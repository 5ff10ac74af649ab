"""Shrinkage priors: each one's NumPyro sites, and what the Gibbs sampler needs to know of it.

To the sampler beta_j is Normal(0, sigma * width_j). Priors are named tuples so that JAX takes
their numbers as data, and new values compile nothing.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import lax

from ..solver import Array
from .collapsed import Reduced

SLAB_GRID = 24


class Scales(NamedTuple):
    tau: Array  # the global scale
    each: Array  # (p,), tau times each local scale
    cap: Array  # the slab's precision; 0 without a slab

    @property
    def local(self) -> Array:
        return self.each / self.tau

    @property
    def widths(self) -> Array:
        return lax.rsqrt(self.each**-2 + self.cap)


class Horseshoe(NamedTuple):
    """Half-Cauchy scales; with a `slab_scale`, capped by a Student-t slab."""

    global_scale: float = 1.0
    slab_scale: float | None = None
    slab_df: float = 4.0

    def declare(self, p: int, sigma: Array) -> Array:
        tau = numpyro.sample("tau", dist.HalfCauchy(self.global_scale))
        widths = tau * numpyro.sample("local_scale", dist.HalfCauchy(1.0).expand([p]).to_event(1))
        if self.slab_scale is not None:
            slab = dist.InverseGamma(self.slab_df / 2, self.slab_df / 2 * self.slab_scale**2)
            widths /= jnp.sqrt(1 + widths**2 / numpyro.sample("slab_variance", slab))
        innovation = numpyro.sample("innovation", dist.Normal().expand([p]).to_event(1))
        return numpyro.deterministic("beta", sigma * widths * innovation)

    def global_sites(self, tau: Array, cap: Array) -> dict[str, Array]:
        return {"tau": tau} | ({} if self.slab_scale is None else {"slab_variance": 1 / cap})

    def local_sites(self, scales: Scales, beta: Array) -> dict[str, Array]:
        return {"local_scale": scales.local, "innovation": beta / scales.widths}

    def log_density(self, scales: Scales) -> Array:
        """The density of the logarithms of the global and local scales."""
        tau, local = scales.tau, scales.local
        return -jnp.log(local + 1 / local).sum() - jnp.log(tau + self.global_scale**2 / tau)

    def curvature(self, local: Array) -> Array:
        """Minus that log density's second derivative in each local scale's logarithm."""
        return 4 / (local + 1 / local) ** 2

    def refresh(
        self, data: Reduced | None, scales: Scales, beta: Array, normals: Array, uniforms: Array
    ) -> Scales:
        """Update all but tau. `beta` and any Gaussian `data` are in units of sigma."""
        if data is not None:
            scales, beta = _sweep(data, scales, beta, normals, uniforms[:3])
        # Makalic & Schmidt (2016): a half-Cauchy scale is a mixture of inverse gammas.
        mixing = -jnp.log(uniforms[3]) / (scales.tau**-2 + scales.each**-2)
        drawn = scales._replace(each=jnp.sqrt((mixing + beta**2 / 2) / -jnp.log(uniforms[4])))
        if self.slab_scale is None:
            return drawn
        # Under a slab that draw is only a proposal.
        accept = uniforms[5] * scales.each / scales.widths < drawn.each / drawn.widths
        scales = scales._replace(each=jnp.where(accept, drawn.each, scales.each))
        squares = self.slab_df * self.slab_scale**2 + beta @ beta
        return scales._replace(cap=_draw_cap(scales, self.slab_df, squares, uniforms[6:, 0]))


def _sweep(
    data: Reduced, scales: Scales, beta: Array, normals: Array, uniforms: Array
) -> tuple[Scales, Array]:
    """Update each scale in turn with its own coefficient integrated out, then redraw that.

    A coefficient of about three standard errors has one mode at zero and one at its estimate.
    Given the coefficient, its scale crawls between them; this Metropolis step jumps.
    """
    tau, information = scales.tau, data.information
    # Half of the proposals come from the prior, and half are the size of a borderline signal.
    borderline = 3 / jnp.sqrt(information)
    proposed = jnp.where(uniforms[0] < 0.5, tau, borderline) * jnp.tan(jnp.pi / 2 * uniforms[1])
    both = jnp.stack([scales.each, proposed])
    precision = both**-2 + scales.cap
    variance = 1 / (information + precision)
    proposal_over_prior = 1 + borderline / tau * (tau**2 + both**2) / (borderline**2 + both**2)
    weight = jnp.sqrt(variance * precision) / proposal_over_prior
    hurdle = 2 * jnp.log(uniforms[2] * weight[0] / weight[1])
    table = jnp.stack([beta * information, beta, hurdle, normals, *variance], axis=1)

    def visit(residual: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        column, (own, old, hurdle, normal, kept, offered) = row
        score = (column * residual).sum() + own
        accept = score**2 * (offered - kept) > hurdle
        variance = jnp.where(accept, offered, kept)
        new = variance * score + jnp.sqrt(variance) * normal
        return residual - (new - old) * column, jnp.stack([new, accept])

    _, visited = lax.scan(visit, data.response - beta @ data.columns, (data.columns, table))
    return scales._replace(each=jnp.where(visited[:, 1] > 0, proposed, scales.each)), visited[:, 0]


def _draw_cap(scales: Scales, df: Array, squares: Array, uniforms: Array) -> Array:
    """Draw log(cap) from its conditional law on a random grid through the present value."""
    steps = jnp.arange(SLAB_GRID) - jnp.floor(SLAB_GRID * uniforms[0])
    caps = scales.cap * jnp.exp(steps * uniforms[1] / 2)
    volume = jnp.log(scales.each**-2 + caps[:, None]).sum(axis=1)
    log_density = (df * jnp.log(caps) + volume - caps * squares) / 2
    mass = jnp.exp(log_density - log_density.max()).cumsum()
    return caps[(mass < uniforms[2] * mass[-1]).sum()]


class Laplace(NamedTuple):
    """beta_j ~ Laplace(sigma / rate), where rate^2 is Gamma(`shape`, `decay`) unless `rate` is set.

    To the sampler it is a mixture of normals, with tau = 1 / rate and Rayleigh local scales.
    """

    shape: float
    decay: float
    rate: float | None = None

    def declare(self, p: int, sigma: Array) -> Array:
        rate: Array = self.rate
        if rate is None:
            squared, root = dist.Gamma(self.shape, self.decay), dist.transforms.PowerTransform(0.5)
            rate = numpyro.sample("rate", dist.TransformedDistribution(squared, root))
        return numpyro.sample("beta", dist.Laplace(0, sigma / rate).expand([p]).to_event(1))

    def global_sites(self, tau: Array, cap: Array) -> dict[str, Array]:
        return {"rate": 1 / tau} if self.rate is None else {}

    def local_sites(self, scales: Scales, beta: Array) -> dict[str, Array]:
        return {}

    def log_density(self, scales: Scales) -> Array:
        rayleigh = (2 * jnp.log(scales.local) - scales.local**2 / 2).sum()
        return rayleigh - 2 * self.shape * jnp.log(scales.tau) - self.decay / scales.tau**2

    def curvature(self, local: Array) -> Array:
        return 2 * local**2

    def refresh(
        self, data: Reduced | None, scales: Scales, beta: Array, normals: Array, uniforms: Array
    ) -> Scales:
        """Park & Casella's draw: a local scale's inverse square is inverse Gaussian."""
        # The method of Michael, Schucany & Haas (1976), on reciprocals so that nothing cancels.
        size, half = abs(beta) / scales.tau, normals**2 / 2
        larger = size + half + jnp.sqrt(half * (half + 2 * size))
        squared = jnp.where(uniforms[0] * (larger + size) < larger, larger, size**2 / larger)
        return scales._replace(each=scales.tau * jnp.sqrt(squared))


type Prior = Horseshoe | Laplace
