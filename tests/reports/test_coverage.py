"""Small seeded versions of the coverage claims, which examples/studies/ measures in full.

Each test bounds the worst coefficient, and shows that an interval with the fault in question falls
below the same bound on the same data.
"""

import numpy as np
import pytest
from fits import trace_of
from scipy import special, stats

import numpyro_immersion as ni

pytestmark = pytest.mark.slow
# Of 300 exact intervals, fewer than this share cover about once in 2,000 times.
COUNT, BOUND = 300, 0.905


def simulate(X, beta, respond, calibrations, sample=ni.sample_conjugate, count=COUNT, **options):
    """For each calibration, the intervals as (data sets, p, 2)."""
    rng, found = np.random.default_rng(0), []
    for seed in range(count):
        dense = sample(X, respond(X @ beta, rng), draws=79, chains=1, seed=seed)
        result = ni.immerse(dense, X, **options)
        found.append([ni.intervals(result, 0.95, name)["beta"].values for name in calibrations])
    return np.swapaxes(found, 0, 1)


def rates(intervals, beta):
    return ((intervals[..., 0] <= beta) & (beta <= intervals[..., 1])).mean(axis=0)


def with_noise(eta, rng):
    return eta + rng.standard_normal(len(eta))


def test_correlated_signals_are_covered_by_intervals_shorter_than_least_squares(rng):
    X = stats.multivariate_normal(cov=0.7 ** abs(np.arange(12) - np.c_[:12])).rvs(200, rng)
    beta = np.r_[0.2, -0.2, 0.2, np.zeros(9)]
    default, uncalibrated = simulate(X, beta, with_noise, ["auto", "none"])
    assert rates(default, beta).min() > BOUND > rates(uncalibrated, beta).min()
    errors = np.sqrt(np.linalg.inv(200 * np.cov(X.T, bias=True)).diagonal())
    assert np.mean(np.ptp(default, axis=2) / errors) < 0.95 * 2 * stats.t.ppf(0.975, 187)


def test_neither_unequal_noise_nor_a_tight_prior_spoils_the_default(rng):
    X, beta = np.c_[rng.lognormal(size=150), rng.normal(size=150)], np.array([1, 3.0])

    def sample(X, y, **options):
        return ni.sample_conjugate(X, y, prior_precision=100, **options)

    def respond(eta, rng):
        return eta + X[:, 0] * rng.standard_normal(len(eta))

    default, own = simulate(X, beta, respond, ["auto", "debiased"], sample)
    assert rates(default, beta).min() > BOUND > rates(own, beta).max()


def test_overdispersed_counts_are_covered(rng):
    X, beta = rng.normal(size=(200, 2)), np.array([0.4, -0.2])

    def sample(X, y, draws, chains, seed):
        """A Poisson model's posterior, in its normal approximation."""
        design, fit = np.c_[X, np.ones(len(y))], np.r_[beta, 1.5]
        for _ in range(6):
            covariance = np.linalg.inv(design.T * np.exp(design @ fit) @ design)
            fit = fit + covariance @ ((y - np.exp(design @ fit)) @ design)
        found = np.random.default_rng(seed).multivariate_normal(fit, covariance, draws)
        return trace_of(
            {"beta": found[1:, :2], "intercept": found[1:, 2]}, y, poisson(found[1:] @ design.T, y)
        )

    def respond(eta, rng):
        return rng.poisson(np.exp(eta + 1.5) * rng.gamma(2, 0.5, len(eta)))

    default, own = simulate(X, beta, respond, ["auto", "debiased"], sample, family="poisson")
    assert rates(default, beta).min() > BOUND > rates(own, beta).max()


def poisson(eta, y):
    return y * eta - np.exp(eta) - special.gammaln(y + 1)


def test_a_wide_design_covers_each_signal(rng):
    X = stats.multivariate_normal(cov=0.9 ** abs(np.arange(80) - np.c_[:80])).rvs(60, rng)
    beta = np.r_[-2, 1.5, 0.5, np.zeros(77)]
    default, uncalibrated = simulate(X, beta, with_noise, ["auto", "none"], count=150)
    assert rates(default, beta).min() > 0.85 > rates(uncalibrated, beta).min()
