"""Labelled things are paired by label or refused, whatever their order.

Each case takes a `mix`, which it applies to one axis of one input. The answer must not change.
"""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fits import trace_of
from matplotlib.figure import Figure

import numpyro_immersion as ni
from numpyro_immersion.traces.containers import Groups, unpack

# So few draws leave some rows' importance weights unreliable, in any order.
pytestmark = pytest.mark.filterwarnings("ignore:Importance sampling is unreliable")

N, SHORT, RNG = 60, {"draws": 40, "chains": 2}, np.random.default_rng(5)
ROWS = pd.Index([f"r{k}" for k in RNG.permutation(N)], name="row")
X = pd.DataFrame(RNG.normal(1, 1, (N, 4)) * [1, 3, 0.2, 9], ROWS, list("dacb"))
X = X.rename_axis(columns="feature")
TRUTH = pd.Series([1.0, 0.1, 3.0, 0.0], X.columns)
Y = X @ TRUTH + RNG.normal(size=N)
WEIGHTS, OFFSET = (pd.Series(RNG.uniform(0.5, 2, N), ROWS) for _ in range(2))
TRIALS, FOLDS = pd.Series(RNG.integers(3, 9, N), ROWS), pd.Series(RNG.integers(0, 3, N), ROWS)
SUCCESSES = pd.Series(RNG.binomial(TRIALS, 1 / (1 + np.exp(2 - X["d"] - OFFSET))), ROWS)
CLUSTERS = pd.Series(RNG.integers(0, 15, N), ROWS)
FACTORS = pd.Series([0.0, 1.0, 2.0, 4.0], X.columns)
GROUPS = pd.Series(["u", "v", "v", "w"], X.columns)


def numbers(answer):
    """Any answer as a flat array, in the order of its labels."""
    if hasattr(answer, "posterior"):
        return numbers(ni.summary(answer))
    if isinstance(answer, ni.SufficientStats):
        folds = [fold.mean[-1] for fold in answer.folds]
        return np.r_[answer.n, np.sort(answer.matrix.ravel()), folds]
    if hasattr(answer, "n_data_points"):
        return np.array([answer.se, answer.elpd if hasattr(answer, "elpd") else answer.elpd_loo])
    if hasattr(answer, "get_figure"):
        points = [np.ravel(line.get_xydata()) for line in answer.lines]
        points += [np.ravel(patch.get_bbox()) for patch in answer.patches if hasattr(patch, "xy")]
        points += [path.vertices.ravel() for c in answer.collections for path in c.get_paths()]
        points += [np.ravel(c.get_offsets()) for c in answer.collections]
        return np.concatenate(points).astype(float)
    if isinstance(answer, xr.Dataset | xr.DataArray):
        answer = answer.sortby([dim for dim in answer.dims if dim in answer.indexes])
        arrays = answer.values() if isinstance(answer, xr.Dataset) else [answer]
        return np.concatenate([a.values.ravel() for a in arrays if a.dtype.kind in "fiub"])
    if isinstance(answer, pd.DataFrame):
        table = pd.DataFrame(answer).drop(columns=ORDERED, errors="ignore")
        return table.select_dtypes(["number", "bool"]).sort_index().to_numpy(float).ravel()
    return np.ravel(answer.sort_index() if isinstance(answer, pd.Series) else answer)


# These depend on the order of the draws, and so may change with it.
ORDERED = ["mcse_mean", "mcse_inclusion", "ess_bulk", "r_hat"]


class Mix:
    """Permutes an axis; or with `drop`, also loses one label. Without a seed it does nothing."""

    def __init__(self, seed=None, drop=False, as_xarray=False):
        self.rng = None if seed is None else np.random.default_rng(seed)
        self.drop, self.as_xarray = drop, as_xarray

    def order(self, size):
        order = np.arange(size)
        while self.rng is not None and (order == np.arange(size)).all():
            order = self.rng.permutation(size)
        return order[: size - self.drop]

    def __call__(self, values, axis=0):
        if isinstance(axis, str):
            sizes = values.sizes if isinstance(values, xr.DataArray) else values.posterior.sizes
            return values.isel(**{axis: self.order(sizes[axis])})
        values = values.take(self.order(values.shape[axis]), axis=axis)
        return xr.DataArray(values) if self.as_xarray else values


def conjugate(predictors=X, y=Y, **options):
    return ni.sample_conjugate(predictors, y, **SHORT, **options)


DENSE, WEIGHTED = conjugate(log_likelihood=True), conjugate(weights=WEIGHTS, log_likelihood=True)
RESULT = ni.immerse(DENSE, X)


def foreign():
    """The same draws as another library would hand them over, with labels on the rows."""
    observed = xr.Dataset({"y": xr.DataArray(Y)})
    return Groups({"posterior": unpack(DENSE)["posterior"], "observed_data": observed}).pack()


def binomial(y=SUCCESSES, trials=TRIALS, offset=OFFSET, predictors=X):
    return ni.sample_glm(predictors, y, "binomial", trials=trials, offset=offset, **SHORT)


def log_density(model, *data, **options):
    from numpyro.infer.util import log_density

    values = {"beta": TRUTH.values / 9, "intercept": 0.1, "sigma": 1.0}
    return float(log_density(model, data, options, values)[0])


def fit(predictors, y, **columns):
    return conjugate(predictors, y, **columns)


def axes():
    return Figure().subplots()


def project(theta=TRUTH, gram=None, **options):
    return np.asarray(ni.project(theta, X.corr() if gram is None else gram, 0.3, **options))


SELECTIVE = ni.selective.intervals(X, Y)
FEW = {"replications": 2, "draws": 40, "progressbar": False}

# Inputs that must all have every label: a permutation changes nothing, and a subset is refused.
INPUTS = {
    "sample_conjugate y": lambda mix: conjugate(X, mix(Y)),
    "sample_conjugate rows": lambda mix: conjugate(mix(X), Y, weights=WEIGHTS),
    "sample_conjugate weights": lambda mix: conjugate(weights=mix(WEIGHTS)),
    "sample_glm y": lambda mix: binomial(y=mix(SUCCESSES)),
    "sample_glm trials": lambda mix: binomial(trials=mix(TRIALS)),
    "sample_glm offset": lambda mix: binomial(offset=mix(OFFSET)),
    "conjugate_model y": lambda mix: log_density(ni.conjugate_model, X, mix(Y)),
    "sufficient_stats y": lambda mix: ni.sufficient_stats(X, mix(Y)),
    "sufficient_stats weights": lambda mix: ni.sufficient_stats(X, Y, weights=mix(WEIGHTS)),
    "sufficient_stats folds": lambda mix: ni.sufficient_stats(X, Y, folds=mix(FOLDS)),
    "sufficient_stats chunks": lambda mix: ni.sufficient_stats(
        [(X[:30], Y[:30]), (mix(X[30:], 1), mix(Y[30:]))]
    ),
    "SufficientStats sum": lambda mix: (
        ni.sufficient_stats(X[:30], Y[:30]) + ni.sufficient_stats(mix(X[30:], 1), Y[30:])
    ),
    "immerse columns": lambda mix: ni.immerse(DENSE, mix(X, 1)),
    "immerse statistics": lambda mix: ni.immerse(DENSE, ni.sufficient_stats(mix(X, 1), Y)),
    "immerse features": lambda mix: ni.immerse(mix(DENSE, "feature"), X),
    "immerse rows": lambda mix: ni.immerse(WEIGHTED, mix(X)),
    "immerse rows, folds": lambda mix: ni.immerse(DENSE, mix(X), lam="cv", folds=FOLDS),
    "immerse rows of a GLM": lambda mix: ni.immerse(binomial(), mix(X)),
    "immerse y": lambda mix: ni.immerse(DENSE, X, y=mix(Y)),
    "immerse weights": lambda mix: ni.immerse(WEIGHTED, X, weights=mix(WEIGHTS)),
    "immerse offset": lambda mix: ni.immerse(binomial(), X, offset=mix(OFFSET)),
    "immerse trials": lambda mix: ni.immerse(binomial(), X, trials=mix(TRIALS)),
    "immerse cluster": lambda mix: ni.immerse(DENSE, X, cluster=mix(CLUSTERS)),
    "immerse folds": lambda mix: ni.immerse(DENSE, X, lam="cv", folds=mix(FOLDS)),
    "immerse foreign columns": lambda mix: ni.immerse(foreign(), mix(X, 1), family="gaussian"),
    "immerse foreign rows": lambda mix: ni.immerse(
        foreign(), mix(X), family="gaussian", lam="cv", folds=FOLDS
    ),
    "immerse foreign rows, arrays": lambda mix: ni.immerse(
        foreign(), rows := mix(X), family="gaussian", cluster=CLUSTERS[labels(rows)].values
    ),
    "submodels columns": lambda mix: ni.submodels(DENSE, mix(X, 1)),
    "submodels folds": lambda mix: ni.submodels(DENSE, X, folds=mix(FOLDS)),
    "predict columns": lambda mix: ni.predict(DENSE, mix(X, 1))["mu"],
    "predict features": lambda mix: ni.predict(mix(RESULT, "feature"), X)["mu"],
    "predict offset": lambda mix: ni.predict(RESULT, X, offset=mix(OFFSET))["mu"],
    "predict weights": lambda mix: ni.predict(RESULT, X, weights=mix(WEIGHTS)),
    "predict trials": lambda mix: ni.predict(binomial(), X, offset=0, trials=mix(TRIALS)),
    "inclusion_path features": lambda mix: ni.inclusion_path(mix(RESULT, "feature"), 3),
    "plot_path features": lambda mix: ni.plot_path(mix(RESULT, "feature"), 3, ax=axes()),
    "loo rows": lambda mix: ni.loo(ni.immerse(DENSE, mix(X)), DENSE),
    "loo dense draws": lambda mix: ni.loo(RESULT, mix(DENSE, "draw")),
    "loo dense rows": lambda mix: ni.loo(RESULT, DENSE.isel(obs=mix.order(N))),
    "kfold y": lambda mix: ni.kfold(fit, X, mix(Y), folds=2),
    "kfold folds": lambda mix: ni.kfold(fit, X, Y, folds=mix(FOLDS)),
    "kfold weights": lambda mix: ni.kfold(fit, X, Y, folds=2, weights=mix(WEIGHTS)),
    "check_coverage columns": lambda mix: ni.check_coverage(RESULT, mix(X, 1), **FEW),
    "compare y": lambda mix: ni.compare(
        X, mix(Y), ["least_squares"], folds=None, draws=40
    ).side_by_side("estimate"),
    "project gram": lambda mix: project(gram=mix(mix(X.corr(), 1)) if not mix.as_xarray else None),
    "project penalty_factor": lambda mix: project(penalty_factor=mix(FACTORS)),
    "project groups": lambda mix: project(groups=mix(GROUPS)),
    "glm_model y": lambda mix: log_density(ni.glm_model, X, mix(SUCCESSES), family="poisson"),
    "baselines y": lambda mix: ni.baselines.least_squares(X, mix(Y), **SHORT),
    "baselines bootstrap": lambda mix: ni.baselines.bootstrap_lasso(
        X, mix(Y), folds=mix(FOLDS), **SHORT
    ),
    "selective y": lambda mix: ni.selective.intervals(X, mix(Y)),
    "selective true_values": lambda mix: ni.selective.true_values(
        SELECTIVE, mix(X, 1), mix(X @ TRUTH)
    ),
    "studies truth": lambda mix: ni.studies.run(
        {"one": ni.studies.Setting(X, mix(TRUTH))}, ["least_squares"], 2, progressbar=False
    )["mean_length"],
}
# Here a subset is a question of its own, so only permutations apply.
PERMUTED = {
    "sample_conjugate columns": lambda mix: conjugate(mix(X, 1)),
    "sample_glm columns": lambda mix: binomial(predictors=mix(X, 1)),
    "immerse draws": lambda mix: ni.immerse(mix(DENSE, "draw"), X),
    "immerse penalty_factor": lambda mix: ni.immerse(DENSE, X, lam=1, penalty_factor=mix(FACTORS)),
    "immerse groups": lambda mix: ni.immerse(DENSE, X, lam=1, groups=mix(GROUPS)),
    "intervals contrasts": lambda mix: ni.intervals(RESULT, contrasts=mix(FACTORS)),
    "credible_region point": lambda mix: [
        ni.credible_region(RESULT).contains(mix(a)) for a in (TRUTH, TRUTH + FACTORS)
    ],
    "predict rows": lambda mix: ni.predict(RESULT, mix(X), offset=OFFSET)["mu"],
    "check_coverage truth": lambda mix: ni.check_coverage(RESULT, X, truth=mix(TRUTH), **FEW),
    "selective columns": lambda mix: ni.selective.intervals(mix(X, 1), Y),
    "selective contrasts": lambda mix: ni.selective.intervals(
        X, Y, contrasts={"one": mix(TRUTH[["d", "c"]])}
    ),
}
REPORTS = {
    "summary": lambda result: ni.summary(result),
    "summary by term": lambda result: ni.summary(result, by="term"),
    "summary general": lambda result: ni.summary(result, calibration="general"),
    "summary sharp": lambda result: ni.summary(result, calibration="sharp"),
    "intervals": lambda result: ni.intervals(result, contrasts={"d": 1, "c": -1}),
    "inclusion_probabilities": ni.inclusion_probabilities,
    "model_probabilities": lambda result: ni.model_probabilities(result)["probability"],
    "credible_region": lambda result: ni.credible_region(result, norm="ellipsoid").bounds,
    "predict": lambda result: ni.predict(result, X)["mu"],
    "inclusion_path": lambda result: ni.inclusion_path(result, 3),
    "discoveries": ni.discoveries,
    "loo": lambda result: ni.loo(result, DENSE),
    "plot_forest": lambda result: ni.plot_forest(result, ax=axes()),
    "plot_coefficient": lambda result: np.sort(
        numbers(ni.plot_coefficient(result, "a", ax=axes()))
    ),
    "plot_inclusion": lambda result: ni.plot_inclusion(result, ax=axes()),
    "plot_models": lambda result: ni.plot_models(result, 1, ax=axes()),
}
# These take no two labelled things that could meet.
UNLABELLED = """ConvergenceError ImmersionWarning credibility_level datasets limiting_coverage
penalties plot_submodels plot_tuning"""


REFUSALS = "rows|[Cc]olumns|labels|lost|draws|shape|each of|cannot be|did not come"


def labels(table):
    return table.index if isinstance(table, pd.DataFrame) else table.indexes["row"]


def assert_same(found, expected):
    expected = numbers(expected)
    assert expected.size
    np.testing.assert_allclose(numbers(found), expected, rtol=1e-5, atol=1e-6)


def test_every_public_name_has_a_case():
    tested = {name.split()[0] for name in (*INPUTS, *PERMUTED, *REPORTS)}
    assert set(ni.__all__) == tested | set(UNLABELLED.split())


@pytest.mark.parametrize("name", INPUTS | PERMUTED)
def test_the_order_of_an_input_does_not_matter(name):
    case = (INPUTS | PERMUTED)[name]
    expected = case(Mix())
    for seed, as_xarray in enumerate([False, True]):
        assert_same(case(Mix(seed, as_xarray=as_xarray)), expected)


@pytest.mark.parametrize("name", INPUTS)
def test_an_input_that_lacks_a_label_is_refused(name):
    with pytest.raises(ValueError, match=REFUSALS):
        INPUTS[name](Mix(2, drop=True))


@pytest.mark.parametrize("name", REPORTS)
def test_the_order_of_a_result_does_not_matter(name):
    expected = REPORTS[name](RESULT)
    for seed, axis in enumerate(["feature", "draw", "chain"]):
        assert_same(REPORTS[name](Mix(seed)(RESULT, axis)), expected)


@pytest.mark.parametrize("seed", range(3))
def test_a_subset_of_the_coefficients_keeps_their_numbers(seed):
    part = Mix(seed, drop=True)(RESULT, "feature")
    table, kept = ni.summary(part), part.posterior["feature"].values
    assert set(table.index) == {f"beta[{name}]" for name in kept}
    assert_same(table, ni.summary(RESULT).loc[table.index])
    for report in ni.intervals, ni.inclusion_probabilities:
        xr.testing.assert_allclose(report(part), report(RESULT).sel(feature=kept))


def test_a_group_of_a_result_is_paired_with_the_posteriors_draws():
    expected = ni.summary(RESULT, calibration="general")
    groups = unpack(RESULT)
    shuffled = groups["dense_posterior"].isel(draw=Mix(0).order(40), feature=Mix(1).order(4))
    groups.datasets["dense_posterior"] = shuffled
    pd.testing.assert_frame_equal(ni.summary(groups.pack(), calibration="general"), expected)
    groups.datasets["dense_posterior"] = shuffled.isel(draw=slice(1, None))
    with pytest.raises(ValueError, match="different draws"):
        ni.summary(groups.pack(), calibration="general")


def test_columns_that_are_numbered_are_labels_too():
    numbered = X.set_axis(range(4), axis=1)
    for fitted in numbered, numbered[[2, 0, 3, 1]], numbered.to_numpy():
        result = ni.immerse(conjugate(fitted, Y.values), numbered[[3, 1, 0, 2]])
        for new in numbered, numbered[[1, 3, 2, 0]]:
            assert_same(ni.predict(result, new)["mu"], ni.predict(RESULT, X)["mu"])


def test_an_index_that_was_reset_since_the_fit_does_no_harm():
    shuffled = Mix(0)(X.reset_index(drop=True))
    dense, reset = conjugate(shuffled, Y.values[shuffled.index]), shuffled.reset_index(drop=True)
    assert_same(ni.immerse(dense, reset), RESULT)


def test_repeated_labels_in_another_order_are_refused():
    rows = pd.Index(np.arange(N) // 2)
    assert_same(conjugate(X.set_axis(rows), Y.set_axis(rows)), DENSE)
    with pytest.raises(ValueError, match="cannot be paired"):
        conjugate(X.set_axis(rows), Y.set_axis(rows)[::-1])


@pytest.mark.parametrize("origin", [0, 1])
def test_group_numbers_are_read_one_way_in_every_call(origin):
    """ArviZ numbers a dimension from `data.index_origin`."""
    site = np.arange(N) % 3
    parts = [conjugate(X[site == k], Y[site == k]).posterior for k in range(3)]
    samples = {
        name: np.stack([part[name].values.reshape(80, -1) for part in parts], 1).squeeze()
        for name in ("beta", "intercept", "sigma")
    }
    dims = {"beta": ("site", "feature"), "intercept": ("site",), "sigma": ("site",)}
    coords = {"feature": list(X), "site": np.arange(3) + origin}
    trace = trace_of(samples, Y.values, dims=dims, coords=coords)
    for index in pd.Series(site, ROWS), pd.Series(site + origin, ROWS):
        result = ni.immerse(trace, X, index=Mix(0)(index), family="gaussian")
        expected = result.posterior["beta"].values[:, :, 1] @ X[site == 1].values.T
        expected += result.posterior["intercept"].values[:, :, 1:2]
        for own in result, Mix(0)(result, "site"):
            found = ni.predict(own, X[site == 1], index=index[site == 1])["mu"]
            np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(N),
        pd.date_range("2020", periods=N, tz="UTC"),
        pd.MultiIndex.from_product([range(N // 2), ["left", "right"]]),
    ],
)
def test_a_saved_fit_knows_its_rows_by_any_kind_of_label(index, tmp_path):
    predictors = X.set_axis(index)
    conjugate(predictors, Y.values, weights=WEIGHTS.values).to_netcdf(tmp_path / "dense.nc")
    reopened = az.from_netcdf(tmp_path / "dense.nc")
    assert_same(ni.immerse(reopened, Mix(0)(predictors)), ni.immerse(WEIGHTED, X))
