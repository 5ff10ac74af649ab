"""Cross-validation of results, and ArviZ's predictive tools on them."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars
import pytest
from fits import Simulated, laplace, log_density, trace_of
from scipy import sparse, special, stats

import numpyro_immersion as ni

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")
# Draws in each chain, for the Monte Carlo error of the most outlying row.
MANY = 5000
# For each family: its dispersion's name and true value, and the law of y.
DISPERSED = {
    "gaussian": ("sigma", 0.4, stats.norm),
    "lognormal": ("sigma", 0.4, lambda eta, v: stats.lognorm(v, scale=np.exp(eta))),
    "student_t": ("sigma", 0.4, lambda eta, v: stats.t(8, eta, v)),
    "gamma": ("alpha", 6, lambda eta, v: stats.gamma(v, scale=np.exp(eta) / v)),
    "negative_binomial": ("alpha", 8, lambda eta, v: stats.nbinom(v, v / (v + np.exp(eta)))),
    "weibull": ("alpha", 3, lambda eta, v: stats.weibull_min(v, scale=np.exp(eta))),
    "beta": ("kappa", 25, lambda e, v: stats.beta(v * special.expit(e), v * special.expit(-e))),
}


def pointwise(score):
    return (score.elpd_i if hasattr(score, "elpd_i") else score.loo_i).values


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 4))
    y = X[:, 0] + rng.normal(size=100)
    return X, y, ni.sample_conjugate(X, y, draws=250, log_likelihood=True)


def exact_scores(X, y, folds):
    """The Student-t predictive density of least squares, fitted without each fold."""
    design, scores = np.column_stack([np.ones(len(X)), X]), np.empty(len(y))
    for out in folds == np.unique(folds)[:, None]:
        fit, (error,), *_ = np.linalg.lstsq(design[~out], y[~out])
        df = (~out).sum() - design.shape[1]
        leverage = (design[out] @ np.linalg.inv(design[~out].T @ design[~out]) * design[out]).sum(1)
        scores[out] = stats.t(df, design[out] @ fit, np.sqrt(error / df * (1 + leverage))).logpdf(
            y[out]
        )
    return scores


def analysis(lam, draws=200):
    return lambda X, y: ni.immerse(ni.sample_conjugate(X, y, draws=draws), X, lam=lam)


def test_at_lam_zero_both_are_the_closed_form(problem):
    X, y, _ = problem
    dense = ni.sample_conjugate(X, y, draws=MANY, log_likelihood=True)
    score = ni.loo(ni.immerse(dense, X, lam=0), dense)
    np.testing.assert_allclose(pointwise(score), exact_scores(X, y, np.arange(100)), atol=0.06)
    np.testing.assert_allclose(pointwise(score), pointwise(az.loo(dense, pointwise=True, reff=1.0)))
    folds = np.arange(100) % 4
    score = ni.kfold(analysis(0, MANY), X, y, folds=folds)
    np.testing.assert_allclose(pointwise(score), exact_scores(X, y, folds), atol=0.06)


def test_loo_weighs_projected_draws_as_the_dense_posterior_without_the_row(problem):
    X, y, _ = problem
    dense = ni.sample_conjugate(X, y, draws=MANY, log_likelihood=True)
    result = ni.immerse(dense, X, lam=0.3)
    score = pointwise(ni.loo(result, dense))
    for row in np.argsort(score)[:3]:
        rest = np.arange(100) != row
        refit = ni.sample_conjugate(X[rest], y[rest], draws=MANY)
        samples = {
            name: np.concatenate(refit["posterior"][name].values)
            for name in refit["posterior"].data_vars
        }
        # The same map as before: that of all rows.
        mean = ni.predict(ni.immerse(samples, X, lam=0.3), X[[row]]).mu.values.ravel()
        exact = np.log(stats.norm(mean, samples["sigma"]).pdf(y[row]).mean())
        assert score[row] == pytest.approx(exact, abs=0.08)


def test_compare_takes_results_and_both_scores(problem):
    X, y, dense = problem
    results = {"empty": ni.immerse(dense, X, lam=9), "sparse": ni.immerse(dense, X)}
    by_loo = {name: ni.loo(result, dense) for name, result in results.items()}
    by_folds = {n: ni.kfold(analysis(lam), X, y, folds=3) for n, lam in zip(results, [9, "auto"])}
    for scores in results, by_loo, by_folds:
        assert list(az.compare(scores).index) == ["sparse", "empty"]
    for score in by_loo["sparse"], by_folds["sparse"]:
        assert f"{pointwise(score).sum():.2f}" in str(score)


def test_predictive_plots(problem):
    X, _, dense = problem
    result = ni.immerse(dense, X, posterior_predictive=True)
    if hasattr(az, "plot_ppc"):
        az.plot_ppc(result, num_pp_samples=5)
        az.plot_loo_pit(result, y="y")
    else:
        az.plot_ppc_dist(result, num_samples=5)
        az.plot_loo_pit(result)
    assert len(plt.get_fignums()) >= 2
    plt.close("all")


def test_loo_says_when_it_cannot_be_trusted(problem):
    X, y, dense = problem
    few = ni.sample_conjugate(X[:7], y[:7], log_likelihood=True)
    with pytest.warns(ni.ImmersionWarning, match="Use kfold"):
        assert ni.loo(ni.immerse(few, X[:7]), few).warning
    with pytest.raises(ValueError, match="did not come from"):
        ni.loo(
            ni.immerse(dense, X), ni.sample_conjugate(X, y, draws=250, seed=1, log_likelihood=True)
        )
    with pytest.raises(ValueError, match="log_likelihood=True"):
        ni.loo(ni.immerse(dense, X, log_likelihood=False), dense)


@pytest.mark.parametrize("with_model", [False, True])
def test_kfold_splits_the_columns_with_the_rows(with_model):
    data, sizes = Simulated("binomial", n=60), []

    def model(X, offset, trials):
        beta = numpyro.sample("beta", dist.Normal().expand([4]))
        eta = numpyro.sample("alpha", dist.Normal()) + X @ beta + offset
        numpyro.sample("y", dist.Binomial(trials, logits=eta))

    # The same draws for every fold, so that the right scores are known.
    result = ni.immerse(trace_of(data.samples, data.y), data.X, lam=0, **data.described)

    def fit(X, y, offset, trials):
        sizes.append(len(X))
        np.testing.assert_array_equal(trials, data.trials[np.isin(data.offset, offset)])
        return (result, model) if with_model else result

    score = ni.kfold(fit, data.X, data.y, folds=2, **data.rows)
    expected = special.logsumexp(log_density(data.law(data.samples), data.y), axis=0, b=1 / 200)
    np.testing.assert_allclose(pointwise(score), expected)
    assert sizes == [60, 30, 30]


def test_kfold_refuses_rows_that_do_not_pair(problem):
    X, y, _ = problem
    with pytest.raises(ValueError, match="one value for each"):
        ni.kfold(analysis(0), X, y, offset=y[1:])
    with pytest.raises(ValueError, match="different indexes"):
        ni.kfold(analysis(0), pd.DataFrame(X).add_prefix("x"), pd.Series(y, index=range(1, 101)))
    with pytest.raises(ValueError, match="folds must"):
        ni.kfold(analysis(0), X, y, folds=1)


def test_kfold_predicts_a_rare_level_as_the_most_common(diabetes):
    X, y = diabetes
    site = np.where(X.index % 4, "north", "east")

    def fit(X, y):
        return ni.sample_conjugate(X, y, draws=20)

    rare, common = (
        ni.kfold(fit, X.assign(site=[first, *site[1:]]), y, folds=2) for first in ("west", "north")
    )
    scores = [s.elpd_i if hasattr(s, "elpd_i") else s.loo_i for s in (rare, common)]
    assert scores[0][0] == scores[1][0]


def test_loo_with_a_row_of_weight_zero(problem):
    X, y, _ = problem
    weights = np.r_[0.0, np.ones(99)]
    dense = ni.sample_conjugate(X, y, weights=weights, draws=MANY, chains=1, log_likelihood=True)
    score = pointwise(ni.loo(ni.immerse(dense, X, lam=0), dense))
    assert score[0] == pytest.approx(0, abs=1e-9)
    np.testing.assert_allclose(score[1:], exact_scores(X[1:], y[1:], np.arange(99)), atol=0.1)


def test_kfold_takes_a_sparse_matrix(problem):
    X, y, _ = problem
    scores = [ni.kfold(analysis(0.1, 20), given, y, folds=2) for given in (X, sparse.csr_array(X))]
    np.testing.assert_allclose(*map(pointwise, scores), atol=1e-5)


def test_new_rows_need_only_the_columns_in_use_and_come_in_any_table(diabetes, diabetes_dense):
    X, used = diabetes[0], ["ltg", "bmi"]
    result = ni.immerse(diabetes_dense, X, terms=used)
    posterior, new = result["posterior"], X.loc[:2, used]
    expected = (
        posterior["intercept"].values[..., None] + posterior["beta"].values @ X[:3].to_numpy().T
    )
    for table in new, new.to_dict("list"), polars.DataFrame(new.to_dict("list")).lazy():
        np.testing.assert_allclose(ni.predict(result, table).mu, expected)
    np.testing.assert_allclose(ni.predict(result, new.iloc[0].to_dict()).mu, expected[..., :1])
    with pytest.raises(ValueError, match="'bmi'"):
        ni.predict(result, new[["ltg"]])


@pytest.mark.slow
@pytest.mark.parametrize("family", DISPERSED)
def test_prediction_intervals_of_a_submodel_take_up_what_it_drops(family):
    rng, covered = np.random.default_rng(0), []
    parameter, value, law = DISPERSED[family]
    level = 0 if family == "beta" else 3
    for _ in range(4):
        X = rng.normal(size=(1500, 4))
        y = law(level + X @ np.full(4, 0.4), value).rvs(random_state=rng)

        def log_posterior(v, X=X[:500], y=y[:500]):
            return log_density(law(level + v[0] + X @ v[1:5], np.exp(v[5])), y).sum()

        with np.errstate(all="ignore"):
            v = laplace(log_posterior, 6, rng, 400)
        samples = {"intercept": level + v[:, 0], "beta": v[:, 1:5], parameter: np.exp(v[:, 5])}
        described = {
            "family": family,
            "family_parameters": {"nu": 8} if family == "student_t" else None,
        }
        result = ni.immerse(trace_of(samples, y[:500]), X[:500], terms=[0, 1], **described)
        drawn = np.concatenate(ni.predict(result, X[500:]).y.values)
        # Ties among counts are broken at random.
        ranks = (drawn < y[500:]).sum(0) + rng.random(1000) * ((drawn == y[500:]).sum(0) + 1)
        covered.append(np.mean(abs(ranks / 401 - 0.5) < 0.475))
    print(f"{family}: {np.mean(covered):.3f} of new rows covered")
    assert 0.93 <= np.mean(covered) <= 0.97
