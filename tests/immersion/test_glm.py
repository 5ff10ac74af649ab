"""The six families, and what is guessed about a trace that comes without its model."""

from functools import cache

import numpy as np
import pytest
from fits import LAWS, Simulated, draws, laplace, log_density, trace_of
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import numpyro_immersion as ni
from numpyro_immersion.families import as_family
from numpyro_immersion.families.derivatives import information
from numpyro_immersion.result import Result

simulated = cache(Simulated)


def samples_of(result):
    return {name: draws(result, name) for name in result["posterior"].data_vars}


@pytest.mark.parametrize("family", LAWS)
def test_each_draw_is_optimal_under_the_exact_divergence(family):
    """Its gradient is the quasi-score, with the dense draw's means as the response."""
    data, lam = simulated(family), 0.15
    result = ni.immerse(data.trace(), data.X, lam=lam, standardize=False, **data.described)
    sparse = data.samples | {name: draws(result, name) for name in ("alpha", "beta")}
    law, nudged = data.law(sparse), data.law(sparse | {"alpha": sparse["alpha"] + 1e-7})
    scores = data.law(data.samples).mean() - law.mean()
    if family not in ("gaussian", "student_t"):
        scores *= (nudged.mean() - law.mean()) / 1e-7 / law.var()
    u, pull = sparse["beta"], 2 * scores @ data.X / len(data.y) / lam
    assert 0.1 < (u == 0).mean() < 0.9
    np.testing.assert_allclose(pull[u != 0], np.sign(u[u != 0]), atol=1e-4)
    assert abs(pull).max() < 1 + 1e-4
    np.testing.assert_allclose(scores.mean(axis=1), 0, atol=1e-6)


@pytest.mark.parametrize("family", LAWS)
def test_the_likelihood_and_the_predictions_are_the_sparse_models(family):
    data = simulated(family)
    # The stored log likelihood shows the family.
    described = data.described | {"family": None}
    result = ni.immerse(data.trace(True), data.X, posterior_predictive=True, **described)
    law = data.law(samples_of(result))
    np.testing.assert_allclose(draws(result, "y", "log_likelihood"), log_density(law, data.y))
    predicted = ni.predict(result, data.X, **data.rows)
    np.testing.assert_allclose(predicted.mu.values.reshape(200, -1), law.mean(), atol=1e-12)
    for y in draws(result, "y", "posterior_predictive"), predicted.y.values.reshape(200, -1):
        below, middle = law.cdf(y - 1e-9), law.cdf(y)
        uniform = below + np.random.default_rng(1).random(y.shape) * (middle - below)
        assert stats.kstest(uniform.ravel(), "uniform").statistic < 0.01
    assert ni.summary(result).selected.tolist()[::2] == [True, True]
    with pytest.raises(ValueError, match="has an offset"):
        ni.predict(result, data.X)


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "negative_binomial"])
def test_a_discrete_trace_is_never_taken_for_gaussian(family):
    data = simulated(family)
    # The scale of a prior, and as large as the residuals of a Gaussian reading.
    eta = data.samples["alpha"][:, None] + data.samples["beta"] @ data.X.T + data.offset
    noise = np.random.default_rng(0).lognormal(0, 0.3, 200)
    for extra in {}, {"sigma": (data.y - eta).std() * noise}:
        result = ni.immerse(trace_of(data.samples | extra, data.y), data.X, offset=data.offset)
        assert Result(result).specification.family.name == family


@pytest.mark.parametrize("family", LAWS)
def test_a_wrong_design_is_refused(family):
    data = simulated(family)
    for wrong in data.X[:, ::-1], data.X[::-1], 4 * data.X:
        with pytest.raises(ValueError, match="cannot be the one"):
            ni.immerse(data.trace(), wrong, **data.described)


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial"])
def test_a_forgotten_offset_is_refused(family):
    data = simulated(family)
    with pytest.raises(ValueError, match="offset="):
        ni.immerse(data.trace(), data.X, **data.described | {"offset": None})


def test_another_link_is_told_by_the_log_likelihood():
    data = simulated("bernoulli")
    eta = data.samples["alpha"][:, None] + data.samples["beta"] @ data.X.T + data.offset
    probit = trace_of(data.samples, data.y, stats.bernoulli(special.ndtr(eta)).logpmf(data.y))
    for described in {"offset": data.offset}, data.described:
        result = ni.immerse(probit, data.X, **described)
        assert Result(result).specification.family.link == "probit"


def test_heavy_tails_without_a_variable_for_nu_are_not_called_gaussian():
    data = simulated("student_t")
    with pytest.warns(ni.ImmersionWarning, match="Only the draws"):
        result = ni.immerse(data.trace(), data.X, offset=data.offset)
    assert Result(result).specification.family is None


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("poisson", {"family": "wald"}, "'wald'"),
        ("poisson", {"family": "bernoulli"}, "impossible in the bernoulli"),
        ("gaussian", {"family": "poisson"}, "impossible in the poisson"),
        ("binomial", {"trials": None}, "needs trials="),
        ("binomial", {"trials": 1}, "impossible in the binomial"),
        ("binomial", {"family": "poisson"}, "has no trials"),
        ("negative_binomial", {"family_parameters": {"alpha": -1}}, "positive number"),
    ],
)
def test_bad_descriptions(family, change, message):
    data = simulated(family)
    with pytest.raises(ValueError, match=message):
        ni.immerse(data.trace(), data.X, **data.described | change)


def test_alpha_may_be_the_dispersion_and_another_scalar_the_intercept():
    data = simulated("negative_binomial")
    expected = ni.immerse(data.trace(), data.X, **data.described)
    renamed = dict(zip(["level", "beta", "alpha"], data.samples.values()))
    result = ni.immerse(trace_of(renamed, data.y), data.X, **data.described)
    np.testing.assert_array_equal(draws(result, "alpha"), renamed["alpha"])
    np.testing.assert_allclose(draws(result, "level"), draws(expected, "alpha"))


def test_functions_of_the_coefficients_are_not_left_stale(rng):
    data = simulated("bernoulli")
    alpha, beta = data.samples["alpha"], data.samples["beta"]
    derived = {
        "odds": np.exp(beta),
        "contrast": beta[:, 0] - beta[:, 1],
        "joint_odds": np.exp(beta[:, 0] + beta[:, 2]),
        "risk": special.expit(alpha + beta.sum(axis=1)),
        "replicate": rng.binomial(1, 0.5, (200, 300)),
    }
    samples = data.samples | derived | {"tau": rng.uniform(size=200)}
    single = {name: values.astype("float32") for name, values in samples.items()}
    result = ni.immerse(trace_of(single, data.y), data.X, **data.described)
    assert set(result["posterior"].data_vars) == {"alpha", "beta", "tau"}
    assert set(derived) <= set(result["dense_posterior"].data_vars)


def gaussian_draws(X, y, **options):
    return samples_of(ni.sample_conjugate(X, y, draws=100, chains=2, **options))


def test_a_small_scale_parameter_is_not_taken_for_an_intercept(rng):
    X = rng.normal(size=(50, 3))
    y = X[:, 0] + rng.normal(size=50)
    samples = gaussian_draws(X, y, intercept=False)
    leftover = np.mean(y - X @ samples["beta"].mean(axis=0))
    y, samples["beta"] = y * np.sign(leftover), samples["beta"] * np.sign(leftover)
    samples["tau"] = abs(leftover) * rng.lognormal(0, 0.1, 200)
    result = ni.immerse(trace_of(samples, y), X)
    np.testing.assert_array_equal(draws(result, "tau"), samples["tau"])
    np.testing.assert_allclose(ni.predict(result, X).mu[0, 0], X @ draws(result, "beta")[0])


def test_sigma_is_the_variable_that_fits_the_residuals(rng):
    X = rng.normal(size=(100, 3))
    y = X[:, 0] + rng.normal(size=100)
    samples = gaussian_draws(X, y)
    noise = samples.pop("sigma")
    for prior_scale in 0.2, 5:
        named = samples | {"sigma": prior_scale * rng.lognormal(0, 0.3, 200), "eps": noise}
        result = ni.immerse(trace_of(named, y), X, lam=0, log_likelihood=True)
        law = stats.norm(samples["intercept"][:, None] + samples["beta"] @ X.T, noise[:, None])
        np.testing.assert_allclose(draws(result, "y", "log_likelihood"), law.logpdf(y))
    with (
        pytest.warns(ni.ImmersionWarning, match="Only the draws"),
        pytest.raises(ValueError, match="model="),
    ):
        ni.immerse(trace_of(samples | {"sigma": 5 * noise}, y), X, log_likelihood=True)


@pytest.mark.parametrize("prior", ["beta", "intercept", "sigma", "all"])
@pytest.mark.parametrize("n", [8, 400])
def test_strong_priors_are_not_mistaken_for_a_wrong_design(prior, n, rng):
    X = rng.normal(size=(n, 2))
    y = 3 + X @ [4, -2] + 2 * rng.normal(size=n)
    scale = {name: 0.1 if prior in (name, "all") else 30 for name in ("beta", "intercept", "sigma")}

    def log_posterior(v):
        sigma = np.exp(v[3])
        fit = -n * v[3] - ((y - v[0] - X @ v[1:3]) ** 2).sum() / (2 * sigma**2)
        sizes = [v[0] / scale["intercept"], *v[1:3] / scale["beta"], sigma / scale["sigma"]]
        return fit + v[3] - np.square(sizes).sum() / 2

    v = laplace(log_posterior, 4, rng).astype("float32")
    samples = {"alpha": v[:, 0], "beta": v[:, 1:3], "sigma": np.exp(v[:, 3])}
    trace = trace_of(samples, y.astype("float32"))
    if prior == "all":
        # The draws then show nothing of the likelihood, which is no reason to refuse them.
        with pytest.warns(ni.ImmersionWarning, match="Only the draws"):
            np.testing.assert_allclose(draws(ni.immerse(trace, X, lam=0), "beta"), v[:, 1:3], 1e-6)
        return
    result = ni.immerse(trace, X, lam=0, log_likelihood=True)
    mean = ni.predict(result, X).mu.values.reshape(200, -1)
    # Whether such a model centred X can be beyond telling, and then hardly matters.
    np.testing.assert_allclose(mean, v[:, :1] + v[:, 1:3] @ X.T, atol=1 / np.sqrt(n))


def test_a_tight_prior_on_a_logistic_intercept_is_accepted(rng):
    X = rng.normal(size=(400, 2))
    y = rng.binomial(1, special.expit(X[:, 0] - 2))

    def log_posterior(v):
        eta = v[0] + X @ v[1:]
        return y @ eta - np.logaddexp(0, eta).sum() - (v[0] / 0.03) ** 2 / 2

    v = laplace(log_posterior, 3, rng)
    result = ni.immerse(trace_of({"alpha": v[:, 0], "beta": v[:, 1:]}, y), X, family="bernoulli")
    assert ni.summary(result).selected.tolist() == [True, False]


def test_weights_in_a_discrete_family_count_as_repeated_rows():
    data = simulated("poisson")
    twice = np.tile(np.arange(300), 2)
    options = {"family": "poisson", "lam": "universal"}
    samples = {k: v.mean(axis=0) + (v - v.mean(axis=0)) / 2**0.5 for k, v in data.samples.items()}
    weighted = ni.immerse(
        trace_of(samples, data.y), data.X, offset=data.offset, weights=np.full(300, 2), **options
    )
    repeated = ni.immerse(
        trace_of(samples, data.y[twice]), data.X[twice], offset=data.offset[twice], **options
    )
    np.testing.assert_allclose(draws(weighted, "beta"), draws(repeated, "beta"), atol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sampled_from(list(LAWS)[2:]), st.floats(-5, 3), st.floats(0.5, 20))
def test_the_information_is_the_variance_of_the_score(name, eta, alpha):
    y = np.arange({"bernoulli": 2, "binomial": 8}.get(name, 3000))
    at, above, below = (LAWS[name][1](eta + h, alpha, 7).logpmf(y) for h in (0, 1e-5, -1e-5))
    given = {"alpha": np.array([alpha]), "trials": np.array([7.0])}
    given = {
        k: v for k, v in given.items() if k in (*as_family(name).parameters, *as_family(name).data)
    }
    found = information(as_family(name), None, np.array([[eta]]), given).item()
    assert found == pytest.approx(np.exp(at) @ ((above - below) / 2e-5) ** 2, rel=1e-5)
