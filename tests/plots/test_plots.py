"""The plots draw the reports' own numbers, and stay readable."""

import re
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

import numpyro_immersion as ni
from numpyro_immersion.plots import canvas, text

QUESTION = "_a very long question about the household, wave {}, as the interviewer asked it"
NAMES = [r"$ per $1,000 of $\frac{x", QUESTION.format("one"), QUESTION.format("two"), "b", "$x$"]

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def ax():
    return Figure(figsize=(7, 6)).subplots()


@pytest.fixture(scope="module")
def awkward():
    """Long names, dollar signs, and coefficients from 1e-6 to 5e7."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((200, 5)) * [1e6, 1, 1, 1e-8, 1], columns=NAMES)
    y = X.to_numpy() @ [1e-6, 0.3, 0, 5e7, 0] + rng.standard_normal(200)
    return ni.immerse(ni.sample_conjugate(X, y, draws=100), X)


@pytest.fixture(scope="module")
def with_factor():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((300, 2)) * [3, 0.5], columns=["a", "b"])
    X["site"] = np.resize(list("pqrstu"), 300)
    y = 0.3 * X["a"] - X["b"] + (X["site"] > "r") + rng.standard_normal(300)
    return ni.immerse(ni.sample_conjugate(X, y, draws=100), X), X


def segments(ax):
    """The ends of each method's intervals."""
    lines = [c for c in ax.collections if isinstance(c, LineCollection)]
    return [np.reshape(c.get_segments(), (-1, 2, 2))[:, :, 0] for c in lines]


def rows(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def words(ax):
    return " ".join(" ".join(t.get_text().split()) for t in [ax.xaxis.label, *ax.texts])


def test_forest_draws_the_summary(diabetes, diabetes_sparse, ax):
    assert ni.plot_forest(diabetes_sparse, 0.9, "sharp", scale="units", ax=ax) is ax
    table = ni.summary(diabetes_sparse, 0.9, "sharp")
    (points,) = (c for c in ax.collections if isinstance(c, PathCollection))
    np.testing.assert_allclose(segments(ax)[0], table[["lower", "upper"]])
    np.testing.assert_allclose(points.get_offsets()[:, 0], table["estimate"])
    filled = (points.get_facecolors() == to_rgba(canvas.COLOURS[0])).all(axis=1)
    assert filled.tolist() == table["selected"].tolist()
    assert rows(ax) == list(diabetes[0].columns)
    assert "90% intervals by the sharp calibration" in words(ax)


def printed(ax):
    """The estimate and the interval beside each row."""
    texts = [t.get_text().replace("\N{MINUS SIGN}", "-").replace("∞", "inf") for t in ax.texts]
    found = [re.fullmatch(r"(\S+)  \[(\S+), (\S+)\]", text) for text in texts]
    return np.array([match.groups() for match in found if match], float)


@pytest.mark.parametrize("exponentiate", [False, True])
@pytest.mark.parametrize("scale", ["units", "sd"])
def test_the_axis_and_the_printed_numbers_agree(with_factor, scale, exponentiate):
    result, X = with_factor
    ax = ni.plot_forest(result, scale=scale, exponentiate=exponentiate, subset=["a", "b"])
    ends = ni.summary(result).iloc[:2, :3].to_numpy()
    ends = ends * X[["a", "b"]].std(ddof=0).to_numpy()[:, None] if scale == "sd" else ends
    np.testing.assert_allclose(segments(ax)[0], ends[:, 1:])
    shown = np.exp if exponentiate else np.array
    assert (abs(printed(ax) - shown(ends)) <= 0.05 * np.diff(shown(ends[:, 1:]))).all()
    ax.figure.draw_without_rendering()
    ticks = [float(t.get_text().replace("\N{MINUS SIGN}", "-")) for t in ax.get_xticklabels()]
    np.testing.assert_allclose(ticks, shown(ax.get_xticks()), atol=1e-12)


def test_coefficients_of_different_sizes_get_an_axis_without_units(awkward):
    table = ni.summary(awkward)
    for source in awkward, table:
        ax = ni.plot_forest(source)
        assert np.diff(segments(ax)[0]).min() > 0.05 * np.ptp(ax.get_xlim())
        assert "own scale" in ax.get_xlabel()
        assert list(ax.get_xticks()) == [0]
        np.testing.assert_array_equal(printed(ax), table.cells().iloc[:, :3].astype(float))


def test_a_factor_is_one_row(with_factor):
    result = with_factor[0]
    forest = ni.plot_forest(result, by="term")
    for ax in ni.plot_inclusion(result), ni.plot_models(result), forest:
        assert sorted(rows(ax)) == ["a", "b", "site"]
    assert "several columns" in words(forest)
    assert len(rows(ni.plot_inclusion(result, by="coefficient"))) == 7
    assert len(ni.plot_path(result, 3).get_legend().get_texts()) == 3
    assert "Reference levels: site = p." in words(ni.plot_forest(result))


def test_a_path_names_the_columns_of_a_factor_that_part(with_factor, rng):
    X = with_factor[1]
    dense = ni.sample_conjugate(X, (X["site"] == "q") + rng.normal(size=len(X)), draws=50)
    ax = ni.plot_path(ni.immerse(dense, X, groups=False), 3)
    assert ax.get_legend().get_texts()[0].get_text() == "site_q"


def test_unbounded_intervals_end_in_arrows(diabetes):
    X = diabetes[0].assign(total=diabetes[0]["age"] + diabetes[0]["bmi"])
    result = ni.immerse(ni.sample_conjugate(X, diabetes[1], draws=100), X)
    for options in {}, {"scale": "sd"}, {"exponentiate": True}, {"subset": "total"}:
        ax = ni.plot_forest(result, **options)
        arrows = sum(len(line.get_xdata()) for line in ax.lines if line.get_marker() in (4, 5))
        assert arrows == 2 * np.isinf(printed(ax)[:, 2]).sum() == (2 if "subset" in options else 6)
        assert "Not identified" in words(ax)
        assert_readable(ax)
    ax = ni.plot_coefficient(result, "bmi")
    assert "(unbounded)" in ax.get_legend().get_texts()[-1].get_text()
    assert_readable(ax)


def test_every_plot_of_a_credible_interval_claims_no_coverage(rng, diabetes):
    dense = xr.Dataset({"beta": (("chain", "draw", "feature"), rng.normal(size=(2, 200, 3)))})
    for source in dense, ni.immerse(dense, coefficients="beta"):
        for ax in ni.plot_forest(source), ni.plot_coefficient(source, 0):
            assert "credible intervals, with no coverage claimed" in words(ax)
    methods = {"mine": ni.sample_conjugate(*diabetes, draws=100), "exact": "least_squares"}
    text = words(ni.plot_forest(ni.compare(*diabetes, methods, folds=None, draws=400)))
    assert "mine: The trace's own 95% credible intervals, with no coverage claimed" in text
    assert text.count("credible") == 1


def test_submodels_are_drawn_as_tabulated(diabetes, diabetes_dense):
    table = ni.submodels(diabetes_dense, diabetes[0], max_size=7)
    ax = ni.plot_submodels(table)
    gaps, errors = table["elpd_diff"], table["se_diff"]
    np.testing.assert_allclose(segments(ax)[0], np.c_[gaps - errors, gaps + errors])
    assert rows(ax)[:3] == ["0", "1: + bmi", "2: + ltg"]
    (mark,) = (text for text in ax.texts if text.get_text() == "suggested")
    assert mark.xy[1] == table["suggested"].idxmax()
    assert_readable(ax)
    assert rows(ni.plot_submodels(table[2:]))[0] == "2: + ltg"
    with pytest.raises(ValueError, match="not a table of submodels"):
        ni.plot_submodels(diabetes_dense)


def test_forest_aligns_methods_by_name(diabetes, diabetes_sparse, ax):
    table, after = ni.summary(diabetes_sparse), ni.selective.intervals(*diabetes, 10.0)
    results = {"$1": diabetes_sparse, "_reversed": table[::-1], "after": after}
    ni.plot_forest(results, subset=["ltg", "beta[age]", 2], scale="units", ax=ax)
    first, second, third = segments(ax)
    assert rows(ax) == ["ltg", "age", "bmi"]
    np.testing.assert_allclose(first, second)
    np.testing.assert_allclose(third, after.loc[["beta[ltg]", "beta[bmi]"], ["lower", "upper"]])
    assert [t.get_text() for t in ax.get_legend().get_texts()] == [r"\$1", "_reversed", "after"]


def test_forest_of_a_comparison(diabetes, ax):
    comparison = ni.compare(*diabetes, ["polyhedral", "least_squares"], folds=None, draws=400)
    ni.plot_forest(comparison, scale="units", ax=ax)
    for drawn, method in zip(segments(ax), comparison.methods.index, strict=True):
        expected = comparison.coefficients.loc[method, ["lower", "upper"]].dropna()
        np.testing.assert_allclose(drawn, expected)
    assert "another target" in words(ax)


@pytest.mark.parametrize("options", [{"lam": 6.5}, {"lam": 10.0, "lower_share": 1}])
def test_long_intervals_are_visibly_clipped(diabetes, ax, options):
    table = ni.selective.intervals(*diabetes, **options)
    ni.plot_forest(table, scale="units", ax=ax)
    low, high = ax.get_xlim()
    past = (table["lower"] < low).sum() + (table["upper"] > high).sum()
    assert past == sum(len(line.get_xdata()) for line in ax.lines if line.get_marker() in (4, 5))
    assert past > 0
    assert high - low < 200
    assert "An arrow" in words(ax)
    assert "selected model" in ax.get_xlabel()


def test_forest_of_an_empty_selection(diabetes, ax):
    ni.plot_forest(ni.selective.intervals(*diabetes, 1e4), ax=ax)
    assert "No predictor was selected" in words(ax)


@pytest.mark.parametrize("zeros", [0, 0.5, 0.99, 1])
def test_atom_and_density_add_to_one(ax, rng, zeros):
    draws = 0.3 + rng.standard_normal((2, 4000, 1))
    cut = np.quantile(abs(draws), zeros) + (zeros == 1) if zeros else 0
    dense = xr.Dataset({"beta": (("chain", "draw", "feature"), draws)})
    result = ni.immerse(dense, np.c_[[-1.0, 1] * 5], family="gaussian", lam=2 * cut)
    ni.plot_coefficient(result, 0, ax=ax)
    area = 0.0
    for shape in ax.collections:
        x, y = shape.get_paths()[0].vertices.T
        area += abs(np.trapezoid(y, x))
        assert x.min() > 0 or x.max() < 0
    area += sum(len(line.get_xdata()) for line in ax.lines if line.get_marker() == 2) / 8000
    assert area == pytest.approx(1 - zeros, abs=2e-4)
    stems = [line.get_ydata()[1] for line in ax.lines if line.get_markevery()]
    assert sum(stems) / ax.get_ylim()[1] * 1.1 == pytest.approx(zeros, abs=2e-4)


def test_inclusion_and_models_draw_their_reports(diabetes_sparse):
    inclusion = ni.inclusion_probabilities(diabetes_sparse)["beta"].to_series()
    ax = ni.plot_inclusion(diabetes_sparse, top=7)
    widths = [bar.get_width() for bar in ax.patches]
    assert widths == inclusion[rows(ax)].tolist() == inclusion.nlargest(7).tolist()
    ax = ni.plot_models(diabetes_sparse, 4)
    filled = [cell.get_facecolor() == to_rgba(canvas.COLOURS[0]) for cell in ax.patches]
    models = ni.model_probabilities(diabetes_sparse, top=4)["model"]
    for column, model in zip(np.reshape(filled, (-1, 4)).T, models):
        assert {f"beta[{name}]" for name in np.array(rows(ax))[column]} == set(model)


def test_path_names_its_lines_and_marks_lam(diabetes_sparse, ax):
    path = ni.inclusion_path(diabetes_sparse, 4)
    ni.plot_path(diabetes_sparse, path, top=6, ax=ax)
    *named, rest = (label.get_text() for label in ax.get_legend().get_texts())
    for name, line in zip(named, ax.lines[4:10], strict=True):
        np.testing.assert_array_equal(line.get_ydata(), path["beta"].sel(feature=name))
    (mark,) = ax.lines[10:]
    assert mark.get_xdata()[0] == ni.summary(diabetes_sparse).attrs["lam"]
    assert rest == "4 more"


@pytest.mark.parametrize("rule, label", [("cp", "Cp"), ("cv", "held-out")])
def test_tuning_marks_the_least_score(diabetes, diabetes_dense, ax, rule, label):
    result = ni.immerse(diabetes_dense, diabetes[0], lam=rule, lam_grid=[0, 1, 2, 8, 30], folds=3)
    curve, mark = ni.plot_tuning(result, ax=ax).lines
    assert mark.get_xdata()[0] == curve.get_xdata()[np.nanargmin(curve.get_ydata())]
    assert ax.get_ylabel().startswith(label)
    assert len(ax.collections) == (rule == "cv")


def assert_readable(ax):
    """Everything is inside the figure, and the rows' names are apart."""
    ax.figure.draw_without_rendering()
    whole, page = ax.get_tightbbox(), ax.figure.bbox.padded(2)
    assert page.contains(whole.x0, whole.y0)
    assert page.contains(whole.x1, whole.y1)
    assert ax.bbox.width > 0.35 * page.width
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert not any(a.overlaps(b) for a, b in pairwise(boxes))


@pytest.mark.parametrize(
    "plot, arguments",
    [
        (ni.plot_forest, ()),
        (ni.plot_coefficient, (NAMES[0],)),
        (ni.plot_models, ()),
        (ni.plot_path, (3,)),
    ],
)
def test_awkward_names_stay_on_the_page(awkward, plot, arguments):
    assert_readable(plot(awkward, *arguments))


def test_many_coefficients_keep_the_signals(rng):
    X = rng.standard_normal((400, 200))
    y = X[:, [7, 199]] @ [1, -1] + rng.standard_normal(400)
    result = ni.immerse(ni.sample_conjugate(X, y, draws=25), X, lam=0.3)
    for plot, note in [(ni.plot_forest, "of 200"), (ni.plot_inclusion, "175 more")]:
        ax = plot(result)
        assert len(rows(ax)) == 25
        assert {"7", "199"} <= set(rows(ax))
        assert note in words(ax)
    assert_readable(ax)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 60), st.text("ab$", max_size=3)), unique=True, max_size=6))
def test_shortened_names_stay_distinct(parts):
    names = list({"x" * start + middle + "y" * 20 for start, middle in parts})
    shown = text.display_names(names)
    assert len(set(shown)) == len(names)
    assert not any("$" in name.replace(r"\$", "") for name in shown)


def test_rounding_hides_nothing():
    shares = [0, 0.00025, 0.031, 0.5, 0.9995, 1]
    assert list(map(text.percent, shares)) == ["0%", "0.03%", "3.1%", "50%", "99.95%", "100%"]
    assert text.interval_text(-0.0, 0.0004, np.inf, 2.0) == "0  [0.0004, ∞]"
    assert text.predictor_names(["age", "race[2]"]) == ["age", "race[2]"]


@pytest.mark.parametrize(
    "plot, options, message",
    [
        (ni.plot_forest, {"scale": "log"}, "scale must be"),
        (ni.plot_forest, {"limits": (1, 0)}, "limits must be"),
        (ni.plot_forest, {"subset": ["height"]}, "no coefficient"),
        (ni.plot_forest, {"scale": "sd", "var_names": "sigma"}, "scale='row'"),
        (ni.plot_coefficient, {"coefficient": "height"}, "no coefficient"),
        (ni.plot_inclusion, {"top": 0}, "top must be"),
        (ni.plot_models, {"models": 1000}, "models must be"),
        (ni.plot_path, {"lams": xr.Dataset()}, "not the inclusion_path"),
        (ni.plot_tuning, {}, "not chosen along a curve"),
    ],
)
def test_bad_arguments_leave_no_figure(diabetes, diabetes_dense, plot, options, message):
    with pytest.raises(ValueError, match=message):
        plot(ni.immerse(diabetes_dense, diabetes[0], lam=2.0), **options)
    assert not plt.get_fignums()
