"""Cross-validation of results, and ArviZ's predictive tools on them."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from fits import Simulated, log_density, trace_of
from scipy import special, stats

import numpyro_immersion as ni

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")
# Draws in each chain, for the Monte Carlo error of the most outlying row.
MANY = 5000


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
