"""Traces that PyMC wrote, read without their model."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from fits import draws

import numpyro_immersion as ni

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
    with pytest.raises(TypeError, match="PyMC's included"):
        ni.immerse(trace, model=model)


def test_scalars_with_their_columns_in_constant_data(X, rng):
    X = X - X.mean()
    y = 1 + X.dose + rng.standard_t(4, 60) / 2
    with pm.Model():
        mean = pm.Normal("Intercept", 0, 5)
        for name in X:
            mean += pm.Normal(f"b_{name}") * pm.Data(name, X[name].to_numpy())
        mean = pm.Deterministic("mu", mean)
        pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("sigma"), observed=y)
        trace = sample()
    with pytest.raises(ValueError, match="not recognised"):
        ni.immerse(trace)
    described = {"family": "student_t", "family_parameters": {"nu": 4}}
    check_reports(ni.immerse(trace, **described), ["b_dose", "b_age"], ["b_dose", "b_age"])
    unchanged = ni.immerse(trace, lam=0, **described)
    np.testing.assert_allclose(ni.predict(unchanged, X).mu[0], draws(trace, "mu"))
    np.testing.assert_allclose(unchanged["log_likelihood"]["y"], trace["log_likelihood"]["y"])
