from collections import Counter

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import signal

import numpyro_immersion as ni
from numpyro_immersion.traces.containers import draws_dataset
from numpyro_immersion.traces.diagnostics import diagnose


def test_the_table_has_the_documented_columns_and_caption(diabetes_sparse):
    table = ni.summary(diabetes_sparse, coverage=0.9)
    first = ["estimate", "mean", "sd", "lower", "upper", "credibility", "inclusion", "selected"]
    assert list(table.columns[:8]) == first
    assert "90% intervals, general calibration; Lasso, lam = 2.01 (Cp)" in repr(table[:2])
    theirs = az.summary(diabetes_sparse, var_names=["beta"], round_to="none")
    np.testing.assert_allclose(table[["mean", "sd"]], theirs[["mean", "sd"]].astype(float))
    assert table.index.equals(theirs.index)


def test_a_narrow_terminal_still_shows_the_interval(diabetes_sparse):
    with pd.option_context("display.max_columns", 4):
        assert {"lower", "upper"} <= set(repr(ni.summary(diabetes_sparse)).split())


def test_names_stay_text_in_html(diabetes, analyse):
    X, y = diabetes
    assert "<b>" not in analyse(X.rename(columns={"age": "<b>age"}), y)._repr_html_()


@pytest.mark.parametrize(
    ("calibration", "group"), [("general", "dense_posterior"), ("none", "posterior")]
)
def test_an_interval_holds_its_share_of_the_draws_that_define_it(
    diabetes_sparse, calibration, group
):
    table = ni.summary(diabetes_sparse, 0.9, calibration)
    draws = diabetes_sparse[group]["beta"].values
    radius = (table["upper"] - table["estimate"]).values
    np.testing.assert_allclose(table["estimate"] - table["lower"], radius, atol=1e-12)
    distance = abs(draws - table["estimate"].values)
    assert ((distance <= radius + 1e-12).mean(axis=(0, 1)) >= 0.9).all()
    assert ((distance < radius - 1e-12).mean(axis=(0, 1)) <= 0.9).all()
    bounds = ni.intervals(diabetes_sparse, 0.9, calibration)["beta"]
    np.testing.assert_array_equal(
        bounds.sel(feature="bmi"), table.loc["beta[bmi]", ["lower", "upper"]]
    )


@pytest.mark.parametrize("standardize", [True, False])
def test_general_is_table_1_for_an_active_uncorrelated_predictor(rng, standardize):
    n, spread, sigma, lam = 4000, 3.0, 0.5, 0.02
    X = np.linalg.qr(np.column_stack([np.ones(n), rng.normal(size=(n, 1))]))[0][:, 1:]
    X *= spread * np.sqrt(n)
    dense = ni.sample_conjugate(X, X[:, 0] + sigma * rng.normal(size=n), draws=20_000)
    result = ni.immerse(dense, X, lam=lam, standardize=standardize)
    general, orthogonal = (
        ni.summary(result, calibration=c).iloc[0] for c in ("general", "orthogonal")
    )
    level = ni.credibility_level(0.95, lam * np.sqrt(n) / sigma / (1 if standardize else spread))
    assert general["credibility"] == pytest.approx(level, abs=0.002)
    assert orthogonal["credibility"] == pytest.approx(level, abs=0.001)


def test_orthogonal_is_for_the_lasso_only(diabetes_dense):
    with pytest.raises(ValueError, match="plain lasso"):
        ni.summary(ni.immerse(diabetes_dense, penalty="mcp"), calibration="orthogonal")


@pytest.mark.parametrize("calibration", ["general", "none", "debiased"])
def test_coefficients_that_are_mostly_or_always_zero(diabetes_dense, calibration):
    table = ni.summary(ni.immerse(diabetes_dense, lam=50), calibration=calibration).astype(float)
    assert (table["inclusion"] == 0).any()
    assert np.isfinite(table).all(axis=None)
    assert not np.signbit(table.values[table.values == 0]).any()
    assert (table["ess_bulk"] > 200).all()


def test_var_names_follow_arviz(diabetes_sparse):
    def rows(**options):
        return list(ni.summary(diabetes_sparse, **options).index)

    assert rows(var_names=["sigma", "intercept"]) == ["sigma", "intercept"]
    assert sorted(rows(var_names="~beta")) == ["intercept", "sigma"]
    assert rows(var_names="cept", filter_vars="like") == ["intercept"]
    assert rows(var_names="^s", filter_vars="regex") == ["sigma"]
    with pytest.raises(ValueError, match="No variable matches 'bmi'"):
        rows(var_names="bmi")
    with pytest.raises(ValueError, match="between 0 and 1"):
        rows(coverage=95)


def test_model_probabilities_count_the_draws(diabetes_sparse):
    models = ni.model_probabilities(diabetes_sparse)
    labels = ni.summary(diabetes_sparse).index
    selected = diabetes_sparse.selection["beta"].values.reshape(-1, 10) == 1
    counts = Counter(tuple(labels[row]) for row in selected)
    assert dict(zip(models["model"], models["probability"])) == {
        m: c / 400 for m, c in counts.items()
    }
    assert models["probability"].is_monotonic_decreasing
    inclusion = ni.inclusion_probabilities(diabetes_sparse)["beta"].sel(feature="sex")
    with_sex = models["probability"][["beta[sex]" in model for model in models["model"]]]
    assert with_sex.sum() == pytest.approx(float(inclusion))


@pytest.mark.parametrize("length", [9, 100, 501])
def test_diagnostics_equal_arvizs(rng, length):
    noise = rng.standard_t(3, size=(3, length, 5))
    draws = np.stack(
        [
            signal.lfilter([1], [1, -a], noise[..., k])
            for k, a in enumerate([0, 0.5, 0.98, -0.6, 0])
        ],
        -1,
    )
    draws[..., 4] = draws[..., 4].round()
    draws[0, :, 1] *= 3
    # On a binary grid, so that ArviZ's distances from the median have no rounding error to rank.
    draws = (draws * 2**30).round() / 2**30
    ess, r_hat = diagnose(draws)
    dataset = draws_dataset({"x": draws})
    np.testing.assert_allclose(ess, az.ess(dataset)["x"], rtol=1e-4)
    np.testing.assert_allclose(r_hat, az.rhat(dataset)["x"], rtol=1e-6)
