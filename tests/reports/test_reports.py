"""The summary table, and the reports on selection."""

from collections import Counter

import arviz as az
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from scipy import signal

import numpyro_immersion as ni
from numpyro_immersion.traces.containers import draws_dataset
from numpyro_immersion.traces.diagnostics import diagnose


@pytest.fixture(scope="module")
def with_factor():
    """A factor of 20 levels, whose first has one row, among three numbers."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1000, 3)), columns=["a", "b", "c"])
    X["site"] = ["s00", *(f"s{k:02}" for k in rng.integers(1, 20, 999))]
    y = X["a"] + 0.06 * X["b"] + (X["site"] > "s10") + rng.normal(size=1000)
    return ni.immerse(ni.sample_conjugate(X, y, draws=100), X), X, y


def draws_alone(values):
    return xr.Dataset({"beta": (("chain", "draw", "feature"), values)})


def test_the_table_has_the_documented_columns_and_caption(diabetes_sparse, diabetes_lasso):
    table = ni.summary(diabetes_sparse, coverage=0.9)
    first = ["estimate", "lower", "upper", "inclusion", "selected"]
    assert list(table.columns[:5]) == repr(table).splitlines()[0].split() == first
    assert "90% intervals for the full model's coefficients" in repr(table[:2])
    assert "Lasso, lam = 2.01 (cp)" in repr(ni.summary(diabetes_lasso))
    assert "r_hat" in repr(table[["estimate", "r_hat"]])
    theirs = az.summary(diabetes_sparse, var_names=["beta"], round_to="none")
    np.testing.assert_allclose(table[["mean", "sd"]], theirs[["mean", "sd"]].astype(float))
    assert table.index.equals(theirs.index)


def test_a_narrow_terminal_still_shows_the_interval(diabetes_sparse):
    with pd.option_context("display.max_columns", 4):
        assert {"lower", "upper"} <= set(repr(ni.summary(diabetes_sparse)).split())


def test_printed_digits_follow_the_interval_and_the_values_stay_whole(diabetes_sparse):
    table = ni.summary(diabetes_sparse)
    ends, before = table[["estimate", "lower", "upper"]], table.copy()
    shown = table.cells()[ends.columns].astype(float)
    assert (abs(shown - ends).max(axis=1) <= 0.05 * (ends["upper"] - ends["lower"])).all()
    assert ((shown == 0) == (ends == 0)).all(axis=None)
    assert table.cells().map(len).max(axis=None) <= 6
    pd.testing.assert_frame_equal(table, before)
    assert f"{table['estimate']['beta[bmi]']:.4f}" in repr(table.round(4))


def test_a_table_still_prints_after_what_pandas_does_to_it(with_factor):
    table = ni.summary(with_factor[0])
    changed = [table.T, table.describe(), table.astype(str), table.reset_index(), table[:0]]
    changed += [pd.concat([table, table]), pd.concat([table, table], axis=1), table > 0]
    changed += [pd.concat({"a": table, "b": table}), table.astype({"lower": "Float64"})]
    for own in changed:
        assert str(own.columns[0]) in repr(own)
        assert "<table" in own._repr_html_()


def test_a_long_table_shows_what_was_selected(rng, analyse):
    X = rng.normal(size=(300, 80))
    table = analyse(X, 2 * X[:, 40] + rng.normal(size=300))
    for shown in repr(table), table._repr_html_():
        assert "beta[40]" in shown
        assert f"{table['selected'].sum()} selected rows of 80" in shown
    assert len(table.cells()) == 80
    with pd.option_context("display.max_rows", None):
        assert len(repr(table).splitlines()) > 80


def test_names_stay_text_in_html(diabetes, analyse):
    X, y = diabetes
    X = X.rename(columns={"age": "<b>age", "bmi": "$a$"}).assign(**{"<i>": 3.0})
    html = analyse(X.assign(f=np.resize(["<u>", "v"], len(X))), y)._repr_html_()
    assert not any(tag in html for tag in ("<b>", "<i>", "<u>"))
    assert html.count("&lt;i&gt;") == 2
    assert html.startswith('<div class="tex2jax_ignore mathjax_ignore">')


def test_reports_by_term(with_factor):
    result, X, y = with_factor
    table, single = ni.summary(result, by="term"), ni.summary(result)
    assert list(table.index) == ["a", "b", "c", "site"]
    assert list(table["columns"]) == [1, 1, 1, 19]
    np.testing.assert_array_equal(table.iloc[:3, :4], single.iloc[:3, :4])
    assert table.loc["site", ["estimate", "lower", "upper"]].isna().all()
    fit = smf.ols("y ~ a + b + c + site", X.assign(y=y)).fit()
    np.testing.assert_allclose(table["p_value"][["b", "c"]], fit.pvalues[["b", "c"]], rtol=0.25)
    assert table["p_value"]["site"] < 1e-20
    inclusion = ni.inclusion_probabilities(result, by="term")["inclusion"].to_series()
    assert inclusion.to_dict() == table["inclusion"].to_dict()
    models = ni.model_probabilities(result)
    assert models["size"].max() <= 4
    assert all("site" in model for model in models["model"])
    assert list(ni.model_probabilities(result, by="coefficient")["size"]) == list(
        models["size"] + 18
    )
    with pytest.raises(ValueError, match="by must be"):
        ni.summary(result, by="factor")


def test_a_factors_reference_level_is_shown(with_factor):
    result, X, _ = with_factor
    table, level = ni.summary(result), ni.summary(result, by="term")["reference"]["site"]
    assert (X["site"] == level).sum() > 30
    assert f"beta[site_{level}]" not in table.index
    assert table.cells()["estimate"][f"beta[site_{level}]"] == "reference"
    assert len(table.cells()) == len(table) + 1


def test_ratios_are_the_exponentials(with_factor):
    table, ratios = (ni.summary(with_factor[0], exponentiate=e) for e in (False, True))
    np.testing.assert_allclose(ratios.iloc[:, :3], np.exp(table.iloc[:, :3]))
    pd.testing.assert_frame_equal(
        ratios[["inclusion", "selected"]], table[["inclusion", "selected"]]
    )
    draws = np.exp(with_factor[0]["posterior"]["beta"])
    np.testing.assert_allclose(ratios["mean"], draws.mean(["chain", "draw"]))
    assert "Ratios" in repr(ratios)
    ratios.iloc[0, :3] = [7.43, 1.24, 19.2]
    assert list(ratios.cells().iloc[0, :3]) == ["7.4", "1.2", "19"]


def test_what_is_not_identified_is_named_and_unbounded(diabetes, analyse):
    X, y = diabetes
    table = analyse(X.assign(flat=0.1, total=X["age"] + X["bmi"]), y)
    unbounded = table.index[np.isinf(table["lower"]) & np.isinf(table["upper"])]
    assert list(unbounded) == ["beta[age]", "beta[bmi]", "beta[flat]", "beta[total]"]
    assert "Constant, and so set to zero: 'beta[flat]'." in repr(table)
    assert "columns: 'beta[age]', 'beta[bmi]', 'beta[total]'." in table.attrs["caption"]
    assert list(table.cells().loc["beta[flat]"][:3]) == ["0", "-inf", "inf"]
    dense = ni.summary(ni.sample_conjugate(X.assign(flat=0.1), y, draws=100))
    assert "other columns: 'beta[flat]'." in dense.attrs["caption"]


def test_credible_intervals_say_that_they_claim_no_coverage(rng, diabetes_dense, diabetes_sparse):
    dense = draws_alone(rng.normal(size=(2, 500, 3)))
    alone = ni.immerse(dense, coefficients="beta")
    for source in dense, alone, diabetes_dense:
        shown = [ni.summary(source, by=by).attrs["caption"] for by in ("coefficient", "term")]
        shown += [ni.intervals(source).attrs["caption"], repr(ni.credible_region(source))]
        shown.append(ni.intervals(source, contrasts={0: 1, 1: -1}).attrs["caption"])
        assert all("no coverage claimed" in text for text in shown)
    ends = np.sort(dense["beta"].values.reshape(1000, 3), axis=0)[[24, -25]].T
    np.testing.assert_allclose(ni.summary(alone)[["lower", "upper"]], ends)
    assert "claimed" not in repr(ni.summary(diabetes_sparse))
    assert "'sigma' are credible" in repr(ni.summary(diabetes_sparse, var_names=["beta", "sigma"]))


def test_a_term_of_a_formula_may_be_called_beta(rng):
    dense = draws_alone(rng.normal(size=(2, 100, 3)))
    dense["age"] = dense["beta"].sum("feature")
    assert "age" not in ni.summary(dense).index
    assert "age" in ni.summary(dense.assign_attrs(modeling_interface="bambi")).index


def test_chains_that_disagree_are_reported(rng):
    values = rng.normal(size=(2, 200, 3))
    values[0, :, 1] += 5
    result = ni.immerse(draws_alone(values), coefficients="beta")
    with pytest.warns(ni.ImmersionWarning, match=r"R-hat reaches 1\.\d+, for beta\[1\]"):
        assert "The chains disagree" in repr(ni.summary(result))
    for report in ni.inclusion_probabilities, ni.model_probabilities:
        with pytest.warns(ni.ImmersionWarning, match="The chains disagree"):
            report(result)


@pytest.mark.parametrize("chains, length", [(1, 40), (2, 20), (4, 200)])
def test_short_chains_that_agree_are_not_reported(rng, chains, length):
    table = ni.summary(draws_alone(rng.normal(size=(chains, length, 2000))), 0.5)
    assert "disagree" not in table.attrs["caption"]


def test_intervals_that_the_draws_cannot_resolve_are_right_or_refused(diabetes, diabetes_lasso):
    X, y = diabetes
    few, many = (ni.immerse(ni.sample_conjugate(X, y, draws=d, chains=1), X) for d in (5, 4000))
    np.testing.assert_allclose(ni.summary(few).iloc[:4, 1:3], ni.summary(many).iloc[:4, 1:3])
    lengths = [np.diff(ni.summary(many, level).iloc[:, 1:3]) for level in (0.999, 0.9999)]
    assert (lengths[1] > 1.05 * lengths[0]).all()
    for result, coverage, calibration in [
        (few, 0.95, "general"),
        (many, 0.9999, "debiased"),
        (diabetes_lasso, 0.999, "orthogonal"),
    ]:
        with pytest.raises(ValueError, match="draws cannot resolve"):
            ni.summary(result, coverage, calibration)


def test_a_search_that_ends_on_the_grids_edge_says_so(diabetes, diabetes_dense):
    with pytest.warns(ni.ImmersionWarning, match="grid"):
        ni.immerse(diabetes_dense, diabetes[0], lam="cv", lam_grid=[20, 30, 40], folds=3)


def test_a_convergence_error_gives_the_count_and_lam(rng):
    X = rng.normal(size=(100, 60)) + 5 * rng.normal(size=(100, 1))
    dense = ni.sample_conjugate(X, X[:, 0] + rng.normal(size=100), draws=250)
    with pytest.raises(ni.ConvergenceError, match=r"did not converge at lam = 0\.02") as caught:
        ni.immerse(dense, X, lam=0.02, max_iter=1)
    assert "posterior mean" in str(caught.value) or "1000 draws" in str(caught.value).replace(
        ",", ""
    )


@pytest.mark.parametrize(
    ("calibration", "group"), [("general", "dense_posterior"), ("none", "posterior")]
)
def test_an_interval_holds_its_share_of_the_draws_that_define_it(
    diabetes_lasso, calibration, group
):
    table = ni.summary(diabetes_lasso, 0.9, calibration)
    draws = diabetes_lasso[group]["beta"].values
    radius = (table["upper"] - table["estimate"]).values
    np.testing.assert_allclose(table["estimate"] - table["lower"], radius, atol=1e-12)
    distance = abs(draws - table["estimate"].values)
    assert ((distance <= radius + 1e-12).mean(axis=(0, 1)) >= 0.9).all()
    assert ((distance < radius - 1e-12).mean(axis=(0, 1)) <= 0.9).all()
    bounds = ni.intervals(diabetes_lasso, 0.9, calibration)["beta"]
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
    selected = diabetes_sparse["posterior"]["beta"].values.reshape(-1, 10) != 0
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
