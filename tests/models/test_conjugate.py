import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpyro.infer import MCMC, NUTS, Predictive, log_likelihood
from scipy import stats

import numpyro_immersion as ni


def least_squares(X, y, weights=None):
    root = np.sqrt(np.ones(len(y)) if weights is None else weights)
    design = np.column_stack([X, np.ones(len(y))]) * root[:, None]
    inverse, df = np.linalg.pinv(design), len(y) - design.shape[1]
    estimate = inverse @ (y * root)
    variance = ((y * root - design @ estimate) ** 2).sum() / df
    return stats.t(df, estimate, np.sqrt(variance * (inverse**2).sum(axis=1)))


def flat_draws(trace, name):
    values = trace.posterior[name].values
    return values.reshape(-1, *values.shape[2:])


@pytest.fixture
def small(rng):
    X = rng.normal(size=(14, 3)) * [1, 2, 0.5] + [0, 1, -1]
    return X, X @ [1.0, 0.0, -2.0] + 3 + rng.normal(size=14)


@pytest.mark.parametrize("weighted", [False, True])
def test_marginals_are_the_least_squares_t_distributions(small, weighted):
    weights = np.arange(1.0, 15) if weighted else None
    trace = ni.sample_conjugate(*small, draws=50_000, weights=weights)
    law = least_squares(*small, weights)
    table = ni.summary(trace, var_names=["beta", "intercept"])
    np.testing.assert_allclose(table["estimate"], law.median(), rtol=1e-10)
    np.testing.assert_allclose(law.cdf(table["lower"]), 0.025, atol=0.0015)
    np.testing.assert_allclose(law.cdf(table["upper"]), 0.975, atol=0.0015)
    debiased = ni.summary(ni.immerse(trace, lam=0.3), calibration="debiased")
    np.testing.assert_array_equal(debiased["upper"], table["upper"][:3])


@pytest.mark.slow
@pytest.mark.parametrize("prior", [{}, {"prior_precision": 4.0, "b1": 2.0, "b2": 3.0}])
def test_nuts_on_the_model_agrees_with_the_exact_draws(small, prior):
    kernel = NUTS(ni.conjugate_model, dense_mass=True)
    mcmc = MCMC(kernel, num_warmup=500, num_samples=6000, progress_bar=False)
    mcmc.run(jax.random.key(0), *small, **prior)
    exact = ni.sample_conjugate(*small, draws=10_000, **prior)
    for name, draws in mcmc.get_samples().items():
        for level in 0.1, 0.5, 0.9:
            below = np.mean(draws < np.quantile(flat_draws(exact, name), level, axis=0), axis=0)
            np.testing.assert_allclose(below, level, atol=0.03)


def test_predictive_and_log_likelihood_work_on_the_model(small):
    X, y = small
    trace = ni.sample_conjugate(X, y, draws=500, log_likelihood=True)
    samples = {name: flat_draws(trace, name) for name in trace.posterior.data_vars}
    pointwise = log_likelihood(ni.conjugate_model, samples, X, y)
    assert list(pointwise) == ["y"]
    np.testing.assert_allclose(
        pointwise["y"], trace.log_likelihood["y"].values.reshape(-1, 14), atol=1e-4
    )
    new = Predictive(ni.conjugate_model, samples)(jax.random.key(0), X)["y"]
    errors = (new - samples["intercept"][:, None] - samples["beta"] @ X.T) / samples["sigma"][
        :, None
    ]
    assert stats.kstest(np.ravel(errors), "norm").pvalue > 0.001


@pytest.mark.parametrize("shape", [(30, 4), (6, 9)])
def test_the_papers_prior_gives_its_closed_form(rng, shape):
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    trace = ni.sample_conjugate(X, y, draws=20_000, intercept=False, prior_precision=2, b1=4, b2=1)
    inverse = np.linalg.inv(X.T @ X + 2 * np.eye(shape[1]))
    mean = inverse @ X.T @ y
    rate = 1 + (y @ y - y @ X @ mean) / 2
    beta, sigma = flat_draws(trace, "beta"), flat_draws(trace, "sigma")
    np.testing.assert_allclose(ni.summary(trace)["estimate"], mean, rtol=1e-9)
    assert stats.kstest(sigma**-2, stats.gamma(4 + shape[0] / 2, scale=1 / rate).cdf).pvalue > 0.001
    scaled = (beta - mean) / sigma[:, None]
    np.testing.assert_allclose(np.cov(scaled.T), inverse, atol=0.03 * inverse.max())


def test_statistics_give_the_same_draws_and_table(diabetes, diabetes_dense, diabetes_lasso):
    X, y = diabetes
    pooled = ni.sufficient_stats(X[:100], y[:100]) + ni.sufficient_stats(X[100:], y[100:])
    trace = ni.sample_conjugate(pooled, draws=200, chains=2)
    np.testing.assert_allclose(trace.posterior["beta"], diabetes_dense.posterior["beta"], atol=1e-8)
    expected = ni.summary(diabetes_lasso, calibration="general").astype(float)
    for given in pooled, None, X:
        result = ni.immerse(trace, given, lam="cp")
        found = ni.summary(result, calibration="general").astype(float)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_statistics_alone_assume_equal_variances_and_say_so(diabetes):
    X, y = diabetes
    dense, law = ni.sample_conjugate(ni.sufficient_stats(X, y), draws=20), least_squares(X, y)
    table = ni.summary(ni.immerse(dense, keep=list(X)), var_names=["beta", "intercept"])
    assert "assuming equal variances" in table.attrs["caption"]
    np.testing.assert_allclose(table[["lower", "upper"]].T, law.interval(0.95))
    assert "HC2" in ni.summary(ni.immerse(dense, X, y=y)).attrs["caption"]


def test_robust_draws_have_the_hc2_covariance(rng):
    X = rng.normal(size=(400, 2)) + 1
    y, weights = X[:, 0] + abs(X[:, 1]) * rng.normal(size=400), rng.uniform(0.5, 2, 400)
    trace = ni.sample_conjugate(X, y, weights=weights, robust=True, draws=20_000)
    fit = sm.WLS(y, sm.add_constant(X, prepend=False), weights).fit(cov_type="HC2")
    draws = np.column_stack([flat_draws(trace, name) for name in ("beta", "intercept")])
    scale = np.outer(fit.bse, fit.bse)
    np.testing.assert_allclose(np.cov(draws.T) / scale, fit.cov_params() / scale, atol=0.025)


def test_nearly_collinear_float32_data_is_solved_in_double_precision(rng):
    year = np.arange(1947.0, 1963)
    X = np.column_stack([year, *(year * k + rng.normal(size=16) / 5 for k in (1, 9, 30))])
    X, y = X.astype("float32"), (X @ [1.8, 0, 0.1, -0.05] + rng.normal(size=16)).astype("float32")
    result = ni.immerse(ni.sample_conjugate(X, y, draws=10), X, lam=0)
    expected = least_squares(X.astype(float), y.astype(float)).median()[:-1]
    np.testing.assert_allclose(ni.summary(result)["estimate"], expected, rtol=1e-7)
    assert result.posterior["beta"].dtype == np.float64
    assert not jax.config.jax_enable_x64


def test_the_seed_sets_the_draws(small):
    first, again, other = (ni.sample_conjugate(*small, seed=s).posterior for s in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize("rows", [442, 9])
def test_a_seeds_draws_do_not_depend_on_the_order_or_signs_of_columns(diabetes, rows):
    X, y = diabetes[0][:rows], diabetes[1][:rows]
    first, second = (
        flat_draws(ni.sample_conjugate(x, y, draws=9), "beta") for x in (X, -X.iloc[:, ::-1])
    )
    np.testing.assert_allclose(first, -second[:, ::-1], rtol=1e-5)
