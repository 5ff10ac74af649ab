"""The plots draw the reports' own numbers, and stay readable."""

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
    assert "90% intervals, sharp" in words(ax)


def test_forest_rescales_coefficients_of_different_sizes(diabetes, diabetes_sparse, awkward):
    ends = ni.summary(diabetes_sparse)[["lower", "upper"]].to_numpy()
    expected = ends * diabetes[0].std(ddof=0).to_numpy()[:, None]
    np.testing.assert_allclose(segments(ni.plot_forest(diabetes_sparse))[0], expected)
    for source, label in [(awkward, "standard deviation"), (ni.summary(awkward), "own scale")]:
        ax = ni.plot_forest(source)
        assert np.diff(segments(ax)[0]).min() > 0.05 * np.ptp(ax.get_xlim())
        assert label in ax.get_xlabel()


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


def test_path_names_its_lines_and_marks_both_lams(diabetes_sparse, ax):
    path = ni.inclusion_path(diabetes_sparse, 4)
    ni.plot_path(diabetes_sparse, path, top=6, ax=ax)
    *named, rest = (label.get_text() for label in ax.get_legend().get_texts())
    for name, line in zip(named, ax.lines[4:10], strict=True):
        np.testing.assert_array_equal(line.get_ydata(), path["beta"].sel(feature=name))
    attrs = ni.summary(diabetes_sparse).attrs
    assert [line.get_xdata()[0] for line in ax.lines[10:]] == [attrs["lam"], attrs["lam_inclusion"]]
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
