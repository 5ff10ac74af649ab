"""What every map must satisfy. Most problems have ten columns, so that little compiles."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import numpyro_immersion as ni
from numpyro_immersion.errors import ConvergenceError
from numpyro_immersion.penalties import BY_NAME, as_map
from numpyro_immersion.solver import Geometry, Problem


@dataclass(frozen=True)
class PositiveLasso(ni.penalties.Penalty):
    def prox(self, z, step, threshold):
        return jnp.maximum(z - step * threshold, 0)


def hard_threshold(theta, gram, lam):
    return theta * (np.diag(gram) * abs(theta) > lam / 2)


MAPS = {name: name for name in BY_NAME} | {"own": PositiveLasso(), "function": hard_threshold}
GROUPS = np.array([2, 0, 0, 1, 2, 3, 4, 4, 2, 5])
CASES = [(name, None) for name in MAPS] + [(name, GROUPS) for name in BY_NAME]


def cases(selection):
    ids = [name if groups is None else f"group_{name}" for name, groups in selection]
    return pytest.mark.parametrize(("name", "groups"), selection, ids=ids)


def standardised(X):
    X = np.asarray(X, float)
    return (X - X.mean(axis=0)) / X.std(axis=0) / np.sqrt(len(X))


def posterior(root, draws):
    y = ni.datasets.diabetes()[1].to_numpy()
    noise = 54 * np.random.default_rng(0).normal(size=(len(y), draws))
    return np.linalg.lstsq(root, (y[:, None] + noise) / np.sqrt(len(y)))[0].T


# Its least eigenvalue is 0.009, so MCP and SCAD are far from convex.
ROOT = standardised(ni.datasets.diabetes()[0])
GRAM, THETA, LAM = ROOT.T @ ROOT, posterior(ROOT, 24), 5.0


def run(name, groups=None, theta=THETA, matrix=GRAM, lam=LAM, factored=False, **options):
    problem = Problem(Geometry(matrix, groups, factored), theta, lam, **options)
    return as_map(MAPS[name]).apply(problem).coefficients


def check_optimal(name, u, groups=None, theta=THETA, gram=GRAM, lam=LAM, factors=1.0, pilot=None):
    """The optimality conditions, written from each map's definition."""
    assert not np.signbit(u[u == 0]).any()
    p = len(gram)
    together = np.eye(p) if groups is None else 1.0 * (groups[:, None] == groups)
    allowed = np.broadcast_to(np.isfinite(factors), p)
    weight = np.where(allowed, factors, 1) * np.sqrt(together.sum(axis=0))
    t, pull, tolerance = lam / 2 * weight, (theta - u) @ gram, 3e-6 * lam
    pilot = theta if pilot is None else pilot

    def norm(rows):
        return np.sqrt(rows**2 @ together)

    def unit(rows):
        return rows / np.where(norm(rows) > 0, norm(rows), 1)

    r = norm(u)
    assert not u[:, ~allowed].any()
    if name == "function":
        return assert_array_equal(u, np.where(gram.diagonal() * abs(theta) > t, theta, 0))
    if name == "dantzig":
        lasso_pull = (theta - run("lasso", groups, theta, gram, lam, factors=factors)) @ gram
        for k in range(min(len(u), 6)):
            grouped = (together.sum(axis=0) > 1) & (weight > 0)
            rays = np.where(grouped, together * unit(lasso_pull)[k], np.eye(p))[allowed]
            rays, first = np.unique(rays, axis=0, return_index=True)
            cost, rows = weight[allowed][first], rays @ gram @ rays.T
            assert (abs(rays @ pull[k]) <= lam / 2 * cost + 10 * tolerance).all()
            target, block = rays @ gram @ theta[k], np.hstack([rows, -rows])
            limits = np.r_[lam / 2 * cost + target, lam / 2 * cost - target]
            best = linprog(np.r_[cost, cost], np.vstack([block, -block]), limits).fun
            assert cost @ abs(rays @ u[k]) == pytest.approx(best, rel=1e-4, abs=1e-9)
            assert_allclose(rays.T @ rays @ u[k], u[k], atol=1e-4 * abs(u[k]).max())
        return None
    if name == "pruned_lasso":
        assert_allclose(pull[r > 0], 0, atol=tolerance)
        for row, support in zip(u, r > 0):
            inverse = np.linalg.pinv(gram[np.ix_(support, support)], hermitian=True)
            for own, least in zip(together[np.ix_(support, support)] > 0, t[support] ** 2):
                part = row[support][own]
                assert part @ np.linalg.solve(inverse[np.ix_(own, own)], part) >= least * (1 - 1e-6)
        return None
    if name == "relaxed_lasso":
        lasso = run("lasso", groups, theta, gram, lam, factors=factors)
        assert_array_equal(r > 0, norm(lasso) > 0)
        return assert_allclose(pull[r > 0], 0, atol=tolerance)
    adaptive = t**2 / np.maximum(norm(pilot), 1e-4 * lam / 2)
    slope = {
        "adaptive_lasso": adaptive,
        "garrote": adaptive,
        "elastic_net": t * (1 + r / np.linalg.norm(theta, axis=1, keepdims=True)),
        "mcp": np.maximum(t - r / 3, 0),
        "scad": np.where(r <= t, t, np.maximum(3.7 * t - r, 0) / 2.7),
    }.get(name, t)
    reach = norm(pull)
    if name == "garrote":
        assert_allclose(u, r * unit(pilot), atol=1e-9 * abs(theta).max())
        reach = (pull * unit(pilot)) @ together
        pull = reach * unit(pilot)
    if name == "own":
        assert (u >= 0).all()
        reach = pull
    breach = np.where(r > 0, abs(pull - slope * unit(u)), reach - slope)
    assert breach[:, allowed].max() < tolerance
    return None


@cases(CASES)
def test_optimality_with_exact_zeros(name, groups):
    u = run(name, groups, lam=20.0)
    check_optimal(name, u, groups, lam=20.0)
    assert 0.05 < (u == 0).mean() < 0.95
    if groups is not None:
        assert_array_equal(u[:, 0] == 0, u[:, 8] == 0)
    check_optimal(name, run(name, groups, lam=0.05), groups, lam=0.05)


@cases(CASES)
def test_units_column_order_and_batch_do_not_matter(name, groups):
    u = run(name, groups)
    for scale in 1e-12, 1e9:
        assert_allclose(run(name, groups, THETA * scale, lam=LAM * scale) / scale, u, atol=1e-3)
    order = np.random.default_rng(0).permutation(10)
    shuffled = None if groups is None else groups[order]
    assert_allclose(
        run(name, shuffled, THETA[:, order], GRAM[order][:, order]), u[:, order], 0, 1e-3
    )
    assert_allclose(run(name, groups, THETA[3:4]), u[3:4], atol=1e-3)
    # Enough blocks for slow draws to be paused, and neighbours with other values of lam.
    lams = np.r_[np.geomspace(0.01, 100, 1100), np.full(24, LAM)]
    crowded = run(name, groups, np.vstack([np.resize(-THETA, (1100, 10)), THETA]), lam=lams)[-24:]
    assert_allclose(crowded, u, atol=1e-3)
    assert_array_equal(crowded == 0, u == 0)


@cases([case for case in CASES if case[0] != "function"])
def test_factors_free_and_exclude(name, groups):
    factors = np.array([1, 0, 0, np.inf, 1, 2, 0.5, 0.5, 1, 0])
    check_optimal(name, run(name, groups, factors=factors), groups, factors=factors)
    assert not run(name, groups, lam=0.0, factors=factors)[:, 3].any()
    assert not run(name, groups, lam=1e9, factors=factors)[:, factors > 0].any()


@cases(CASES)
def test_no_penalty_and_a_huge_one(name, groups):
    theta = abs(THETA) if name == "own" else THETA
    assert_allclose(run(name, groups, theta, lam=0.0), theta, rtol=1e-9)
    for u in run(name, groups, lam=1e30), run(name, groups, 0 * THETA):
        assert not u.any()
        assert not np.signbit(u).any()


@pytest.mark.parametrize("name", MAPS)
def test_one_predictor(name):
    options = {"theta": np.linspace(-12, 12, 8)[:, None], "lam": LAM}
    u = run(name, matrix=np.eye(1), **options)
    check_optimal(name, u, gram=np.eye(1), **options)
    assert_array_equal(u[4:, 0] > 0, options["theta"][4:, 0] > LAM / 2)


@pytest.mark.parametrize("factored", [False, True])
@pytest.mark.parametrize("name", MAPS)
def test_more_predictors_than_rows(name, factored):
    root = standardised(ROOT[:7])
    gram = root.T @ root
    u = run(name, matrix=root if factored else gram, factored=factored)
    pilot = run("lasso", matrix=root, factored=True) if factored else None
    check_optimal(name, u, gram=gram, pilot=pilot)


@pytest.mark.parametrize("name", BY_NAME)
def test_badly_conditioned_design(name):
    # Main effects, squares and interactions; sex has two values, so its square is left out.
    pairs = [pair for pair in combinations_with_replacement(range(10), 2) if pair != (1, 1)]
    root = standardised(np.column_stack([ROOT] + [ROOT[:, i] * ROOT[:, j] for i, j in pairs]))
    gram, theta = root.T @ root, posterior(root, 40)
    assert np.linalg.cond(gram) > 2e7
    u = run(name, None, theta, gram, 0.04)
    check_optimal(name, u, None, theta, gram, 0.04)
    backwards = run(name, None, theta[:, ::-1], gram[::-1, ::-1], 0.04)[:, ::-1]
    assert_array_equal(backwards == 0, u == 0)
    assert_allclose(backwards, u, atol=1e-6 * abs(u).max())


@pytest.mark.parametrize("name", [*BY_NAME, "own"])
def test_too_few_iterations_are_an_error(name):
    with pytest.raises(ConvergenceError, match=r"batch of 24 draws.*worst.*max_iter \(now 2\)"):
        run(name, max_iter=2)


# Tracing is slow to compile, so this takes each path through the traced code once.
@cases([(name, None) for name in ("relaxed_lasso", "own", "function")] + [("garrote", GROUPS)])
def test_traced_equals_eager(name, groups):
    with jax.enable_x64():
        mapped = jax.jit(lambda theta: ni.project(theta, GRAM, LAM, MAPS[name], groups=groups))
        u = np.asarray(mapped(THETA.copy()))
    assert_allclose(u, run(name, groups), atol=1e-3)
    assert_array_equal(u == 0, run(name, groups) == 0)


@pytest.mark.parametrize("penalty", [ni.penalties.MCP(), ni.penalties.SCAD()], ids=repr)
def test_concave_maps_improve_on_their_lasso_start(penalty):
    def objective(u):
        grid = abs(u)[..., None] * np.linspace(0, 1, 2001)
        area = np.trapezoid(penalty.slope(grid, LAM / 2), grid).sum(axis=1)
        return ((THETA - u) @ GRAM * (THETA - u)).sum(axis=1) + 2 * area

    assert (objective(run(type(penalty).__name__.lower())) < objective(run("lasso"))).all()


def test_a_function_must_return_a_draw_and_cannot_take_factors():
    with pytest.raises(ValueError, match="must return 10 finite numbers"):
        ni.project(THETA, GRAM, LAM, lambda theta, gram: theta[:3])
    with pytest.raises(ValueError, match="cannot honour"):
        run("function", factors=np.arange(10.0))
