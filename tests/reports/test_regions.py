"""Joint regions and contrasts."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy import stats

import numpyro_immersion as ni
from numpyro_immersion.reports import regions

NORMS = ["max", "l1", "l2", "ellipsoid", "rectangle"]


def draws_of(result, group="posterior"):
    return result[group]["beta"].values.reshape(-1, result[group]["beta"].shape[-1])


@pytest.fixture(scope="module")
def fitted():
    """A result with many draws, and least squares' estimate and covariance (intercept first)."""
    X, y = ni.datasets.diabetes()
    design = np.c_[np.ones(len(X)), X]
    estimate, (error,), *_ = np.linalg.lstsq(design, y)
    result = ni.immerse(ni.sample_conjugate(X, y, draws=4000), X, lam="cp")
    return result, estimate, error / 431 * np.linalg.inv(design.T @ design)


@pytest.mark.slow
def test_regions_cover_weak_correlated_effects(rng):
    """The noise grows with a predictor, so the draws' own spread falls short."""
    gram = 0.7 ** abs(np.subtract.outer(range(4), range(4)))
    X = rng.multivariate_normal(np.zeros(4), gram, 200) * [1, 1e3, 1e-3, 1]
    truth = np.array([1, -2, 3, 0]) * np.sqrt(np.linalg.inv(X.T @ X).diagonal())
    hits, trusting = [], []
    for _ in range(150):
        y = X @ truth + X[:, 0] * rng.standard_normal(200)
        result = ni.immerse(ni.sample_conjugate(X, y, draws=200, chains=1, seed=rng), X)
        hits.append([truth in ni.credible_region(result, 0.8, norm=norm) for norm in NORMS])
        trusting.append(truth in ni.credible_region(result, 0.8, "debiased", norm="ellipsoid"))
    assert np.mean(hits, axis=0).min() > 0.8 - 2 * np.sqrt(0.16 / 150) > np.mean(trusting)


def test_the_default_contrast_and_ball_are_hc2_intervals(diabetes, diabetes_sparse):
    fit = sm.OLS(diabetes[1], sm.add_constant(diabetes[0])).fit(cov_type="HC2", use_t=True)
    found = ni.intervals(diabetes_sparse, contrasts={"bmi": 1, "map": -2})["interval"].values
    expected = fit.t_test("bmi - 2 * map").conf_int()
    np.testing.assert_allclose(found, expected, atol=0.01 * np.ptp(expected))
    for norm in "max", "l1", "l2", "ellipsoid":
        bounds = ni.credible_region(diabetes_sparse, norm=norm, subset="bmi").bounds
        np.testing.assert_allclose(bounds.iloc[0], fit.conf_int().loc["bmi"], atol=0.04)


def test_debiased_ellipsoid_is_the_f_region(fitted):
    result, estimate, covariance = fitted
    region = ni.credible_region(result, 0.95, "debiased", norm="ellipsoid", subset=["tc", "ldl"])
    reach = np.sqrt(2 * stats.f.ppf(0.95, 2, 431))
    angle = np.linspace(0, 2 * np.pi, 30)
    edge = reach * np.c_[np.cos(angle), np.sin(angle)] @ np.linalg.cholesky(covariance[5:7, 5:7]).T
    assert region.contains(estimate[5:7] + 0.96 * edge).all()
    assert not region.contains(estimate[5:7] + 1.04 * edge).any()
    np.testing.assert_allclose(region.bounds["upper"] - region.centre, edge.max(axis=0), 0.03)


def test_ellipsoid_measures_each_draw_without_itself(rng):
    draws, centre = rng.standard_normal((39, 5)), rng.standard_normal(5)
    squares = [
        (draw - centre) @ np.linalg.solve(np.cov(np.delete(draws, k, axis=0).T), draw - centre)
        for k, draw in enumerate(draws)
    ]
    radius = regions._radius(regions._measure("ellipsoid", draws, True), draws, centre, 0.9)
    assert radius**2 == pytest.approx(np.sort(squares)[35])


@pytest.mark.parametrize("norm, order", [("max", np.inf), ("l1", 1), ("l2", 2)])
@pytest.mark.parametrize(
    "calibration, group", [("none", "posterior"), ("general", "dense_posterior")]
)
def test_balls_hold_their_share_of_draws(diabetes_lasso, norm, order, calibration, group):
    draws, estimate = draws_of(diabetes_lasso, group), ni.summary(diabetes_lasso)["estimate"]
    sizes = np.sort(np.linalg.norm(draws - estimate.to_numpy(), order, axis=1))
    for given in norm, lambda v: np.linalg.norm(v, order):
        region = ni.credible_region(diabetes_lasso, 0.9, calibration, norm=given, standardize=False)
        assert region.radius == pytest.approx(sizes[360])
        assert region.credibility == region.contains(draws_of(diabetes_lasso)).mean()


@pytest.mark.parametrize(
    "calibration", ["auto", "general", "none", "orthogonal", "sharp", "debiased"]
)
def test_rectangle_is_made_of_intervals(fitted, calibration):
    region = ni.credible_region(fitted[0], 0.81, calibration, norm="rectangle", subset=[2, "age"])
    table = ni.summary(fitted[0], 0.9, calibration).loc[["beta[bmi]", "beta[age]"]]
    np.testing.assert_allclose(region.bounds, table[["lower", "upper"]])
    assert region.contains(region.bounds.T).all()
    assert region.bounds["upper"] + [0, 1e-6] not in region


def test_one_coefficients_general_ball_is_its_interval(diabetes_lasso):
    expected = ni.summary(diabetes_lasso, 0.95, "general").loc[["beta[tc]"], ["lower", "upper"]]
    for norm in "max", "l1", "l2":
        region = ni.credible_region(diabetes_lasso, 0.95, "general", norm=norm, subset="beta[tc]")
        np.testing.assert_allclose(region.bounds, expected)


def test_zero_on_the_edge_is_inside(diabetes_sparse):
    table, found = ni.summary(diabetes_sparse, 0.8, "none"), 0
    for label in table.index[(table["lower"] == 0) | (table["upper"] == 0)]:
        found += 1
        assert 0 in ni.credible_region(diabetes_sparse, 0.8, "none", subset=label)
    assert found


def test_units_and_column_order_change_nothing(diabetes, diabetes_dense, diabetes_sparse):
    units = 10.0 ** np.arange(-10, 10, 2) * np.resize([1, -1], 10)
    beta = diabetes_dense["posterior"]["beta"]
    results = [
        ni.immerse(xr.Dataset({"beta": (beta / scale)[..., ::step]}), X, lam=2, family="gaussian")
        for scale, step in [(1, 1), (units, -1)]
        for X in [((diabetes[0] - diabetes[0].mean()) * scale).iloc[:, ::step]]
    ]
    for norm in NORMS:
        plain, scaled = (ni.credible_region(result, 0.5, norm=norm) for result in results)
        assert scaled.radius == pytest.approx(plain.radius, rel=1e-6)
        np.testing.assert_allclose(scaled.distance(beta / units), plain.distance(beta), 1e-6)


def test_a_map_that_jumps_gets_a_ball_around_the_debiased_one(diabetes, diabetes_dense):
    result = ni.immerse(diabetes_dense, diabetes[0], penalty="mcp")
    outer, inner = (ni.credible_region(result, 0.9, c).bounds for c in ("general", "debiased"))
    assert (outer["lower"] <= inner["lower"] + 1e-9).all()
    assert (outer["upper"] >= inner["upper"] - 1e-9).all()


def test_points_are_read_by_name(diabetes_sparse):
    region = ni.credible_region(diabetes_sparse, norm="l2", subset=["ltg", "bmi"])
    expected = region.distance([40, 5])
    for point in {"bmi": 5, "age": 1, "ltg": 40}, pd.Series({"beta[bmi]": 5, "beta[ltg]": 40}):
        assert region.distance(point) == expected
    assert region.contains(diabetes_sparse["posterior"]["beta"]).mean() == region.credibility
    assert 0 not in region
    for point, message in [({"bmi": 5}, "ltg"), (np.ones(10), "2 values"), ([1, np.nan], "NaN")]:
        with pytest.raises(ValueError, match=message):
            region.contains(point)


def test_a_constant_columns_coefficient_has_no_bounded_region(diabetes):
    X = diabetes[0].iloc[:, :3].assign(one=0.1)
    result = ni.immerse(ni.sample_conjugate(X, diabetes[1], draws=100), X)
    for norm in NORMS:
        for calibration in "auto", "general":
            with pytest.raises(ValueError, match=r"do not identify 'beta\[one\]'"):
                ni.credible_region(result, 0.8, calibration, norm=norm)
        assert 0 not in ni.credible_region(result, 0.8, norm=norm, subset=["age", "bmi"])


def test_wide_designs_use_the_reference(rng):
    X = rng.standard_normal((60, 80))
    y = 4 * X[:, 0] + rng.normal(size=60)
    result = ni.immerse(ni.sample_conjugate(X, y, draws=250), X)
    region = ni.credible_region(result, norm="ellipsoid", subset=[0, 1])
    np.testing.assert_allclose(region.centre, result["reference"]["centre"][0, :2])
    fit = sm.OLS(y, sm.add_constant(X[:, :2])).fit()
    assert fit.params[1:] in region
    assert 0 not in region
    with pytest.raises(ValueError, match="more rows"):
        ni.credible_region(result, norm="ellipsoid")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"coverage": 95}, "between 0 and 1"),
        ({"norm": "l3"}, "Unknown norm"),
        ({"norm": lambda v: v}, "one finite number"),
        ({"norm": np.sum}, "not negative"),
        ({"norm": "l2", "calibration": "sharp"}, "rectangle"),
        ({"subset": ["height"]}, "no coefficient 'height'"),
        ({"subset": ["bmi", 2]}, "more than once"),
        ({"subset": []}, "empty"),
        ({"subset": [True] * 10}, "mask"),
    ],
)
def test_bad_arguments_are_named(diabetes_sparse, options, message):
    with pytest.raises(ValueError, match=message):
        ni.credible_region(diabetes_sparse, **options)


def test_a_region_that_cannot_be_resolved_is_refused(diabetes_sparse):
    with pytest.raises(ValueError, match="400 draws cannot resolve"):
        ni.credible_region(diabetes_sparse, 0.99, "general", norm="rectangle")
    with pytest.raises(ValueError, match="Lower the coverage"):
        ni.credible_region(diabetes_sparse, 1 - 1e-9)


def test_debiased_contrasts_are_t_intervals(fitted):
    result, estimate, covariance = fitted
    contrasts = {"gap": {"tc": 1, "ldl": -1}, "mean": {"intercept": 1, "beta[bmi]": 25}}
    weights = np.zeros((2, 11))
    weights[0, 5:7], weights[1, [0, 3]] = (1, -1), (1, 25)
    error = np.sqrt(np.diag(weights @ covariance @ weights.T))[:, None]
    found = ni.intervals(result, calibration="debiased", contrasts=contrasts)
    assert found["contrast"].values.tolist() == ["gap", "mean"]
    scores = (found["interval"].values - (weights @ estimate)[:, None]) / error
    np.testing.assert_allclose(scores, [stats.t.interval(0.95, 431)] * 2, atol=0.07)


@pytest.mark.parametrize("calibration", ["general", "none", "debiased"])
def test_unit_contrasts_are_the_coefficients(diabetes_sparse, calibration):
    found = ni.intervals(diabetes_sparse, 0.9, calibration, contrasts=np.eye(10))
    table = ni.summary(diabetes_sparse, 0.9, calibration)
    np.testing.assert_allclose(found["interval"], table[["lower", "upper"]])
    np.testing.assert_allclose(found["estimate"], table["estimate"])


def test_every_form_of_contrast_agrees(diabetes_sparse):
    named, vector = {"bmi": -1, "sex": 2}, [0, 2, -1, *[0] * 7]
    forms = [named, [named], pd.Series(named), pd.DataFrame([named]), vector, {"a": vector}]
    labelled = xr.DataArray([-1, 2], {"feature": ["bmi", "sex"]})
    forms += [labelled, {"a": labelled}, labelled.expand_dims(contrast=["a"])]
    found = [ni.intervals(diabetes_sparse, contrasts=form)["interval"].values for form in forms]
    np.testing.assert_allclose(found, [found[0]] * len(forms))


@pytest.mark.parametrize(
    "contrasts, calibration, message",
    [
        ([1, -1], "general", "needs 10 weights"),
        ({"height": 1}, "general", "no coefficient"),
        ({"bmi": np.nan}, "general", "finite"),
        ({}, "general", "not zero"),
        ({"bmi": 1}, "sharp", "single coefficients"),
    ],
)
def test_bad_contrasts_are_named(diabetes_sparse, contrasts, calibration, message):
    with pytest.raises(ValueError, match=message):
        ni.intervals(diabetes_sparse, calibration=calibration, contrasts=contrasts)
