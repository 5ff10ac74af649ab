"""`compare`, and the registry of methods behind it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import numpyro_immersion as ni
from numpyro_immersion.comparison.fits import as_fit
from numpyro_immersion.comparison.folds import split_rows
from numpyro_immersion.comparison.methods import Named, Task
from numpyro_immersion.design.tables import read_table
from numpyro_immersion.errors import caution
from numpyro_immersion.result import fitted_trace

FOLDS = np.arange(442) % 3
SELECTIVE = ["polyhedral", "polyhedral_signs", "umau", "split", "randomized", "fission", "posi"]


@pytest.fixture(scope="module")
def default():
    return ni.compare(*ni.datasets.diabetes(), folds=FOLDS, draws=1600)


def test_the_tables(default, diabetes):
    methods = ["immersion", "horseshoe", "bayesian_lasso", "bootstrap_lasso", "least_squares"]
    assert list(default.coefficients.index) == [(m, f) for m in methods for f in diabetes[0]]
    assert default.methods.notna().all(axis=None)
    assert (default.coefficients["target"] == "full model").all()
    assert default.side_by_side("selected").loc["bmi"].all()
    assert list(default.side_by_side("length").mean()) == pytest.approx(
        list(default.methods["mean_length"])
    )
    own = ni.summary(default.results["immersion"])
    for column in "estimate", "lower", "upper", "inclusion", "selected":
        np.testing.assert_array_equal(default.coefficients.loc["immersion", column], own[column])
    lasso = default.coefficients.loc["bootstrap_lasso"]
    assert lasso["selected"].equals(lasso["estimate"] != 0)


def test_least_squares_has_its_closed_forms(default, diabetes):
    X, y = np.c_[np.ones(442), diabetes[0]], diabetes[1].to_numpy()

    def fit(rows):
        beta, (squares,), *_ = np.linalg.lstsq(X[rows], y[rows])
        df = rows.sum() - 11
        return beta, squares / df, df, np.linalg.inv(X[rows].T @ X[rows])

    beta, variance, df, inverse = fit(FOLDS >= 0)
    bounds = stats.t.interval(0.95, df, beta, np.sqrt(variance * inverse.diagonal()))
    table = default.coefficients.loc["least_squares"]
    np.testing.assert_allclose(table[["lower", "upper"]].T, np.array(bounds)[:, 1:], rtol=1e-7)

    errors, scores = np.empty((2, 442))
    for new in (k == FOLDS for k in range(3)):
        beta, variance, df, inverse = fit(~new)
        scale = np.sqrt(variance * (1 + (X[new] @ inverse * X[new]).sum(axis=1)))
        errors[new] = (y[new] - X[new] @ beta) ** 2
        scores[new] = stats.t.logpdf(y[new], df, X[new] @ beta, scale)
    row = default.methods.loc["least_squares"]
    assert [row["mse"], row["mse_se"]] == pytest.approx([errors.mean(), stats.sem(errors)])
    assert row["log_score"] == pytest.approx(scores.mean(), abs=0.002)
    assert row["log_score_se"] == pytest.approx(stats.sem(scores), rel=0.02)


def test_differences_are_paired(default):
    table = default.methods
    np.testing.assert_allclose(table["mse_diff"], table["mse"] - table["mse"].min(), atol=1e-8)
    assert table["log_score_diff"].max() == 0
    assert (table["mse_diff_se"] < table["mse_se"] / 4).all()


def test_units_rescale_the_answer_and_nothing_else(diabetes):
    (X, y), methods = diabetes, ["immersion", "bootstrap_lasso", "polyhedral", "split"]
    before, after = (
        ni.compare(X.assign(bmi=X["bmi"] * k), y * c, methods, folds=2, draws=200)
        for k, c in [(1, 1), (1e6, 1000)]
    )
    columns = ["estimate", "lower", "upper"]
    factors = np.tile(np.where(X.columns == "bmi", 1e-3, 1e3), len(methods))[:, None]
    np.testing.assert_allclose(
        after.coefficients[columns] / factors, before.coefficients[columns], atol=1e-4
    )
    assert after.coefficients["selected"].equals(before.coefficients["selected"])
    np.testing.assert_allclose(after.methods["mse"], 1e6 * before.methods["mse"], rtol=1e-6)
    np.testing.assert_allclose(
        after.methods["log_score"], before.methods["log_score"] - np.log(1e3)
    )


def test_functions_see_only_training_rows_and_traces_get_no_scores(diabetes):
    (X, y), seen = diabetes, []

    def mine(X, y):
        seen.append(list(X.index))
        return ni.sample_conjugate(X, y, draws=100)

    reversed_trace = ni.sample_conjugate(X.iloc[:, ::-1], y, draws=100)
    foreign = {k: v.values[0] for k, v in mine(X, y).posterior.data_vars.items()}
    methods = {"mine": mine, "fitted": reversed_trace, "foreign": foreign}
    shuffled = pd.Series(FOLDS, X.index).sample(frac=1, random_state=0)
    result = ni.compare(X, y, methods, folds=shuffled)
    assert sorted(seen[2:]) == sorted(list(X.index[k != FOLDS]) for k in range(3))
    assert list(result.methods["mse"].notna()) == [True, False, False]
    assert result.results["fitted"] is reversed_trace
    estimates = result.side_by_side()
    np.testing.assert_allclose(estimates["fitted"], estimates["mine"])
    np.testing.assert_allclose(estimates["foreign"], foreign["beta"].mean(axis=0))


def test_penalties_by_name_and_by_object(diabetes):
    methods = {"name": "Immersion MCP", "object": ni.penalties.MCP(), "lasso": "immersion"}
    result = ni.compare(*diabetes, methods, folds=None, draws=200)
    estimates = result.side_by_side()
    assert estimates["name"].equals(estimates["object"])
    assert not estimates["name"].equals(estimates["lasso"])
    assert "mse" not in repr(result)


def test_selective_methods_state_their_target(diabetes):
    result = ni.compare(*diabetes, SELECTIVE, coverage=0.9, folds=None)
    table = result.coefficients
    assert (table["target"] == "selected model").all()
    assert table["lower"].notna().equals(table["selected"])
    direct = ni.selective.intervals(*diabetes, method="split", coverage=0.9)
    np.testing.assert_array_equal(table.loc["split", "upper"].dropna(), direct["upper"])
    assert "split (s)" in repr(result)
    assert "in the model that this method selected" in repr(result)


def test_a_selective_method_predicts_from_its_refit_and_knows_its_target(diabetes, rng):
    (X, y), beta = diabetes, rng.normal(size=10)
    task = Task(X, y.to_numpy())
    fit = as_fit(Named("polyhedral")(task), task)
    selected = fit.table()["selected"].to_numpy()
    design = np.c_[np.ones(442), X.loc[:, selected]]
    residuals = y - design @ np.linalg.lstsq(design, y)[0]
    np.testing.assert_allclose(fit.score(X, y).squared_error, residuals**2, rtol=1e-6)
    target = np.linalg.lstsq(design, X @ beta)[0][1:]
    np.testing.assert_allclose(fit.true_values(beta)[selected], target)

    nothing = ni.compare(X, rng.normal(size=442), "polyhedral", folds=2)
    assert nothing.methods.loc["polyhedral", "size"] == 0
    assert nothing.methods.loc["polyhedral", "mse"] == pytest.approx(1, abs=0.2)
    assert "nan" not in repr(nothing).lower()


def test_rare_dummies_and_levels_survive_the_folds(diabetes):
    X, y = diabetes
    X = X[["bmi"]].assign(rare=X.index == 3, most=X.index != 7, site=["a"] + ["b", "c", "d"] * 147)
    result = ni.compare(X, y, "least_squares", folds=FOLDS, draws=100)
    assert result.methods["mse"].between(3800, 4100).all()
    for fold in split_rows(X, read_table(X), y.to_numpy(), FOLDS):
        assert fold.X.nunique().min() > 1
        assert set(fold.X_new["site"]) <= set(fold.X["site"])


def test_cautions_and_failures_name_the_method_once(diabetes):
    def noisy(X, y):
        caution(f"Only {len(y)} rows.")
        return ni.sample_conjugate(X, y, draws=10)

    def fragile(X, y):
        return ni.sample_conjugate(X, y, draws=10 if len(y) == 442 else 0)

    with pytest.warns(ni.ImmersionWarning) as caught:
        result = ni.compare(*diabetes, {"noisy": noisy, "fragile": fragile}, folds=FOLDS)
    assert [str(warning.message) for warning in caught] == result.notes
    assert result.notes[:2] == ["noisy: Only 442 rows.", "noisy in 3 folds: Only 294 rows."]
    assert result.notes[2].startswith("fragile in a fold: It failed")
    assert list(result.methods["mse"].notna()) == [True, False]
    assert result.notes[0] in repr(result)


def test_it_prints_briefly_and_keeps_names_as_text(default, rng):
    assert max(map(len, repr(default).splitlines())) <= 110
    X = pd.DataFrame(rng.normal(size=(100, 40))).add_prefix("<b>x")
    result = ni.compare(X, X["<b>x39"] + rng.normal(size=100), "least_squares", draws=40)
    assert "<b>x39" in repr(result)
    assert "15 less often selected features" in repr(result)
    assert "<b>" not in result._repr_html_()


def test_a_fit_with_almost_no_noise_gets_the_score_of_its_predictive_law(rng):
    """Its draws' own densities are spikes, which a new y falls between."""
    X = rng.normal(size=(200, 20))
    y = rng.normal(size=200) * np.linalg.norm(X, axis=1)
    samples = {"beta": rng.normal(size=(250, 4, 20)), "sigma": np.full((250, 4), 1e-3)}
    trace = fitted_trace(
        "spikes", samples, ni.sufficient_stats(X, y), estimate={"beta": np.zeros(20)}
    )
    scores = as_fit(trace, Task(X, y)).score(X, y).log_score
    expected = stats.norm.logpdf(y, 0, np.linalg.norm(X, axis=1))
    assert scores.mean() == pytest.approx(expected.mean(), abs=0.02)


def test_bad_methods(diabetes):
    X, y = diabetes
    other = ni.sample_conjugate(X.add_prefix("other_"), y, draws=10)
    for methods, message in [
        (["horseshoe", "ridge"], "Unknown method 'ridge'.*'posi'"),
        ([], "at least one"),
        (["split", "split"], "each once"),
        ([other], "needs a label"),
        (other, "needs a label"),
        ({"other": other}, "Pass the X that it was fitted to"),
        ({"table": ni.summary(other)}, "must come from selective.intervals"),
        ({"table": ni.selective.intervals(X, y, coverage=0.9)}, "same coverage"),
    ]:
        with pytest.raises(ValueError, match=message):
            ni.compare(X, y, methods)
