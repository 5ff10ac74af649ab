"""Bambi models. One is sampled; for the rest, Bambi's own predictions are the reference."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fits import draws, trace_of
from scipy import special, stats

import numpyro_immersion as ni

bambi = pytest.importorskip("bambi")
pytensor = pytest.importorskip("pytensor")


@pytest.fixture(scope="module", autouse=True)
def _interpreted():
    """These models are so small that compiling them would take longer than running them."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def pointwise(score):
    return (score.elpd_i if hasattr(score, "elpd_i") else score.loo_i).values


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(5, 1, 80), "z": rng.normal(size=80)})
    frame["f"], frame["g"] = rng.choice(list("abc"), 80), rng.choice(list("pqrs"), 80)
    frame["t"], frame["n"] = rng.uniform(1, 2, 80), rng.integers(3, 9, 80)
    frame["y"] = frame.x + rng.normal(size=80)
    frame["k"] = rng.binomial(frame.n, special.expit(frame.z))
    frame["answer"] = np.where(frame.k > 2, "yes", "no")
    return frame


@pytest.fixture(scope="module")
def fitted(data):
    model = bambi.Model("y ~ x + z + f", data)
    options = {"chains": 1, "random_seed": 0, "progressbar": False}
    trace = model.fit(100, 100, compute_convergence_checks=False, **options)
    model.predict(trace)
    model.compute_log_likelihood(trace)
    return model, trace


def test_a_sampled_model(fitted, data):
    model, trace = fitted
    result = ni.immerse(trace, model=model)
    table = ni.summary(result)
    assert table.selected.to_dict() == {"x": True, "z": False, "f[b]": False, "f[c]": False}
    assert set(table.index) <= set(az.summary(result).index)
    az.plot_forest(result, var_names=["x", "f"])
    plt.close("all")
    f = draws(result, "f")
    assert (f == 0).any()
    np.testing.assert_array_equal(f[:, 0] == 0, f[:, 1] == 0)
    # Bambi takes the result for a trace of its own.
    own = model.compute_log_likelihood(result, inplace=False)
    np.testing.assert_allclose(
        draws(result, "y", "log_likelihood"), draws(own, "y", "log_likelihood")
    )
    np.testing.assert_allclose(
        draws(result, "mu"), draws(model.predict(result, inplace=False), "mu")
    )
    by_name = ni.immerse(trace, data[["f", "z", "x"]])
    np.testing.assert_allclose(draws(by_name, "f"), f, atol=1e-6)


def test_an_intercept_still_on_centred_columns_as_after_a_variational_fit(fitted, data):
    model, trace = fitted
    samples = {name: draws(trace, name) for name in ("x", "z", "f", "sigma")}
    at_the_mean = samples | {"Intercept": draws(trace, "mu").mean(axis=1)}
    unmoved = trace_of(at_the_mean, dims={"f": ("f_dim",)}, coords={"f_dim": ["b", "c"]})
    predicted = ni.predict(ni.immerse(unmoved, model=model, lam=0), data, model=model)
    np.testing.assert_allclose(predicted.mu.values.reshape(100, -1), draws(trace, "mu"))
    # Bambi takes the result for a trace of its own, though it misreads this one.
    result = ni.immerse(unmoved, model=model)
    assert draws(model.predict(result, inplace=False), "mu").mean() == pytest.approx(
        data.y.mean(), abs=0.05
    )
    with pytest.raises(ValueError, match="intercept of centred columns"):
        ni.immerse(model.compute_log_likelihood(unmoved, inplace=False), model=model)


def test_the_model_must_be_the_traces(fitted, data):
    for formula, frame, message in [
        ("y ~ x + z + f + t", data, "has the term 't', but the trace has not"),
        ("y ~ x + z", data, "lacks the trace's terms 'f'"),
        ("y ~ x + z + f", data.assign(x=2 * data.x), "log_likelihood"),
        ("y ~ x + z + f", data.assign(y=data.y + 1), "differs from the y"),
        ("y ~ x + z + f", data.replace({"f": {"a": "d"}}), "levels of 'f'"),
    ]:
        with pytest.raises(ValueError, match=message):
            ni.immerse(fitted[1], model=bambi.Model(formula, frame))
    with pytest.raises(ValueError, match="needs no 'X'"):
        ni.immerse(fitted[1], data, model=fitted[0])


def prior_like(model, scored=True):
    """Arbitrary draws in Bambi's layout, with the log likelihood that Bambi gives them."""
    model.build()
    rng, built = np.random.default_rng(0), model.backend.model
    samples, dims = {}, {}
    for variable in [*built.free_RVs, *built.deterministics]:
        own = built.named_vars_to_dims.get(variable.name, ())
        if "__obs__" not in own and not variable.name.endswith("_offset"):
            dims[variable.name] = own
            size = (20, *(len(built.coords[dim]) for dim in own))
            positive = variable.name.endswith(("sigma", "nu", "alpha"))
            samples[variable.name] = (
                rng.uniform(1, 3, size) if positive else rng.normal(0, 0.1, size)
            )
    trace = trace_of(samples, dims=dims, coords={k: list(v) for k, v in built.coords.items()})
    trace["posterior"].attrs["modeling_interface"] = "bambi"
    return model.compute_log_likelihood(trace, inplace=False) if scored else trace


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ scale(x) * f + bs(t, df=3) + (1 + z | g)", {}),
        ("y ~ 0 + f + z + (0 + f | g)", {"family": "t", "priors": {"nu": 5}}),
        ("answer ~ x + z", {"family": "bernoulli"}),
        ("answer['no'] ~ x + (1 | g)", {"family": "bernoulli"}),
        ("p(k, n) ~ z + C(g)", {"family": "binomial"}),
        ("k ~ x + f + offset(log(t))", {"family": "poisson", "center_predictors": False}),
        ("k ~ z + x + (1 | g) + offset(log(t))", {"family": "negativebinomial"}),
    ],
)
def test_likelihoods_and_predictions_are_bambis(formula, options, data):
    model = bambi.Model(formula, data, **options)
    if options.get("family") == "negativebinomial":
        model.set_alias({"z": "slope", "1|g": "site", "alpha": "k_alpha", "k": "events"})
    trace = prior_like(model)
    result = ni.immerse(trace, model=model, lam=0.1)
    assert ni.summary(result).inclusion.min() < 1
    (response,) = trace["log_likelihood"].data_vars
    own = model.compute_log_likelihood(result, inplace=False)
    np.testing.assert_allclose(
        draws(result, response, "log_likelihood"), draws(own, response, "log_likelihood")
    )
    new = data.iloc[[5, 3, 60]].drop(columns=["y", "k", "answer"]).assign(z=[2.0, 0.5, -1.0])
    mean = model.family.likelihood.parent
    for source, sparse in (trace, ni.immerse(trace, model=model, lam=0)), (result, result):
        for effects in True, False:
            own = model.predict(source, data=new, inplace=False, include_group_specific=effects)
            own = draws(own, mean) * (new.n.values if options.get("family") == "binomial" else 1)
            predicted = ni.predict(sparse, new, model=model, group_effects=effects)
            np.testing.assert_allclose(predicted.mu.values.reshape(20, 3), own, atol=1e-9)
    assert list(predicted.obs) == [5, 3, 60]


def test_a_weighted_response_counts_rows_several_times(data, rng):
    model = bambi.Model("weighted(k, t) ~ z", data, family="poisson")

    def weighted(trace):
        rate = np.exp(draws(trace, "Intercept")[:, None] + np.outer(draws(trace, "z"), data.z))
        return stats.poisson(rate).logpmf(data.k) * data.t.values

    samples = {"Intercept": rng.normal(0.9, 0.05, 20), "z": rng.normal(0.4, 0.05, 20)}
    result = ni.immerse(trace_of(samples), model=model, log_likelihood=True)
    (response,) = result["log_likelihood"].data_vars
    np.testing.assert_allclose(draws(result, response, "log_likelihood"), weighted(result))


def test_kfold_sends_raw_rows_through_the_formula(fitted, data):
    model, trace = fitted
    result = ni.immerse(trace, model=model)
    # The same fit for every fold, so that the right scores are known.
    score = ni.kfold(lambda *_: (result, model), data, data.y, folds=2)
    expected = special.logsumexp(draws(result, "y", "log_likelihood"), axis=0, b=1 / 100)
    np.testing.assert_allclose(pointwise(score), expected)


def test_heredity_and_new_data(data):
    model = bambi.Model("y ~ z * f + (1 | g)", data)
    trace = prior_like(model)

    def orphans(**options):
        result = ni.immerse(trace, model=model, lam=0.05, **options)
        present = {n: draws(result, n).reshape(20, -1).any(axis=1) for n in ("z", "f", "z:f")}
        assert present["z:f"].any()
        return (present["z:f"] & ~(present["z"] & present["f"])).sum()

    assert orphans() == 0 < orphans(heredity=False)
    result = ni.immerse(trace, model=model)
    for new, message in [
        (data.assign(g="new"), "group_effects=False"),
        (data.assign(f="new"), "cannot supply 'f'"),
        (data.drop(columns="z"), "cannot supply 'z'"),
        (data.assign(z=np.nan), "missing or infinite"),
        (data[["z"]].to_numpy(), "frame"),
    ]:
        with pytest.raises(ValueError, match=message):
            ni.predict(result, new, model=model)


def test_trials_that_are_a_sum_of_columns(data):
    data = data.assign(fail=data.n - data.k)
    model = bambi.Model("p(k, k + fail) ~ z", data, family="binomial")
    result = ni.immerse(prior_like(model), model=model, lam=0)
    new = data[5:8]
    expected = draws(model.predict(result, data=new, inplace=False), "p") * new.n.values
    np.testing.assert_allclose(np.concatenate(ni.predict(result, new, model=model).mu), expected)
    with pytest.raises(ValueError, match="no column 'k'"):
        ni.predict(result, new.drop(columns="k"), model=model)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("weighted(y, t) ~ z", "gaussian"),
        ("answer ~ z", "bernoulli"),
        ("answer['no'] ~ z", "bernoulli"),
        ("p(k, n) ~ z", "binomial"),
        ("f ~ z", "categorical"),
    ],
)
def test_kfold_takes_the_response_from_the_formula(formula, family, data):
    model = bambi.Model(formula, data, family=family)
    is_weighted = formula.startswith("weighted")
    trace = prior_like(model, scored=not is_weighted)
    if is_weighted:
        mean = draws(trace, "Intercept")[:, None] + np.outer(draws(trace, "z"), data.z)
        own = stats.norm(mean, draws(trace, "sigma")[:, None]).logpdf(data.y) * data.t.values
    else:
        own = draws(trace, *trace["log_likelihood"].data_vars, "log_likelihood")
    result = ni.immerse(trace, model=model, lam=0)
    score = ni.kfold(lambda *_: (result, model), data, data.answer, folds=2)
    np.testing.assert_allclose(pointwise(score), special.logsumexp(own, axis=0, b=1 / 20))


def test_kfold_draws_the_effect_of_a_group_that_is_wholly_in_one_fold(data, rng):
    data, count = data.assign(g=["lone", *data.g[1:]]), 2000
    values = {"Intercept": 5.0, "z": 0.1, "sigma": 1.0, "1|g_sigma": 3.0}

    def fit(frame, y):
        model, groups = bambi.Model("y ~ z + (1 | g)", frame), sorted(set(frame.g))
        samples = {name: rng.normal(value, 1e-3, count) for name, value in values.items()}
        samples["1|g"] = rng.normal(0, 0.1, (count, len(groups)))
        trace = trace_of(
            samples, dims={"1|g": ("g__factor_dim",)}, coords={"g__factor_dim": groups}
        )
        return ni.immerse(trace, model=model, lam=0), model

    score = pointwise(ni.kfold(fit, data, data.y, folds=2))
    expected = stats.norm(5 + 0.1 * data.z[0], np.hypot(1, 3)).logpdf(data.y[0])
    assert score[0] == pytest.approx(expected, abs=0.1)


def test_categories_with_group_effects(data):
    model = bambi.Model("f ~ z + x + (1 | g)", data, family="categorical")
    result = ni.immerse(prior_like(model, scored=False), model=model, lam=0.01)
    own = result["posterior"]
    z, x, g = (xr.DataArray(data[name].to_numpy(), dims="obs") for name in "zxg")
    eta = own["Intercept"] + own["z"] * z + own["x"] * x + own["1|g"].sel(g__factor_dim=g)
    eta = eta.transpose("chain", "draw", "obs", ...).values
    expected = special.softmax(np.concatenate([0 * eta[..., :1], eta], axis=-1), axis=-1)
    predicted = ni.predict(result, data, model=model).mu
    np.testing.assert_allclose(predicted, expected)
    assert list(predicted.category) == ["a", "b", "c"]


def test_rows_that_bambi_dropped(data):
    gaps = data.assign(z=data.z.mask(data.index % 7 == 0), unused=np.nan)
    model = bambi.Model("y ~ x + z + (1 | f)", gaps, dropna=True)
    complete = bambi.Model("y ~ x + z + (1 | f)", gaps.dropna(subset="z"))
    trace = prior_like(complete)
    pd.testing.assert_frame_equal(
        *(ni.summary(ni.immerse(trace, model=m), coverage=0.8) for m in (model, complete))
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + z", {"family": "laplace"}, "likelihood, laplace"),
        ("t ~ x + z", {"link": "log"}, "log link"),
        ("truncated(y, -9) ~ x + z", {}, "truncated"),
        ("censored(y, status) ~ x + z", {"family": "t"}, "t for censored"),
        ("y ~ x + z + hsgp(t, m=4, c=2)", {}, "Gaussian process"),
    ],
)
def test_a_model_that_cannot_be_used_leaves_the_draws_alone(formula, options, message, data, rng):
    model = bambi.Model(formula, data.assign(status="none"), **options)
    samples = {
        name: rng.normal(mean, 0.1, 200) for name, mean in [("x", 1), ("z", 0), ("Intercept", 0)]
    }
    samples |= {name: rng.uniform(1, 2, 200) for name in ("sigma", "b", "nu")}
    with pytest.warns(ni.ImmersionWarning, match=f"Only the draws were used.*{message}"):
        result = ni.immerse(samples, model=model)
    assert ni.summary(result).selected.to_dict() == {"x": True, "z": False}


def test_a_model_needs_a_term_to_select(data):
    with pytest.raises(ValueError, match="no common terms"):
        ni.immerse({"Intercept": np.zeros(4)}, model=bambi.Model("y ~ 1", data))
