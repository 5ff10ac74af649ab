"""Findings at a false discovery rate."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy import stats

import numpyro_immersion as ni
from numpyro_immersion.reports.discoveries import _focused_rejections


def named(values):
    return pd.DataFrame(values).rename(columns="x{}".format)


def blocks(rng, n, p, correlation=0.98):
    shared = rng.normal(size=(n, p // 4)).repeat(4, axis=1)
    return named(np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.normal(size=(n, p)))


def result_of(X, y, **options):
    return ni.immerse(ni.sample_conjugate(X, y, draws=20, chains=1), X, **options)


@pytest.mark.parametrize("fdr", [0.02, 0.1, 0.3])
def test_on_independent_predictors_it_is_benjamini_hochberg(rng, fdr):
    X = named(rng.normal(size=(3000, 30)))
    y = X @ np.r_[np.linspace(0.02, 0.09, 12), np.zeros(18)] + rng.normal(size=3000)
    p_values = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC2", use_t=True).pvalues[1:]
    expected = p_values[stats.false_discovery_control(p_values) <= fdr].sort_values()
    found = ni.discoveries(result_of(X, y), fdr)
    assert list(found["terms"]) == [(name,) for name in expected.index]
    np.testing.assert_allclose(stats.norm.isf(found["p_value"]), stats.norm.isf(expected), 0.01)


def test_the_threshold_is_the_largest_that_brute_force_allows(rng):
    members = [{0}, {1}, {2}, {3}, {4}, {5}, {0, 1}, {3, 4}, {0, 1, 2}]
    parents, weights = [6, 6, 8, 7, 7, -1, 8, -1, -1], 1 / np.array(list(map(len, members)))
    counts = set()
    for p_values in rng.random((300, 9)) ** 4:
        expected = []
        for threshold in np.sort(p_values / weights):
            rejected = np.flatnonzero(p_values / weights <= threshold)
            smallest = [j for j in rejected if not any(members[k] < members[j] for k in rejected)]
            if threshold * weights.sum() <= 0.1 * len(smallest):
                expected = smallest
        assert list(_focused_rejections(p_values, weights, parents, 0.1)) == expected
        counts.add(len(expected))
    assert counts >= {0, 1, 2, 3, 4}


@pytest.mark.slow
@pytest.mark.parametrize("n, p, size", [(200, 24, 0.4), (80, 160, 0.9)])
def test_near_copies_are_found_together_at_the_stated_rate(rng, n, p, size):
    X, real, false, power = blocks(rng, n, p), {"x1", "x10", "x20"}, [], []
    for _ in range(80):
        y = size * (X["x1"] - X["x10"] + X["x20"]) + rng.normal(size=n)
        sets = list(map(set, ni.discoveries(result_of(X, y))["terms"]))
        false.append(np.mean([not own & real for own in sets] or [0]))
        power.append(len(real & set().union(*sets)) / 3)
        assert max(map(len, sets), default=0) <= 4
    assert np.mean(false) <= 0.12
    assert np.mean(power) >= 0.8


def test_clustered_rows_make_no_false_findings(rng):
    group, wrong = np.arange(200) // 10, {"ignored": 0, "declared": 0}
    X = blocks(rng, 20, 8).iloc[group].reset_index(drop=True)
    for _ in range(40):
        y = rng.normal(size=20)[group] + rng.normal(size=200)
        wrong["ignored"] += len(ni.discoveries(result_of(X, y))) > 0
        wrong["declared"] += len(ni.discoveries(result_of(X, y, cluster=group))) > 0
    assert wrong["declared"] <= 8
    assert wrong["ignored"] >= 25


def test_factors_copies_and_constants(rng):
    X = named(rng.normal(size=(300, 3))).assign(one=2.5, level=rng.choice(list("abcdef"), 300))
    X["copy"] = -3 * X["x1"]
    y = X["x1"] + (X["level"] == "c") + rng.normal(size=300)
    found = ni.discoveries(result_of(X, y), 0.01)
    assert list(found["terms"]) == [("x1", "copy"), ("level",)]
    assert "x1, copy" in repr(found)
    for options in {"groups": [["x0", "x1"]]}, {"lam": 5.0}, {"terms": "x2"}:
        pd.testing.assert_frame_equal(ni.discoveries(result_of(X, y, **options), 0.01), found)


def test_a_logistic_model_and_a_reordered_result(rng):
    X = blocks(rng, 400, 12)
    y = rng.logistic(size=400) < X["x5"]
    result = ni.immerse(ni.sample_glm(X, y, "bernoulli", draws=100, chains=1), X)
    found = ni.discoveries(result, 0.01)
    (terms,) = found["terms"]
    assert {"x5"} <= set(terms) <= {"x4", "x5", "x6", "x7"}
    pd.testing.assert_frame_equal(ni.discoveries(result.sel(feature=list(X)[::-1]), 0.01), found)


def test_long_sets_are_shortened_only_in_print(rng):
    X = named(rng.normal(size=(100, 1)).repeat(12, axis=1))
    dense = ni.sample_conjugate(X, X["x0"] + rng.normal(size=100), draws=100)
    found, sizes = ni.discoveries(ni.immerse(dense, X)), ni.submodels(dense, X)
    assert found["terms"][0] == tuple(X) == tuple(sizes["term"][1].split(" + "))
    assert "x0, x1, ..., x11 (12 terms)" in repr(found)
    assert "x0 + 11 more" in repr(sizes)


def test_nothing_found_and_nothing_known(rng):
    X = rng.normal(size=(50, 1))
    empty = ni.discoveries(result_of(X, rng.normal(size=50)), 1e-6)
    assert list(empty) == ["terms", "p_value"]
    assert "Nothing can be stated" in repr(empty)
    dense = xr.Dataset({"beta": (("chain", "draw", "feature"), rng.normal(size=(2, 200, 3)))})
    alone = ni.immerse(dense, coefficients="beta")
    with pytest.raises(ValueError, match="only the draws were used"):
        ni.discoveries(alone)
    with pytest.raises(ValueError, match="between 0 and 1"):
        ni.discoveries(alone, 10)
