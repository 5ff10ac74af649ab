"""The maps against other programs."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from sklearn.linear_model import ElasticNet

import numpyro_immersion as ni
from numpyro_immersion.solver import Geometry, Problem, linear, simplex

X, Y = ni.datasets.diabetes()
Z = ((X - X.mean()) / X.std(ddof=0)).to_numpy()
GRAM, FIT = Z.T @ Z / len(Z), np.linalg.lstsq(Z, Y)[0]
THETA = FIT + 5 * np.random.default_rng(0).normal(size=(12, 10))


def reference(name):
    return json.loads((Path(__file__).parents[1] / "data" / f"maps_{name}.json").read_text())


def run(penalty, theta, lam, gram=GRAM, **options):
    return penalty.apply(Problem(Geometry(gram), theta, lam, **options)).coefficients


def highs(theta, gram, lam):
    target, block = gram @ theta, np.hstack([gram, -gram])
    limits = lam / 2 + np.r_[target, -target]
    parts = linprog(np.ones(2 * len(gram)), np.vstack([block, -block]), limits).x
    return np.subtract(*parts.reshape(2, -1))


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_lasso_and_elastic_net_match_scikit_learn(l1_ratio):
    penalty = ni.penalties.Lasso() if l1_ratio == 1 else ni.penalties.ElasticNet(l1_ratio, scale=1)
    for lam in 0.3, 10.0:
        peer = ElasticNet(lam / 2 / l1_ratio, l1_ratio=l1_ratio, tol=1e-13, max_iter=10**5)
        expected, u = peer.fit(Z, Z @ THETA.T).coef_, run(penalty, THETA, lam)
        assert_allclose(u, expected, atol=1e-4)
        assert_array_equal(u == 0, expected == 0)


def test_lasso_follows_the_lars_path():
    lams, knots = (np.array(reference("lars")[key]) for key in ("lam", "coef"))
    # The path is linear between its knots.
    lams, path = (np.concatenate([a, (a[1:] + a[:-1]) / 2]) for a in (lams, knots))
    u = run(ni.penalties.Lasso(), np.tile(FIT, (len(lams), 1)), lams)
    assert_allclose(u, path, atol=1e-4)
    assert_array_equal(u[len(knots) :] == 0, path[len(knots) :] == 0)


def test_mcp_and_scad_match_skglm():
    for case in reference("skglm")["cases"]:
        penalty = getattr(ni.penalties, case["penalty"].upper())(case["gamma"])
        factors = np.where(X.columns.isin(case["coef"]), 1, np.inf)
        expected = np.array([case["coef"].get(name, 0) for name in X])
        u = run(penalty, FIT[None], case["lam"], factors=factors)[0]
        assert_allclose(u, expected, atol=1e-4)
        assert_array_equal(u == 0, expected == 0)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.integers(1, 30), st.integers(2, 40), st.floats(-3, 0.5), st.booleans(), st.integers(0, 99)
)
def test_the_simplex_matches_highs_unaided(p, n, log_lam, ties, seed):
    rng, lam = np.random.default_rng(seed), 10.0**log_lam
    design, theta = rng.normal(size=(n, p)).cumsum(axis=1) / np.sqrt(p), rng.normal(size=(2, p))
    if ties:
        design, theta = np.sign(design), theta.round()
    gram = design.T @ design / n
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linear, "linprog", None)
        u = run(ni.penalties.Dantzig(), theta, lam, gram)
    expected = np.array([highs(draw, gram, lam) for draw in theta])
    assert abs((theta - u) @ gram).max() <= lam / 2 * (1 + 1e-6)
    assert_allclose(abs(u).sum(axis=1), abs(expected).sum(axis=1), rtol=1e-7, atol=1e-9)
    if not ties:
        assert_allclose(u, expected, atol=1e-6)
        assert_array_equal(u == 0, expected == 0)


@pytest.mark.parametrize(("module", "limit"), [(linear, "PATIENCE"), (simplex, "WORKING_ENTRIES")])
def test_dantzig_is_the_same_from_highs_and_in_little_memory(monkeypatch, module, limit):
    factors = np.array([1, 0, 1, np.inf, 1, 2, 0.5, 1, 1, 1])
    expected = run(ni.penalties.Dantzig(), THETA, 2.0, factors=factors)
    monkeypatch.setattr(module, limit, 0)
    u = run(ni.penalties.Dantzig(), THETA, 2.0, factors=factors)
    assert_allclose(u, expected, atol=1e-8)
    assert_array_equal(u == 0, expected == 0)


def test_dantzig_takes_a_wide_design_but_refuses_a_vast_one():
    rng = np.random.default_rng(0)
    root, theta = rng.normal(size=(40, 120)) / np.sqrt(40), rng.normal(size=(2, 120))
    u = ni.penalties.Dantzig().apply(Problem(Geometry(root, factored=True), theta, 1.0))
    assert_allclose(u.coefficients[1], highs(theta[1], root.T @ root, 1.0), atol=1e-7)
    vast = np.ones((2, 50_000))
    with pytest.raises(ValueError, match="at most 2,000 predictors"):
        ni.penalties.Dantzig().apply(Problem(Geometry(vast, factored=True), vast, 1.0))
