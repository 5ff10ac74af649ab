"""The limit theory, against the paper's table, quadrature and finite samples."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import numpyro_immersion as ni
from numpyro_immersion.reports.limits import h, psi, psi_0

GRAM = np.array([[4, 1.2, 0.3], [1.2, 1, 0.3], [0.3, 0.3, 0.25]])


def soft(values, threshold):
    return np.sign(values) * np.maximum(abs(values) - threshold, 0)


def finite_sample(gram, truth, sigma, lambda0, replications=1500, n=10_000, draws=99):
    """The lasso's error, and the projected and dense draws less the lasso, at n rows."""
    rng, p = np.random.default_rng(1), len(truth)
    X = np.linalg.qr(rng.standard_normal((n, p)))[0] @ np.linalg.cholesky(n * gram).T
    root = np.linalg.inv(np.linalg.cholesky(X.T @ X))
    fit = truth + sigma * rng.standard_normal((replications, 1, p)) @ root
    noise = sigma * np.sqrt(rng.chisquare(n - p, (replications, 1, 1)) / (n - p))
    noise = noise / np.sqrt(rng.chisquare(n - p, (replications, draws, 1)) / (n - p))
    dense = fit + noise * rng.standard_normal((replications, draws, p)) @ root
    with jax.enable_x64():
        both = np.asarray(ni.project(np.hstack([fit, dense]), gram, lambda0 / np.sqrt(n)))
    return both[:, 0] - truth, both[:, 1:] - both[:, :1], dense - both[:, :1]


def covered(error, spread, norm, rank=90):
    return (norm(error) <= np.sort(norm(spread), axis=1)[:, rank - 1]).mean(axis=0)


def test_credibility_level_gives_all_of_table_1(data_folder):
    table = pd.read_csv(data_folder / "credibility_table.csv", comment="#", index_col=0)
    levels = ni.credibility_level(table.columns.astype(float), table.index.to_numpy()[:, None])
    assert table.shape == (37, 5)
    np.testing.assert_allclose(levels, table, rtol=0, atol=1.5e-4)


def test_credibility_level_inverts_the_limit():
    coverage, lambda0 = np.array([[0.5], [0.9], [0.999]]), np.array([0, 0.3, 2, 6])
    limit = ni.limiting_coverage(ni.credibility_level(coverage, lambda0), lambda0)
    np.testing.assert_allclose(limit, np.tile(coverage, 4), atol=1e-7)


@pytest.mark.parametrize("sign", [-1, 0, 1])
def test_h_is_the_credibility_that_reaches_the_truth(sign):
    noise = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    for zeta in [-3, -1.1, -0.4, 0, 0.7, 1.3, 2.5]:
        lasso, draws = (soft(50 * sign + zeta + e, 0.8) - 50 * sign for e in (0, noise))
        share = np.mean(abs(draws - lasso) <= abs(lasso))
        assert h(1.6, zeta, sign) == pytest.approx(share, abs=2e-4)


@pytest.mark.parametrize("alpha", [0.01, 0.05, 0.3, 0.7])
def test_psi_and_psi_0_integrate_h(alpha):
    zeta = stats.norm.ppf((np.arange(50_000) + 0.5) / 50_000)[:, None]
    lambda0 = np.array([0, 0.2, 1, 2, 4, 7])
    for function, sign in [(psi, 1), (psi, -1), (psi_0, 0)]:
        expected = (h(lambda0, zeta, sign) <= 1 - alpha).mean(axis=0)
        np.testing.assert_allclose(function(alpha, lambda0), expected, atol=1e-4)


def test_psi_0_is_only_a_bound():
    assert ni.limiting_coverage(0.95, 4, 0, lower_bound=True) == pytest.approx(0.84, abs=0.005)
    assert ni.limiting_coverage(0.95, 4, 0) == pytest.approx(0.9999, abs=5e-5)


def test_closed_forms_agree_with_finite_samples():
    variances, truth = np.array([4, 0.25, 4, 0.25]), np.array([3, -3, 0, 0])
    error, spread, _ = finite_sample(
        np.diag(variances), truth, sigma=2.5, lambda0=2, replications=4000
    )
    for observed, variance, sign in zip(covered(error, spread, abs), variances, truth):
        limit = ni.limiting_coverage(0.9, 2, sign, gram=variance, sigma=2.5)
        assert abs(observed - limit) < 3.5 * np.sqrt(limit * (1 - limit) / 4000)


@pytest.mark.parametrize("sign, bound", [(1, False), (0, False), (0, True)])
def test_simulation_agrees_with_the_closed_forms(sign, bound):
    limit = ni.limiting_coverage(0.7, 2, sign, gram=4, sigma=0.5)
    if bound:
        # h_0 is flat just under 0.7 here, so the count of draws matters: the ball holds the truth
        # in its interior when fewer than 140 of 199 draws are as near.
        zeta = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
        limit = stats.binom.cdf(139, 199, h(2, zeta)).mean()
    options = {"gram": np.diag([0.3, 4]), "sigma": 0.5, "subset": 1, "draws": 199}
    simulated = ni.limiting_coverage(0.7, 2, [-1, sign], lower_bound=bound, **options)
    assert abs(simulated - limit) < 3.5 * np.sqrt(limit * (1 - limit) / 2000)


@pytest.fixture(scope="module")
def correlated():
    return finite_sample(GRAM, np.array([2, 0, -3]), sigma=2, lambda0=2.5)


@pytest.mark.parametrize(
    "norm, calibration, function",
    [
        ("max", "none", lambda v: abs(v).max(axis=-1)),
        ("l1", "none", lambda v: abs(v).sum(axis=-1)),
        ("l2", "general", lambda v: (v**2).sum(axis=-1)),
        ("ellipsoid", "none", lambda v: (v @ GRAM * v).sum(axis=-1)),
        (lambda v: abs(v[0] - v[1]), "none", lambda v: abs(v[..., 0] - v[..., 1])),
    ],
)
def test_theorem_3_agrees_with_finite_samples(correlated, norm, calibration, function):
    error, projected, dense = correlated
    observed = covered(error, projected if calibration == "none" else dense, function)
    options = {"norm": norm, "calibration": calibration, "draws": 99, "replications": 1500}
    limit = ni.limiting_coverage(0.9, 2.5, [1, 0, -1], gram=GRAM, sigma=2, **options)
    assert abs(observed - limit) < 3.5 * np.sqrt(2 * limit * (1 - limit) / 1500)


@pytest.mark.parametrize(
    "arguments, options, message",
    [
        ((95, 1), {}, "credibility must be between"),
        ((0.9, -1), {}, "lambda0 must be"),
        ((0.9, 1), {"sigma": 0}, "sigma must be"),
        ((0.9, 1), {"gram": -1}, "variance"),
        ((0.9, 1), {"gram": GRAM}, "vector of signs"),
        ((0.9, 1, [1, 0]), {"gram": GRAM}, "2 x 2"),
        ((0.9, 1, [1, 0]), {"gram": np.ones((2, 2))}, "positive definite"),
        ((0.9, [1, 2], [1, 0]), {}, "one lambda0"),
        ((0.999, 1, [1, 0]), {}, "999 draws"),
        ((0.9, 1, [1, 0]), {"calibration": "sharp"}, "calibration must be"),
    ],
)
def test_bad_arguments_are_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        ni.limiting_coverage(*arguments, **options)
