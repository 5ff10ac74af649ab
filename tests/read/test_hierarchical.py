"""A coefficient vector for each group or outcome, and random effects that pass through."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from fits import draws, trace_of
from scipy import stats

import numpyro_immersion as ni

GROUPS, FEATURES = ["north", "east", "south"], ["a", "b", "c"]
NAMES = "beta", "intercept", "sigma"


def stacked(traces, axis=1):
    return {
        name: np.stack([draws(t, name) for t in traces], min(axis, 1 + (name == "beta")))
        for name in NAMES
    }


def fit(X, y):
    return ni.sample_conjugate(X, y, draws=50, chains=2)


@pytest.fixture(scope="module")
def grouped():
    """As many groups as predictors, each fitted and projected on its own."""
    rng = np.random.default_rng(0)
    X, group = rng.normal(1, 1, (90, 3)), rng.permutation(90) % 3
    X[0] = 0
    y = group + X[np.arange(90), group] + rng.normal(size=90)
    dense = [fit(X[group == g], y[group == g]) for g in range(3)]
    apart = [ni.immerse(dense[g], X[group == g], lam=0.4) for g in range(3)]
    dims = {"beta": ("region", "feature"), "intercept": ("region",), "sigma": ("region",)}
    trace = trace_of(stacked(dense), y, dims=dims, coords={"region": GROUPS, "feature": FEATURES})
    return trace, X, group, y, stacked(apart)


def by_group(X, group, y=None):
    beta = numpyro.sample("beta", dist.Normal().expand([3, 3]))
    intercept = numpyro.sample("intercept", dist.Normal().expand([3]))
    sigma = numpyro.sample("sigma", dist.HalfNormal().expand([3]))
    mean = intercept[group] + (X * beta[group]).sum(axis=1)
    numpyro.sample("y", dist.Normal(mean, sigma[group]), obs=y)


@pytest.mark.parametrize("source", ["column", "index", "model"])
def test_each_group_is_projected_on_its_own_rows(grouped, source):
    trace, X, group, y, expected = grouped
    frame = pd.DataFrame(X, columns=FEATURES)
    given = {
        "column": {"X": frame.assign(region=np.array(GROUPS)[group])},
        "index": {"X": frame, "index": group},
        "model": {"model": by_group, "model_args": (X, group)},
    }[source]
    result = ni.immerse(trace, lam=0.4, log_likelihood=True, **given)
    for name in NAMES:
        np.testing.assert_allclose(draws(result, name), expected[name], atol=1e-5)
    assert ni.summary(result).index[1] == "beta[north, b]"
    mean = expected["intercept"][:, group] + (expected["beta"][:, group] * X).sum(axis=2)
    predicted = ni.predict(result, given.pop("X", None), **given)
    np.testing.assert_allclose(predicted.mu.values.reshape(100, -1), mean, atol=1e-4)
    own = stats.norm(mean, expected["sigma"][:, group]).logpdf(y)
    np.testing.assert_allclose(draws(result, "y", "log_likelihood"), own, atol=1e-4)


def test_rows_must_say_their_group(grouped):
    trace, X, group, _, _ = grouped
    frame = pd.DataFrame(X, columns=FEATURES)
    for index, message in (None, "index="), (["west"] * 90, "'west'"), (group[::-1], "cannot be"):
        with pytest.raises(ValueError, match=message):
            ni.immerse(trace, frame, index=index)


def by_outcome(X, y=None):
    beta = numpyro.sample("beta", dist.Normal().expand([3, 2]))
    intercept = numpyro.sample("intercept", dist.Normal().expand([2]))
    sigma = numpyro.sample("sigma", dist.HalfNormal().expand([2]))
    numpyro.sample("y", dist.Normal(intercept + X @ beta, sigma).to_event(1), obs=y)


@pytest.mark.parametrize("source", ["X", "model"])
def test_each_outcome_is_its_own_regression(source, rng):
    X = rng.normal(1, 1, (50, 3))
    y = X[:, :2] * [1, 100] + rng.normal(size=(50, 2)) * [1, 100]
    dense = [fit(X, column) for column in y.T]
    expected = stacked([ni.immerse(t, X, lam="universal") for t in dense], axis=2)
    given = {"X": X} if source == "X" else {"model": by_outcome, "model_args": (X,)}
    trace = trace_of(stacked(dense, axis=2), y)
    result = ni.immerse(trace, lam="universal", log_likelihood=True, **given)
    for name in NAMES:
        np.testing.assert_allclose(draws(result, name), expected[name], atol=1e-3)
    mean = expected["intercept"][:, None] + X @ expected["beta"]
    predicted = ni.predict(result, given.pop("X", None), **given)
    np.testing.assert_allclose(predicted.mu.values.reshape(mean.shape), mean, atol=1e-2)
    own = stats.norm(mean, expected["sigma"][:, None]).logpdf(y)
    np.testing.assert_allclose(draws(result, "y", "log_likelihood"), own, atol=1e-4)


@pytest.fixture(scope="module")
def mixed():
    """Exact draws of y = alpha + X beta + u[group] + noise, with u and the noise standard."""
    rng = np.random.default_rng(3)
    X, group = rng.normal(size=(120, 3)), np.arange(120) % 8
    X -= X.mean(axis=0)
    y = 5 + X[:, 0] + rng.normal(size=8)[group] + rng.normal(size=120)
    design = np.column_stack([np.ones(120), X, np.eye(8)[group]])
    covariance = np.linalg.inv(design.T @ design + np.diag([0] * 4 + [1] * 8))
    v = rng.multivariate_normal(covariance @ design.T @ y, covariance, 200)
    sigma = rng.lognormal(0, 0.06, 200)
    return {"alpha": v[:, 0], "beta": v[:, 1:4], "u": v[:, 4:], "sigma": sigma}, X, group, y


DRAWS_ALONE = "Only the draws were used, since the trace has further vectors"


def test_unseen_random_effects_leave_the_draws_alone_and_nothing_pretends_to_know_them(mixed):
    samples, X, _, y = mixed
    with pytest.warns(ni.ImmersionWarning, match=DRAWS_ALONE):
        result = ni.immerse(trace_of(samples, y, np.zeros((200, 120))), X)
    assert ni.summary(result).selected.tolist() == [True, False, False]
    assert not hasattr(result, "log_likelihood")
    with pytest.raises(ValueError, match=r"needs the likelihood.*model="):
        ni.predict(result, X)
    with pytest.raises(ValueError, match="whole linear predictor"):
        ni.immerse(trace_of(samples, y), coefficients="beta", log_likelihood=True)


def test_random_effects_as_an_offset_for_each_draw(mixed):
    samples, X, group, y = mixed
    effects = samples["u"][:, group]
    mu = samples["alpha"][:, None] + samples["beta"] @ X.T + effects
    result = ni.immerse(trace_of(samples | {"mu": mu}, y), X, offset=effects, log_likelihood=True)
    mean = draws(result, "alpha")[:, None] + draws(result, "beta") @ X.T + effects
    assert not np.allclose(mean, mu)
    np.testing.assert_allclose(draws(result, "mu"), mean)
    own = stats.norm(mean, draws(result, "sigma")[:, None]).logpdf(y)
    np.testing.assert_allclose(draws(result, "y", "log_likelihood"), own)


@pytest.mark.parametrize("source", ["draws", "non-centred", "centred"])
def test_varying_intercepts_follow_so_that_x_need_not_be_centred(mixed, source):
    samples, X, group, y = mixed
    X = X + np.array([10, 50, -20])
    alpha = samples["alpha"] - samples["beta"] @ [10, 50, -20]
    samples = {"beta": samples["beta"], "sigma": samples["sigma"], "u": samples["u"]}
    samples |= {"mean": alpha, "levels": alpha[:, None] + samples["u"]}

    def model(X, y):
        beta = numpyro.sample("beta", dist.Normal(0, 10).expand([3]))
        mean = numpyro.sample("mean", dist.Normal(0, 1000))
        if source == "centred":
            levels = numpyro.sample("levels", dist.Normal(mean, 1).expand([8]))
        else:
            u = numpyro.sample("u", dist.Normal().expand([8]))
            levels = numpyro.deterministic("levels", mean + u)
        sigma = numpyro.sample("sigma", dist.HalfNormal())
        numpyro.sample("y", dist.Normal(levels[group] + X @ beta, sigma), obs=y)

    if source == "draws":
        result = ni.immerse(trace_of(samples), coefficients="beta")
    else:
        result = ni.immerse(trace_of(samples), model=model, model_args=(X, y))
    assert ni.summary(result).selected.tolist() == [True, False, False]
    before, after = (
        levels[:, group] + beta @ X.T
        for levels, beta in [
            (samples["levels"], samples["beta"]),
            (draws(result, "levels"), draws(result, "beta")),
        ]
    )
    # Left where they were, the intercepts would be off by about 5.
    assert abs((after - before).mean(axis=1)).max() < 0.1


def test_population_coefficients_carry_the_groups_with_them(mixed, rng):
    samples, X, group, y = mixed

    def model():
        mean = numpyro.sample("mean", dist.Normal().expand([3]))
        z = numpyro.sample("z", dist.Normal().expand([8, 3]))
        beta = numpyro.deterministic("beta", mean + 0.01 * z)
        level = numpyro.sample("alpha", dist.Normal())
        level += numpyro.sample("u", dist.Normal().expand([8]))[group]
        numpyro.sample("y", dist.Normal(level + (X * beta[group]).sum(axis=1), 1), obs=y)

    z = rng.normal(size=(200, 8, 3))
    samples = samples | {
        "mean": samples["beta"],
        "z": z,
        "beta": samples["beta"][:, None] + z / 100,
    }
    result = ni.immerse(trace_of(samples), model=model, coefficients="mean")
    assert ni.summary(result).selected.tolist() == [True, False, False]
    np.testing.assert_allclose(
        draws(result, "beta"), draws(result, "mean")[:, None] + draws(result, "z") / 100
    )
