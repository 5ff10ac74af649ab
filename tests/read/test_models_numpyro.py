"""NumPyro models and samplers as the source of X, the family and the other terms."""

from functools import cache, partial

import arviz as az
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.api as statsmodels
from fits import Simulated, draws, trace_of
from numpyro.infer import MCMC, NUTS, Predictive, log_likelihood
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density

import numpyro_immersion as ni

simulated = cache(Simulated)
LIKELIHOODS = {
    "gaussian": lambda eta, v, trials: dist.Normal(eta, v),
    "binomial": lambda eta, v, trials: dist.Binomial(trials, logits=eta),
}


def regression(likelihood, parameter="sigma", slopes=lambda beta: beta):
    def model(X, offset, trials, y=None):
        alpha = numpyro.sample("alpha", dist.Normal(0, 10))
        beta = numpyro.sample("beta", dist.Normal(0, 10).expand([X.shape[1]]).to_event(1))
        extra = numpyro.sample(parameter, dist.HalfNormal(5)) if parameter else None
        with numpyro.plate("rows", len(X)):
            eta = alpha + jnp.asarray(X) @ slopes(beta) + offset
            numpyro.sample("y", likelihood(eta, extra, trials), obs=y)

    return model


def arguments(data):
    return data.X, data.offset, data.trials, data.y


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_model_gives_what_its_description_gives(family):
    data = simulated(family)
    model = regression(LIKELIHOODS[family], data.parameter)
    result = ni.immerse(data.trace(True), model=model, model_args=arguments(data))
    expected = ni.immerse(data.trace(True), data.X, **data.described)
    for name, group in ("alpha", "posterior"), ("beta", "posterior"), ("y", "log_likelihood"):
        np.testing.assert_allclose(
            draws(result, name, group), draws(expected, name, group), atol=1e-7
        )
    assert not jax.config.jax_enable_x64


def horseshoe(X, group, y=None):
    """Non-centred, with random intercepts, and X standardised within."""
    tau = numpyro.sample("tau", dist.HalfCauchy(0.5))
    with numpyro.plate("feature", X.shape[1]):
        local, z = numpyro.sample("local", dist.HalfCauchy(1)), numpyro.sample("z", dist.Normal())
        beta = numpyro.deterministic("beta", tau * local * z)
    with numpyro.plate("site", 5):
        u = numpyro.sample("u", dist.Normal())
    base, sigma = numpyro.sample("base", dist.Normal(0, 5)), numpyro.sample("s", dist.HalfNormal())
    mu = numpyro.deterministic("mu", base + (X - 2) / 3 @ beta + u[group])
    numpyro.deterministic("r2", mu.var() / (mu.var() + sigma**2))
    numpyro.deterministic("variance", sigma**2)
    numpyro.sample("y", dist.Normal(mu, sigma), obs=y)


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(1)
    X, group = rng.normal(3, 3, (60, 4)), np.arange(60) % 5
    y = 1 + X[:, 0] / 3 + rng.normal(size=5)[group] + 0.5 * rng.normal(size=60)
    kernel = NUTS(horseshoe, max_tree_depth=7)
    mcmc = MCMC(kernel, num_warmup=150, num_samples=100, progress_bar=False)
    mcmc.run(jax.random.key(0), X, group, y=y)
    return mcmc, ni.immerse(mcmc, log_likelihood=True), X, group, y


def test_a_sampler_is_enough_and_every_dependent_site_is_recomputed(fitted):
    mcmc, result, X, group, y = fitted
    assert ni.summary(result).selected.tolist() == [True, False, False, False]
    for name in "z", "tau", "local":
        np.testing.assert_array_equal(draws(result, name), mcmc.get_samples()[name])
    beta, sigma = draws(result, "beta"), draws(result, "s")
    mu = draws(result, "base")[:, None] + beta @ (X.T - 2) / 3 + draws(result, "u")[:, group]
    assert (beta == 0).any()
    assert (sigma >= mcmc.get_samples()["s"]).all()
    np.testing.assert_allclose(draws(result, "variance"), sigma**2)
    np.testing.assert_allclose(draws(result, "mu"), mu)
    np.testing.assert_allclose(draws(result, "r2"), mu.var(1) / (mu.var(1) + sigma**2), rtol=1e-6)
    samples = {name: draws(result, name) for name in mcmc.get_samples()}
    own = log_likelihood(horseshoe, samples, X, group, y=y)["y"]
    np.testing.assert_allclose(draws(result, "y", "log_likelihood"), own, atol=1e-4)


def test_arviz_reads_the_result(fitted):
    result = fitted[1]
    assert list(az.summary(result, var_names="beta").index) == list(ni.summary(result).index)
    az.plot_forest(result, var_names=["beta"])
    assert plt.get_fignums()
    plt.close("all")


def test_predictions_at_lam_zero_are_the_models_own(fitted):
    mcmc, _, X, group, _ = fitted
    result, new = ni.immerse(mcmc, lam=0), (2 * X[:7], group[3:10])
    own = Predictive(horseshoe, mcmc.get_samples(), return_sites=["mu"])(jax.random.key(0), *new)
    predicted = ni.predict(result, model=horseshoe, model_args=new)
    np.testing.assert_allclose(predicted.mu[0], own["mu"], atol=1e-5)
    with pytest.raises(ValueError, match="transforms its own X"):
        ni.predict(result, new[0], offset=0)


def test_arguments_that_were_not_the_fits_are_refused(fitted):
    mcmc, _, X, group, y = fitted
    with pytest.raises(ValueError, match="does not reproduce the trace's 'mu'"):
        ni.immerse(mcmc, model=horseshoe, model_args=(X[::-1], group, y))
    with pytest.raises(ValueError, match="X is not the matrix"):
        ni.immerse(mcmc, X[:, ::-1])
    without_effects = {k: v for k, v in mcmc.get_samples().items() if k != "u"}
    with pytest.raises(ValueError, match="lacks the model's sites 'u'"):
        ni.immerse(without_effects, model=horseshoe, model_args=(X, group, y))


def test_x_that_the_model_rescales_only_names_the_columns(fitted):
    mcmc, expected, X, _, _ = fitted
    frame = pd.DataFrame(X, columns=list("abcd"))
    result = ni.immerse(mcmc, frame)
    assert list(ni.summary(result).index) == [f"beta[{name}]" for name in frame]
    np.testing.assert_allclose(draws(result, "beta"), draws(expected, "beta"))
    with pytest.raises(ValueError, match="transforms its own X"):
        ni.predict(result, frame, offset=0)


def test_x_beside_a_model_names_the_columns_and_may_be_uncentred(fitted):
    mcmc, expected, X, _, _ = fitted
    frame = pd.DataFrame(X / 3, columns=list("abcd"))
    result = ni.immerse(mcmc, frame, keep="d")
    assert draws(result, "beta")[:, 3].all()
    assert not draws(expected, "beta")[:, 3].all()
    rest = draws(result, "mu") - ni.predict(result, frame, offset=0).mu[0].values
    np.testing.assert_allclose(rest, draws(result, "u")[:, fitted[3]], atol=1e-6)


@pytest.mark.parametrize(
    ("family", "likelihood", "message"),
    [
        ("gaussian", lambda eta, v, _: dist.Laplace(eta, v), "Laplace, is not one"),
        ("gaussian", lambda eta, v, _: dist.TruncatedNormal(eta, v, low=-99), "Truncated"),
        ("gaussian", lambda eta, v, _: dist.Normal(jnp.exp(eta / 9), v), "not linear"),
        ("gaussian", lambda eta, v, _: dist.Normal(eta * v, v), "not linear"),
        ("gaussian", lambda eta, v, _: dist.Normal(eta, v + eta**2), "sigma depends on the"),
        ("poisson", lambda eta, *_: dist.Poisson(jax.nn.softplus(eta)), "not linear"),
    ],
)
def test_a_model_that_cannot_be_used_leaves_the_draws_alone(family, likelihood, message):
    data = simulated(family)
    model = regression(likelihood, data.parameter)
    with pytest.warns(ni.ImmersionWarning, match=f"Only the draws were used.*{message}"):
        result = ni.immerse(data.trace(), model=model, model_args=arguments(data))
    expected = ni.immerse(data.trace(), coefficients="beta")
    np.testing.assert_allclose(draws(result, "beta"), draws(expected, "beta"))
    assert ni.summary(result).selected.tolist() == [True, False, True, False]


def test_a_model_that_is_linear_only_near_its_draws_is_not_taken_for_linear():
    data = simulated("gaussian")
    model = regression(LIKELIHOODS["gaussian"], slopes=lambda beta: beta.at[0].set(abs(beta[0])))
    assert (data.samples["beta"][:, 0] > 0).all()
    with pytest.warns(ni.ImmersionWarning, match="not linear"):
        ni.immerse(data.trace(), model=model, model_args=arguments(data))


def test_the_model_must_be_the_traces():
    data, model = simulated("gaussian"), regression(LIKELIHOODS["gaussian"])
    X, *rest, y = arguments(data)
    with pytest.raises(ValueError, match="differs from the y"):
        ni.immerse(data.trace(), model=model, model_args=(X, *rest, y + 1))
    with pytest.raises(ValueError, match="log_likelihood"):
        ni.immerse(data.trace(True), model=model, model_args=(X[::-1], *rest, y))
    with pytest.raises(ValueError, match="fit y worse"):
        ni.immerse(data.trace(), model=model, model_args=(X[::-1], *rest))
    with pytest.raises(ValueError, match="supplies 'offset'"):
        ni.immerse(data.trace(), model=model, offset=data.offset)
    with pytest.raises(TypeError, match="a PyMC model or a Bambi model"):
        ni.immerse(data.trace(), model="y ~ x")


def test_scalar_coefficients_a_precision_and_known_weights(rng):
    X, weights = rng.normal(size=(40, 2)), rng.uniform(0.5, 4, 40)
    y = 1 + X[:, 0] + rng.normal(size=40) / np.sqrt(weights)
    dense = ni.sample_conjugate(X, y, weights=weights, draws=50, chains=2, log_likelihood=True)
    first, second = X.T.copy()
    # As after a fit in single precision, with the data closed over.
    assert jax.jit(lambda b: b * first + jnp.sqrt(weights))(1.0).dtype == "float32"

    def model():
        level, dose, age = (numpyro.sample(n, dist.Normal()) for n in ("level", "dose", "age"))
        precision = numpyro.sample("precision", dist.Gamma(1, 1))
        numpyro.factor("penalty", -(dose**2))
        scale = 1 / (jnp.sqrt(precision) * jnp.sqrt(weights))
        numpyro.sample("y", dist.Normal(level + dose * first + age * second, scale), obs=y)

    samples = dict(zip(["dose", "age"], draws(dense, "beta").T))
    samples |= {"level": draws(dense, "intercept"), "precision": draws(dense, "sigma") ** -2}
    result = ni.immerse(trace_of(samples), model=model, lam=0.3, log_likelihood=True)
    expected = ni.immerse(dense, X, lam=0.3)
    assert list(ni.summary(result).index) == ["dose", "age"]
    np.testing.assert_allclose(draws(result, "age"), draws(expected, "beta")[:, 1], atol=1e-6)
    np.testing.assert_allclose(
        draws(result, "y", "log_likelihood"), draws(expected, "y", "log_likelihood"), atol=1e-5
    )


def test_the_conjugate_model_with_a_frame(diabetes, diabetes_dense):
    X, y = diabetes
    samples = {name: draws(diabetes_dense, name) for name in ("beta", "intercept", "sigma")}
    result = ni.immerse(samples, model=ni.conjugate_model, model_args=(X, y), lam=5, keep="age")
    expected = ni.immerse(diabetes_dense, X, lam=5, keep="age")
    np.testing.assert_allclose(draws(result, "beta"), draws(expected, "beta"), rtol=1e-4)
    np.testing.assert_allclose(
        ni.predict(result, X[:3].iloc[:, ::-1]).mu,
        ni.predict(result, X[:3], model=ni.conjugate_model).mu,
    )


def test_a_reparameterised_site_and_a_column_of_ones(rng):
    X = np.column_stack([np.ones(50), rng.normal(3, 1, (50, 2))])
    y = X[:, 1] + rng.normal(size=50)
    dense = ni.sample_conjugate(X, y, draws=50, chains=2)

    @numpyro.handlers.reparam(config={"effect": LocScaleReparam(0)})
    def model(X, y):
        effect = numpyro.sample("effect", dist.Normal(jnp.zeros(3), 10))
        sigma = numpyro.sample("sigma", dist.HalfNormal())
        numpyro.sample("y", dist.Normal(X @ effect, sigma), obs=y)

    beta = draws(dense, "beta")
    samples = {"effect": beta, "effect_decentered": beta / 10, "sigma": draws(dense, "sigma")}
    result = ni.immerse(samples, model=model, model_kwargs={"X": X, "y": y}, lam=0.5)
    expected = draws(ni.immerse(dense, X, lam=0.5), "beta")
    assert (expected == 0).any()
    np.testing.assert_allclose(draws(result, "effect"), expected, atol=1e-5)


@pytest.fixture(scope="module")
def plain():
    """Exact draws of a linear model with little noise, and their projection."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 3))
    y = 2 + X[:, 0] + 0.088 * rng.normal(size=80)
    dense = ni.sample_conjugate(X, y, draws=50, chains=2)
    samples = {name: draws(dense, name) for name in ("beta", "intercept", "sigma")}
    return samples, X, y, draws(ni.immerse(dense, X), "beta")


def linear(X, y=None, site="y", cast=lambda values: values):
    beta = numpyro.sample("beta", dist.Normal(0, 10).expand([3]))
    intercept = numpyro.sample("intercept", dist.Normal(0, 10))
    sigma = numpyro.sample("sigma", dist.HalfNormal())
    numpyro.sample(site, dist.Normal(intercept + cast(X) @ cast(beta), cast(sigma)), obs=y)


@pytest.mark.parametrize("habit", ["obs", "scope", "float32", "rank promotion", "mask"])
def test_habits_of_writing_a_model_change_nothing(plain, habit, tmp_path):
    (samples, X, y, expected), prefix = plain, "fit_" * (habit == "scope")
    model = {
        "obs": partial(linear, site="obs"),
        "scope": numpyro.handlers.scope(linear, "fit"),
        "float32": partial(linear, cast=lambda values: jnp.asarray(values, "float32")),
        "mask": numpyro.handlers.mask(linear, mask=True),
    }.get(habit, linear)
    samples = {prefix.replace("_", "/") + name: values for name, values in samples.items()}
    with jax.numpy_rank_promotion("raise" if habit == "rank promotion" else "allow"):
        result = ni.immerse(samples, model=model, model_args=(X, y), log_likelihood=True)
        predicted = ni.predict(result, X[:2], model=model)
    beta, intercept = (draws(result, prefix + name) for name in ("beta", "intercept"))
    np.testing.assert_allclose(beta, expected, atol=1e-5)
    np.testing.assert_allclose(predicted.mu[0], intercept[:, None] + beta @ X[:2].T, atol=1e-5)
    result.to_netcdf(tmp_path / "result.nc")


def test_fitted_params_are_used_and_never_their_initial_values(plain):
    samples, X, y, _ = plain

    def model(X, y=None):
        beta = numpyro.sample("beta", dist.Normal(0, 10).expand([3]))
        sigma = numpyro.param("sigma", 1.0, constraint=dist.constraints.positive)
        numpyro.sample("y", dist.Normal(numpyro.param("level", 0.0) + X @ beta, sigma), obs=y)

    drawn = {"beta": samples["beta"], "_auto_latent": samples["beta"]}
    params = {"level": samples["intercept"].mean(), "sigma": 0.088, "auto_loc": np.zeros(3)}
    with pytest.raises(ValueError, match=r"samples \| svi_result.params"):
        ni.immerse(drawn, model=model, model_args=(X, y))
    for trace, fitted in (
        (drawn | params, model),
        (drawn, numpyro.handlers.substitute(model, params)),
    ):
        result = ni.immerse(trace, model=fitted, model_args=(X, y))
        predicted = ni.predict(result, X, model=fitted)
        assert "_auto_latent" not in result["posterior"]
        assert float(predicted.mu.mean()) == pytest.approx(y.mean(), abs=0.01)
        assert float((predicted.y - predicted.mu).std()) == pytest.approx(0.088, rel=0.05)


def test_samples_by_chain_and_extracted_draws(plain):
    samples, X, y, expected = plain
    by_chain = {name: values.reshape(2, 50, *values.shape[1:]) for name, values in samples.items()}
    result = ni.immerse(by_chain, X, y=y)
    assert result["posterior"]["beta"].shape == (2, 50, 3)
    np.testing.assert_allclose(draws(result, "beta"), expected, atol=1e-3)
    extracted = ni.summary(az.extract(result), coverage=0.8)
    np.testing.assert_allclose(extracted.inclusion, (draws(result, "beta") != 0).mean(axis=0))


def test_arrays_that_a_model_closes_over_keep_the_users_precision(plain):
    samples, X, y, _ = plain
    samples = samples | {"u": np.random.default_rng(0).normal(0, 0.01, (100, 4))}

    def closure():
        group = np.arange(80) % 4

        def model():
            u = numpyro.sample("u", dist.Normal(0, 0.01).expand([4]))
            beta = numpyro.sample("beta", dist.Normal(0, 10).expand([3]))
            mean = numpyro.sample("intercept", dist.Normal()) + u[group] + X.copy() @ beta
            numpyro.sample("y", dist.Normal(mean, 0.088), obs=y.copy())

        density = jax.jit(lambda values: log_density(model, (), {}, values)[0])
        return model, partial(density, {name: values[0] for name, values in samples.items()})

    (first, sampled_before), (second, sampled_after) = closure(), closure()
    before = sampled_before()
    results = [draws(ni.immerse(samples, model=model), "beta") for model in (first, second)]
    np.testing.assert_allclose(*results, atol=1e-4)
    after = sampled_after()
    assert (after, after.dtype) == (before, "float32")


def test_a_response_measured_with_known_error(rng):
    X, errors = rng.normal(size=(60, 2)), rng.uniform(0.1, 0.8, 60)
    y = X[:, 0] + np.hypot(0.5, errors) * rng.normal(size=60)

    def model(first, second):
        a, b, c = (numpyro.sample(name, dist.Normal(0, 100)) for name in "abc")
        true = numpyro.sample("true", dist.Normal(a + b * first + c * second, 0.5))
        numpyro.sample("obs", dist.Normal(true, errors), obs=y)

    fit = statsmodels.WLS(y, statsmodels.add_constant(X), 1 / (0.25 + errors**2)).fit()
    coefficients = rng.multivariate_normal(fit.params, fit.normalized_cov_params, 200)
    variance = 1 / (4 + errors**-2)
    true = variance * (4 * coefficients @ fit.model.exog.T + y / errors**2)
    true += np.sqrt(variance) * rng.normal(size=true.shape)
    samples = dict(zip("abc", coefficients.T)) | {"true": true}
    table = ni.summary(ni.immerse(samples, model=model, model_args=tuple(X.T)))
    assert table.selected.to_dict() == {"b": True, "c": False}
    np.testing.assert_allclose(
        table.loc["b", ["lower", "upper"]].astype(float), fit.conf_int()[1], atol=0.06
    )
