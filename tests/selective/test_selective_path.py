"""The selection event: the exact lasso, its path along a line, and general polyhedra."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import lars_path

from numpyro_immersion import selective
from numpyro_immersion.selective import path, pivots
from numpyro_immersion.selective.pieces import stack
from numpyro_immersion.selective.selection import exact_lasso
from numpyro_immersion.solver import Geometry

RAW = {"intercept": False, "standardize": False}


def lars(X, y, lam):
    return lars_path(X, y, alpha_min=lam / 2, method="lasso")[2][:, -1]


def lee_polyhedra(X, model, lam):
    """The polyhedron of Lee et al. (2016) for each vector of signs on the model."""
    penalty, inside, outside = len(X) * lam / 2, X[:, model], np.delete(X, model, axis=1)
    fit = np.linalg.pinv(inside)
    leak = outside.T @ (np.eye(len(X)) - inside @ fit) / penalty
    leak[abs(leak) < 1e-11] = 0
    for signs in map(np.array, product([1, -1], repeat=len(model))):
        u = outside.T @ fit.T @ signs
        A = np.vstack([leak, -leak, -signs[:, None] * fit])
        yield A, np.r_[1 - u, 1 + u, -penalty * signs * (fit @ fit.T @ signs)]


def enumerate_signs(X, y, lam, model, direction):
    """The pieces of t for which y + t X direction selects the model."""
    pieces, inactive = [], 2 * (X.shape[1] - len(model))
    for A, b in lee_polyhedra(X, model, lam):
        slack, rate = b - A @ y, A @ X @ direction
        rate[:inactive] = rate[abs(rate) < 1e-10] = 0
        lower = max(slack[rate < 0] / rate[rate < 0], default=-np.inf)
        upper = min(slack[rate > 0] / rate[rate > 0], default=np.inf)
        if lower < upper and (slack[rate == 0] > 0).all():
            pieces.append((lower, upper))
    return sorted(pieces)


@settings(derandomize=True, deadline=None, max_examples=120)
@given(
    st.integers(0, 10**6),
    st.integers(2, 7),
    st.integers(1, 9),
    st.sampled_from(["independent", "correlated", "nearly tied", "orthogonal", "unequal"]),
    st.floats(0.01, 0.9),
)
def test_path_equals_enumeration_of_signs(seed, n, p, kind, share):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    X += {"correlated": 2, "nearly tied": 30}.get(kind, 0) * rng.normal(size=(n, 1))
    X *= np.exp(rng.normal(size=p)) if kind == "unequal" else 1
    X = np.linalg.qr(X)[0] if kind == "orthogonal" else X
    y, p = rng.normal(size=n), X.shape[1]
    covariance = X.T @ y / n
    lam = 2 * share * abs(covariance).max()
    geometry = Geometry(X / np.sqrt(n), factored=True) if p >= n else Geometry(X.T @ X / n)
    solution = exact_lasso(geometry, covariance, lam, lars(X, y, lam), np.arange(p))
    model = np.flatnonzero(solution)
    # Every single coefficient, and one random contrast.
    weights = np.vstack([np.eye(len(model)), rng.normal(size=len(model))])
    directions = np.zeros((len(weights), p))
    directions[:, model] = np.linalg.solve(geometry.submatrices(model), weights.T).T
    directions /= np.sqrt((directions[:, model] * weights).sum(axis=1, keepdims=True))
    unions = path.same_model(geometry, covariance, lam, np.sign(solution), directions)
    singles = path.same_signs(geometry, solution, directions)
    for direction, union, single in zip(directions, unions, singles):
        expected = enumerate_signs(X, y, lam, model, direction)
        assert_allclose(union, expected, rtol=1e-7)
        assert_allclose(single, [piece for piece in expected if piece[0] < 0 < piece[1]], rtol=1e-7)


@pytest.mark.parametrize(("n", "p", "lam"), [(15, 30, 0.02), (80, 25, 0.1)])
def test_refits_along_a_long_path_select_the_model_just_inside_the_pieces(n, p, lam, monkeypatch):
    monkeypatch.setattr(path, "BATCH_ENTRIES", 5000)
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    y = X[:, :3].sum(axis=1) + rng.normal(size=n)
    table = selective.intervals(X, y, lam, sigma=1, **RAW)
    model = np.flatnonzero(lars(X, y, lam))
    assert table.attrs["selected"] == list(map(str, model))
    for eta, pieces in list(zip(np.linalg.pinv(X[:, model]), table.attrs["truncation"].values()))[
        :4
    ]:
        for end, inward in zip(np.ravel(pieces), [1, -1] * len(pieces)):
            for side in (1, -1) if np.isfinite(end) else ():
                w = end + side * inward * 1e-4 * (1 + abs(end))
                moved = lars(X, y + eta * (w - eta @ y) / (eta @ eta), lam)
                assert np.array_equal(np.flatnonzero(abs(moved) > 1e-12), model) == (side == 1)


@pytest.mark.parametrize("p", [8, 20])
def test_a_guess_from_across_a_knot_is_repaired(p):
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(12, p)), rng.normal(size=12)
    geometry = Geometry(X / np.sqrt(12), factored=True)
    for knot, side in product(2 * lars_path(X, y, method="lasso")[0][:-1], [1, -1]):
        lam, guess = knot * (1 + side * 1e-7), lars(X, y, knot * (1 - side * 1e-2))
        solution = exact_lasso(geometry, X.T @ y / 12, lam, guess, np.arange(p))
        correlation, active = X.T @ (y - X @ solution) / 6 / lam, solution != 0
        assert_allclose(correlation[active], np.sign(solution[active]), rtol=1e-10)
        assert (abs(correlation[~active]) < 1).all()


def test_coverage_is_nominal_given_one_wrong_model():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(10, 4)) + rng.normal(size=(10, 1))
    mean, lam, model = 0.4 * X[:, 0], 0.5, [1, 2]
    draws = mean + rng.normal(size=(150_000, 10))
    kept = [draws[(draws @ A.T < b).all(axis=1)] for A, b in lee_polyhedra(X, model, lam)]
    y, signs = np.vstack(kept), np.zeros((sum(map(len, kept)), 4))
    signs[:, model] = np.repeat(list(product([1, -1], repeat=2)), list(map(len, kept)), axis=0)
    assert 500 < len(y) < 0.05 * len(draws)
    eta = np.linalg.pinv(X[:, model])[0]
    eta /= np.linalg.norm(eta)
    directions = np.tile(np.sqrt(10) * np.linalg.pinv(X) @ eta, (len(y), 1))
    unions = path.same_model(Geometry(X.T @ X / 10), y @ X / 10, lam, signs, directions)
    truth = (mean - y) @ eta
    lower, upper, _ = pivots.infer(np.sqrt(10) * stack(unions), truth, pivots.Tails(0.9))
    margin = 3.5 * np.sqrt(0.05 * 0.95 / len(y))
    assert_allclose([np.mean(truth < lower), np.mean(truth > upper)], 0.05, atol=margin)
    assert abs(np.mean(truth < -1.645) - 0.05) > margin


def test_one_selected_predictor_can_have_infinite_expected_length():
    # Kivaranovic & Leeb's Corollary 4 denies this; it holds when the columns are orthogonal.
    table = selective.intervals([[1, 0.6], [0, 0.8]], [2, -1], 1.0, sigma=1, **RAW)
    assert_allclose(table.attrs["truncation"]["beta[0]"], [[1, np.inf]])
    assert table["infinite_expected_length"].item()
    table = selective.intervals(np.eye(2), [2, -0.5], 1.0, sigma=1, **RAW)
    assert_allclose(table.attrs["truncation"]["beta[0]"], [[-np.inf, -1], [1, np.inf]])
    assert not table["infinite_expected_length"].item()
    assert (table["upper"] - table["lower"]).item() < table["max_length"].item() < 6


@pytest.mark.parametrize("method", ["polyhedral", "umau"])
def test_general_entry_point_reproduces_the_lasso_intervals(method):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(20, 6)) + rng.normal(size=(20, 1))
    y = X[:, 0] - X[:, 1] + rng.normal(size=20)
    model = np.flatnonzero(lars(X, y, 0.2))
    event, options = list(lee_polyhedra(X, model, 0.2)), {"sigma": 1.3, "method": method}
    observed = next((A, b) for A, b in event if (A @ y < b).all())
    for condition, polyhedra in ("model", event + event[:3]), ("signs", observed):
        expected = selective.intervals(X, y, 0.2, condition=condition, **options, **RAW)
        found = selective.polyhedral_intervals(y, np.linalg.pinv(X[:, model]), polyhedra, **options)
        assert_allclose(found.to_numpy(float), expected.to_numpy(float), rtol=1e-7)


def test_a_covariance_matrix_is_the_same_as_whitening():
    root = np.array([[1, 0, 0], [0.5, 2, 0], [-0.3, 0.4, 0.7]])
    y, eta, A = np.array([2.0, 1.5, 0.3]), np.eye(3)[0], np.array([[-1, 1, 0], [-1, 0, 1]])
    found = selective.polyhedral_intervals(y, {"best": eta}, (A, [0, 0]), sigma=root @ root.T)
    white = np.linalg.solve(root, y), eta @ root, (A @ root, [0, 0])
    expected = selective.polyhedral_intervals(*white, sigma=1)
    assert_allclose(found.to_numpy(float), expected.to_numpy(float))
    assert found.index.tolist() == ["best"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0, 1]}, "none of the polyhedra"),
        ({"y": [1, 1]}, "on the boundary"),
        ({"y": [np.nan, 1]}, "missing or infinite"),
        ({"contrasts": [0, 0]}, "is zero"),
        ({"contrasts": [1, 0, 0]}, "needs 2 columns"),
        ({"polyhedra": []}, "must be a pair"),
        ({"polyhedra": ([[-1, 1]], [0, 0])}, "each of the 1 rows"),
        ({"sigma": [[1, 2], [2, 1]]}, "no negative eigenvalue"),
        ({"method": "split"}, "Unknown method"),
    ],
)
def test_general_entry_point_names_bad_input(change, message):
    arguments = {"y": [2, 1], "contrasts": [1, 0], "polyhedra": ([[-1, 1]], [0]), "sigma": 1}
    with pytest.raises(ValueError, match=message):
        selective.polyhedral_intervals(**arguments | change)
