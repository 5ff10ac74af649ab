"""More predictors than rows, and the way there."""

import arviz as az
import numpy as np
import pandas as pd
import pytest

import numpyro_immersion as ni

N, P = 60, 90
TRUTH = np.r_[3.0, -2.0, 2.0, np.zeros(P - 3)]


@pytest.fixture
def wide(rng):
    X = rng.normal(size=(N, P)) + 1
    return X, X @ TRUTH + 5 + rng.normal(size=N)


def assert_usable(table):
    truth = TRUTH[: len(table)]
    assert np.isfinite(table.astype(float)).all(axis=None)
    assert ((table["lower"] <= truth) & (truth <= table["upper"])).mean() > 0.85
    assert list(np.flatnonzero(table["selected"]))[:3] == [0, 1, 2]
    assert table["selected"].sum() <= 6
    assert (table["upper"] - table["lower"]).median() < 1.5


def test_the_same_three_calls_work_and_survive_saving(wide, tmp_path):
    result = ni.immerse(ni.sample_conjugate(*wide, draws=50), wide[0])
    table = ni.summary(result)
    assert_usable(table)
    assert table.attrs["calibration"] == "auto"
    assert float(result.posterior["sigma"].median()) == pytest.approx(1, abs=0.3)
    result.to_netcdf(tmp_path / "wide.nc")
    pd.testing.assert_frame_equal(ni.summary(az.from_netcdf(tmp_path / "wide.nc")), table)


def test_the_tails_are_equal(wide):
    """Unequal tails cover too few signals where the reference is biased, as it is on genes."""
    result = ni.immerse(ni.sample_conjugate(*wide, draws=50), wide[0])
    table, centre = ni.summary(result), result.reference["centre"].values[0, :P]
    unstretched = (table["lower"] < table["estimate"]) & (table["estimate"] < table["upper"])
    assert unstretched.mean() > 0.8
    middle = (table["lower"] + table["upper"]) / 2
    np.testing.assert_allclose(middle[unstretched], centre[unstretched], atol=1e-9)


def test_a_users_own_wide_trace_is_calibrated_from_y(wide):
    """Its prior shrinks hard, so its own intervals miss the signals."""
    X, y = wide
    posterior = ni.sample_conjugate(X, y, draws=200, chains=1, prior_precision=10).posterior
    samples = {name: values.values[0] for name, values in posterior.data_vars.items()}
    assert np.quantile(samples["beta"][:, 0], 0.975) < TRUTH[0]
    assert_usable(ni.summary(ni.immerse(samples, X, y=y)))


@pytest.mark.parametrize("p", [N // 2, N - 3, N - 2, N - 1, N, N + 1])
def test_nothing_breaks_near_p_equal_to_n(wide, analyse, p):
    table = analyse(wide[0][:, :p], wide[1])
    assert np.isfinite(table.astype(float)).all(axis=None)
    assert ((table["lower"] <= TRUTH[:p]) & (TRUTH[:p] <= table["upper"])).mean() > 0.8
    assert table["selected"].iloc[:3].all()


def test_units_change_nothing_but_units(wide, analyse):
    (X, y), scale = wide, np.geomspace(1e-6, 1e6, P)
    before, after = analyse(X, y), analyse(X * scale, 1000 * y)
    np.testing.assert_array_equal(before["inclusion"], after["inclusion"])
    for column in "estimate", "lower", "upper":
        np.testing.assert_allclose(after[column] * scale / 1000, before[column], atol=1e-3)


def test_copies_are_named_and_share_their_effect_equally(wide, analyse):
    X, y = wide
    frame = pd.DataFrame(X).add_prefix("x").assign(twin=-X[:, 0], nothing=0)
    table = analyse(frame, y)
    assert all(name in table.attrs["caption"] for name in ("[x0]", "[twin]", "[nothing]"))
    first, twin = table.loc["beta[x0]"], table.loc["beta[twin]"]
    assert first["inclusion"] == twin["inclusion"] == 1
    assert first["estimate"] == pytest.approx(-twin["estimate"])
    assert first["estimate"] == pytest.approx(TRUTH[0] / 2, abs=0.3)
    assert (first["lower"], first["upper"]) == (-np.inf, np.inf)


@pytest.mark.parametrize("options", [{"penalty": "adaptive_lasso"}, {"lam": "cv-1se", "folds": 3}])
def test_other_maps_and_rules(wide, analyse, options):
    table = analyse(*wide, **options)
    assert table["selected"].iloc[:3].all()
    assert table["selected"].mean() < 0.25


@pytest.mark.parametrize("seed", range(3))
def test_nearly_tied_binary_columns(analyse, seed):
    """Like chemical fingerprints, on which the splitting alone cycles under a concave penalty."""
    rng = np.random.default_rng(seed)
    X = (rng.random((N, 6)) < 0.3).repeat(P // 6, axis=1)
    for j in range(P):
        X[[j % (P // 6), P // 6 + j // 2], j] ^= True
    table = analyse(X, 3.0 * X[:, 0] + rng.exponential(size=N), penalty="mcp")
    assert np.isfinite(table.drop(columns=["lower", "upper"]).astype(float)).all(axis=None)
    assert table["lower"].iloc[0] < 3 < table["upper"].iloc[0]
    assert table["inclusion"].iloc[: P // 6].sum() >= 1


def test_the_pilot_finds_signals_that_a_greedy_search_misses(rng):
    """Decoys fit y better than any one signal does, and together explain the signals away."""
    X = rng.normal(size=(30, 200))
    y = X[:, :3].sum(axis=1) + 0.2 * rng.normal(size=30)
    X[:, 3:6] = y[:, None] + 1.5 * rng.normal(size=(30, 3))
    assert abs(np.corrcoef(X.T, y)[-1, :-1]).argmax() >= 3
    result = ni.immerse(ni.sample_conjugate(X, y, draws=25), X)
    assert list(np.flatnonzero(ni.summary(result)["selected"]))[:3] == [0, 1, 2]
    assert float(result.immersion["sigma"]) < 0.3


def spectra(rng, n):
    """Smooth curves at 80 wavelengths, nearly all of whose variance is a common level."""
    bumps = np.exp(-(np.subtract.outer(np.linspace(0, 1, 8), np.linspace(0, 1, 80)) ** 2) * 20)
    X = rng.normal(size=(n, 1)) + 0.05 * rng.normal(size=(n, 8)) @ bumps
    X += 1e-3 * rng.normal(size=X.shape)
    return X, 100 * (X[:, 20] - X[:, 60]) + rng.normal(size=n)


def test_near_copies_still_predict_and_their_intervals_are_wide_enough(rng):
    (X, y), (X_new, y_new) = spectra(rng, 70), spectra(rng, 500)
    result = ni.immerse(ni.sample_conjugate(X, y, draws=15), X)
    lower, upper = ni.intervals(result)["beta"].values[[20, 60]].T
    assert (lower < [100, -100]).all() and (upper > [100, -100]).all()
    new = ni.predict(result, X_new)["y"].quantile([0.025, 0.975], ["chain", "draw"]).values
    assert np.mean((new[0] < y_new) & (y_new < new[1])) > 0.85
    errors = ni.predict(result, X_new)["mu"].mean(["chain", "draw"]).values - y_new
    assert errors.std() < y_new.std() / 2
