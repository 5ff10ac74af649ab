"""`check_coverage`: it reruns the result's own pipeline, and finds the faults that are there."""

import numpy as np
import pandas as pd
import pytest
from numpyro_immersion.design.families import FAMILIES
from numpyro_immersion.studies.approximation import normal_approximation
from scipy import stats

import numpyro_immersion as ni


@pytest.fixture
def data(rng):
    X = rng.normal(size=(80, 4)) + 3
    return X, 1 + X @ [2, -1, 0, 0] + 0.5 * rng.normal(size=80)


def fit(X, y, sampler=None, **options):
    dense = ni.sample_conjugate(X, y, draws=199, chains=1, **sampler or {})
    return ni.immerse(dense, X, **options)


def test_debiased_intervals_check_out_as_least_squares(data):
    X, y = data
    result = fit(X, y, lam=0.5)
    checked = ni.check_coverage(result, X, 0.8, "debiased", replications=50)
    assert checked.index.equals(ni.summary(result).index)
    np.testing.assert_allclose(checked["coverage"], 0.8, atol=3.5 * np.sqrt(0.16 / 50))
    errors = (
        result["posterior"]["sigma"].median().item()
        * np.linalg.inv(79 * np.cov(X.T)).diagonal() ** 0.5
    )
    np.testing.assert_allclose(checked["length"], 2 * stats.t.ppf(0.9, 75) * errors, rtol=0.05)
    uncalibrated = ni.check_coverage(result, X, 0.8, "none", replications=10)
    assert uncalibrated["coverage"].iloc[0] < 0.3


def test_each_replication_is_the_users_own_three_calls(data, rng):
    X = pd.DataFrame(data[0], columns=list("abcd")).assign(f=rng.choice(list("uvw"), 80))
    weights, seen = rng.uniform(0.5, 2, 80), []
    sampler = {"weights": weights, "robust": True}
    options = {"penalty": ni.penalties.MCP(4), "lam": "cv", "folds": 3, "lam_grid": [0.1, 0.3, 1]}
    options |= {"keep": "c", "groups": [["a", "d"]], "standardize": False}
    result = fit(X, data[1], sampler, **options)

    def refit(y, seed):
        seen.append((y, seed))
        return ni.sample_conjugate(X, y, draws=199, chains=1, seed=seed, **sampler)

    checked = ni.check_coverage(result, X[X.columns[::-1]], replications=1)
    own = ni.check_coverage(result, X, replications=1, refit=refit)
    y, seed = seen[0]
    table = ni.summary(ni.immerse(refit(y, seed), X, seed=seed, **options))
    for found in (checked, own):
        np.testing.assert_allclose(found["length"], table["upper"] - table["lower"], rtol=1e-5)
        np.testing.assert_allclose(found["inclusion"], table["inclusion"])


def test_the_truths(data):
    X, y = data
    result = fit(X, y)

    def truth(choice):
        return ni.check_coverage(result, X, replications=1, truth=choice)["truth"].to_numpy()

    dense, refitted = (np.linalg.lstsq(np.c_[X[:, :k], np.ones(80)], y)[0][:k] for k in (4, 2))
    np.testing.assert_allclose(truth("auto"), dense, atol=0.02)
    np.testing.assert_allclose(truth("sparse"), [*refitted, 0, 0], atol=0.02)
    assert not truth("sparse")[2:].any()
    assert list(truth({"beta[2]": 5})) == list(truth([0, 0, 5, 0])) == [0, 0, 5, 0]


def test_a_wide_design_is_checked_against_a_sparse_truth(rng):
    X = rng.normal(size=(100, 200))
    result = ni.immerse(
        ni.sample_conjugate(X, 5 * X[:, 0] + rng.normal(size=100), draws=39, chains=1)
    )
    checked = ni.check_coverage(result, X, replications=2)
    assert checked.attrs["truth"] == "sparse"
    assert checked["truth"].iloc[0] == pytest.approx(5, abs=0.6)
    assert checked["selected"].iloc[0] == 1


def test_the_residuals_reveal_unequal_variances(rng):
    X = rng.normal(size=(300, 2))
    result = fit(X, X[:, 0] + X[:, 0] ** 2 * rng.normal(size=300), lam=0.01)
    checked = ni.check_coverage(result, X, errors="residuals", replications=60)
    assert checked["coverage"].iloc[0] < 0.8 < checked["coverage"].iloc[1]


@pytest.mark.parametrize("name", ["bernoulli", "binomial", "poisson", "negative_binomial"])
def test_generalised_linear_models(rng, name):
    X, family, offset = rng.normal(size=(300, 2)), FAMILIES[name], rng.normal(size=300) / 2
    given = {role: np.array(4.0) for role in family.parameters}
    y = family.sample(X[:, 0] / 2 + offset, given, rng)
    dense = normal_approximation(family, X, y, 399, 0, parameters=given, offset=offset)
    rows = {"y": y, "offset": offset, "trials": given.get("trials")}
    alpha = {"alpha": 4.0} if "alpha" in given else None
    result = ni.immerse(dense, X, family=name, family_parameters=alpha, **rows)
    checked = ni.check_coverage(result, X, 0.95, "debiased", replications=8, **rows)
    np.testing.assert_allclose(checked["length"], 3.92 * dense["beta"].std(axis=0), rtol=0.15)
    assert checked["coverage"].mean() > 0.7
    assert "normal approximation" in checked.attrs["caption"]
    with pytest.raises(ValueError, match="offset="):
        ni.check_coverage(result, X)


def test_a_stand_in_that_is_unlike_the_users_posterior_is_reported(data):
    X, y = data

    def samples(y, seed=0, **prior):
        posterior = ni.sample_conjugate(X, y, draws=199, chains=1, seed=seed, **prior)["posterior"]
        names = {"w": "beta", "a": "intercept", "sigma": "sigma"}
        return {own: posterior[name].values[0] for own, name in names.items()}

    flat = ni.check_coverage(ni.immerse(samples(y), X, y=y), X, y=y, replications=1)
    assert flat.index[0] == "w[0]"
    assert "flat prior" in flat.attrs["caption"]
    shrunk = ni.immerse(samples(y, prior_precision=20), X, y=y)
    with pytest.warns(ni.ImmersionWarning, match="refit="):
        ni.check_coverage(shrunk, X, y=y, replications=1)
    checked = ni.check_coverage(
        shrunk, X, replications=5, refit=lambda y, seed: samples(y, seed, prior_precision=80)
    )
    assert checked["coverage"].iloc[0] == 0


def test_a_numpyro_model_supplies_the_rows(data):
    X, y = data
    result = fit(X, y)
    by_model = ni.check_coverage(result, model=ni.conjugate_model, model_args=data, replications=2)
    pd.testing.assert_frame_equal(by_model, ni.check_coverage(result, X, replications=2), rtol=1e-4)


def test_bad_input_is_refused(data):
    X, y = data
    result = fit(X, y)
    for arguments, options, message in [
        ((ni.sample_conjugate(X, y), X), {}, "not a result of immerse"),
        ((result, X[:-1]), {}, "79 rows"),
        ((result,), {}, "X is missing"),
        ((result, X + 1), {}, "not the design"),
        ((result, X), {"calibration": "best"}, "Unknown calibration"),
        ((result, X), {"truth": "lasso"}, "truth must be"),
        ((result, X), {"truth": [1]}, "each of the 4"),
        ((result, X), {"truth": {"age": 1}}, "truth names 'age'"),
        ((result, X), {"errors": "wild"}, "errors must be"),
        ((result, X), {"draws": 0}, "draws must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            ni.check_coverage(*arguments, **options)
