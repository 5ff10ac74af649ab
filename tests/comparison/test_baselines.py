"""The baselines: published figures, closed forms, invariance and bad input."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

import numpyro_immersion as ni
from numpyro_immersion import compilation
from numpyro_immersion.baselines import (
    bayesian_lasso,
    bootstrap_lasso,
    horseshoe,
    least_squares,
    regularised_horseshoe,
)
from numpyro_immersion.comparison.collapsed import Basis, reduce_rows
from numpyro_immersion.design.scaling import Options, Scaling

BAYESIAN = [horseshoe, regularised_horseshoe, bayesian_lasso]
ALL = [*BAYESIAN, bootstrap_lasso, least_squares]


def ordinary_fit(X, y):
    return np.linalg.lstsq(np.c_[np.ones(len(y)), X], y)[0][1:]


def test_park_and_casella_with_their_gamma_prior(diabetes, reference):
    paper, n = reference("bayesian_lasso_diabetes"), len(diabetes[1])
    prior = paper["gamma_prior_on_lambda_squared"]
    trace = bayesian_lasso(*diabetes, rate_prior=(prior["shape"], prior["rate"] / n), draws=5000)
    # Their columns have unit length, and ours unit variance. Their figures are simulated too.
    lower, median, upper = np.quantile(trace.posterior["rate"] / n**0.5, [0.025, 0.5, 0.975])
    assert median == pytest.approx(paper["lambda_posterior_median"], abs=0.006)
    assert [lower, upper] == pytest.approx(paper["lambda_posterior_equal_tailed_95"], abs=0.012)


def test_park_and_casella_by_marginal_likelihood(diabetes, reference):
    paper, (X, y) = reference("bayesian_lasso_diabetes"), diabetes
    trace, spread = bayesian_lasso(X, y, rate="empirical"), X.std(ddof=0).to_numpy()
    rates = np.array([trace.fit.attrs[key] for key in ("rate_lower", "rate", "rate_upper")])
    lower, best, upper = rates / len(y) ** 0.5
    assert best == pytest.approx(paper["lambda_marginal_ml"], abs=0.005)
    assert upper == pytest.approx(paper["lambda_likelihood_ratio_95"][1], abs=0.015)
    medians = np.median(trace.posterior["beta"], axis=(0, 1))
    ratio = abs(medians) @ spread / (abs(ordinary_fit(X, y)) @ spread)
    assert ratio == pytest.approx(paper["l1_of_medians_over_l1_of_least_squares"], abs=0.015)

    # Their lower end is 0.125 and ours 0.112. Fisher's identity, integrated from ours to the
    # maximum over runs at fixed rates, gives the drop in log likelihood that defines the end.
    def slope(log_rate):
        rate = np.exp(log_rate) * len(y) ** 0.5
        draws = bayesian_lasso(X, y, rate=rate).posterior
        return 10 - rate * np.mean(abs(draws["beta"].values) @ spread / draws["sigma"].values)

    slopes = [slope(point) for point in np.linspace(np.log(lower), np.log(best), 3)]
    drop = np.log(best / lower) * np.average(slopes, weights=[1, 4, 1])
    assert drop == pytest.approx(3.841 / 2, abs=0.12)


@pytest.mark.parametrize("method", ALL)
def test_all_have_one_shape_and_work_with_the_reports(method, diabetes):
    X, y = diabetes
    trace = method(X, y, draws=400, chains=3)
    assert dict(trace.posterior["beta"].sizes) == {"chain": 3, "draw": 400, "feature": 10}
    assert trace.posterior["beta"].dtype == np.float64
    assert not jax.config.jax_enable_x64
    table = ni.summary(trace)
    assert list(table.index) == [f"beta[{name}]" for name in X]
    assert table.loc["beta[bmi]", "lower"] < 5.6 < table.loc["beta[bmi]", "upper"]
    assert table["inclusion"].notna().all() == (method is bootstrap_lasso)
    predicted = ni.predict(trace, X)["mu"].mean(("chain", "draw")).values
    assert np.mean((y - predicted) ** 2) == pytest.approx(2860, rel=0.02)
    if method in BAYESIAN:
        sparse = ni.summary(ni.immerse(trace, X))
        assert (
            sparse.loc["beta[age]", "inclusion"] < 0.1 < 0.99 < sparse.loc["beta[bmi]", "inclusion"]
        )


@pytest.mark.parametrize("method", ALL)
def test_units_rescale_every_draw(method, diabetes):
    X, y = diabetes
    factors = pd.Series(1.0, X.columns)
    factors[["bmi", "tc"]] = 1e6, 1e-12
    changed = X * factors
    changed["bmi"] += 1e8
    before = method(X, y, draws=300).posterior
    after = method(changed, 1000 * y + 5, draws=300).posterior
    gap = after["beta"] * factors.to_numpy() / 1000 - before["beta"]
    assert (abs(gap) < 1e-4 * before["beta"].std(("chain", "draw")) + 1e-12).all()
    np.testing.assert_allclose(after["sigma"], 1000 * before["sigma"], rtol=1e-6)


@pytest.mark.parametrize("method", [*BAYESIAN, bootstrap_lasso])
def test_column_order_and_signs_change_no_draw(method, diabetes):
    X, y = diabetes
    before = method(X, y, draws=300).posterior["beta"]
    after = method(-X.iloc[:, ::-1], y, draws=300).posterior["beta"].sel(feature=list(X))
    assert (abs(after + before) < 1e-4 * before.std(("chain", "draw")) + 1e-12).all()


@given(n=st.integers(4, 40), p=st.integers(1, 30), centre=st.booleans(), seed=st.integers(0, 99))
@settings(derandomize=True, deadline=None, max_examples=40)
def test_the_reduced_rows_have_the_likelihood_of_all(n, p, centre, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(1, 10 ** rng.normal(size=p), (n, p)), rng.normal(3, 2, n)
    scaling = Scaling(ni.sufficient_stats(X, y), Options(centre=centre))
    basis, u = Basis.canonical(scaling), rng.normal(size=scaling.geometry.size)
    data, residuals = reduce_rows(scaling, basis), y - X @ scaling.outward(basis.outward(u))
    squares = data.leftover + ((data.response - u @ data.columns) ** 2).sum()
    expected = ((residuals - centre * residuals.mean()) ** 2).sum()
    assert squares * basis.unit**2 == pytest.approx(expected, rel=1e-7)
    assert data.df == n - centre


def test_the_horseshoe_finds_signals_among_more_columns_than_rows(rng):
    X = rng.normal(size=(40, 60))
    trace = horseshoe(X, 2 * X[:, :3].sum(axis=1) + rng.normal(size=40), global_scale=0.01)
    table = ni.summary(trace, coverage=0.99)
    assert list(np.flatnonzero(table["selected"])) == [0, 1, 2]
    assert abs(table["estimate"] - 2 * table["selected"]).max() < 0.6


def test_new_data_settings_and_lengths_compile_nothing(diabetes, rng):
    first = horseshoe(*diabetes).posterior["beta"]
    compiled = compilation.compiled.cache_info().misses
    horseshoe(rng.normal(size=(99, 10)), rng.normal(size=99), draws=777, warmup=123, global_scale=2)
    again = horseshoe(ni.sufficient_stats(*diabetes)).posterior["beta"]
    assert compilation.compiled.cache_info().misses == compiled
    np.testing.assert_array_equal(again, first)
    assert (horseshoe(*diabetes, seed=1).posterior["beta"] != first).all()


def test_poor_mixing_is_reported(diabetes):
    with pytest.warns(ni.ImmersionWarning, match="has not mixed well: R-hat reaches"):
        trace = horseshoe(*diabetes, draws=10, warmup=0)
    assert trace.fit.attrs["max_r_hat"] > 1.05
    with pytest.warns(ni.ImmersionWarning, match="too few draws"):
        bayesian_lasso(*diabetes, draws=1)


@pytest.mark.parametrize("method", [horseshoe, bootstrap_lasso])
def test_ones_are_the_intercept_and_other_constants_are_zero(method, diabetes):
    X, y = diabetes
    table = ni.summary(method(X.assign(const=1, tenth=0.1), y))
    plain = ni.summary(method(X, y), var_names=["beta", "intercept"])
    columns = ["estimate", "lower", "upper"]
    np.testing.assert_allclose(table[columns][:11], plain[columns], rtol=1e-4, atol=1e-6)
    assert list(table["selected"]) == [*plain["selected"], False]


def test_the_bootstrap_is_a_loop_over_scikit_learns_lasso(rng):
    n, lam, count = 60, 0.2, 40
    Z = rng.normal(size=(n, 10))
    Z = (Z - Z.mean(axis=0)) / Z.std(axis=0)
    y = Z[:, :3] @ [2, -1, 0.25] + rng.standard_t(5, n)
    trace = bootstrap_lasso(Z, y, lam=lam, threshold=2.0, draws=count, chains=1, seed=3)

    lasso = Lasso(lam / 2, tol=1e-12).fit(Z, y)
    fit, level = lasso.coef_.copy(), lasso.intercept_
    sigma = np.linalg.norm(y - lasso.predict(Z)) / np.sqrt(n - 1 - np.count_nonzero(fit))
    centre = np.where(abs(fit) >= 2 * sigma / np.sqrt(n), fit, 0)
    assert 0 < np.count_nonzero(centre) < np.count_nonzero(fit)
    residuals = (y - level - Z @ centre)[np.random.default_rng(3).integers(n, size=(count, n))]
    refits = lasso.fit(Z, (level + Z @ centre + residuals).T)

    np.testing.assert_allclose(trace.posterior["beta"][0], fit + centre - refits.coef_, atol=1e-5)
    np.testing.assert_allclose(trace.posterior["intercept"][0], 2 * level - refits.intercept_)
    table = ni.summary(trace)
    np.testing.assert_allclose(table["estimate"], fit, atol=1e-8)
    np.testing.assert_allclose(table["inclusion"], (refits.coef_ != 0).mean(axis=0))


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (horseshoe, {"sampler": "hmc"}, "sampler must be 'gibbs' or 'nuts'"),
        (horseshoe, {"global_scale": 0}, "global_scale must be a positive"),
        (horseshoe, {"warmup": -1}, "warmup must be"),
        (horseshoe, {"draws": 10**9}, "past the limit"),
        (regularised_horseshoe, {"slab_df": np.nan}, "slab_df must be"),
        (bayesian_lasso, {"rate": "cv"}, "rate must be"),
        (bayesian_lasso, {"rate": 1, "rate_prior": (1, 1)}, "not both"),
        (bayesian_lasso, {"rate_prior": 1.78}, "must be a pair"),
        (bootstrap_lasso, {"threshold": -1}, "threshold must be"),
        (bootstrap_lasso, {"lam": -1}, "lam must be"),
        (least_squares, {"chains": 0}, "chains must be"),
    ],
)
def test_bad_options(method, options, message, diabetes):
    with pytest.raises(ValueError, match=message):
        method(*diabetes, **options)


@pytest.mark.parametrize("method", [horseshoe, bootstrap_lasso, least_squares])
def test_bad_data(method, diabetes):
    X, y = diabetes
    for data, message in [
        ((X, 0 * y), "y is constant"),
        ((X, 2 * X["bmi"]), "fits y perfectly"),
        ((X, y.where(y < 300)), "missing or infinite"),
    ]:
        with pytest.raises(ValueError, match=message):
            method(*data)


def test_methods_refuse_data_that_they_cannot_use(diabetes):
    X, y = diabetes
    with pytest.raises(ValueError, match="leaves no residuals"):
        least_squares(X[:9], y[:9])
    with pytest.raises(ValueError, match="resamples rows"):
        bootstrap_lasso(ni.sufficient_stats(X, y))
