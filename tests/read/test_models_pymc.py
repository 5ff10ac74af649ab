"""PyMC models, and the traces that PyMC writes, with and without them."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from fits import draws, trace_of

import numpyro_immersion as ni
from numpyro_immersion.result import Result

pm = pytest.importorskip("pymc")
pytensor = pytest.importorskip("pytensor")


@pytest.fixture(scope="module", autouse=True)
def _interpreted():
    """These models are so small that compiling them would take longer than running them."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


@pytest.fixture(scope="module")
def X():
    return pd.DataFrame(np.random.default_rng(0).normal(2, 1, (60, 2)), columns=["dose", "age"])


def sample():
    options = {"chains": 1, "random_seed": 0, "progressbar": False}
    trace = pm.sample(80, tune=80, compute_convergence_checks=False, **options)
    return pm.compute_log_likelihood(trace, progressbar=False)


def check_reports(result, names, labels):
    table = ni.summary(result)
    assert list(table.index) == labels
    assert table.inclusion.iloc[0] == 1 > table.inclusion.iloc[1]
    assert list(az.summary(result, var_names=names).index) == labels
    az.plot_forest(result, var_names=names)
    plt.close("all")


def test_a_vector_with_x_in_constant_data(X, rng):
    y = rng.poisson(np.exp(0.7 * X.dose - 0.5))
    with pm.Model(coords={"feature": X.columns, "row": X.index}) as model:
        design = pm.Data("design", X.to_numpy(), dims=("row", "feature"))
        slope = pm.Normal("slope", dims="feature")
        rate = pm.math.exp(pm.Normal("base", 0, 3) + (design - design.mean(axis=0)) @ slope)
        pm.Deterministic("ratio", pm.math.exp(slope), dims="feature")
        pm.Poisson("count", pm.Deterministic("rate", rate, dims="row"), observed=y, dims="row")
        trace = sample()
    with pytest.raises(ValueError, match="'slope', 'ratio'"):
        ni.immerse(trace)
    result = ni.immerse(trace, coefficients="slope")
    check_reports(result, ["slope"], ["slope[dose]", "slope[age]"])
    assert "ratio" not in result["posterior"]
    own = pm.compute_log_likelihood(
        result, model=model, extend_inferencedata=False, progressbar=False
    )
    np.testing.assert_allclose(result["log_likelihood"]["count"], own["count"])
    np.testing.assert_allclose(draws(result, "rate"), ni.predict(result, X).mu[0])
    unchanged = ni.predict(ni.immerse(trace, coefficients="slope", lam=0), X)
    np.testing.assert_allclose(unchanged.mu[0], draws(trace, "rate"))

    asked = ni.immerse(trace, model=model, coefficients="slope")
    np.testing.assert_allclose(draws(asked, "slope"), draws(result, "slope"), atol=1e-6)
    np.testing.assert_allclose(draws(asked, "ratio"), np.exp(draws(asked, "slope")))
    assert list(ni.summary(ni.immerse(trace, model=model)).index) == ["slope[dose]", "slope[age]"]
    for new in X.iloc[:, ::-1], {"design": X.iloc[:, ::-1]}, X.to_numpy():
        np.testing.assert_allclose(ni.predict(asked, new, model=model).mu[0], draws(asked, "rate"))
    np.testing.assert_array_equal(design.get_value(), X)


def test_scalars_with_their_columns_in_constant_data(X, rng):
    X = X - X.mean()
    y = 1 + X.dose + rng.standard_t(4, 60) / 2
    with pm.Model() as model:
        mean = pm.Normal("Intercept", 0, 5)
        for name in X:
            mean += pm.Normal(f"b_{name}") * pm.Data(name, X[name].to_numpy())
        mean = pm.Deterministic("mu", mean)
        pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("sigma"), observed=y)
        trace = sample()
    with pytest.raises(ValueError, match="needs the likelihood"):
        ni.predict(ni.immerse(trace), X)
    described = {"family": "student_t", "family_parameters": {"nu": 4}}
    check_reports(ni.immerse(trace, **described), ["b_dose", "b_age"], ["b_dose", "b_age"])
    unchanged = ni.immerse(trace, lam=0, **described)
    np.testing.assert_allclose(ni.predict(unchanged, X).mu[0], draws(trace, "mu"))
    np.testing.assert_allclose(unchanged["log_likelihood"]["y"], trace["log_likelihood"]["y"])
    asked = ni.immerse(trace, model=model)
    new = X[3:6].assign(other="ignored")
    np.testing.assert_allclose(
        ni.predict(asked, new, model=model).mu[0], draws(asked, "mu")[:, 3:6]
    )


def test_correlated_random_slopes_that_are_not_centred(rng):
    group, days = np.arange(120) % 12, np.arange(120) // 12 * 1.0
    X, factor = np.c_[days, rng.normal(size=120)], np.array([[2, 0], [0.3, 0.6]])
    Z = (np.c_[np.ones(120), days] @ factor)[..., None] * np.eye(12)[group][:, None]
    design = np.c_[np.ones(120), X, Z.reshape(120, -1)]
    y = design @ np.r_[5, 1, 0, rng.normal(size=24)] + rng.normal(size=120)
    covariance = np.linalg.inv(design.T @ design + np.diag([0] * 3 + [1] * 24))
    v = rng.multivariate_normal(covariance @ design.T @ y, covariance, 200)
    samples = {"level": v[:, 0], "beta": v[:, 1:3], "z": v[:, 3:].reshape(200, 2, 12)}
    samples["L"] = rng.normal([2, 0.3, 0.6], [0.02, 0.2, 0.01], (200, 3))
    with pm.Model() as model:
        x, index = pm.Data("X", X), pm.Data("group", group)
        L = pm.LKJCholeskyCov("L", 2, 2, pm.HalfNormal.dist(2), store_in_trace=False)[0]
        u = (L @ pm.Normal("z", shape=(2, 12))).T[index]
        mean = pm.Flat("level") + x @ pm.Flat("beta", shape=2) + u[:, 0] + u[:, 1] * x[:, 0]
        pm.Normal("y", mean, 1, observed=y)
    result = ni.immerse(samples, model=model)
    table = ni.summary(result)
    far = abs(samples["beta"]) > 2 * np.sqrt(covariance.diagonal()[1:3])
    np.testing.assert_allclose(table.inclusion, far.mean(axis=0), atol=0.1)
    mixed = statsmodels.MixedLM(y, design[:, :3], group, design[:, :2]).fit()
    errors = np.linalg.norm(Result(result).references[0].root, axis=0)[:2]
    np.testing.assert_allclose(errors, mixed.bse_fe[1:], rtol=0.1)
    np.testing.assert_array_equal(draws(result, "L"), samples["L"])
    for new, message in ({"X": X[:3]}, "same rows"), ({"X": X[:1], "group": [12]}, "fitted groups"):
        with pytest.raises(ValueError, match=message):
            ni.predict(result, new, model=model)


@pytest.fixture(scope="module")
def plain():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(250, 3))
    y = X[:, 0] + rng.normal(size=250)
    dense = ni.sample_conjugate(X[:200], y[:200], draws=200, chains=2)
    return {name: draws(dense, name) for name in ("beta", "intercept", "sigma")}, X, y


def linear(X, likelihood):
    with pm.Model() as model:
        mean = pm.Normal("intercept", 0, 10) + pm.Data("X", X) @ pm.Normal("beta", 0, 10, shape=3)
        likelihood(mean, pm.HalfNormal("sigma", 10))
    return model


def test_data_that_were_replaced_for_a_prediction_are_noticed(plain):
    samples, X, y = plain
    model = linear(
        X[:200], lambda mu, sd: pm.Normal("y", mu, sd, observed=pm.Data("seen", y[:200]))
    )
    assert Result(ni.immerse(trace_of(samples, y[:200]), model=model)).references
    pm.set_data({"X": X[200:], "seen": y[200:]}, model)
    with pytest.raises(ValueError, match="differs from the y"):
        ni.immerse(trace_of(samples, y[:200]), model=model)
    # PyMC 6 puts the new rows in the trace as well.
    with pytest.raises(ValueError, match="too tight to have come from the 50 rows"):
        ni.immerse(trace_of(samples, y[200:]), model=model)
    with pytest.warns(ni.ImmersionWarning, match="Only the draws"):
        assert not Result(ni.immerse(trace_of(samples, y[200:]), X[200:])).references


def test_new_rows_are_not_censored_at_the_limits_of_old_ones(plain):
    samples, X, y = plain
    upper = np.where(np.arange(200) == y[:200].argmax(), y[:200], np.inf)
    model = linear(
        X[:200],
        lambda mu, sd: pm.Censored("y", pm.Normal.dist(mu, sd), None, upper, observed=y[:200]),
    )
    predicted = ni.predict(ni.immerse(samples, model=model, lam=0), X[200:], model=model)
    np.testing.assert_allclose(
        predicted.mu[0], samples["intercept"][:, None] + samples["beta"] @ X[200:].T
    )


def with_a_censored_part(mu, sigma, y):
    pm.Normal("y", mu[:150], sigma, observed=y[:150])
    pm.Potential("rest", pm.logcdf(pm.Normal.dist(mu[150:], sigma), y[150:] + 1).sum())


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        (lambda mu, sd, y: pm.Laplace("y", mu, sd, observed=y), "Laplace"),
        (
            lambda mu, sd, y: pm.Truncated("y", pm.Logistic.dist(mu, sd), -9, observed=y),
            "Truncated",
        ),
        (
            lambda mu, sd, y: pm.CustomDist("y", mu, logp=lambda y, mu: -abs(y - mu), observed=y),
            "CustomDist",
        ),
        (lambda mu, sd, y: pm.Potential("y", pm.logp(pm.Normal.dist(mu, sd), y)), "no observed"),
        (with_a_censored_part, "potential depends on the regression"),
    ],
)
def test_a_model_that_cannot_be_used_leaves_the_draws_alone(plain, likelihood, message):
    samples, X, y = plain
    model = linear(X[:200], lambda mu, sigma: likelihood(mu, sigma, y[:200]))
    with pytest.warns(ni.ImmersionWarning, match=f"Only the draws were used.*{message}"):
        result = ni.immerse(samples, model=model)
    assert ni.summary(result).selected.tolist() == [True, False, False]
    assert not Result(result).references
