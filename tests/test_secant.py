"""Strong signals in a logistic regression, where the Fisher weights alone would drop them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import numpyro_immersion as ni
from numpyro_immersion.design.families import BERNOULLI
from numpyro_immersion.immersion.secant import MeanFit, secant_term
from numpyro_immersion.studies import Pipeline, RandomDesign, Setting, run


@settings(max_examples=30, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), size=st.floats(2.5, 10), level=st.floats(-3, 3))
def test_the_update_gives_the_true_gradient_and_spares_other_directions(seed, size, level):
    rng = np.random.default_rng(seed)
    X, counts = rng.normal(size=(300, 4)) + 5, rng.integers(1, 4, 300)
    theta = size * np.array([1, -1, 0, 0])
    eta = level + X @ theta
    mean, weights = expit(eta), counts * expit(eta) * expit(-eta)
    term = secant_term(MeanFit(BERNOULLI, eta, {}, theta[None]), 0, X, counts, True)
    before, after = (weights.sum() * np.cov(A.T, aweights=weights, ddof=0) for A in (X, X + term))
    gradient = counts * (mean - np.average(mean, weights=counts)) @ X
    np.testing.assert_allclose(after @ theta, gradient, atol=1e-3)
    other = np.linalg.svd([gradient, before @ theta])[2][2:]
    np.testing.assert_allclose(other @ after, other @ before, atol=1e-4)


@pytest.mark.parametrize(("size", "intercept"), [(1, 0), (3, 0), (2, -4)])
def test_strong_signals_are_selected_and_noise_is_not(size, intercept):
    setting = Setting(RandomDesign(300, 10), [size, -size, size], "logistic", intercept=intercept)
    study = run({"s": setting}, {"lasso": Pipeline(draws=99)}, 15).squeeze()
    assert study["mean_selected"].sel(subset="signals") > 0.95
    assert study["mean_selected"].sel(subset="zeros") < 0.15


@pytest.mark.parametrize("with_y", [True, False])
def test_a_wide_fit_keeps_its_signals(rng, with_y):
    X, truth = rng.normal(size=(100, 150)), np.r_[4, -4, 3, np.zeros(147)]
    y = rng.binomial(1, expit(X @ truth)) if with_y else None
    beta = truth * rng.normal(1, 0.15, (40, 1)) + 0.03 * rng.normal(size=(40, 150))
    samples = {"beta": beta, "intercept": 0.2 * rng.normal(size=40)}
    table = ni.summary(ni.immerse(samples, X, y=y, family="bernoulli"))
    assert np.flatnonzero(table["selected"]).tolist() == [0, 1, 2]
    assert (table["estimate"][:3] / truth[:3] > 0.4).all()
