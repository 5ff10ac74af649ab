"""Geweke's test: a sweep must leave the joint law of the parameters and the data as it is.

Parameters and a response are drawn from the declared model's joint law. The sampler then runs on
that response. If it is right, its parameters and the response still have that law.
"""

import jax
import numpy as np
import pytest
from scipy import stats

from numpyro_immersion.comparison import gibbs
from numpyro_immersion.comparison.collapsed import Reduced
from numpyro_immersion.comparison.priors import Horseshoe, Laplace, Scales

REPLICATES, SWEEPS, B1, B2 = 4000, 12, 3.0, 2.0


def draw_prior(prior, p, rng):
    """Scales, sigma and beta, written out from the papers with SciPy's distributions."""
    cap = np.zeros(REPLICATES)
    if isinstance(prior, Laplace):
        tau = rng.gamma(prior.shape, 1 / prior.decay, REPLICATES) ** -0.5
        local = rng.exponential(2, (REPLICATES, p)) ** 0.5
    else:
        tau = stats.halfcauchy.rvs(0, prior.global_scale, REPLICATES, random_state=rng)
        local = stats.halfcauchy.rvs(0, 1, (REPLICATES, p), random_state=rng)
        if prior.slab_scale:
            cap = rng.gamma(prior.slab_df / 2, 2 / prior.slab_df / prior.slab_scale**2, REPLICATES)
    each = tau[:, None] * local
    sigma = rng.gamma(B1, 1 / B2, REPLICATES) ** -0.5
    beta = rng.normal(0, sigma[:, None] * each / np.sqrt(1 + cap[:, None] * each**2))
    return gibbs.Draw(beta, sigma, Scales(tau, each, cap))


def reduced(X, y):
    """Each response's regression, as the sampler takes it."""
    n, p = X.shape
    information = (X**2).sum(axis=0)
    if n < p:
        return Reduced(X.T, y, np.full(len(y), 2 * B2), n + 2 * B1, None, information)
    q, r = np.linalg.qr(X)
    leftover = (y**2).sum(axis=1) - ((y @ q) ** 2).sum(axis=1) + 2 * B2
    return Reduced(r.T, y @ q, leftover, n + 2 * B1, X.T @ X, information)


def features(draw, X, y):
    beta, sigma, (tau, each, cap) = draw
    residual = (y - beta @ X.T) / sigma[:, None]
    innovation = beta / sigma[:, None] * np.sqrt(each**-2 + cap[:, None])
    return {
        "tau": tau,
        "sigma": sigma,
        "cap": cap,
        "beta": beta[:, 0],
        "product": beta[:, 0] * beta[:, 1],
        "local scales": np.log(each / tau[:, None]).sum(axis=1),
        "largest scale": each.max(axis=1),
        "innovations": (innovation**2).sum(axis=1),
        "residuals": (residual**2).sum(axis=1),
    }


@pytest.mark.parametrize(
    ("prior", "n", "p"),
    [
        (Horseshoe(0.3), 8, 4),
        (Horseshoe(0.5, 0.7, 5.0), 3, 5),
        (Laplace(2.0, 0.5), 3, 5),
    ],
    ids=["horseshoe", "regularised-wide", "lasso-wide"],
)
def test_sweeps_keep_the_joint_law(prior, n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))

    def simulate():
        draw = draw_prior(prior, p, rng)
        return draw, rng.normal(draw.beta @ X.T, draw.sigma[:, None])

    (truth, y), (fresh, fresh_y) = simulate(), simulate()
    data = reduced(X, y)
    chain = gibbs.start(prior, data.information, rng.normal(size=p + 1))
    chain = chain._replace(stride=3 * chain.stride, curvatures=rng.random((2, p)))
    chain = jax.tree.map(lambda a: np.broadcast_to(a, (REPLICATES, *a.shape)), chain)
    chain = chain._replace(scales=truth.scales)
    normal_shape, uniform_shape = gibbs.noise_shapes(data, prior)
    sweep = jax.jit(jax.vmap(gibbs.step, (Reduced(None, 0, 0, None, None, None), None, 0, 0, None)))
    with jax.enable_x64():
        for _ in range(SWEEPS):
            noise = gibbs.Noise(
                rng.normal(size=(REPLICATES, *normal_shape)),
                rng.random((REPLICATES, *uniform_shape)),
                rng.standard_gamma(data.df / 2, REPLICATES),
            )
            chain, draw = jax.tree.map(np.array, sweep(data, prior, chain, noise, 0.0))

    found, expected = features(draw, X, y), features(fresh, X, fresh_y)
    p_values = {name: stats.ks_2samp(found[name], expected[name]).pvalue for name in found}
    assert min(p_values.values()) > 0.001, p_values
    # A sampler that stood still would keep the law too.
    assert stats.spearmanr(draw.scales.tau, truth.scales.tau).statistic < 0.9
    assert (draw.scales.each != truth.scales.each).all()
