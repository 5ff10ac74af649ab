"""The Gibbs sampler against NumPyro's NUTS on the declared models."""

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS

import numpyro_immersion as ni
from numpyro_immersion import baselines
from numpyro_immersion.baselines import BlockedGibbs
from numpyro_immersion.traces.diagnostics import diagnose

# Few rows and weak signals: the prior matters, and NUTS is reliable.
rng = np.random.default_rng(1)
X = rng.normal(size=(25, 10)) + 0.5 * rng.normal(size=(25, 1))
X = (X - X.mean(axis=0)) / X.std(axis=0) + np.linspace(-0.5, 0.5, 10)
Y = 1 + X[:, :3] @ [0.9, -0.6, 0.3] + rng.normal(size=25)

CASES = {
    "horseshoe": ({"global_scale": 0.5}, ["tau"]),
    "regularised_horseshoe": ({"global_scale": 0.2, "slab_scale": 0.5}, ["tau", "slab_variance"]),
    "bayesian_lasso": ({"rate_prior": (2.0, 0.2)}, ["rate"]),
}


def run(kernel, warmup, draws, **options):
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False)

    def sample(key):
        mcmc.run(key, X, Y, **options)
        return mcmc.get_samples(group_by_chain=True)

    # As one program, since NumPyro would compile each step of its set-up apart.
    return jax.tree.map(np.asarray, jax.jit(sample)(jax.random.key(0)))


def all_models(X, y):
    """The three as independent parts of one posterior, so that NUTS compiles only once."""
    for name, (options, _) in CASES.items():
        handlers.scope(getattr(baselines, f"{name}_model"), name)(X, y, **options)


@pytest.fixture(scope="module")
def nuts():
    samples = {name: {} for name in CASES}
    # With longer steps, one run in three sticks in the horseshoe's funnel.
    for site, values in run(NUTS(all_models, target_accept_prob=0.99), 400, 4000).items():
        name, variable = site.split("/")
        samples[name][variable] = values
    return samples


def assert_agree(samples, nuts, name):
    """Each variable has the same share of draws under the three quartiles of NUTS's."""
    for variable in ["beta", "intercept", "sigma", *CASES[name][1]]:
        ours, theirs = np.atleast_3d(samples[variable]), np.atleast_3d(nuts[name][variable])
        for quartile in np.quantile(theirs, [0.25, 0.5, 0.75], axis=(0, 1)):
            under = [(draws < quartile).astype(float) for draws in (ours, theirs)]
            variance = sum(u.var(axis=(0, 1)) / diagnose(u).ess_bulk for u in under)
            gap = under[0].mean(axis=(0, 1)) - under[1].mean(axis=(0, 1))
            assert variance.max() < 0.025**2, "too few effective draws to tell"
            assert (abs(gap) < 4 * np.sqrt(variance)).all(), variable


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_gibbs_agrees_with_nuts(name, nuts):
    trace = getattr(baselines, name)(X, Y, draws=2500, **CASES[name][0])
    assert_agree(trace.posterior, nuts, name)


@pytest.mark.slow
def test_the_kernel_stands_in_for_nuts_in_mcmc(nuts):
    name, model = "regularised_horseshoe", baselines.regularised_horseshoe_model
    samples = run(BlockedGibbs(model), 300, 6000, **CASES[name][0])
    assert set(samples) == set(nuts[name])
    assert_agree(samples, nuts, name)

    last = {site: values[0, -1] for site, values in samples.items() if site != "beta"}
    replay = handlers.trace(handlers.substitute(model, last))
    beta = jax.jit(lambda: replay.get_trace(X, Y, **CASES[name][0])["beta"]["value"])()
    np.testing.assert_allclose(beta, samples["beta"][0, -1], rtol=1e-4)


def test_the_kernel_refuses_what_it_cannot_sample():
    with pytest.raises(ValueError, match="use NUTS for other models"):
        BlockedGibbs(ni.conjugate_model)
    kernel = BlockedGibbs(baselines.horseshoe_model)
    with pytest.raises(ValueError, match="'10' are constant"):
        kernel.init(None, 0, None, (np.c_[X, np.ones(len(X))], Y), {})


@pytest.mark.slow
def test_nuts_is_available_and_reports_divergences(diabetes):
    options = {"sampler": "nuts", "warmup": 200, "chains": 1}
    with pytest.warns(ni.ImmersionWarning, match=r"\d+ of the 1000 draws .* diverged"):
        trace = baselines.horseshoe(*diabetes, **options)
    assert trace.sample_stats["diverging"].any()
    ours, theirs = (
        ni.summary(fit, var_names=["beta", "intercept", "sigma"])
        for fit in (baselines.horseshoe(*diabetes), trace)
    )
    error = np.hypot(ours["mcse_mean"], theirs["mcse_mean"])
    assert (abs(ours["mean"] - theirs["mean"]) < 4 * error).all()
