"""Every family, from every source of models."""

import warnings
from types import SimpleNamespace

import arviz as az
import bambi
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pymc as pm
import pytensor
import pytest
from fits import draws, trace_of
from likelihoods import CASES, DRAWS, NAMES, ROWS, TRUTH
from scipy import special

import numpyro_immersion as ni
from numpyro_immersion.families import FAMILIES
from numpyro_immersion.read import Request, read
from numpyro_immersion.result import Result

COLUMNS = "trials", "z", "upper"
CHECKED = [0, 41, 99]
SLOW_TO_COMPILE = "negative_binomial", "beta", "gamma", "_poisson"
pytestmark = pytest.mark.filterwarnings("ignore:Importance sampling is unreliable")


@pytest.fixture(scope="module", autouse=True)
def _interpreted():
    """These models are so small that compiling them would take longer than running them."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


class Source:
    """A case's model, and its draws as that library would label them."""

    response = "y"

    def __init__(self, case):
        self.case, self.data = case, case.data
        self.is_count = (case.data.y % 1 == 0).all()

    def trace(self, log_likelihood):
        return trace_of(self.case.samples, self.data.y.to_numpy(), log_likelihood)

    def values(self, result):
        return {name: draws(result, name) for name in self.case.samples}


class NumPyro(Source):
    def arguments(self):
        return {"model": self.model, "model_args": (self.data[NAMES], *self.columns(self.data))}

    def new_rows(self, frame):
        return {"model": self.model, "model_args": (frame[NAMES], *self.columns(frame))}

    def columns(self, frame):
        return [frame[name].to_numpy() for name in COLUMNS]

    def model(self, X, trials, z, upper):
        v = SimpleNamespace(trials=trials, z=z, upper=upper, Intercept=0)
        for name, values in self.case.samples.items():
            prior = dist.HalfNormal() if name in TRUTH else dist.Normal()
            setattr(v, name, numpyro.sample(name, prior.expand(values.shape[1:])))
        y = self.data.y.to_numpy(int if self.is_count else float) if len(X) == ROWS else None
        eta = v.Intercept + jnp.asarray(X.to_numpy()) @ v.beta
        numpyro.sample("y", self.case.numpyro(eta, v), obs=y)


class PyMC(Source):
    def arguments(self):
        with pm.Model() as self.model:
            v = SimpleNamespace(**{n: pm.Data(n, self.data[n]) for n in COLUMNS}, Intercept=0)
            for name, values in self.case.samples.items():
                prior = pm.HalfNormal if name in TRUTH else pm.Normal
                setattr(v, name, prior(name, shape=values.shape[1:]))
            eta = v.Intercept + pm.Data("X", self.data[NAMES]) @ v.beta
            kind, given = self.case.pymc(eta, v)
            kind("y", **given, observed=self.data.y.to_numpy())
        return {"model": self.model}

    def new_rows(self, frame):
        return {"X_new": {"X": frame[NAMES], **{n: frame[n] for n in COLUMNS}}, "model": self.model}


class Bambi(Source):
    def arguments(self):
        case, data = self.case, self.data
        formulas = [f"{case.response} ~ {'0 + ' * (case.family == 'ordinal')}a + b + c"]
        formulas += ["sigma ~ z"] * ("sigma_z" in case.parameters)
        if case.family in ("ordinal", "categorical"):
            data = data.assign(y=pd.Categorical(data.y.astype(int).astype(str), ordered=True))
        self.model = bambi.Model(
            bambi.Formula(*formulas), data, **{"family": case.family} | case.bambi
        )
        self.response = "y" if case.limit else case.response
        if case.limit:
            self.model.set_alias({case.response: "y"})
        return {"model": self.model}

    def new_rows(self, frame):
        return {"X_new": frame, "model": self.model}

    def trace(self, log_likelihood):
        samples = dict(self.case.samples)
        samples |= dict(zip(NAMES, samples.pop("beta").swapaxes(0, 1)))
        dims = {name: ("y_reduced_dim",) for name, a in samples.items() if a.ndim == 2}
        dims["threshold"] = ("threshold_dim",)
        if self.case.limit:
            # Bambi cannot compute a censored response's log likelihood.
            return trace_of(samples, None, log_likelihood)
        trace = trace_of(samples, dims=dims, coords={"y_reduced_dim": ["1", "2"]})
        return self.model.compute_log_likelihood(trace, inplace=False)

    def values(self, result):
        beta = np.stack([draws(result, name) for name in NAMES], axis=1)
        return {n: beta if n == "beta" else draws(result, n) for n in self.case.samples}


def each_draw(values, numbers=range(DRAWS)):
    return [{name: array[number] for name, array in values.items()} for number in numbers]


def slopes(case, dense, sparse):
    """The derivatives of the mean loss in the standardised coefficients and in the free ones."""
    y, X = case.data.y.to_numpy(), case.data[NAMES].to_numpy()
    # The loss holds the family's parameters at those of the dense draw.
    sparse = sparse | {name: dense[name] for name in case.parameters}
    law, found = case.law(dense), {}
    if case.label in ("gaussian", "student_t", "lognormal"):
        change = X @ (sparse["beta"] - dense["beta"]) + sparse["Intercept"] - dense["Intercept"]
        return 2 * change @ X / ROWS / X.std(axis=0), 2 * change.mean()
    for name in sparse.keys() - case.parameters:
        steps = 1e-5 * np.eye(sparse[name].size).reshape(-1, *sparse[name].shape)
        losses = [
            [law.loss(case.law(sparse | {name: sparse[name] + h}), y).mean() for h in (step, -step)]
            for step in steps
        ]
        found[name] = (np.dot(losses, [1, -1]) / 2e-5).reshape(sparse[name].shape)
    return (found.pop("beta").T / X.std(axis=0)).T, *found.values()


def pairs(sources):
    for case in CASES:
        for source in sources:
            # Bambi gained the lognormal family after version 0.17.
            is_lacking = source is Bambi and case.label == "lognormal"
            is_lacking &= not hasattr(bambi.families.univariate, "LogNormal")
            if getattr(case, source.__name__.lower()) is not None and not is_lacking:
                # NumPyro's forms of these densities take many seconds to compile.
                is_slow = source is NumPyro and case.family.endswith(SLOW_TO_COMPILE)
                marks = [pytest.mark.slow] * is_slow
                yield pytest.param(case, source, id=f"{case.label}-{source.__name__}", marks=marks)


def test_every_family_has_a_case():
    assert {case.family for case in CASES} == set(FAMILIES)


@pytest.mark.parametrize(("case", "source"), list(pairs([NumPyro, PyMC, Bambi])))
def test_a_model_is_read_projected_saved_and_scored(case, source, tmp_path):
    source, y, new = source(case), case.data.y.to_numpy(), case.data.iloc[[7, 2, 30, 11]]
    arguments = source.arguments()
    trace = source.trace(case.log_likelihood)

    whole = ni.immerse(trace, lam=0, posterior_predictive=True, **arguments)
    assert Result(whole).specification.family.label == case.label.split(",")[0]
    own = draws(trace, source.response, "log_likelihood")
    np.testing.assert_allclose(draws(whole, source.response, "log_likelihood"), own, atol=1e-6)
    np.testing.assert_allclose(own, case.log_likelihood, atol=1e-6)

    drawn = draws(whole, source.response, "posterior_predictive")
    for threshold in np.quantile(case.replicas[::2], [0.2, 0.5, 0.8], axis=0):
        share = (case.replicas[1::2] <= threshold).mean()
        assert (drawn <= threshold).mean() == pytest.approx(share, abs=0.03)

    result = ni.immerse(trace, **arguments)
    values = source.values(result)
    predicted = ni.predict(result, **source.new_rows(new))
    for number, dense, sparse in zip(
        CHECKED, *(each_draw(v, CHECKED) for v in (case.samples, values))
    ):
        beta, free = slopes(case, dense, sparse)
        np.testing.assert_allclose([*beta[sparse["beta"] != 0], *np.ravel(free)], 0, atol=2e-4)
        np.testing.assert_allclose(
            np.concatenate(predicted.mu.values)[number], case.law(sparse, new).mean(), 1e-6
        )
        if "sigma_z" not in case.parameters:
            found = draws(result, source.response, "log_likelihood")[number]
            np.testing.assert_allclose(found, case.law(sparse).logp(y), atol=1e-6)

    present = (values["beta"] != 0).reshape(DRAWS, 3, -1)
    assert (present == present[..., :1]).all()
    assert present[:, 0].mean() > 0.9 > present[:, 1].mean()
    table = ni.summary(result)
    assert Result(result).references
    # With a flat prior and the right likelihood, the interval is near the credible one.
    strong = case.samples["beta"][:, 0].reshape(DRAWS, -1)[:, 0]
    lower, upper = table.lower.iloc[0], table.upper.iloc[0]
    assert lower < strong.mean() < upper
    assert 3 < (upper - lower) / strong.std() < 6

    result.to_netcdf(tmp_path / "result.nc")
    reopened = az.from_netcdf(tmp_path / "result.nc")
    pd.testing.assert_frame_equal(ni.summary(reopened), table, check_exact=True)

    score = ni.loo(reopened, trace)
    sparse = draws(result, source.response, "log_likelihood")
    plain = special.logsumexp(sparse - own, axis=0) - special.logsumexp(-own, axis=0)
    elpd = score.elpd if hasattr(score, "elpd") else score.elpd_loo
    assert elpd == pytest.approx(plain.sum(), abs=1)


@pytest.mark.parametrize(("case", "source"), list(pairs([PyMC])))
def test_the_lasso_meets_its_optimality_conditions(case, source):
    source, lam = source(case), 0.05
    result = ni.immerse(source.trace(None), lam=lam, **source.arguments())
    for dense, sparse in zip(
        *(each_draw(v, CHECKED) for v in (case.samples, source.values(result)))
    ):
        (beta, free), active = slopes(case, dense, sparse), sparse["beta"] != 0
        np.testing.assert_allclose(free, 0, atol=2e-4)
        if case.family == "categorical":
            continue
        np.testing.assert_allclose(beta[active], -lam * np.sign(sparse["beta"][active]), atol=2e-4)
        assert (abs(beta) <= lam + 2e-4).all()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.label)
def test_a_trace_without_its_model_is_read_rightly_or_by_its_draws_alone(case):
    if case.family == "categorical":
        # Its matrix of coefficients looks like a vector for each group.
        with pytest.raises(ValueError, match="index="):
            ni.immerse(Source(case).trace(None), case.data[NAMES])
        return
    trials = case.data.trials if case.response.startswith("p(") else None
    is_described = not (case.limit or case.family in ("ordinal", "student_t") or "," in case.label)
    for stored in None, case.log_likelihood:
        with warnings.catch_warnings(record=True, action="always") as caught:
            request = Request(case.data[NAMES], trials=trials)
            specification = read(Source(case).trace(stored), request).specification
        if is_described:
            assert specification.family.label == case.label
        else:
            assert specification.family is None
            assert "Only the draws were used" in str(caught[-1].message)
