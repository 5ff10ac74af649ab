"""Saved traces: those of format 1 open as they were, and format 2 is what docs/format.md says."""

import json
import re
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from fits import Simulated, trace_of
from scipy import sparse

import numpyro_immersion as ni
from numpyro_immersion.traces.containers import unpack

OLD = Path(__file__).parent / "data" / "format1"
DATA, WIDE = pd.read_csv(OLD / "data.csv"), np.loadtxt(OLD / "wide_X.csv", delimiter=",")
X, FACTORS = DATA[["a", "b", "c"]], DATA[["a", "kind", "b"]]
PREDICTIONS, PATHS = (json.loads((OLD / f"{n}.json").read_text()) for n in ("predictions", "paths"))

FITS = ["dense", "horseshoe", "bootstrap"]
# These hold the statistics of a Gaussian model's X and y, from which a reference can be made.
GAUSSIAN = {"mcp_cv": X, "factors": FACTORS, "from_statistics": FACTORS, "diabetes": None}
UNCALIBRATED = ["robust", "logistic", "numpyro", "groups", "bambi"]
RESULTS = [*GAUSSIAN, "wide", *UNCALIBRATED]
INDEPENDENT = ["dense", *GAUSSIAN, "wide", "robust"]


def old(name):
    return az.from_netcdf(OLD / f"{name}.nc")


def assert_same_table(found, expected, atol=1e-9):
    assert list(found.index) == list(expected.index)
    found, expected = (pd.DataFrame(t)[expected.columns].astype(float) for t in (found, expected))
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=atol)


def test_every_old_file_is_tested():
    assert {file.stem for file in OLD.glob("*.nc")} == {*FITS, *RESULTS, "statistics"}


@pytest.mark.parametrize("name", FITS + RESULTS)
def test_format_1_gives_the_released_table(name):
    trace, released = old(name), pd.read_csv(OLD / f"{name}.csv", index_col=0)
    if name in INDEPENDENT:
        # Every draw counts, which the released table estimated.
        count = trace.posterior.sizes["chain"] * trace.posterior.sizes["draw"]
        errors = ["mcse_mean", "mcse_inclusion"]
        released[errors] = released[errors].mul(np.sqrt(released["ess_bulk"] / count), axis=0)
        released = released.assign(ess_bulk=count, r_hat=1)
    assert_same_table(ni.summary(trace, calibration="general"), released)
    after, before = unpack(trace).datasets, unpack(old(name)).datasets
    assert all(after[group].identical(before[group]) for group in before)


@pytest.mark.parametrize("name", RESULTS)
def test_format_1_gives_the_released_path(name):
    path = ni.inclusion_path(old(name), [0.5, 0.1])
    np.testing.assert_allclose(np.concatenate([*map(np.ravel, path.values())]), PATHS[name])


@pytest.mark.parametrize("name", GAUSSIAN)
def test_format_1_gains_a_reference_from_its_statistics(name, diabetes):
    predictors, y = diabetes if name == "diabetes" else (GAUSSIAN[name], DATA["y"])
    design = sm.add_constant(pd.get_dummies(predictors, drop_first=True, dtype=float))
    fit = sm.OLS(y, design).fit()
    assert "assuming equal variances" in ni.summary(old(name)).attrs["caption"]
    level = ni.summary(old(name), var_names="intercept")
    np.testing.assert_allclose(level[["lower", "upper"]], fit.conf_int().loc[["const"]])
    p_values = ni.summary(old(name), by="term")["p_value"].drop("kind", errors="ignore")
    np.testing.assert_allclose(p_values, fit.pvalues[p_values.index], rtol=1e-6)


@pytest.mark.parametrize("name", UNCALIBRATED)
def test_format_1_claims_no_coverage_without_a_reference(name):
    table = ni.summary(old(name))
    assert table.attrs["calibration"] == "credible"
    assert "no coverage claimed" in table.attrs["caption"]
    assert_same_table(table, ni.summary(old(name), calibration="debiased"))


def counts(X, site, y=None):
    """The model of numpyro.nc."""
    import numpyro
    import numpyro.distributions as dist
    from jax.numpy import exp

    eta = numpyro.sample("alpha", dist.Normal(0, 5))
    eta += (X - 1) / 2 @ numpyro.sample("beta", dist.Normal(0, 5).expand([3]))
    eta += numpyro.sample("u", dist.Normal().expand([3]))[site]
    numpyro.sample("y", dist.Poisson(exp(eta)), obs=y)


@pytest.mark.parametrize("name", PREDICTIONS)
def test_format_1_gives_the_released_predictions(name):
    site, new = DATA["site"].to_numpy(), {"X_new": DATA}
    if name == "bambi":
        new["model"] = pytest.importorskip("bambi").Model("y ~ a * kind + b + (1 | site)", DATA)
    new = {
        "wide": {"X_new": WIDE},
        "groups": {"X_new": X.to_numpy(), "index": site},
        "numpyro": {"model": counts, "model_args": (X.to_numpy(), site)},
    }.get(name, new)
    mean = ni.predict(old(name), **new)["mu"].mean(["chain", "draw"])
    np.testing.assert_allclose(mean[:5], PREDICTIONS[name], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "order"),
    [
        ("factors", {"feature": [3, 0, 2, 1]}),
        ("logistic", {"beta_dim_0": [2, 0, 1]}),
        ("numpyro", {"beta_dim_0": [2, 0]}),
        ("groups", {"beta_dim_1": [1, 2, 0]}),
    ],
)
def test_format_1_follows_its_labels(name, order):
    whole, table = ni.summary(old(name)), ni.summary(old(name).isel(**order))
    assert_same_table(table, whole.loc[table.index])
    if name == "factors":
        first, second = (ni.predict(t, DATA)["mu"] for t in (old(name), old(name).isel(**order)))
        xr.testing.assert_allclose(first, second)


def test_format_1_fits_and_statistics_can_be_immersed():
    fresh = ni.immerse(ni.sample_conjugate(X, DATA["y"], draws=25, chains=2), X)
    columns = ["estimate", "lower", "upper", "inclusion", "mean"]
    assert_same_table(ni.summary(ni.immerse(old("dense"), X)), ni.summary(fresh)[columns], 1e-6)
    saved = ni.SufficientStats.load(OLD / "statistics.nc")
    expected = ni.sufficient_stats(FACTORS, DATA["y"], folds=3)
    for first, second in zip((saved, *saved.folds), (expected, *expected.folds), strict=True):
        assert (first.n, first.coding) == (second.n, second.coding)
        np.testing.assert_allclose(first.matrix, second.matrix)
    result = ni.immerse(ni.sample_conjugate(saved, draws=25), saved, lam="cv")
    assert ni.summary(result).loc["beta[kind_q]", "selected"]


def gaussian(predictors, y=DATA["y"], **options):
    dense = ni.sample_conjugate(predictors, y, draws=25, chains=2, log_likelihood=True)
    return ni.immerse(dense, predictors, **options), {"X_new": predictors}


def likelihood(family, convert=np.asarray):
    data = Simulated(family, n=120)
    result = ni.immerse(data.trace(), convert(data.X), **data.described)
    return result, {"X_new": data.X, **data.rows}


def by_group():
    rng, site = np.random.default_rng(0), DATA["site"].to_numpy()
    parts = [
        ni.sample_conjugate(X[site == k], DATA["y"][site == k], draws=50, chains=1, seed=rng)
        for k in range(3)
    ]
    samples = {
        name: np.stack([part.posterior[name].values[0] for part in parts], 1)
        for name in ("beta", "intercept", "sigma")
    }
    dims = {"beta": ("site", "feature"), "intercept": ("site",), "sigma": ("site",)}
    trace = trace_of(samples, DATA["y"].to_numpy(), dims=dims, coords={"feature": list("abc")})
    return ni.immerse(trace, X, index=site, family="gaussian"), {"X_new": X, "index": site}


KINDS = {
    "factors": lambda: gaussian(FACTORS),
    "aliased": lambda: gaussian(pd.get_dummies(FACTORS).assign(const=1, five=5)),
    "cross-validated": lambda: gaussian(X, penalty="mcp", lam="cv", posterior_predictive=True),
    "wide": lambda: gaussian(WIDE, 3 * WIDE[:, 0] + DATA["y"].to_numpy()[:20] / 2),
    "binomial": lambda: likelihood("binomial"),
    "dispersion": lambda: likelihood("negative_binomial"),
    "sparse": lambda: likelihood("poisson", sparse.csr_array),
    "groups": by_group,
    "draws alone": lambda: (ni.immerse(Simulated("poisson").trace(), coefficients="beta"), None),
    "fit": lambda: (ni.sample_conjugate(FACTORS, DATA["y"], draws=25), {"X_new": FACTORS}),
    "baseline": lambda: (ni.baselines.bootstrap_lasso(X, DATA["y"], draws=25), {"X_new": X}),
}


@pytest.fixture(scope="module", params=KINDS)
def current(request):
    return KINDS[request.param]()


def test_format_2_gives_the_same_reports_when_reopened(current, tmp_path):
    trace, new = current
    trace.to_netcdf(tmp_path / "trace.nc")
    reopened = az.from_netcdf(tmp_path / "trace.nc")
    for by in "coefficient", "term":
        first, second = (ni.summary(t, by=by) for t in (trace, reopened))
        pd.testing.assert_frame_equal(first, second)
        assert repr(first) == repr(second)
    if new:
        xr.testing.assert_allclose(*(ni.predict(t, **new) for t in (trace, reopened)))
    if "immersion" in unpack(trace):
        pd.testing.assert_frame_equal(*map(ni.model_probabilities, (trace, reopened)))
        lam = float(trace["immersion"]["lam"].max())
        paths = [ni.inclusion_path(t, [2 * lam, lam]) for t in (trace, reopened)]
        xr.testing.assert_allclose(*paths)
        if not trace["immersion"]["lam"].ndim:
            # The saved loss is the one that made the result.
            found = paths[1]["beta"].sel(lam=lam)
            np.testing.assert_allclose(found, ni.inclusion_probabilities(trace)["beta"])


def documented():
    """For each heading of docs/format.md, the names in the first column of its table."""
    text = (Path(__file__).parent.parent / "docs" / "format.md").read_text("utf-8")
    sections = re.findall(r"^##+ (.+)\n((?:(?!##).*\n)*)", text, re.M)
    return {
        title.strip("`"): set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|[^|]*", body, re.M))))
        for title, body in sections
    }


def test_format_2_holds_only_what_is_documented(current):
    groups, schema = unpack(current[0]), documented()
    assert set(groups.datasets) <= schema["Groups"]
    record = groups["immersion" if "immersion" in groups else "fit"]
    assert record.attrs["format_version"] == 2
    for name in "immersion", "solver", "reference", "sufficient_stats":
        if name in groups:
            assert {*groups[name].data_vars, *groups[name].attrs} <= schema[name]
    for name in "specification", "settings":
        if name in record.attrs:
            assert set(json.loads(record.attrs[name])) == schema[name]
    for name in groups.variables("rows"):
        field = re.sub(r"^data_\w+", "data_NAME", name.removesuffix("_0"))
        assert re.sub(r"^\w+_(draws|design|offset)", r"NAME_\1", field) in schema["rows"]


def test_sparse_rows_are_saved_sparse():
    assert "X_0" not in KINDS["sparse"]()[0]["rows"]


def test_a_later_format_is_refused():
    trace = KINDS["factors"]()[0]
    trace["immersion"].attrs["format_version"] = 3
    with pytest.raises(ValueError, match=r"format 3.*Upgrade"):
        ni.summary(trace)
