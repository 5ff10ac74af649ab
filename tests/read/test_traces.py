"""Saved traces of other tools, and results that are saved in turn."""

import subprocess
import sys

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import numpyro_immersion as ni
from numpyro_immersion.traces.containers import unpack

SCIKIT_LEARN_NAMES = ["age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6"]
LABELS = {
    "numpyro_az0_diabetes_nodims": [f"beta[{k}]" for k in range(10)],
    "numpyro_az1_diabetes_nodims": [f"beta[{k}]" for k in range(10)],
    "numpyro_az1_diabetes_dims": [f"beta[{name}]" for name in SCIKIT_LEARN_NAMES],
    "pymc6_diabetes_vector": [f"beta[{name}]" for name in SCIKIT_LEARN_NAMES],
    "pymc6_diabetes_scalars": [f"b_{name}" for name in SCIKIT_LEARN_NAMES],
}


@pytest.fixture
def X(diabetes):
    return diabetes[0].set_axis(SCIKIT_LEARN_NAMES, axis=1)


@pytest.fixture
def load(data_folder):
    return lambda name: az.from_netcdf(data_folder / "traces" / f"{name}.nc")


def snapshot(trace):
    return {
        name: dataset.copy(deep=True).load() for name, dataset in unpack(trace).datasets.items()
    }


def assert_unchanged(trace, before):
    after = snapshot(trace)
    assert after.keys() == before.keys()
    for name in before:
        xr.testing.assert_identical(after[name], before[name])


@pytest.mark.parametrize("name", LABELS)
def test_a_saved_trace_goes_all_the_way(load, X, diabetes, diabetes_sparse, name, tmp_path):
    trace = load(name)
    before = snapshot(trace)
    result = ni.immerse(trace, None if name == "pymc6_diabetes_vector" else X)
    table = ni.summary(result)
    assert type(result) is type(trace)
    assert list(table.index) == LABELS[name]
    assert set(table.index) <= set(az.summary(result).index)
    # The Monte Carlo variance of a difference of shares, from 200 and 400 draws.
    expected = ni.summary(diabetes_sparse)["inclusion"].to_numpy()
    variance = np.maximum(expected * (1 - expected), 0.05) * (1 / 200 + 1 / 400)
    dense = unpack(trace)["posterior"]
    assert dense.sizes["chain"] * dense.sizes["draw"] == 200
    assert (abs(table["inclusion"] - expected) < 3.5 * np.sqrt(variance)).all()
    az.plot_forest(result)
    plt.close("all")

    # Three of these models centred X, which their traces do not say.
    errors = ni.predict(result, X)["mu"].mean(["chain", "draw"]).values - diabetes[1]
    assert abs(errors.mean()) < 1
    assert errors.std() < 54.5

    result.to_netcdf(tmp_path / "result.nc")
    reopened = ni.summary(az.from_netcdf(tmp_path / "result.nc"))
    pd.testing.assert_frame_equal(reopened, table, check_exact=True)
    assert reopened.attrs == table.attrs
    for dataset in unpack(result).datasets.values():
        for variable in dataset.data_vars.values():
            variable.values[...] = 0
    assert_unchanged(trace, before)


def test_a_refused_call_leaves_the_trace_untouched(load, X):
    trace = load("numpyro_az1_diabetes_dims")
    before = snapshot(trace)
    with pytest.raises(ValueError, match="'bp', but X has no such columns"):
        ni.immerse(trace, X.rename(columns={"bp": "pressure"}))
    assert_unchanged(trace, before)


def test_scalar_coefficients_go_by_name_or_in_the_listed_order(load, X):
    trace, names = load("pymc6_diabetes_scalars"), LABELS["pymc6_diabetes_scalars"]
    expected = ni.summary(ni.immerse(trace, X, lam=3))
    for result in (
        ni.immerse(trace, X.iloc[:, ::-1], lam=3),
        ni.immerse(trace, X.iloc[:, ::-1], lam=3, coefficients=names),
        ni.immerse(trace, X.to_numpy()[:, ::-1], lam=3, coefficients=names[::-1]),
    ):
        pd.testing.assert_frame_equal(ni.summary(result).loc[names], expected, atol=1e-4)
    with pytest.raises(ValueError, match="coefficients="):
        ni.immerse(trace, X.to_numpy())
    with pytest.raises(ValueError, match="no column for 'b_age'"):
        ni.immerse(trace, X.drop(columns="age"))


def test_draws_stacked_on_sample(load, X, diabetes):
    trace = load("numpyro_az1_diabetes_dims")
    expected = ni.immerse(trace, X, lam=3).posterior["beta"]
    stacked = unpack(trace)["posterior"].stack(sample=["chain", "draw"])
    whole = ni.immerse(stacked, X, y=diabetes[1], lam=3).posterior["beta"]
    xr.testing.assert_allclose(whole, expected, atol=1e-4)
    some = ni.immerse(stacked.isel(sample=[150, 3, 20]), X, y=diabetes[1], lam=3).posterior["beta"]
    np.testing.assert_allclose(some[0], expected.values.reshape(200, 10)[[150, 3, 20]], atol=1e-3)


def test_a_later_format_is_refused(diabetes_dense):
    result = ni.immerse(diabetes_dense)
    result.immersion.attrs["format_version"] = 99
    with pytest.raises(ValueError, match="Upgrade"):
        ni.summary(result)


def test_the_two_kinds_of_trace_are_not_confused(diabetes_sparse, load):
    with pytest.raises(ValueError, match="already a result"):
        ni.immerse(diabetes_sparse)
    with pytest.raises(ValueError, match="Call immerse"):
        ni.predict(load("pymc6_diabetes_vector"), ni.datasets.diabetes()[0])


def test_importing_changes_no_global_state():
    script = """
import os, sys, warnings
import jax, numpy, numpyro, pandas, scipy.stats, xarray
def state():
    return dict(os.environ), dict(jax.config.values), list(warnings.filters), numpy.geterr()
before = state()
import numpyro_immersion
assert state() == before
assert not {"arviz", "matplotlib", "pymc", "bambi", "distributed"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_bare_samples_take_the_names_of_the_columns(diabetes, diabetes_dense, diabetes_sparse):
    X, y = diabetes
    samples = {k: np.concatenate(v.values) for k, v in diabetes_dense.posterior.data_vars.items()}
    result = ni.immerse(samples, X, y=y)
    assert ni.summary(result).index.equals(ni.summary(diabetes_sparse).index)
    mean = (
        result.posterior["intercept"].values[0, :, None] + result.posterior["beta"][0].values @ X.T
    )
    np.testing.assert_allclose(ni.predict(result, X[X.columns[::-1]])["mu"][0], mean)
    assert ni.summary(ni.immerse(samples, X.to_numpy(), y=y)).index[0] == "beta[0]"
