"""`selective.intervals`: reference values, invariances, coverage, remedies and errors."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from numpyro_immersion import selective
from numpyro_immersion.datasets import diabetes
from numpyro_immersion.design.statistics import sufficient_stats

CASES = json.loads((Path(__file__).parents[1] / "data/polyhedral/diabetes.json").read_text())[
    "cases"
]
METHODS = ["polyhedral", "umau", "randomized", "fission", "split", "posi"]
ENDS = ["lower", "upper"]


def simulate(n=60, p=6, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1))).add_prefix("x")
    return X, 3 + X["x0"] - 0.8 * X["x1"] + 0.3 * X["x2"] + rng.normal(size=n)


def orthogonal_columns():
    return np.linalg.qr(np.column_stack([np.ones(60), simulate()[0]]))[0][:, 1:]


def least_squares(X, y):
    """The slopes and their covariance at unit noise."""
    fit = np.linalg.pinv(np.column_stack([np.ones(len(X)), X]))[1:]
    return fit @ np.asarray(y), fit @ fit.T


@pytest.mark.parametrize("condition", ["signs", "model"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case["lambda"]))
def test_diabetes_reference_values(case, condition):
    X, y = diabetes()
    # R's copy of the data has more digits in two columns: thirds, and logs of whole numbers.
    X["map"] = [float(f"{round(3 * value) / 3:.10g}") for value in X["map"]]
    X["ltg"] = np.log(np.round(np.exp(X["ltg"])))
    X = X / np.sqrt(len(X)) / X.std(ddof=0)
    options = {"sigma": case["sigma"], "coverage": 1 - case["alpha"], "condition": condition}
    table = selective.intervals(X, y, 2 * case["lambda"] / len(X), standardize=False, **options)
    assert table.index.tolist() == [f"beta[{known['name']}]" for known in case["variables"]]
    lasso = [table.attrs["lasso"].get(name, 0) for name in X]
    assert_allclose(lasso, case["lasso_coef"], rtol=1e-7)
    for (label, row), known in zip(table.iterrows(), case["variables"]):
        found, expected = row[["estimate", "sd", *ENDS]], known[condition]
        values = [known["estimate"], known["sd"], *map(float, expected["ci"])]
        assert_allclose(found.to_numpy(float), values, rtol=1e-7)
        pieces = table.attrs["truncation"][label]
        assert_allclose(pieces, np.array(expected["truncation"], float, ndmin=2), rtol=1e-7)
        certified = expected.get("infinite_expected_length_certified", True)
        assert row["infinite_expected_length"] == certified
        if condition == "signs":
            one_sided = float(expected["pv_one_sided"])
            assert_allclose(row["p_value"], 2 * min(one_sided, 1 - one_sided), rtol=1e-7)
            limits = np.sort(known["sign"] * np.ravel(pieces))
            assert_allclose(limits, np.array([known["R"]["vlo"], known["R"]["vup"]], float), 1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_units_and_column_order_do_not_matter(method):
    X, y = simulate()
    table = selective.intervals(X, y, 0.2, method=method)
    units = pd.Series([1e6, 1e-12, 1, 3, 1, 1], X.columns)
    moved = (X * units + [1e8, 0, 5, 0, 0, 0]).iloc[:, ::-1]
    other = selective.intervals(moved, 1000 * y, 200, method=method).iloc[::-1]
    assert other.index.equals(table.index)
    assert len(table) > 1
    scale = 1000 / units[table.attrs["selected"]].to_numpy()[:, None]
    lengths = ["estimate", "sd", *ENDS, "max_length", "length_q99_bound"]
    assert_allclose(other[lengths], table[lengths] * scale, rtol=1e-7)
    assert_allclose(other["p_value"], table["p_value"], rtol=1e-7)


@pytest.mark.parametrize("shape", [(60, 6), (15, 30)])
@pytest.mark.parametrize(
    "options", [{}, {"condition": "signs"}, {"method": "umau"}, {"method": "posi"}], ids=str
)
def test_negating_y_mirrors_the_intervals(shape, options):
    X, y = simulate(*shape)
    table, mirror = (selective.intervals(X, s * y, 0.2, sigma=1, **options) for s in (1, -1))
    assert len(table) > 1
    assert_allclose(mirror[ENDS], -table[ENDS[::-1]], rtol=1e-7)
    assert_allclose(mirror["p_value"], table["p_value"], rtol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_p_value_at_an_end_is_one_minus_coverage(method):
    X, y = simulate()
    share = 0.5 if method in ("umau", "posi") else 0.2
    options = {"method": method, "coverage": 0.9, "lower_share": share}
    table = selective.intervals(X, y, 0.2, **options)
    for end in table[ENDS].iloc[-1]:
        assert_allclose(
            selective.intervals(X, y, 0.2, null=end, **options)["p_value"].iloc[-1], 0.1
        )
    assert (table["upper"] - table["lower"] <= table["max_length"] * (1 + 1e-12)).all()


@pytest.mark.parametrize("method", METHODS)
def test_empty_model_gives_the_same_table_without_rows(method):
    X, y = simulate()
    empty, full = (selective.intervals(X, y, lam, method=method) for lam in (50, 0.2))
    assert empty.empty
    assert empty.dtypes.equals(full.dtypes)
    assert empty.attrs["selected"] == []
    assert selective.true_values(empty, X, y).empty
    assert json.loads(json.dumps(full.attrs))["target"] == "coefficient in the selected model"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "condition", "p"),
    [
        ("polyhedral", "model", 30),
        ("polyhedral", "signs", 6),
        ("randomized", "model", 6),
        ("fission", "model", 6),
        ("split", "model", 6),
    ],
)
def test_each_method_covers_its_own_target(method, condition, p):
    """With weak signals and a large lam, where least squares on the same selection fails."""
    X, rng = simulate(15, p)[0].to_numpy(), np.random.default_rng(1)
    mean = 0.15 * X[:, 0] + 0.1 * X[:, 1] ** 2
    options = {"sigma": 1, "coverage": 0.6, "method": method, "condition": condition}
    runs = []
    for seed in range(200):
        y = mean + rng.normal(size=15)
        table = selective.intervals(X, y, 0.55, seed=seed, **options)
        covered = selective.true_values(table, X, mean).between(table["lower"], table["upper"])
        errors, covariance = least_squares(X[:, list(map(int, table.attrs["selected"]))], y - mean)
        usual = abs(errors) < stats.norm.isf(0.2) * np.sqrt(covariance.diagonal())
        runs.append((len(table), covered.sum(), usual.sum()))
    counts, covered, unadjusted = np.transpose(runs)
    # A run's intervals are dependent, so each run counts once in the standard error.
    margin = 3 * np.linalg.norm(covered - 0.6 * counts) / counts.sum()
    assert abs(covered.sum() / counts.sum() - 0.6) < margin < 0.11
    assert unadjusted.sum() / counts.sum() < 0.6 - margin


def test_randomized_interval_weighs_the_estimate_by_its_chance_of_selection():
    # With orthogonal columns, a coefficient is selected when its noisy estimate exceeds lam / 2.
    X, y = np.sqrt(60) * orthogonal_columns(), simulate()[1]
    table = selective.intervals(X, y, 0.4, sigma=1, method="randomized", fraction=0.8)
    assert len(table) > 1
    for w, sd, lower, upper in table[["estimate", "sd", *ENDS]].to_numpy():
        x = w + sd * np.linspace(-12, 12, 24_001)
        selected = stats.norm.cdf([x - 0.2, -x - 0.2], scale=sd / 2).sum(axis=0)
        density = selected * stats.norm.pdf(x, [[lower], [upper]], sd)
        cdf = np.trapezoid(density[:, :12_001]) / np.trapezoid(density)
        assert_allclose(cdf, [0.975, 0.025], atol=1e-6)


def test_contrasts_and_true_values_are_least_squares_on_the_selected_model():
    X, y = simulate()
    contrasts = {"gap": {"x0": 1, "X1": -2, "x5": 0}, "first": {"x0": 1}}
    table = selective.intervals(X, y, 0.3, sigma=2, contrasts=contrasts)
    single = selective.intervals(X, y, 0.3, sigma=2)
    assert_allclose(table.loc["first"].astype(float), single.loc["beta[x0]"].astype(float))
    selected = X[table.attrs["selected"]]
    weights = np.r_[1, -2, np.zeros(selected.shape[1] - 2)]
    slopes, covariance = least_squares(selected, y)
    expected = weights @ slopes, 2 * np.sqrt(weights @ covariance @ weights)
    assert_allclose(table.loc["gap", ["estimate", "sd"]].astype(float), expected)
    mean = X["x5"] ** 2
    truth = selective.true_values(table, X, mean)
    assert_allclose(truth["gap"], weights @ least_squares(selected, mean)[0])
    framed = selective.intervals(X, y, 0.3, sigma=2, contrasts=pd.DataFrame(contrasts).T)
    pd.testing.assert_frame_equal(framed, table)


def test_default_lam_sees_y_only_through_the_full_residuals():
    X, y = simulate()
    other = y + 5 * X["x3"]
    assert_allclose(
        selective.intervals(X, y, sigma=2).attrs["lam"], 4 * np.sqrt(2 * np.log(6) / 60)
    )
    first, second = selective.intervals(X, y).attrs, selective.intervals(X, other).attrs
    assert_allclose(first["lam"], second["lam"])
    residual = y - y.mean() - (X - X.mean()) @ least_squares(X, y)[0]
    assert_allclose(first["sigma"], np.sqrt(residual @ residual / 53))


def test_split_selects_on_some_rows_and_fits_the_others():
    X, y = simulate()
    table = selective.intervals(X, y, 0.3, sigma=1, method="split", fraction=0.4)
    rows = list(table.attrs["rows"])
    assert len(rows) == 36
    rest = selective.intervals(X.drop(rows), y.drop(rows), 0.3, sigma=1)
    assert table.attrs["selected"] == rest.attrs["selected"]
    slopes, covariance = least_squares(X.loc[rows, table.attrs["selected"]], y[rows])
    assert_allclose(table["upper"], slopes + stats.norm.isf(0.025) * np.sqrt(covariance.diagonal()))
    assert_allclose(selective.true_values(table, X, y), slopes)


def test_added_noise_is_not_that_of_a_user_with_the_same_seed():
    X, noise = simulate(200)[0], np.random.default_rng(0).normal(size=200)
    # Were the two the same, fission would subtract the noise exactly.
    table = selective.intervals(X, X["x0"] + noise, sigma=1, method="fission", seed=0)
    assert abs(table["estimate"] - selective.true_values(table, X, X["x0"])).min() > 1e-6


def test_posi_constant_for_orthogonal_columns():
    table = selective.intervals(orthogonal_columns(), simulate()[1], 0.2, sigma=1, method="posi")
    assert_allclose(table.attrs["constant"], stats.norm.ppf((1 + 0.95 ** (1 / 6)) / 2), rtol=0.01)


@pytest.mark.parametrize("max_size", [None, 2])
def test_posi_covers_every_submodel_at_once(max_size):
    X, y = simulate(12, 4)
    constant = selective.intervals(X, y, 2, method="posi", max_size=max_size).attrs["constant"]
    rng, centred = np.random.default_rng(0), (X - X.mean()).to_numpy()
    models = [m for size in range(1, (max_size or 4) + 1) for m in combinations(range(4), size)]
    fits = np.vstack([np.linalg.pinv(centred[:, model]) for model in models])
    z = fits / np.linalg.norm(fits, axis=1, keepdims=True) @ rng.normal(size=(12, 50_000))
    largest = abs(z).max(axis=0) / np.sqrt(rng.chisquare(7, 50_000) / 7)
    assert abs(np.mean(largest < constant) - 0.95) < 0.004


def test_posi_is_scheffes_bound_for_many_predictors():
    attrs = selective.intervals(*simulate(p=30), method="posi", sigma=1).attrs
    assert attrs["constant_kind"] == "scheffe"
    assert_allclose(attrs["constant"], stats.chi.ppf(0.95, 30))


@pytest.mark.parametrize("method", ["polyhedral", "randomized"])
def test_a_model_as_large_as_the_rows_allow(method):
    X, y = simulate(15, 30)
    table = selective.intervals(X, y, 1e-3, sigma=1, method=method)
    assert len(table) == 14
    assert np.isfinite(table[ENDS]).all(axis=None)
    assert_allclose(selective.true_values(table, X, y), table["estimate"])


def test_other_forms_of_input():
    X, y = simulate()
    table = selective.intervals(X, y, 0.2)
    for same in (sufficient_stats(X, y),), (X.assign(ones=1), y), (X, y[::-1]):
        pd.testing.assert_frame_equal(selective.intervals(*same, lam=0.2), table)
    idle = selective.intervals(X.assign(idle=0.1).iloc[:, ::-1], y, 0.2)
    pd.testing.assert_frame_equal(idle.iloc[::-1], table)
    factor = pd.Series(["a", "b", "c"] * 20)
    coded = selective.intervals(X.assign(f=factor), y + 4 * (factor == "c"))
    assert "beta[f_c]" in coded.index
    assert "beta[f_b]" not in coded.index
    assert selective.intervals(X["x0"], y).index.tolist() == ["beta[x0]"]


@pytest.mark.parametrize("method", ["polyhedral", "umau", "randomized"])
def test_far_from_any_truncation_an_estimated_sigma_gives_students_interval(method):
    X, y = simulate(9, 3)
    table = selective.intervals(X, y + 1000 * X.sum(axis=1), 0.2, method=method)
    sd = table.attrs["sigma"] * np.sqrt(least_squares(X, y)[1].diagonal())
    assert_allclose(table["upper"] - table["lower"], 2 * stats.t.isf(0.025, 5) * sd, rtol=1e-5)


@pytest.mark.parametrize(
    ("n", "extra", "message"),
    [
        (60, lambda X: -2 * X["x1"], "'x1', 'extra' are tied"),
        (5, lambda X: -2 * X["x1"], "'x1', 'extra' are tied"),
        (60, lambda X: X["x0"] + X["x1"], "'x0', 'x1', 'extra' are tied"),
        (7, lambda X: (X["x0"] + X["x1"]) / 2, "'x0', 'x1', 'extra' are tied"),
    ],
)
def test_tied_columns_are_named(n, extra, message):
    X = simulate(n)[0].assign(extra=extra)
    with pytest.raises(ValueError, match=message):
        selective.intervals(X, X["x0"] + X["x1"], 0.1, sigma=1, standardize=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": simulate(7)[0], "y": simulate(7)[1]}, "sigma is missing.*6 predictors and 7 rows"),
        ({"y": None}, "y is missing"),
        ({"y": np.ones(60)}, "y is constant"),
        ({"lam": "cv"}, "voids the guarantee"),
        ({"lam": 0}, "lam must be a finite number above 0"),
        ({"lam": [0.1, 0.2]}, "lam must be"),
        ({"sigma": np.nan}, "sigma must be"),
        ({"condition": "sign"}, "Choose from 'model', 'signs'"),
        ({"method": "naive"}, "Unknown method"),
        ({"contrasts": [1, -1]}, "weights by predictor"),
        ({"contrasts": {"c": {"z": 1}}}, "not among the predictors"),
        ({"contrasts": {"c": {"x0": 0}}}, "is zero"),
        ({"contrasts": {"c": {"x5": 1}}, "lam": 1}, "did not select"),
        ({"contrasts": {"c": {"x0": 1}}, "method": "posi"}, "single coefficients"),
        ({"method": "posi", "max_size": 1}, "protects smaller models"),
        ({"method": "posi", "lower_share": 0.2}, "own tails"),
        ({"method": "split", "fraction": 1}, "fraction must be"),
        ({"method": "split", "fraction": 0.01}, "at least 2"),
        ({"method": "split", "fraction": 0.96}, "2 held-out rows cannot fit"),
        ({"X": sufficient_stats(*simulate()), "y": None, "method": "split"}, "needs the rows"),
    ],
)
def test_bad_input_names_the_cause(change, message):
    X, y = simulate()
    with pytest.raises(ValueError, match=message):
        selective.intervals(**{"X": X, "y": y, "lam": 0.2} | change)
