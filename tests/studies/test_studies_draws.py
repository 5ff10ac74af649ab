"""The robust draws against the jackknife, and the normal approximation against an optimiser."""

import numpy as np
import pytest
from numpyro_immersion.design.families import BERNOULLI, POISSON
from numpyro_immersion.studies.approximation import normal_approximation
from scipy.optimize import minimize
from scipy.special import expit

import numpyro_immersion as ni


@pytest.fixture
def uneven(rng):
    X = rng.normal(size=(40, 3)) * [1, 1e3, 1e-3] + [0, 5e3, 0]
    return X, 2 + X[:, 0] + X[:, 0] ** 2 * rng.normal(size=40)


def assert_covariance(draws, expected):
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    np.testing.assert_allclose(np.cov(draws.T) / scale, expected / scale, atol=0.03)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_robust_draws_have_the_spread_of_leave_one_out_fits(uneven, rng, intercept, weighted):
    (X, y), weights = uneven, rng.uniform(0.2, 5, 40) if weighted else np.ones(40)
    design = np.column_stack([X, np.ones(40)][: 1 + intercept]) * np.sqrt(weights)[:, None]
    target = y * np.sqrt(weights)
    fit = np.linalg.lstsq(design, target)[0]
    moves = np.array(
        [np.linalg.lstsq(np.delete(design, i, 0), np.delete(target, i))[0] - fit for i in range(40)]
    )
    posterior = ni.sample_conjugate(
        X, y, draws=60_000, chains=1, robust=True, intercept=intercept, weights=weights
    )["posterior"]
    draws = np.column_stack([posterior[name][0] for name in ("beta", "intercept")[: 1 + intercept]])
    df = 40 - len(fit)
    assert_covariance(draws, moves.T @ moves * df / (df - 2))
    np.testing.assert_allclose((draws.mean(axis=0) - fit) / draws.std(axis=0), 0, atol=0.02)


def test_reports_use_the_robust_draws_and_say_so(uneven):
    plain, robust = (
        ni.summary(ni.immerse(ni.sample_conjugate(*uneven, draws=200, robust=robust)))
        for robust in (False, True)
    )
    np.testing.assert_allclose(robust["estimate"], plain["estimate"])
    assert (robust["upper"] - robust["lower"]).iloc[0] > 1.2 * (
        plain["upper"] - plain["lower"]
    ).iloc[0]
    assert "robust" in robust.attrs["caption"]
    assert "robust" not in plain.attrs["caption"]


def test_robust_draws_are_refused_where_residuals_say_nothing(uneven):
    X, y = uneven
    for arguments, options, message in [
        ((ni.sufficient_stats(X, y),), {}, "needs the rows"),
        ((X, y), {"prior_precision": 1.0}, "flat prior"),
        ((X[:4], y[:4]), {}, "no residuals"),
        ((np.column_stack([X, np.arange(40) == 7]), y), {}, "first row 7"),
    ]:
        with pytest.raises(ValueError, match=message):
            ni.sample_conjugate(*arguments, robust=True, **options)


@pytest.mark.parametrize(
    ("family", "cumulant", "variance", "level"),
    [
        (BERNOULLI, lambda e: np.logaddexp(0, e), lambda e: expit(e) * expit(-e), 0.5),
        (POISSON, np.exp, np.exp, 6.0),
    ],
)
def test_the_normal_approximation_is_at_the_maximum(rng, family, cumulant, variance, level):
    X, truth = rng.normal(size=(200, 3)), np.array([1, -0.5, 0, level])
    design = np.column_stack([X, np.ones(200)])
    y = family.sample(design @ truth, {}, rng)
    fit = minimize(
        lambda b: (cumulant(design @ b) - y * (design @ b)).mean(), truth, jac="3-point"
    ).x
    draws = np.column_stack(list(normal_approximation(family, X, y, 60_000, 0).values()))
    np.testing.assert_allclose((draws.mean(axis=0) - fit) / draws.std(axis=0), 0, atol=0.02)
    assert_covariance(draws, np.linalg.inv(design.T * variance(design @ fit) @ design))


def test_separated_responses_have_no_approximation(rng):
    X = rng.normal(size=(50, 2))
    with pytest.raises(ni.ConvergenceError, match="separate"):
        normal_approximation(BERNOULLI, X, 1.0 * (X[:, 0] > 0), 10, 0)
