"""`check_coverage`: it reruns the result's own pipeline, and finds the faults that are there."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

import numpyro_immersion as ni

SAMPLING = {"draws": 199, "chains": 1}


@pytest.fixture
def data(rng):
    X = rng.normal(size=(80, 4)) + 3
    return X, 1 + X @ [2, -1, 0, 0] + 0.5 * rng.normal(size=80)


def fit(X, y, sampler=None, **options):
    return ni.immerse(ni.sample_conjugate(X, y, **SAMPLING, **sampler or {}), X, **options)


def bare(trace):
    """The draws, as if from a sampler that the library does not know."""
    return {name: values.values[0] for name, values in trace.posterior.data_vars.items()}


def assert_replays(result, X, sample, options, **arguments):
    """Both the recorded sampler and `refit` give the table of the user's own three calls."""
    seen = []

    def refit(y, seed):
        seen.append((y, seed))
        return sample(y, seed)

    checked = ni.check_coverage(result, X[X.columns[::-1]], replications=1, **arguments)
    own = ni.check_coverage(result, X, replications=1, refit=refit, **arguments)
    y, seed = seen[0]
    table = ni.summary(ni.immerse(sample(y, seed), X, seed=seed, **options))
    for found in (checked, own):
        assert found.index.equals(table.index)
        np.testing.assert_allclose(found["length"], table["upper"] - table["lower"], rtol=1e-5)
        np.testing.assert_allclose(found["inclusion"], table["inclusion"])
        assert list(found["coverage"]) == list(found["truth"].between(table.lower, table.upper))
    return y


@pytest.mark.parametrize("case", ["default", "clusters", "tuned"])
def test_each_replication_is_the_users_own_three_calls(data, rng, case):
    X = pd.DataFrame(data[0], columns=list("abcd")).assign(f=rng.choice(list("uvw"), 80))
    sampler, options = {}, {"cluster": np.arange(80) // 4} if case == "clusters" else {}
    arguments = dict(options)
    if case == "tuned":
        sampler = {"weights": rng.uniform(0.5, 2, 80) * (np.arange(80) > 0), "robust": True}
        options = {"penalty": ni.penalties.MCP(4), "keep": "c", "groups": [["a", "d"]]}
        options |= {"lam": "bic", "standardize": False}

    def sample(y, seed):
        return ni.sample_conjugate(X, y, seed=seed, **SAMPLING, **sampler)

    assert_replays(ni.immerse(sample(data[1], 0), X, **options), X, sample, options, **arguments)


def test_cross_validation_is_rerun_with_as_many_folds(data):
    X, options = pd.DataFrame(data[0], columns=list("abcd")), {"lam": "cv", "folds": 3}

    def sample(y, seed):
        return ni.sample_conjugate(X, y, seed=seed, **SAMPLING)

    assert_replays(ni.immerse(sample(data[1], 0), X, **options), X, sample, options)


@pytest.mark.parametrize("family", ["bernoulli", "binomial", "poisson", "negative_binomial"])
def test_a_generalised_model_is_simulated_from_its_law_and_replayed(rng, family):
    X = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["a", "b"])
    rows = {"offset": rng.normal(size=1000)} | ({"trials": 4} if family == "binomial" else {})

    def law(eta, alpha=2.0):
        if family == "negative_binomial":
            return stats.nbinom(alpha, alpha / (alpha + np.exp(eta)))
        if family == "poisson":
            return stats.poisson(np.exp(eta))
        return stats.binom(rows.get("trials", 1), special.expit(eta))

    def sample(y, seed):
        return ni.sample_glm(X, y, family, seed=seed, draws=39, chains=1, **rows)

    dense = sample(law(X["a"] + rows["offset"]).rvs(random_state=rng), 0)
    y = assert_replays(ni.immerse(dense, X), X, sample, {})
    mean = {name: draws.mean(axis=0) for name, draws in bare(dense).items()}
    truth = law(X.values @ mean["beta"] + mean["intercept"] + rows["offset"], mean.get("alpha"))
    uniform = truth.cdf(y) - rng.random(1000) * truth.pmf(y)
    assert stats.kstest(uniform, "uniform").pvalue > 0.001


@pytest.mark.slow
def test_the_default_keeps_its_level_where_a_tight_prior_ruins_the_credible_interval(data):
    X, y = data
    result = fit(X, y, {"prior_precision": 20.0})
    default = ni.check_coverage(result, X, 0.8, replications=150, draws=39)
    assert default["coverage"].min() > 0.8 - 3 * np.sqrt(0.16 / 150)
    credible = ni.check_coverage(result, X, 0.8, "debiased", replications=20)
    assert credible["coverage"].iloc[0] < 0.3


@pytest.mark.slow
def test_the_residuals_reveal_unequal_variances_which_the_default_allows_for(rng):
    X = rng.normal(size=(300, 2))
    result = fit(X, X[:, 0] + X[:, 0] ** 2 * rng.normal(size=300), lam=0.01)
    default, general = (
        ni.check_coverage(result, X, 0.95, name, errors="residuals", replications=100, draws=39)
        for name in ("auto", "general")
    )
    least = 0.95 - 3 * np.sqrt(0.95 * 0.05 / 100)
    assert general["coverage"].min() < 0.8 < least < default["coverage"].min()


def test_the_truths(data):
    X, y = data
    result = fit(X, y, terms=[0, 1])

    def truth(choice):
        return ni.check_coverage(result, X, replications=1, truth=choice)["truth"].to_numpy()

    dense, refitted = (np.linalg.lstsq(np.c_[X[:, :k], np.ones(80)], y)[0][:k] for k in (4, 2))
    np.testing.assert_allclose(truth("auto"), dense, atol=0.02)
    np.testing.assert_allclose(truth("sparse"), [*refitted, 0, 0], atol=0.02)
    assert not truth("sparse")[2:].any()
    assert list(truth({"beta[2]": 5})) == list(truth([0, 0, 5, 0])) == [0, 0, 5, 0]


def test_a_wide_design_is_checked_against_a_sparse_truth(rng):
    X = rng.normal(size=(50, 60))
    dense = ni.sample_conjugate(X, 5 * X[:, 0] + rng.normal(size=50), draws=39, chains=1)
    checked = ni.check_coverage(ni.immerse(dense), X, replications=2)
    assert checked.attrs["truth"] == "sparse"
    assert checked["truth"].iloc[0] == pytest.approx(5, abs=0.6)
    assert checked["selected"].iloc[0] == 1


def test_another_samplers_logistic_trace_gets_a_stand_in(rng):
    X, offset = rng.normal(size=(1000, 2)), rng.normal(size=1000)
    rows = {"y": rng.binomial(1, special.expit(X[:, 0] + offset)), "offset": offset}
    result = ni.immerse(bare(ni.sample_glm(X, family="bernoulli", **rows, **SAMPLING)), X, **rows)
    checked = ni.check_coverage(result, X, 0.8, "debiased", replications=5, **rows)
    theirs = sm.GLM(rows["y"], sm.add_constant(X), sm.families.Binomial(), offset).fit()
    np.testing.assert_allclose(checked["length"], 2 * 1.282 * theirs.bse[1:], rtol=0.1)
    assert "flat prior" in checked.attrs["caption"]
    with pytest.raises(ValueError, match="offset="):
        ni.check_coverage(result, X)


def test_a_response_with_no_events_is_drawn_again(rng):
    X = rng.normal(size=(30, 1))
    result = ni.immerse(ni.sample_glm(X, np.arange(30) == 0, "bernoulli", **SAMPLING), X)
    assert ni.check_coverage(result, X, replications=5, draws=39).notna().all(axis=None)


def test_a_stand_in_that_is_unlike_the_users_posterior_is_refused(data):
    X, y = data

    def samples(y, seed=0, prior_precision=20.0):
        return bare(
            ni.sample_conjugate(X, y, seed=seed, prior_precision=prior_precision, **SAMPLING)
        )

    flat = ni.immerse(samples(y, prior_precision=0), X, y=y)
    assert (
        "flat prior"
        in ni.check_coverage(flat, X, 0.95, "general", y=y, replications=1).attrs["caption"]
    )
    model = {"model": ni.conjugate_model, "model_args": data}
    model["model_kwargs"] = {"prior_precision": 20.0}
    shrunk = ni.immerse(samples(y), **model)
    with pytest.raises(ValueError, match="refit="):
        ni.check_coverage(shrunk, calibration="debiased", **model)
    own = ni.check_coverage(shrunk, calibration="debiased", refit=samples, replications=5, **model)
    assert own["coverage"].iloc[0] < 0.5


def test_a_numpyro_model_supplies_the_rows(data):
    X, y = data
    result = fit(X, y)
    by_model = ni.check_coverage(result, model=ni.conjugate_model, model_args=data, replications=2)
    pd.testing.assert_frame_equal(by_model, ni.check_coverage(result, X, replications=2), rtol=1e-4)


def test_a_check_resumes_from_the_same_analysis_made_again(data, tmp_path):
    X, y = data
    ni.check_coverage(fit(X, y), X, replications=2, checkpoint=tmp_path)
    resumed = ni.check_coverage(fit(X, y), X, replications=3, checkpoint=tmp_path)
    pd.testing.assert_frame_equal(resumed, ni.check_coverage(fit(X, y), X, replications=3))
    with pytest.raises(ValueError, match="different study"):
        ni.check_coverage(fit(X, y, lam=0.1), X, replications=3, checkpoint=tmp_path)


def test_bad_input_is_refused(data):
    X, y = data
    result = fit(X, y)
    alone = ni.immerse(bare(ni.sample_conjugate(X, y, **SAMPLING)), coefficients="beta")
    clustered = fit(X, y, cluster=np.arange(80) // 4)
    for arguments, options, message in [
        ((ni.sample_conjugate(X, y), X), {}, "not a result of immerse"),
        ((alone, X), {}, "no reference"),
        ((clustered, X), {}, "cluster="),
        ((result, X[:-1]), {}, "79 rows"),
        ((result,), {}, "X is missing"),
        ((result, X + 1), {}, "not the design"),
        ((result, X), {"calibration": "best"}, "Unknown calibration"),
        ((result, X), {"truth": "lasso"}, "truth must be"),
        ((result, X), {"truth": [1]}, "each of the 4"),
        ((result, X), {"truth": {"age": 1}}, "truth names 'age'"),
        ((result, X), {"errors": "wild"}, "errors must be"),
        ((result, X), {"draws": 0}, "draws must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            ni.check_coverage(*arguments, **options)
