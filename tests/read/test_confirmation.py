"""A likelihood that comes without its model is used only where the draws confirm it."""

import numpy as np
import pytest
from fits import Simulated, draws, trace_of

import numpyro_immersion as ni
from numpyro_immersion.read import Request, read
from numpyro_immersion.result import Result


def exact(X, y, count=200, **prior):
    dense = ni.sample_conjugate(X, y, draws=count // 2, chains=2, **prior)
    return {name: draws(dense, name) for name in ("beta", "intercept", "sigma")}


@pytest.mark.parametrize(("n", "p"), [(200, 5), (30, 26), (80, 70)])
def test_exact_draws_are_confirmed_even_with_few_rows_to_spare(n, p, rng):
    for _ in range(10):
        X, y = rng.normal(size=(n, p)), rng.normal(size=n)
        reading = read(trace_of(exact(X, y, 1000), y), Request(X))
        assert reading.specification.family.name == "gaussian"


@pytest.mark.parametrize("precision", [5, 20, 200])
def test_a_prior_that_shrinks_in_units_of_sigma_is_no_obstacle(precision, rng):
    X = rng.normal(size=(80, 4)) + 3
    y = 1 + X @ [2, -1, 0, 0] + rng.normal(size=80) / 2
    reading = read(trace_of(exact(X, y, prior_precision=precision), y), Request(X))
    assert reading.specification.family.name == "gaussian"


def test_a_stored_log_likelihood_that_nothing_reproduces_leaves_the_draws_alone():
    data = Simulated("poisson")
    trace = data.trace(log_likelihood=True)
    assert Result(ni.immerse(trace, data.X, offset=data.offset)).references
    trace["log_likelihood"]["y"].values[..., :5] *= 1.1
    with pytest.warns(ni.ImmersionWarning, match="reproduces the trace's log_likelihood"):
        assert not Result(ni.immerse(trace, data.X, offset=data.offset)).references


@pytest.mark.parametrize("scale", [0.5, 3])
def test_a_slab_is_not_taken_for_its_product_with_an_indicator(scale, rng):
    X = rng.normal(size=(100, 8))
    y = 1 + X[:, :2] @ [2, -1] + rng.normal(size=100)
    samples = exact(X[:, :2], y)
    samples["beta"] = np.c_[samples["beta"], rng.normal(0, scale, (200, 6))]
    samples["gamma"] = np.tile(np.arange(8) < 2, (200, 1)).astype(int)
    with pytest.raises(ValueError, match="leave X out to use the draws alone"):
        ni.immerse(trace_of(samples, y), X)
    inclusion = ni.summary(ni.immerse(trace_of(samples, y))).inclusion
    assert inclusion[:2].min() == 1
    assert inclusion[2:].max() < 0.2


def test_advice_names_the_true_cause_or_none(rng):
    X = rng.normal(size=(100, 3))
    y = X @ [1, -0.5, 0] + rng.normal(size=100) / 5
    samples = exact(X, y)
    with pytest.raises(ValueError, match="This X cannot be the one") as swapped:
        ni.immerse(trace_of(samples, y), X[:, [1, 0, 2]])
    assert "standardised" not in str(swapped.value)
    apart = samples | {"beta": samples["beta"] + np.repeat([0, 0.2], 100)[:, None]}
    with pytest.warns(ni.ImmersionWarning, match=r"chains have not mixed \(R-hat \d"):
        ni.immerse(trace_of(apart, y), X)
    data = Simulated("poisson")
    with pytest.raises(ValueError, match="unless the fit had another offset="):
        ni.immerse(data.trace(), data.X, family="poisson")
