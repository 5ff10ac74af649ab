"""The shortcut for very sparse solutions, against scikit-learn and the optimality conditions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso

from numpyro_immersion.penalties import as_map
from numpyro_immersion.solver import Geometry, Problem, eager
from numpyro_immersion.solver.active import settle

P = 120


def design(rng, n, shared=0.0):
    X = np.sqrt(1 - shared) * rng.normal(size=(n, P)) + np.sqrt(shared) * rng.normal(size=(n, 1))
    return X / np.linalg.norm(X, axis=0)


def draws(rng, count):
    return np.r_[2, -1, 1, np.zeros(P - 3)] + 0.04 * rng.normal(size=(count, P))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    n=st.sampled_from([50, 300]),
    shared=st.sampled_from([0, 0.5, 0.95]),
    lam=st.floats(0.05, 6),
    penalty=st.sampled_from(["lasso", "adaptive_lasso", "elastic_net"]),
    units=st.sampled_from([1e-8, 1, 1e8]),
)
def test_what_it_settles_is_optimal_and_the_rest_is_untouched(seed, n, shared, lam, penalty, units):
    rng = np.random.default_rng(seed)
    root, theta, lam = design(rng, n, shared), units * draws(rng, 12), units * lam
    factors = np.r_[1, 1, 1, 0, np.inf, rng.uniform(0.8, 2, P - 5)]
    geometry = Geometry(root, factored=True) if n < P else Geometry(root.T @ root)
    rule, start = as_map(penalty), theta * (np.arange(P) < 2)
    batch = Problem(geometry, theta, lam, factors).batch(rule)
    u, residual, _ = settle(rule, geometry, batch, start, 1e-6)
    done = residual < 1e-6
    assert_array_equal(u[~done], start[~done])
    assert not u[done, 4].any()
    t = lam / 2 * np.where(np.isinf(factors), 1e20, factors)
    slope = {
        "lasso": t,
        "adaptive_lasso": t**2 / np.maximum(abs(theta), np.maximum(1e-4 * t, 1e-300)),
        "elastic_net": t * (1 + abs(u) / np.linalg.norm(theta, axis=1, keepdims=True)),
    }[penalty]
    pull = (theta - u) @ root.T @ root
    gap = np.where(u == 0, abs(pull) - slope, abs(pull - np.sign(u) * slope))
    assert (gap[done] < 1e-6 * lam).all()


@pytest.mark.parametrize(("lam", "by_shortcut"), [(0.3, True), (0.02, False)])
def test_either_route_gives_scikit_learns_lasso(lam, by_shortcut, monkeypatch):
    settled = []

    def counted(*arguments):
        progress = settle(*arguments)
        settled.extend(np.isfinite(progress.residual))
        return progress

    monkeypatch.setattr(eager, "settle", counted)
    rng = np.random.default_rng(0)
    root, theta = design(rng, 300, 0.3), draws(rng, 100)
    solution = as_map("lasso").apply(Problem(Geometry(root.T @ root), theta, lam))
    assert (sum(settled) > len(theta) / 2) == by_shortcut
    theirs = Lasso(lam / 2 / 300, fit_intercept=False, precompute=True, tol=1e-13, max_iter=10**5)
    expected = theirs.fit(root, root @ theta.T).coef_
    assert_allclose(solution.coefficients, expected, atol=1e-5 * lam)
    assert_array_equal(solution.coefficients == 0, expected == 0)


def test_copied_columns_share_their_effect():
    rng = np.random.default_rng(1)
    root = design(rng, 300)
    root[:, 5] = root[:, 0]
    u = as_map("lasso").apply(Problem(Geometry(root.T @ root), draws(rng, 8), 0.4)).coefficients
    assert u[:, 0].all()
    assert_allclose(u[:, 0], u[:, 5], rtol=1e-4)
