"""Data as users bring it: untidy, degenerate or wrong."""

import re

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import numpyro_immersion as ni


def assert_same(left, right, atol=1e-4):
    np.testing.assert_allclose(left.astype(float), right.astype(float), atol=atol)


@pytest.fixture
def players(rng):
    frame = pd.DataFrame(
        {
            "hits": rng.normal(100, 30, 120),
            "league": rng.choice(["east", "north", "west"], 120),
            "position": pd.Categorical(rng.choice([3, 1, 2], 120), [3, 1, 2, 9]),
            "rookie": rng.random(120) < 0.3,
        }
    )
    return frame, frame["hits"] / 20 + 1.5 * (frame["league"] == "west") + rng.normal(size=120)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.iloc[:, ::-1],
        lambda X: X.assign(note="free text", y=np.nan),
        lambda X: X.rename(columns=lambda name: f" {name.upper()}"),
        lambda X: X.astype(str),
        lambda X: X.astype(object),
        lambda X: X.convert_dtypes(),
        lambda X: X.sample(frac=1, random_state=0).sort_index(),
        lambda X: X.to_numpy(),
        lambda X: X.to_numpy().tolist(),
        lambda X: np.column_stack([np.ones(len(X)), X]),
        lambda X: jnp.asarray(X.to_numpy()),
        lambda X: pl.DataFrame(X.to_dict("list")),
        lambda X: xr.DataArray(X, dims=["obs", "feature"]),
        lambda X: xr.DataArray(X, dims=["obs", "feature"]).T,
    ],
)
def test_any_form_of_x_gives_the_same_result(diabetes, diabetes_dense, convert):
    expected = ni.summary(ni.immerse(diabetes_dense, diabetes[0], lam=2))
    table = ni.summary(ni.immerse(diabetes_dense, convert(diabetes[0]), lam=2))
    assert table.index.equals(expected.index)
    assert_same(table[["mean", "sd", "inclusion"]], expected[["mean", "sd", "inclusion"]], 1e-3)


def test_rows_are_aligned_by_index_or_refused(diabetes, diabetes_dense):
    X, y = diabetes
    shuffled = ni.sample_conjugate(X, y.sample(frac=1, random_state=0), draws=200, chains=2)
    assert shuffled.posterior.equals(diabetes_dense.posterior)
    with pytest.raises(ValueError, match="different indexes"):
        ni.sample_conjugate(X, y.set_axis(y.index + 1))


def test_factors_are_coded_as_pandas_does_and_selected_whole(players):
    X, y = players
    result = ni.immerse(ni.sample_conjugate(X, y, draws=100), X)
    dummies = pd.get_dummies(X, drop_first=True).drop(columns="position_9")
    assert list(result.posterior["feature"].values) == list(dummies.columns)
    present = result.posterior["beta"] != 0
    for pair in ["league_north", "league_west"], ["position_1", "position_2"]:
        assert (present.sel(feature=pair[0]) == present.sel(feature=pair[1])).all()
    table = ni.summary(result)
    assert list(table.index[table["selected"]]) == [
        "beta[hits]",
        "beta[league_north]",
        "beta[league_west]",
    ]
    west = X["league"] == "west"
    expected = result.posterior["beta"].values @ dummies[west].to_numpy(float).T
    expected += result.posterior["intercept"].values[..., None]
    np.testing.assert_allclose(ni.predict(result, X[west].iloc[:, ::-1])["mu"], expected)
    with pytest.raises(ValueError, match=r"new levels 'south'"):
        ni.predict(result, X.assign(league="south"))


def test_a_factors_reference_level_does_not_matter(players):
    X, y = players
    recoded = X.assign(league=pd.Categorical(X["league"], ["west", "east", "north"]))
    first, second = (
        ni.immerse(ni.sample_conjugate(f, y, draws=5), f).estimate for f in (X, recoded)
    )
    assert float(first["beta"].sel(feature="league_west")) == pytest.approx(
        -float(second["beta"].sel(feature="league_east"))
    )


def test_keep_groups_and_penalty_factors(diabetes, diabetes_dense):
    X = diabetes[0].iloc[:, ::-1]
    options = {
        "keep": "age",
        "groups": {"lipids": ["tc", "ldl"]},
        "penalty_factor": {"bmi": np.inf},
    }
    result = ni.immerse(diabetes_dense, X, lam=8, **options)
    present = (result.posterior["beta"] != 0).sel
    assert present(feature="age").all()
    assert not present(feature="bmi").any()
    assert (present(feature="tc") == present(feature="ldl")).all()
    assert 0 < present(feature="tc").mean() < 1
    by_position = ni.immerse(
        diabetes_dense,
        X,
        lam=8,
        keep=[9],
        groups=[0, 1, 2, 3, 4, 4, 6, 7, 8, 9],
        penalty_factor=[1] * 7 + [np.inf, 1, 1],
    )
    assert_same(ni.summary(by_position), ni.summary(result))


def test_a_column_of_ones_is_the_intercept(diabetes, diabetes_sparse, analyse):
    X, y = diabetes
    table = analyse(X.assign(const=1), y, draws=200)
    expected = ni.summary(diabetes_sparse, var_names=["beta", "intercept"])
    assert_same(table, expected, 1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda X: X.assign(bmi=X["bmi"].mask(X.index >= 440)),
            r"2 missing.*'bmi', first in row 440",
        ),
        (lambda X: X.assign(tc=np.inf), r"442 missing or infinite values in 'tc'"),
        (lambda X: X.assign(bmi=X["bmi"].astype(str).str.replace(".", ",")), "decimal"),
        (lambda X: X.assign(tc=X["tc"].astype(object).mask(X.index == 7, "n/a")), "'n/a' in row 7"),
        (lambda X: X.assign(sex=np.where(X.index % 2, "Male", "male ")), "case or spaces"),
        (lambda X: X.assign(name=[f"id{k}" for k in X.index]), "identifier"),
        (lambda X: X.assign(seen=pd.Timestamp("2020-01-01")), "Convert it to numbers"),
        (lambda X: X.rename(columns={"tc": "age"}), "several columns named 'age'"),
        (lambda X: X.to_numpy()[:400], "X has 400 rows"),
        (lambda X: X.iloc[:, :0], "at least one row and one column"),
        (lambda X: X * 0 + 2, "Every column of X is constant"),
    ],
)
def test_bad_predictors_are_refused_by_name(diabetes, change, message):
    with pytest.raises(ValueError, match=message):
        ni.sample_conjugate(change(diabetes[0]), diabetes[1])


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (lambda X, y: y.mask(y.index < 59), "y has 59 missing"),
        (lambda X, y: 0 * y + 0.1, "y is constant"),
        (lambda X, y: 2 * X["bmi"] - X["age"], "fits y perfectly"),
        (lambda X, y: None, "y is missing"),
    ],
)
def test_bad_responses_are_refused(diabetes, response, message):
    with pytest.raises(ValueError, match=message):
        ni.sample_conjugate(diabetes[0], response(*diabetes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": -1}, "lam must be"),
        ({"lam": "aic"}, "lam must be"),
        ({"lam": np.nan}, "lam must be"),
        ({"penalty": "ridge"}, "Unknown penalty"),
        ({"keep": "height"}, "'height', which is not a predictor"),
        ({"groups": [["age", "sex"], ["sex", "bmi"]]}, "must not overlap"),
        ({"penalty_factor": [1, 2]}, "each of the 10"),
        ({"penalty_factor": {"age": -1}}, "penalty_factor must be"),
        ({"coefficients": "gamma"}, "has no 'gamma'"),
        ({"lam": "cv", "folds": 1}, "folds must be"),
        ({"family": "gamma"}, "cannot be 'gamma'"),
        ({"family": "poisson"}, "cannot be"),
    ],
)
def test_bad_arguments_are_refused(diabetes, diabetes_dense, options, message):
    with pytest.raises(ValueError, match=message):
        ni.immerse(diabetes_dense, diabetes[0], **options)


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X.to_numpy()[::-1],
        lambda X: X.to_numpy()[:, [0, 1, 3, 2, 4, 5, 6, 7, 8, 9]],
        lambda X: (X - X.mean()) / X.std(),
        lambda X: X.assign(ltg=np.exp(X["ltg"])),
    ],
)
def test_an_x_that_cannot_be_the_models_is_refused(diabetes, diabetes_dense, change):
    with pytest.raises(ValueError, match="cannot be the one"):
        ni.immerse(diabetes_dense, change(diabetes[0]))


def test_missing_draws_are_located(diabetes, diabetes_dense):
    posterior = diabetes_dense.posterior["beta"].copy(deep=True)
    posterior[1, 7, 2] = np.nan
    with pytest.raises(ValueError, match=r"1 missing.*beta\[bmi\] in chain 1, draw 7"):
        ni.immerse(posterior, diabetes[0], family="gaussian")


def test_one_predictor_is_soft_thresholded(diabetes):
    x, y = diabetes[0]["bmi"], diabetes[1]
    dense = ni.sample_conjugate(x, y, draws=50)
    result = ni.immerse(dense, x, lam=90.0)
    expected = (dense.posterior["beta"] - 45 / x.std(ddof=0)).clip(0)
    np.testing.assert_allclose(result.posterior["beta"], expected, atol=1e-5)
    assert ni.summary(ni.immerse(dense, x)).loc["beta[bmi]", "inclusion"] == 1


@pytest.mark.parametrize("draws", [1, 10])
def test_very_few_draws(diabetes, diabetes_lasso, draws):
    result = ni.immerse(
        ni.sample_conjugate(*diabetes, draws=draws, chains=1), diabetes[0], lam="cp"
    )
    table = ni.summary(result)
    assert result.posterior["beta"].shape == (1, draws, 10)
    columns = ["estimate", "lower", "upper"]
    assert_same(table[columns], ni.summary(diabetes_lasso)[columns])
    assert table.drop(columns=["ess_bulk", "r_hat"]).notna().all(axis=None)


def test_the_ends_of_lam(diabetes, diabetes_dense):
    untouched, empty = (ni.immerse(diabetes_dense, lam=lam) for lam in (0, 1e9))
    np.testing.assert_allclose(untouched.posterior["beta"], diabetes_dense.posterior["beta"])
    assert not empty.posterior["beta"].any()
    assert float(empty.estimate["intercept"]) == pytest.approx(diabetes[1].mean())


def test_a_dummy_with_one_row_survives_cross_validation(diabetes, analyse):
    X, y = diabetes
    table = analyse(X.assign(rare=X.index == 5), y, lam="cv")
    assert np.isfinite(table.astype(float)).all(axis=None)
    assert table.loc["beta[bmi]", "selected"]


def test_a_binary_response_is_not_silently_gaussian(diabetes):
    X, y = diabetes
    with pytest.warns(ni.ImmersionWarning, match="zeros and ones") as caught:
        ni.sample_conjugate(X, y > 150, draws=5)
        ni.kfold(lambda *data: ni.sample_conjugate(*data, draws=5), X, y > 150, folds=2)
    assert {warning.filename for warning in caught} == {__file__}
    ni.sample_conjugate(X, y > 150, draws=5, robust=True)


@pytest.mark.parametrize(
    "convert",
    [lambda t: t, lambda t: t.values, lambda t: list(t.values), lambda t: pl.Series(t.values)],
)
def test_a_duration_is_refused(diabetes, convert):
    X, y = diabetes
    with pytest.raises(ValueError, match="divide durations by a unit"):
        ni.sample_conjugate(X, convert(pd.to_timedelta(y.mask(y.index == 3), unit="D")))


@pytest.mark.parametrize(
    "values",
    [
        ["26%", "27%", "31%"],
        ["$2.6", "$1,200.50", "$3"],
        ["\u22121", "2", "\u22123"],
        ["0", "1", "?", "."],
        ["0", "1", "?", "?", "?", ".", "n/a", "", "NULL"],
    ],
)
def test_numbers_in_text_do_not_become_a_factor(diabetes, values):
    X, y = diabetes
    with pytest.raises(ValueError, match=r"'typed' of X should hold numbers.*symbols and marks"):
        ni.sample_conjugate(X.assign(typed=np.resize(values, len(X))), y)


@pytest.mark.parametrize("values", [["1-2", "3-4", "5+"], ["none", "some"], ["+", "-", "?"]])
def test_levels_with_digits_or_signs_are_a_factor(diabetes, values):
    X, y = diabetes
    dense = ni.sample_conjugate(X.assign(band=np.resize(values, len(X))), y, draws=2)
    assert dense.posterior.sizes["feature"] == 9 + len(values)


def test_the_reference_level_is_well_filled_and_shown(players):
    X, y = players
    league = X["league"].mask(X.index == 0, "abroad")
    commonest = league.mode().item()
    ordered = pd.Categorical(league, ["abroad", "east", "north", "west"])
    for column, reference in (league, commonest), (ordered, "abroad"):
        frame = X.assign(league=column)
        table = ni.summary(ni.immerse(ni.sample_conjugate(frame, y, draws=20), frame))
        assert f"beta[league_{reference}]" not in table.index
        assert re.search(rf"beta\[league_{reference}\] +reference", repr(table))
        chunks = [(frame[:50], y[:50]), (frame[50:], y[50:])]
        assert [f"beta[{name}]" for name in ni.sufficient_stats(chunks).names] == list(table.index)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.to_dict("list"),
        lambda X: X.to_dict("records"),
        lambda X: pl.DataFrame(X.to_dict("list")).lazy(),
    ],
)
def test_dicts_and_lazy_frames_are_tables(diabetes, diabetes_dense, convert):
    X, y = diabetes
    dense = ni.sample_conjugate(convert(X), y, draws=200, chains=2)
    assert_same(dense.posterior["beta"], diabetes_dense.posterior["beta"])


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_yes_and_no_are_a_binary_response(diabetes, dtype):
    X, ill = diabetes[0], diabetes[1] > 140
    answers = ill.map({True: "Yes", False: "no"}).astype(dtype)
    first, second = (ni.sufficient_stats(X, y) for y in (answers, ill))
    np.testing.assert_array_equal(first.matrix, second.matrix)
    with pytest.raises(ValueError, match="y has 1 missing"):
        ni.sufficient_stats(X, answers.mask(X.index == 3))
    with pytest.raises(ValueError, match="say which is the event"):
        ni.sufficient_stats(X, ill.map({True: "ill", False: "well"}).astype(dtype))


def test_every_column_with_gaps_is_named_at_once(players):
    X, y = players
    X = X.assign(hits=X["hits"].mask(X.index == 4), league=X["league"].mask(X.index > 117))
    with pytest.raises(ValueError, match="3 missing values in 'hits', 'league', first in row 4"):
        ni.sample_conjugate(X, y)
