"""The sharp calibration: exact coverage, length, and equivariance."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import numpyro_immersion as ni
from numpyro_immersion.reports import sharp
from numpyro_immersion.reports.sharp import sharp_bounds

PAPER = np.r_[-2, -1.5, 0.5, 1, 2, np.zeros(15)] * np.sqrt(500)


def simulate(effects, rho, replications, df=479, draws=499, coverage=0.95):
    """Hits, and lengths over least squares', for effects in standard errors."""
    rng, p = np.random.default_rng(0), len(effects)
    covariance = np.linalg.inv(rho ** abs(np.subtract.outer(range(p), range(p))))
    root = np.linalg.cholesky(covariance).T / np.sqrt(covariance.diagonal())
    sigmas, bounds = np.sqrt(rng.chisquare(df, replications) / df), []
    for sigma in sigmas:
        estimate = effects + rng.standard_normal(p) @ root
        spread = sigma * np.sqrt(df / rng.chisquare(df, (draws, 1)))
        dense = estimate + spread * rng.standard_normal((draws, p)) @ root
        bounds.append(sharp_bounds(dense, coverage, df))
    lower, upper = np.swapaxes(bounds, 0, 1)
    usual = 2 * stats.t.ppf((1 + coverage) / 2, df) * sigmas[:, None]
    return (lower <= effects) & (effects <= upper), (upper - lower) / usual


@pytest.mark.parametrize("rho, df, draws", [(0.0, 479, 199), (0.7, 479, 199), (0.7, 4, 99)])
def test_covers_at_every_effect_size(rho, df, draws):
    sizes = np.array([0, 0.3, 1, 2, 3, 4, 6, 8])
    effects = np.zeros(64)
    effects[::4] = np.r_[sizes, -sizes]
    hits, _ = simulate(effects, rho, 400, df, draws)
    for size in sizes:
        same = hits[:, abs(effects) == size].mean(axis=1)
        assert abs(same.mean() - 0.95) < 3.5 * same.std() / np.sqrt(len(same)), size


def test_covers_at_another_level():
    hits, _ = simulate(np.r_[np.zeros(15), 1, 2, 3, -2, 30], 0.5, 300, draws=99, coverage=0.8)
    assert hits.mean() == pytest.approx(0.8, abs=0.02)


def test_is_shorter_than_least_squares_on_the_papers_design():
    _, lengths = simulate(PAPER, 0.0, 100, draws=4000)
    assert lengths.mean() < 0.9


@pytest.mark.parametrize(
    "effects", [[1] * 20, [4] * 20, [20] * 20, [3] * 15 + [500] * 5, [4] * 3, [4.5]], ids=str
)
def test_is_hardly_longer_when_nothing_is_zero(effects):
    _, lengths = simulate(np.array(effects), 0.7, 30, draws=1999)
    assert lengths.mean() < 1.05


def test_each_laws_split_minimises_its_chance_of_keeping_the_candidate():
    shares, candidates = sharp._best_shares(0.05, 0.01), sharp._knots(sharp.CANDIDATE_KNOTS)
    laws, spreads = sharp._laws(), np.sqrt(1 + sharp.SPREADS**2)

    def kept(share, t, law):
        ends = t + stats.norm.ppf([[0.05 * share], [1 - 0.05 * (1 - share)]])
        return np.diff(stats.norm.cdf(ends / spreads) @ law)[0]

    for knot, law in [(0, 14), (2, 13), (20, 7), (45, 12), (50, 14), (70, 3)]:
        arguments = candidates[knot], laws[law]
        best = optimize.minimize_scalar(kept, bounds=(0.01, 0.99), args=arguments)
        assert shares[knot, law] == pytest.approx(best.x, abs=1e-3)


def test_witnesses_ignore_the_coefficients_own_estimate(rng):
    correlation, z = np.array([[1, 0.7, -0.5, 0.2, 0]]), 3 * rng.standard_normal(5)
    moved, heard = z + 2.5 * correlation[0], np.ones(5, bool)
    counts = sharp._witnesses(z[:1], z, correlation, heard)
    assert counts.sum() == pytest.approx(4)
    assert sharp._witnesses(moved[:1], moved, correlation, heard) == pytest.approx(counts)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 9), st.sampled_from([1, 2, 30, 300]))
def test_follows_units_signs_and_order(seed, p, count):
    rng = np.random.default_rng(seed)
    draws = rng.standard_normal((count, p)) @ rng.standard_normal((p, p)) + rng.normal(0, 4, p)
    units, order = rng.choice([-1, 1], p) * 10 ** rng.uniform(-12, 8, p), rng.permutation(p)
    expected = np.sort(sharp_bounds(draws, 0.9, 12) * units, axis=0)[:, order]
    np.testing.assert_allclose(sharp_bounds((draws * units)[:, order], 0.9, 12), expected, 1e-7)


def test_chunks_constants_and_copies_change_nothing(rng, monkeypatch):
    draws = rng.standard_normal((400, 6)) + rng.normal(0, 2, 6)
    expected = sharp_bounds(draws, 0.95)
    monkeypatch.setattr(sharp, "CHUNK_ENTRIES", 1)
    bounds = sharp_bounds(np.c_[draws, np.zeros(400), -2 * draws[:, 0]], 0.95)
    np.testing.assert_allclose(bounds[:, 0], expected[:, 0])
    np.testing.assert_allclose(bounds[:, 7], -2 * expected[::-1, 0])
    assert bounds[:, 6].tolist() == [0, 0]


def test_through_immerse_for_any_map_and_from_a_file(rng, tmp_path):
    X = rng.standard_normal((30, 12))
    dense = ni.sample_conjugate(X, 9 * X[:, 0] + rng.standard_normal(30), draws=500)
    expected = sharp_bounds(dense["posterior"]["beta"].values.reshape(-1, 12), 0.95, df=17)
    ni.immerse(dense, X, penalty=lambda theta, gram: theta.round()).to_netcdf(
        tmp_path / "result.nc"
    )
    with xr.open_datatree(tmp_path / "result.nc") as saved:
        for result in saved, ni.immerse(dense, X):
            np.testing.assert_allclose(ni.intervals(result, 0.95, "sharp")["beta"].T, expected)


def test_what_cannot_be_zero_is_equal_tailed(diabetes, diabetes_dense):
    result = ni.immerse(diabetes_dense, diabetes[0], keep="age")
    ends, usual = (
        ni.summary(result, 0.9, calibration, var_names=["intercept", "beta"])[["lower", "upper"]]
        for calibration in ("sharp", "debiased")
    )
    assert ends.index[(ends == usual).all(axis=1)].tolist() == ["intercept", "beta[age]"]


def test_each_outcome_has_its_own_witnesses(rng):
    X = rng.standard_normal((30, 12))
    Y = X @ np.c_[np.zeros(12), np.ones(12)] + rng.standard_normal((30, 2))
    parts = [ni.sample_conjugate(X, y, draws=500)["posterior"] for y in Y.T]
    both = xr.Dataset({v: xr.concat([part[v] for part in parts], "outcome") for v in parts[0]})
    result = ni.immerse(both.transpose("chain", "draw", ..., "outcome"), X, y=Y)
    ends = ni.intervals(result, 0.95, "sharp")["beta"]
    for k, part in enumerate(parts):
        expected = sharp_bounds(part["beta"].values.reshape(-1, 12), 0.95, df=17)
        np.testing.assert_allclose(ends.isel(outcome=k).T, expected)


def test_wide_designs_use_the_debiased_draws(rng):
    X = rng.standard_normal((60, 80))
    result = ni.immerse(ni.sample_conjugate(X, 3 * X[:, 0] + rng.normal(size=60), draws=250), X)
    ends, usual = (ni.intervals(result, 0.95, c)["beta"].values for c in ("sharp", "debiased"))
    assert 0.8 < np.diff(ends).mean() / np.diff(usual).mean() < 0.9
    assert ends[0] == pytest.approx(usual[0], abs=0.05)


def test_logistic_regression(rng):
    X = rng.standard_normal((400, 15))
    y = (rng.logistic(size=400) < 2 * X[:, 0]).astype(int)
    beta = np.zeros(15)
    for _ in range(8):
        chance = 1 / (1 + np.exp(-X @ beta))
        covariance = np.linalg.inv(X.T * (chance * (1 - chance)) @ X)
        beta += covariance @ X.T @ (y - chance)
    draws = rng.multivariate_normal(beta, covariance, (2, 1000))
    posterior = xr.Dataset({"beta": (("chain", "draw", "feature"), draws)})
    result = ni.immerse(posterior, X, y=y, family="bernoulli")
    expected = sharp_bounds(draws.reshape(-1, 15), 0.95)
    np.testing.assert_allclose(ni.intervals(result, 0.95, "sharp")["beta"].T, expected)
